"""Read the edges of a graph job.

A self-join through a shared key, such as `baskets a JOIN baskets b USING (basket)`, is read as its
two *sides*: the rows of `a` and of `b`. The join's own rows, its *pairs*, are then never produced.
Any other query is *listed*, which means that it is run and all its rows are read. So is a self-join
whose sides cannot be read.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from joinfit.engine.job import Job
from joinfit.errors import QueryError
from joinfit.graph.loader.edges import EdgeQuery, NamedGraph
from joinfit.graph.loader.pairs import PairQuery
from joinfit.graph.settings import settle
from joinfit.planner.parse.text import Unsupported
from joinfit.sql.catalog import Catalog
from joinfit.sql.snapshot import Snapshot

_ROW_NOTICES = {
    "null_end_rows": "left out for a NULL end",
    "self_loop_rows": "left out as self-loops",
    "zero_weight_rows": "left out for a zero weight",
    "other_component_rows": "left out as outside the largest component",
    "repeated_rows": "merged into an edge that another row gives",
}
# A side can raise these classes of SQLSTATE by itself, on a row that the join would drop.
_EXPRESSION_ERRORS = ("21", "22", "42", "P0")


class Reading:
    """A job's edge query in one snapshot. Creating it chooses how to read, but reads no edge."""

    def __init__(self, job: Job, snapshot: Snapshot) -> None:
        self._job, self._snapshot = job, snapshot
        options = job.options
        self._edges = edges = EdgeQuery(
            snapshot, job.query, options["weight"], options["bipartite"]
        )
        self._pairs: PairQuery | None = None
        self._why_listed = ""
        with self._falling_back_to_listing():
            width = len(edges.source.columns)
            if edges.bipartite:
                raise Unsupported("the graph is bipartite")
            # Opening a stored model should not wait for the planner's imports.
            from joinfit.engine.graphs.self_join import find_self_join

            join = find_self_join(job.query, width, edges.weight, Catalog(snapshot))
            for option in ("directed", "largest_component"):
                if options[option]:
                    raise Unsupported(f"option {option} needs them")
            self._pairs = PairQuery(snapshot, join, edges.ends)

    def read(self) -> NamedGraph:
        """Read the graph, with the ids of its vertices."""
        job = self._job
        if self._pairs:
            with self._falling_back_to_listing():
                return self._pairs.read(job.memory_limit, job.advance)
        return self._edges.read(
            job.memory_limit,
            directed=job.options["directed"],
            largest_component=job.options["largest_component"],
            advance=job.advance,
        )

    def plan(self) -> str:
        """Describe the graph, how it is trained, and the SQL that reads it, for `explain`."""
        edges, settings = self._edges, settle(self._job.options)
        source, target = edges.ends
        kind = "directed" if self._job.options["directed"] else "undirected"
        sides = "bipartite" if edges.bipartite else "one id space"
        sampler = getattr(settings["sampler"], "__name__", settings["sampler"])
        evidence = f" ({edges.evidence})" if edges.evidence else ""
        pairs, rows, sql = f"listed ({self._why_listed})", "The edges", edges.sql
        if self._pairs:
            pairs = "never listed, as the query is a self-join through a shared key"
            rows, sql = "The rows of its sides", self._pairs.sql
        return (
            f"Graph: {source} to {target}, {kind}, {sides}{evidence}\n"
            f"Pairs: {pairs}\n"
            f"Sampler: {sampler}, with {settings['negatives']} negatives\n"
            f"Training: {settings['optimizer']} from a {settings['start']} start\n"
            f"{rows} are read once, in packed blocks:\n{sql}"
        )

    def notices(self, named: NamedGraph) -> list[str]:
        """List what the user should know about the graph that `read` returned."""
        edges, counts = self._edges, named.counts
        if self._pairs:
            return [
                f"the self-join's {counts['rows']:,} pairs were not listed, and a pair counts as"
                " often as the join repeats it; SELECT DISTINCT counts each once"
            ]
        notices = [
            f"{counts[name]:,} of {counts['rows']:,} rows were {fate}"
            for name, fate in _ROW_NOTICES.items()
            if counts.get(name)
        ]
        if edges.evidence:
            notices.append(
                f"the graph is bipartite, as {edges.evidence}; bipartite = false undoes this"
            )
        elif self._job.options["bipartite"] is None:
            notices.append(
                f"{' and '.join(edges.ends)} share one id space, and {counts['ids_at_both_ends']:,}"
                " ids stand at both ends; set bipartite = true if they name different things"
            )
        return notices

    @contextmanager
    def _falling_back_to_listing(self) -> Iterator[None]:
        """Give up reading the sides if the block cannot do so. A savepoint keeps the snapshot."""
        try:
            with self._snapshot.connection.transaction():
                yield
        except Unsupported as obstacle:
            self._pairs, self._why_listed = None, str(obstacle)
        except (psycopg.Error, QueryError) as error:
            if not (error.sqlstate or "").startswith(_EXPRESSION_ERRORS):
                raise
            cause = str(error).partition("\n")[0]
            self._pairs, self._why_listed = None, f"a side failed when read by itself: {cause}"
