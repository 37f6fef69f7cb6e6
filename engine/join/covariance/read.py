"""Read the second moments of a query's rows, which linear models and PCA are fitted to.

The moments are the sums of the products of all pairs of features (see `moments.py`). Each number is
summed less its *shift*, a typical value, so that few digits cancel in its variance.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from joinfit.engine.job import Job
from joinfit.engine.join.column_stats import LOST_DIGITS, digits_lost
from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.covariance.assemble import assemble_moments
from joinfit.engine.join.covariance.moments import VALUES, Moments
from joinfit.engine.join.covariance.sink import CovarianceSink
from joinfit.engine.join.covariance.sparse_sums import BYTES_PER_ENTRY, too_large
from joinfit.engine.join.feature_blocks import value_position
from joinfit.engine.join.planning import (
    FeatureChooser,
    PlanAttempt,
    plan_and_read,
    root_levels,
    sampled_shifts,
)
from joinfit.engine.join.scan import TreeScan, explain_scans
from joinfit.memory import SMALLEST_ENFORCED, check_memory
from joinfit.planner.features.roles import Features
from joinfit.planner.tree.join_tree import JoinTree

_WORKING_COPIES = 4  # of the dense part of Σ that a fit makes, besides one for each fold


def read_moments(job: Job, choose: FeatureChooser) -> Moments:
    """Return the moments of the job's query, all from one snapshot.

    The query is read again in the rare case that cancellation left the sums too few digits.
    """
    moments, attempt = _read(job, choose, _first_attempt(job), {})
    attempt = replace(attempt, products=False)
    if moments.lost_digits > LOST_DIGITS:
        # The terms of a sum of products cancelled, so PostgreSQL must compute it row by row.
        moments, attempt = _read(job, choose, attempt, {})
    if _digits_lost_to_shifts(moments) > LOST_DIGITS:
        means = moments.column_stats(moments.folds).means
        moments, _ = _read(job, choose, attempt, dict(enumerate(means.tolist())))
    return moments


def explain_moments(job: Job, choose: FeatureChooser) -> str:
    """Return the plan that `read_moments` would follow. This reads all but each tree's root."""

    def explain(trees: list[JoinTree], context: ScanContext) -> str:
        return explain_scans(_prepare_scans(job, trees, context, {}))

    plan, _ = plan_and_read(job, choose, explain, _first_attempt(job))
    return plan


def _first_attempt(job: Job) -> PlanAttempt:
    return PlanAttempt(job.options["execution"], products=True, grouping=True)


def _read(
    job: Job, choose: FeatureChooser, attempt: PlanAttempt, shifts: dict[int, float]
) -> tuple[Moments, PlanAttempt]:
    def read(trees: list[JoinTree], context: ScanContext) -> Moments:
        scans = _prepare_scans(job, trees, context, shifts)
        with job.stage("summing the join", sum(scan.root_statements for scan in scans)):
            for scan in scans:
                scan.run(job.advance)
            moments = assemble_moments([scan.sink for scan in scans], context)
        return replace(moments, plan=explain_scans(scans))

    return plan_and_read(job, choose, read, attempt)


def _prepare_scans(
    job: Job, trees: list[JoinTree], context: ScanContext, shifts: dict[int, float]
) -> list[TreeScan[CovarianceSink]]:
    for tree in trees:
        _check_size(tree, context.features, job.memory_limit)
    # The branches of a union share their samples' shifts. Otherwise one whose sample was empty
    # would take a shift of 0, and have to be summed again.
    columns = len(context.features.read)
    shared = {column: shift for column, shift in sampled_shifts(trees).items() if column < columns}
    scans = [
        TreeScan(tree, context, CovarianceSink(tree, context, shared | shifts)) for tree in trees
    ]
    with job.stage("reading the smaller tables"):
        for scan in scans:
            scan.prepare()
    return scans


def _check_size(tree: JoinTree, features: Features, memory_limit: int) -> None:
    """Refuse at once if the samples show that Σ cannot fit. It is checked again as it grows."""
    numbers = len(features.numbers)
    folds = max(node.fold_count for node in tree.root.walk())
    dense_bytes = 8 * value_position(numbers) ** 2 * (folds + _WORKING_COPIES)
    what = f"summing the products of {numbers - 1:,} numbers"
    check_memory(dense_bytes, max(memory_limit, SMALLEST_ENFORCED), what, "select fewer")
    levels = root_levels(tree)
    entries = sum(levels.values()) * (numbers + 1)
    # Two categories have no fewer pairs of levels than the larger has levels.
    entries += sum(max(pair) for pair in combinations(levels.values(), 2))
    if entries * BYTES_PER_ENTRY > memory_limit:
        largest = max(levels, key=levels.__getitem__)
        name = features.coded[largest].column
        raise too_large(entries, f' (column "{name}" has about {levels[largest]:,.0f} levels)')


def _digits_lost_to_shifts(moments: Moments) -> float:
    """Return the most digits that a variance loses because its shift is far from its mean."""
    squares = moments.numbers(moments.folds).diagonal()[VALUES]
    stats = moments.column_stats(moments.folds)
    return digits_lost(np.maximum(squares, moments.moved) / stats.rows, stats.variances)
