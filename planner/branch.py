"""Planning one branch of a UNION ALL, or the whole of any other query: its split and its tree."""

from collections.abc import Sequence
from dataclasses import replace

from joinfit.planner.bind.query import Query, one_relation
from joinfit.planner.features.roles import number_value, reciprocal, weighs
from joinfit.planner.features.values import Types
from joinfit.planner.holdout.check import Probe, Verdict
from joinfit.planner.holdout.copies import Telling
from joinfit.planner.holdout.label_row import Key, LabelRow
from joinfit.planner.holdout.split import LABEL_ROW, Dependence, ordered_bits, row_hash, split_bits
from joinfit.planner.holdout.totals import is_own_total
from joinfit.planner.holdout.windows import find_window
from joinfit.planner.parse.text import SqlText
from joinfit.planner.physical.profile import profile_nodes
from joinfit.planner.physical.reduce import reduce_by_root, reduce_fully, reduce_where_it_pays
from joinfit.planner.probes import ServerProbes, summarise_samples
from joinfit.planner.task import FallbackLevel, PlanRequest
from joinfit.planner.tree.factorise import JoinTree, SumRequest, factorise
from joinfit.planner.tree.node import Node
from joinfit.sql.statement import Row

BEFORE_VALIDATION = 0.8  # the share of the training rows, where they are cut in order
_NEARLY_ALL = 0.9


class Branch:
    """One flat query on its way to a tree. With `numbered`, keyless rows are split one by one."""

    def __init__(
        self, query: Query, task: PlanRequest, server: ServerProbes, numbered: bool = False
    ) -> None:
        self._task, self._server = task, server
        self._columns = {column.name: column for column in task.columns}
        self._is_primary = False
        self.probe: Probe | None = None
        split, name = task.split, task.features.numbers[0].column

        # Both searches may rewrite the sources, and the caller may need the query again.
        query = replace(query, sources=[*map(replace, query.sources)], filters=[*query.filters])
        label = dict(zip(self._columns, query.outputs, strict=False)).get(name, SqlText())
        self._written = query, label
        needs_key = split.hashes_rows or split.clusters
        self._window = window = find_window(query, label) if needs_key else None
        keys = []
        if window:
            keys = [
                [window.order] if split.hashes_rows else [],
                window.partition if self._reads_label_row else [],
            ]
        elif needs_key:
            row = LabelRow(query, label, server, numbered)
            keys, self._is_primary = row.keys, row.is_primary
        self._query, self._keys = sealed(query, keys)
        self._outputs = dict(zip(self._columns, self._query.outputs, strict=False))
        self._types = Types(self._query, server)

        self._order: str | None = None
        self._partition: Key = []
        if window:
            (order, self._partition), self._keys = self._keys, []
        if window and split.hashes_rows:
            outputs = dict(zip(query.outputs, self._columns, strict=False))
            self._order = outputs.get(window.order, window.order.sql)
            self._bits = self._cut_by_order(order[0], self._outputs[name])
        else:
            self._bits = split_bits(split, self._outputs, self._keys, self._types)
        self._tree = self._factorised()

    def measure(self, sample: bool = True) -> list[Row]:
        """Profile the tree. If there is a label to check, return the answer to `probe` too."""
        task, root = self._task, self._tree.root
        node = self._label_node()
        if sample and node is not None and task.features.target != "none":
            self.probe = Probe(
                node,
                self._keys,
                self._is_primary,
                self._outputs,
                self._columns,
                task.features,
                self._types,
            )
            if not self.probe.candidates and any(source.gathered for source in node.sources):
                self.probe = None  # nothing can give the label away, so spare the shard
        also = [self.probe.query()] if self.probe else []
        self._tree.profiles, answers = profile_nodes(root, self._server, task.sums, also)
        return answers

    def may_have_copies(self) -> bool:
        """Say whether the label needs the check for copies, if the query has no other branch."""
        if not self._keys or self._task.features.target != "number":
            return True
        return not is_own_total(*self._written, self._server)

    def keep_together(self, copies: Sequence[Telling]) -> None:
        """Split by the columns that tell the copies. They are at the same node as the old key."""
        if self.probe is None:
            return
        self._keys = self.probe.keys_by(copies)
        if self._task.split.hashes_rows:
            bits = split_bits(self._task.split, self._outputs, self._keys, self._types)
            renewed = dict(zip(self._bits, bits, strict=True))
            for node in self._tree.root.walk():
                node.split_bits = [renewed[old] for old in node.split_bits]
            self._bits = bits
        if self._reads_label_row:
            self._tree = self._factorised()
            self.measure(sample=False)

    def finished(self, verdict: Verdict) -> JoinTree:
        task, tree, node = self._task, self._tree, self._label_node()
        repeats = bool(verdict.copies) or verdict.key_repeats
        repeats = repeats or (node is not None and _join_repeats(tree, node))
        if task.fallback == FallbackLevel.NONE:
            reduce_where_it_pays(tree.root, tree.profiles)
            if task.execution != "client":
                reduce_by_root(tree.root, tree.profiles, self._server)
        return replace(
            tree,
            query=self._query,
            split_bits=self._bits,
            hashed=self._keys if task.split.hashes_rows else [],
            dependence=self._dependence(repeats),
            ordered=self._order is not None or task.split.column is not None,
            copies=[column.name for column in verdict.copies if self.probe],
            window_order=self._order,
        )

    def _dependence(self, label_repeats: bool) -> Dependence:
        if self._window is None:
            return Dependence.LABEL_ROW if label_repeats else Dependence.NONE
        return Dependence.PARTITION if self._window.partition else Dependence.SERIES

    @property
    def _reads_label_row(self) -> bool:
        return any(group.column == LABEL_ROW for group in self._task.features.groups)

    def _label_node(self) -> Node | None:
        if not self._keys:
            return None
        aliases = SqlText.of(*self._keys[0]).aliases
        return next((node for node in self._tree.root.walk() if aliases <= node.aliases), None)

    def _cut_by_order(self, order: SqlText, label: SqlText) -> list[SqlText]:
        """Hold out the last labelled rows in a window's order, and validate on those before."""
        split, node = self._task.split, node_for(self._query, order)
        known = (
            SqlText.of(label.wrapped(), "IS NOT NULL") if label.aliases <= node.aliases else "true"
        )
        rows = node.select(SqlText.of("CASE WHEN", known, "THEN", order, "END AS value")).sql
        kept = 1 - split.fraction
        shares = f"ARRAY[{kept}, {kept * BEFORE_VALIDATION}]::float8[]"
        cuts = f"percentile_disc({shares}) WITHIN GROUP (ORDER BY value)::text[]"
        [(found,)] = summarise_samples(self._server, [f"SELECT {cuts} FROM ({rows}) rows"])
        held_from, validated_from = found or (None, None)
        return ordered_bits(
            order, held_from if split.fraction else None, validated_from if split.folds else None
        )

    def _factorised(self) -> JoinTree:
        task, features = self._task, self._task.features
        outputs, columns = dict(self._outputs), dict(self._columns)
        if self._reads_label_row:
            keys = self._keys or [self._partition or self._query.outputs]
            outputs[LABEL_ROW] = row_hash(keys, self._types)
            columns[LABEL_ROW] = self._types[outputs[LABEL_ROW]]
        numbers = {
            slot: (outputs[f.column], number_value(f, outputs[f.column], columns[f.column]))
            for slot, f in enumerate(features.read)
            if slot or features.target == "number"
        }
        weight = None if features.weight is None else len(features.numbers)
        if weight is not None:
            selected, value = numbers[weight]
            numbers[weight] = selected, reciprocal(value)
            self._query.filters.append(weighs(value))
        request = SumRequest(
            numbers,
            weight,
            [(outputs[f.column], columns[f.column]) for f in features.coded],
            self._bits,
            task.split.fold_count,
            task.memory_limit,
            task.products,
            task.grouping,
            task.grouping and task.execution != "client",
        )
        flat = f"apart they fail ({task.failure})" if task.fallback == FallbackLevel.FLAT else None
        tree = factorise(self._query, request, self._types, self._server, flat)
        if task.fallback == FallbackLevel.REDUCED:
            reduce_fully(tree.root)
            tree.notes.append(
                f"each relation is first cut to the rows of the join ({task.failure})"
            )
        return tree


def _join_repeats(tree: JoinTree, node: Node) -> bool:
    """Say whether a row of `node` may meet several rows of the other nodes."""
    for parent in tree.root.walk():
        for child in parent.children:
            if node not in child.walk():
                if not tree.profiles[child].unique:
                    return True
            elif not parent.unique_on(child.key):
                profile = tree.profiles[parent]
                keys = [parent.keys[variable].text for variable in child.key]
                if profile.distinct_count(*keys) < _NEARLY_ALL * profile.rows:
                    return True
    return False


def node_for(query: Query, value: SqlText) -> Node:
    """Return the one source that gives a value, or else the whole join, with its filters."""
    own = [s for s in query.sources if value.aliases <= s.aliases and s.text.aliases <= s.aliases]
    node = Node(own[:1] or query.sources)
    node.filters = [each for each in query.filters if each.aliases <= node.aliases]
    return node


def sealed(query: Query, keys: list[Key]) -> tuple[Query, list[Key]]:
    """Turn an indivisible query into one relation, which also gives the keys."""
    if query.indivisible is None:
        return query, keys
    more, width = [text for key in keys for text in key], len(query.outputs)
    whole = one_relation(query.select([*query.outputs, *more]), width, query.indivisible, len(more))
    [relation] = whole.relations.values()
    names = (f"c{i}" for i in range(width, width + len(more)))
    return whole, [[relation.column(next(names)) for _ in key] for key in keys]
