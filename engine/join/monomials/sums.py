"""The sums of higher and grouped monomials over a query's rows, from one snapshot."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.job import Job
from joinfit.engine.join.column_stats import LOST_DIGITS
from joinfit.engine.join.feature_blocks import value_position
from joinfit.engine.join.monomials.evaluation import Evaluation
from joinfit.engine.join.monomials.gathering import MonomialSums, gather
from joinfit.engine.join.monomials.pieces import Total
from joinfit.engine.join.monomials.space import MonomialRequest, MonomialSpace
from joinfit.engine.join.planning import FeatureChooser, PlanAttempt, planned, shared_centres
from joinfit.engine.join.reading import ScanContext
from joinfit.planner.emit.explain import explain_tree, explain_union
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import BYTES_PER_VALUE

__all__ = ["MonomialRequest", "MonomialSums", "Size", "estimate", "sized", "sums", "sums_unless"]


@dataclass(frozen=True)
class Size:
    entries: float  # the sums that are expected
    table_values: float  # in the relations, for comparison
    plan: str


T = TypeVar("T")
Instead = Callable[[Size, list[JoinTree], ScanContext], T | None]


def sums(job: Job, choose: FeatureChooser, request: MonomialRequest) -> tuple[MonomialSums, str]:
    """The sums that a request asks for, and the plan that gave them."""
    found: tuple[MonomialSums, str] = sums_unless(job, choose, request, None)
    return found


def sums_unless(
    job: Job, choose: FeatureChooser, request: MonomialRequest, instead: Instead[T] | None
) -> tuple[MonomialSums, str] | T:
    """The same, or what `instead` makes of the plan once it has seen how large they would be."""
    means: dict[int, float] = {}

    def work(trees: list[JoinTree], setting: ScanContext) -> tuple[MonomialSums, str] | T:
        ring, shifts = _ring(job, request, setting), _shifts(trees, means)
        begun: Iterable[Evaluation] = _begun(job, trees, setting, ring, shifts)
        if instead is not None:
            alone = len(trees) == 1  # else each is to be begun after the last has run
            sized = list(_begun(job, trees, setting, ring, shifts if alone else dict(shifts)))
            if (other := instead(_size(sized, trees, ring), trees, setting)) is not None:
                return other
            begun = sized if alone else begun
        for tree in trees:
            _check_size(ring, tree)
        total, evaluations = Total(ring), []
        for evaluation in begun:
            with job.stage("aggregate", evaluation.statements), one_blas_thread(ring.degree > 2):
                evaluation.run(total, job.advance)
            evaluations.append(evaluation)
        found = gather(ring, total.table(), evaluations, shifts, setting.levels)
        return found, _explained(evaluations, ring)

    result, attempt = planned(job, choose, work, _first_attempt(job))
    if isinstance(result, tuple):
        spread = result[0].spread(result[0].counts)
        if request.degree * spread.lost_digits > LOST_DIGITS:
            means.update(enumerate(spread.means.tolist()))
            result, _ = planned(job, choose, work, attempt)
    return result


def estimate(job: Job, choose: FeatureChooser, request: MonomialRequest) -> Size:
    """How large the sums would be, and their plan. This reads all but the root of each tree."""
    return sized(job, choose, request, lambda size, trees, setting: size)


def sized(
    job: Job,
    choose: FeatureChooser,
    request: MonomialRequest,
    use: Callable[[Size, list[JoinTree], ScanContext], T],
) -> T:
    """What `use` makes of that estimate and the trees, in their snapshot."""

    def work(trees: list[JoinTree], setting: ScanContext) -> T:
        ring = _ring(job, request, setting)
        begun = list(_begun(job, trees, setting, ring, _shifts(trees, {})))
        return use(_size(begun, trees, ring), trees, setting)

    return planned(job, choose, work, _first_attempt(job))[0]


def _size(
    evaluations: Sequence[Evaluation], trees: Sequence[JoinTree], ring: MonomialSpace
) -> Size:
    values = sum(node.bytes for tree in trees for node in tree.root.walk()) / BYTES_PER_VALUE
    return Size(sum(each.expected for each in evaluations), values, _explained(evaluations, ring))


def _first_attempt(job: Job) -> PlanAttempt:
    return PlanAttempt(job.options["execution"], grouping=True)


def _ring(job: Job, request: MonomialRequest, setting: ScanContext) -> MonomialSpace:
    return MonomialSpace(request, setting.features, job.memory_limit, partial(job.advance, 0))


def _shifts(trees: Sequence[JoinTree], given: dict[int, float]) -> dict[int, float]:
    """The branches of a union share them, as a change of shifts would lose many digits."""
    weights = {n.weight: 0.0 for tree in trees for n in tree.root.walk() if n.weight is not None}
    return shared_centres(trees) | given | weights


def _begun(
    job: Job,
    trees: list[JoinTree],
    setting: ScanContext,
    ring: MonomialSpace,
    shifts: dict[int, float],
) -> Iterator[Evaluation]:
    """One at a time, as each may add to the shifts when it runs."""
    for tree in trees:
        with job.stage("read dimensions"):
            evaluation = Evaluation(tree, setting, ring, shifts, alone=len(trees) == 1)
        yield evaluation


def _check_size(ring: MonomialSpace, tree: JoinTree) -> None:
    """Refuse at once what the samples show to be past the limit. Running into it stops it too."""
    variables = [value_position(slot) for node in tree.root.walk() for slot in node.numbers]
    measured = tree.profiles[tree.root].distinct
    levels = {c: measured.get(value.text, 1) for c, value in tree.root.categories.items()}
    # Some categories have no fewer combinations than the largest of them has levels.
    widths, groups = ring.widths(variables), [levels.get(group, 1) for group in ring.groups]
    ring.check(
        sum(
            np.max([1, *groups, *(levels[c] for c in subset)]) * widths[ring.degree - len(subset)]
            for subset in ring.subsets(levels)
        )
    )


def _explained(evaluations: Sequence[Evaluation], ring: MonomialSpace) -> str:
    texts = []
    for each in evaluations:
        implied = [(d.determinant, d.determined) for d in each.dependencies]
        tree = explain_tree(each.tree, ring.features, each.passes, implied)
        texts.append(f"{tree}\n\nMonomials\n" + "\n".join(f"  {line}" for line in each.described()))
    return explain_union(texts)
