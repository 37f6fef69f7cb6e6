"""The sums of products of features over a query's rows: what one-round models are fitted to."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.job import Job
from joinfit.engine.join.column_stats import LOST_DIGITS, digits_lost
from joinfit.engine.join.covariance.evaluation import Evaluation
from joinfit.engine.join.covariance.moments import VALUES, Moments, gather
from joinfit.engine.join.covariance.totals import BYTES_PER_ENTRY, too_large
from joinfit.engine.join.planning import (
    FeatureChooser,
    PlanAttempt,
    planned,
    root_levels,
    shared_centres,
)
from joinfit.engine.join.reading import ScanContext
from joinfit.errors import DataError
from joinfit.planner.emit.explain import explain_tree, explain_union
from joinfit.planner.features.roles import Features
from joinfit.planner.tree.join_tree import JoinTree


def sums(job: Job, choose: FeatureChooser) -> tuple[Moments, str]:
    """The moments of the job's query, all from one snapshot, and the plan that gave them."""
    attempt = _first_attempt(job)
    shifts: dict[int, float] = {}

    def work(trees: list[JoinTree], setting: ScanContext) -> tuple[Moments, str]:
        evaluations = _begun(job, trees, setting, shifts)
        with job.stage("aggregate", sum(each.statements for each in evaluations)):
            for evaluation in evaluations:
                evaluation.run(job.advance)
            moments = gather(evaluations, setting.features, setting.levels)
        return moments, _explained(evaluations, setting.features)

    for _ in range(3):
        (moments, explained), attempt = planned(job, choose, work, attempt)
        means, lost = _drift(moments)
        if moments.lost_digits <= LOST_DIGITS or not attempt.products:
            if lost <= LOST_DIGITS or shifts:
                break
            shifts.update(enumerate(means.tolist()))
        attempt = replace(attempt, products=False)
    return moments, explained


def explain(job: Job, choose: FeatureChooser) -> str:
    """The plan that `sums` would follow. This reads all but the root of each tree."""

    def work(trees: list[JoinTree], setting: ScanContext) -> str:
        return _explained(_begun(job, trees, setting, {}), setting.features)

    return planned(job, choose, work, _first_attempt(job))[0]


def _first_attempt(job: Job) -> PlanAttempt:
    return PlanAttempt(job.options["execution"], products=True, grouping=True)


def _begun(
    job: Job, trees: list[JoinTree], setting: ScanContext, shifts: dict[int, float]
) -> list[Evaluation]:
    for tree in trees:
        _check_size(tree, setting.features, job.memory_limit)
    # A branch whose sample was empty would take a shift of 0, and have to be summed again.
    slots = range(len(setting.features.read))
    shifts = {s: c for s, c in shared_centres(trees).items() if s in slots} | shifts
    with job.stage("read dimensions"):
        return [Evaluation(tree, setting, shifts) for tree in trees]


def _check_size(tree: JoinTree, features: Features, memory_limit: int) -> None:
    """Refuse at once what the samples show to be past the limit. Running into it stops it too."""
    own = root_levels(tree)
    # Two categories have no fewer pairs of levels than the larger has levels.
    entries = sum(own.values()) * (len(features.numbers) + 1)
    entries += sum(max(pair) for pair in combinations(own.values(), 2))
    if entries * BYTES_PER_ENTRY > memory_limit:
        largest = features.coded[max(own, key=own.__getitem__)].column
        raise too_large(entries, f' (column "{largest}" has about {max(own.values()):,.0f} levels)')


def _drift(moments: Moments) -> tuple[Floats, float]:
    """Each number's mean, and the digits that the worst loses by being far from its shift."""
    squares = moments.numbers(moments.folds).diagonal()
    if not np.isfinite(squares).all():
        feature = moments.features.numbers[(int(np.argmin(np.isfinite(squares))) - 1) // 2]
        raise DataError(f'the values of column "{feature.column}" are too large to be squared')
    spread = moments.spread(moments.folds)
    largest = np.maximum(squares[VALUES], moments.moved) / spread.rows
    return spread.means, digits_lost(largest, spread.variances)


def _explained(evaluations: Sequence[Evaluation], features: Features) -> str:
    texts = [
        explain_tree(
            each.tree,
            features,
            each.passes,
            [(d.determinant, d.determined) for d in each.dependencies],
        )
        for each in evaluations
    ]
    return explain_union(texts)
