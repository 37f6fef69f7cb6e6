"""The steps that training any graph model goes through."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from joinfit.engine.job import Job
from joinfit.engine.record import Record, Vertices
from joinfit.errors import MissingDependency, OptionError
from joinfit.graph.adjacency import Floats
from joinfit.graph.links import LinkScorer, hold_out_edges, link_metrics, link_priors, row_lengths
from joinfit.graph.loader.attributes import Tags, read_tags
from joinfit.graph.loader.edges import EdgeQuery, NamedGraph
from joinfit.graph.loader.ids import IdSpace
from joinfit.graph.settings import settle
from joinfit.graph.starts import Known
from joinfit.sql.snapshot import Snapshot

if TYPE_CHECKING:
    from joinfit.graph.fitting import Fit, Problem

T = TypeVar("T")

_ROW_NOTICES = {
    "null_end_rows": "left out for a NULL end",
    "self_loop_rows": "left out as self-loops",
    "zero_weight_rows": "left out for a zero weight",
    "other_component_rows": "left out as outside the largest component",
    "repeated_rows": "merged into an edge that another row gives",
}


def edge_query(job: Job, snapshot: Snapshot) -> EdgeQuery:
    return EdgeQuery(snapshot, job.query, job.options["weight"], job.options["bipartite"])


def plan(job: Job, edges: EdgeQuery) -> str:
    settings = settle(job.options)
    a, b = edges.ends
    kind = "directed" if job.options["directed"] else "undirected"
    sides = "bipartite" if edges.bipartite else "one id space"
    sampler = getattr(settings["sampler"], "__name__", settings["sampler"])
    return (
        f"Graph: {a} to {b}, {kind}, {sides}{f' ({edges.evidence})' if edges.evidence else ''}\n"
        f"Sampler: {sampler}, with {settings['negatives']} negatives\n"
        f"Training: {settings['optimizer']} from a {settings['start']} start\n"
        f"The edges are read once, in packed blocks:\n{edges.sql}"
    )


class Run:
    """One job's graph, its fitter, and the record so far."""

    named: NamedGraph
    start_saw_labels = False  # whether labels have shaped the vectors of the warm_start model

    def __init__(self, job: Job) -> None:
        if find_spec("torch") is None:
            raise MissingDependency("training a graph model needs Torch: install joinfit[graph]")
        from joinfit.graph import fitting

        self.job, self.fitting, self.record = job, fitting, Record()
        self._old = self._stored_start()
        options = job.options | ({"dim": self._old.vectors.shape[1]} if self._old else {})
        self.fitter = fitting.Fitter(options, job.memory_limit, job)
        self._cold_fitter = fitting.Fitter(options | {"warm_start": None}, job.memory_limit, job)

    def read(self, more: Callable[[Snapshot], T]) -> T:
        """Read the graph, and then `more` in the same snapshot."""
        job = self.job

        def work(snapshot: Snapshot) -> tuple[EdgeQuery, T]:
            edges = edge_query(job, snapshot)
            self.named = edges.read(
                job.memory_limit,
                directed=job.options["directed"],
                largest_component=job.options["largest_component"],
                advance=job.advance,
            )
            return edges, more(snapshot)

        with job.stage("read"):
            edges, result = job.read(work)
        counts = self.named.counts
        self.record.plan = plan(job, edges)
        self.record.counts |= counts
        for name, fate in _ROW_NOTICES.items():
            if counts.get(name):
                job.notice(f"{counts[name]:,} of {counts['rows']:,} rows were {fate}")
        if edges.evidence:
            job.notice(
                f"the graph is bipartite, as {edges.evidence}; bipartite = false undoes this"
            )
        elif job.options["bipartite"] is None:
            job.notice(
                f"{' and '.join(edges.ends)} share one id space, and {counts['ids_at_both_ends']:,}"
                " ids stand at both ends; set bipartite = true if they name different things"
            )
        return result

    def read_tags(self, option: str) -> Tags:
        """Read the graph, and the (vertex, value) rows of the query that `option` holds."""
        job, query = self.job, self.job.options[option]
        tags = self.read(lambda s: read_tags(s, option, query, self.named, job.memory_limit))
        self.record.counts |= {
            option: len(tags.names),
            f"{option}_null_rows": tags.null_rows,
            f"{option}_ids_without_edges": len(tags.strays),
        }
        if tags.strays:
            job.notice(
                f"{len(tags.strays):,} vertices of the {option} query are in no edge and have no"
                f" vector, such as {tags.strays[0]}"
            )
        return tags

    def known(self, spaces: list[IdSpace]) -> Known | None:
        """The vectors that the model to start from has for these ids."""
        if self._old is None:
            return None
        old, name = self._old, self.job.options["warm_start"]
        sides = list(dict.fromkeys(old.sides or [""]))
        if len(sides) != len(spaces):
            raise OptionError(f"of this graph and model {name}'s, only one is bipartite")
        if old.sides and sides == self.named.ends[::-1]:
            sides.reverse()
        keys = zip(old.sides or [""] * len(old.ids), old.ids, strict=True)
        rows = {key: row for row, key in enumerate(keys)}
        pairs = zip(sides, spaces, strict=True)
        found = np.array(
            [rows.get((side, id_), -1) for side, space in pairs for id_ in space.texts()]
        )
        if found.max() < 0:
            raise OptionError(f"warm_start: model {name} has a vector for none of these ids")
        self.record.counts["warm_vectors"] = int((found >= 0).sum())
        return Known(np.flatnonzero(found >= 0).astype(np.int32), old.vectors[found[found >= 0]])

    def fit_cold(self, problem: "Problem") -> "Fit":
        """A run to evaluate. It does without the stored model, which may know the answers."""
        if problem.known:
            self.job.notice(
                "the metrics are of a run without warm_start, as that model may have seen"
                " what is held out"
            )
        return self._cold_fitter.fit(replace(problem, known=None), held_out=True)

    def fit_links(self, problem: "Problem") -> "Fit":
        """Fit, and evaluate on held-out edges if `eval_fraction` asks for that."""
        job, graph, seed = self.job, problem.graph, self.job.options["seed"]
        if not job.options["eval_fraction"]:
            return self.fitter.fit(problem)
        rest, held = hold_out_edges(graph, job.options["eval_fraction"], seed)
        if not (len(held) and rest.edge_count):
            job.notice("the graph has too few edges to hold any out, so there are no metrics")
            return self.fitter.fit(problem)
        fit = self.fit_cold(replace(problem, graph=rest))
        with job.stage("evaluate"):
            priors = link_priors(rest, fit.settings["unigram_power"])
            scorer = LinkScorer(fit.trainer.vectors(), priors)
            metrics = link_metrics(scorer, graph, rest, held, job.options["recall_k"], seed)
        self.record.metrics = {"on": f"{len(held):,} held-out edges", **metrics}
        self.record.counts["held_out_edges"] = len(held)
        if not job.options["refit"]:
            return self.fitter.fit(replace(problem, graph=rest)) if problem.known else fit
        del fit, scorer, rest
        return self.fitter.fit(problem)

    def finish(self, fit: "Fit", vectors: Floats, spaces: list[IdSpace], **more: Any) -> Record:
        """The record of `vectors`, which has a row for each id of `spaces`."""
        sides = None
        if len(spaces) > 1:
            pairs = zip(self.named.ends, spaces, strict=True)
            sides = [end for end, space in pairs for _ in range(len(space))]
        ids = [id_ for space in spaces for id_ in space.texts()]
        self.record.vertices = Vertices(ids, vectors, sides)
        self.record.arrays["lengths"] = row_lengths(vectors)  # saves SQL most of a search's time
        self.record.parameters = {
            "id_types": [space.type_name for space in spaces],
            "split": len(spaces[0]) if sides else 0,
            "settings": fit.settings,
            "saw_labels": self.start_saw_labels or self.fitter.settings["label_weight"] > 0,
            **more,
        }
        self.fitter.discard_checkpoints()
        self._cold_fitter.discard_checkpoints()
        return self.record

    def _stored_start(self) -> Vertices | None:
        options, name = self.job.options, self.job.options["warm_start"]
        if name is None:
            return None
        for other in ("start", "module"):
            if options.get(other) is not None:
                raise OptionError(f"warm_start and {other} cannot both be given")
        old = self.job.load_record(name)
        of_categories = old.model_type == "category_embedding"
        if old.vertices is None or of_categories != ("categories" in options):
            raise OptionError(f"warm_start: model {name}, a {old.model_type}, has no such vectors")
        if options["dim"] not in (None, dim := old.vertices.vectors.shape[1]):
            raise OptionError(f"warm_start: model {name} has dim {dim}, not {options['dim']}")
        self.start_saw_labels = old.parameters["saw_labels"]
        return old.vertices
