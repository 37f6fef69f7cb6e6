"""Reading each relation of a query once, into trees of factors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from joinfit.engine.job import Job
from joinfit.engine.join.covariance.accumulator import cells_of
from joinfit.engine.join.holding import hold
from joinfit.engine.join.levels import Levels
from joinfit.engine.join.messages import Message, join
from joinfit.engine.join.planning import FeatureChooser, PlanAttempt, planned
from joinfit.engine.join.reading import ScanContext, task
from joinfit.engine.join.rows.decoding import PlainDecoder
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.pruning import nested, pruned
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.errors import OptionError
from joinfit.planner.emit.explain import explain_tree, explain_union
from joinfit.planner.emit.projection import Projection
from joinfit.planner.features.roles import Features, bad_weight, not_finite
from joinfit.planner.holdout.split import FOLD_NUMBERS, UNLABELLED, fold_of
from joinfit.planner.physical.scans import NodeScan, read_rows
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import Node
from joinfit.sql.packing import Values

# The root of a tree, in pieces that have the same children. Each is of one part.
Pieces = list[Factor]


@dataclass(frozen=True)
class FactorisedJoin:
    features: Features
    levels: Sequence[Sequence[str | None]]
    classes: list[str]
    trees: list[Pieces]  # of the branches of a union that have labelled rows
    unlabelled: float
    plan: str
    store: ArrayStore


def read_factors(job: Job, choose: FeatureChooser) -> FactorisedJoin:
    """All from one snapshot. The caller is to close the store."""
    return planned(job, choose, partial(factored, job), _attempt(job))[0]


def factored(job: Job, trees: list[JoinTree], setting: ScanContext) -> FactorisedJoin:
    # The other half is for the blocks that are being read, and then for the fit.
    store = ArrayStore(job.memory_limit // 2)
    try:
        readers = [_Reader(tree, setting, store) for tree in trees]
        with job.stage("read", sum(reader.statements for reader in readers)):
            found = [pieces for reader in readers if (pieces := reader.run(job))]
            levels, classes = _finished(found, setting, store)
    except BaseException:
        store.close()
        raise
    unlabelled = sum(sum(reader.unlabelled) for reader in readers)
    plan = explained(trees, setting)
    return FactorisedJoin(setting.features, levels, classes, found, unlabelled, plan, store)


def explain(job: Job, choose: FeatureChooser) -> str:
    return planned(job, choose, explained, _attempt(job))[0]


def _attempt(job: Job) -> PlanAttempt:
    if job.options.get("execution") == "database":
        raise OptionError(
            "execution = 'database' is for models that need one round of aggregates, and this one"
            " goes over the rows many times: choose 'auto' or 'client'"
        )
    return PlanAttempt("client", sums=False)


def _passes(tree: JoinTree, setting: ScanContext) -> dict[Projection, NodeScan]:
    projections = setting.projections(tree)
    connections, reason = setting.snapshot.max_connections, "the model needs them"
    return {each: replace(read_rows(each, connections), reason=reason) for each in projections}


def explained(trees: Sequence[JoinTree], setting: ScanContext) -> str:
    passes = ({p.node: [each] for p, each in _passes(tree, setting).items()} for tree in trees)
    texts = [explain_tree(t, setting.features, p, []) for t, p in zip(trees, passes, strict=True)]
    return explain_union(texts)


class _Reader:
    def __init__(self, tree: JoinTree, setting: ScanContext, store: ArrayStore) -> None:
        self.unlabelled: list[float] = []
        self._setting = setting
        self._store = store
        self._decoder = PlainDecoder(setting)
        self._below = _passes(tree, setting)
        self._root = next(iter(self._below))
        self._pass = self._below.pop(self._root)
        self._messages: dict[Node, Message] = {}
        self._factors: dict[Node, Factor] = {}

    @property
    def statements(self) -> int:
        return len(self._pass.statements)

    def run(self, job: Job) -> Pieces:
        before = job.memory.used
        rows = hold(self._below, self._decoder, self._setting)
        for node in reversed(list(rows)):
            below = {child: self._messages.pop(child) for child in node.children}
            message = self._messages[node] = Message(node, rows.pop(node), below)
            self._factors[node] = self._decoder.factor(
                message.joined, message.entry_of_row, message.size, self._factors, np.asarray
            )
        self._messages = {child: self._messages[child] for child in self._root.node.children}
        if not all(message.size for message in self._messages.values()):
            return []
        self._store.give_up(max(job.memory.used - before, 0))  # to the relations below the root
        # A list for each statement keeps the pieces in one order, whichever ends first.
        kept: list[Pieces] = [[] for _ in self._pass.statements]
        self._setting.snapshot.run(
            [
                task(self._pass, sql, partial(self._add, pieces), {}, advance=job.advance)
                for sql, pieces in zip(self._pass.statements, kept, strict=True)
            ]
        )
        self._messages, self._factors = {}, {}
        pieces = [piece for pieces in kept for piece in pieces]
        return nested(pruned(pieces, self._store), self._store) if pieces else []

    def _add(self, pieces: Pieces, _: int, values: dict[str, Values], size: int) -> None:
        joined = join(self._decoder.rows(self._root, values, size, root=True), self._messages)
        joined = replace(joined, rows=replace(joined.rows, keys={}, cell=None), origin=None)
        for cell, rows in cells_of(joined):
            own = joined if rows is None else replace(joined, cell=None).take(rows)
            if cell == UNLABELLED:
                self.unlabelled.append(float(own.counts.sum()))
                continue
            fold = np.broadcast_to(np.int64(fold_of(cell)), own.rows.size)
            keep = self._store.keep
            pieces.append(self._decoder.factor(own, fold, FOLD_NUMBERS, self._factors, keep))
        self._store.release()


def _finished(
    trees: list[Pieces], setting: ScanContext, store: ArrayStore
) -> tuple[Sequence[Sequence[str | None]], list[str]]:
    """Refuse what cannot be used, and number in their order the levels that are left."""
    features = setting.features
    label = len(features.categories) if features.target == "class" else None
    factors = list(dict.fromkeys(f for pieces in trees for piece in pieces for f in piece.walk()))

    def columns(factor: Factor) -> Iterator[tuple[int, np.ndarray]]:
        yield from zip(factor.rows.categories, factor.rows.codes.T, strict=True)
        if label is not None and factor.label is not None:
            yield label, factor.label

    used = [np.zeros(each.count, np.bool_) for each in setting.levels]
    for factor in factors:
        _check(factor, features)
        for category, codes in columns(factor):
            used[category][codes.astype(np.intp)] = True
        store.release()
    numbered = [_numbered(*each) for each in zip(setting.levels, used, strict=True)]
    for factor in factors:
        for category, codes in columns(factor):
            codes[:] = numbered[category][0].take(codes.astype(np.intp))
        store.release()
    levels = [labels for _, labels in numbered]
    return levels, [] if label is None else [str(name) for name in levels.pop(label)]


def _numbered(levels: Levels, used: np.ndarray) -> tuple[np.ndarray, Sequence[str | None]]:
    ordered = levels.ordered()
    ordered = ordered[used[ordered]]
    places = np.full(len(used), -1, np.int32)
    places[ordered] = np.arange(len(ordered))
    return places, levels.labels(ordered)


def _check(factor: Factor, features: Features) -> None:
    if factor.label is not None and np.isinf(factor.label).any():
        raise not_finite(features.numbers[0])
    if (infinite := np.isinf(factor.rows.numbers)).any():
        raise not_finite(
            features.numbers[factor.rows.number_columns[infinite.any(axis=0).argmax()]]
        )
    if features.weight and factor.weights is not None and np.isnan(factor.weights).any():
        raise bad_weight(features.weight)
