"""Read the sums of monomials over a query's rows."""

from collections.abc import Callable
from dataclasses import replace

from joinfit.engine.job import Job
from joinfit.engine.join.monomials import sums
from joinfit.engine.join.monomials.gathering import MonomialSums
from joinfit.engine.join.monomials.space import MonomialRequest
from joinfit.engine.join.planning import FeatureChooser
from joinfit.engine.join.reading import ScanContext
from joinfit.engine.join.rows.factoring import FactorisedJoin, explained, factored
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.read import blocks_of
from joinfit.planner.tree.join_tree import JoinTree

SizeEstimate = sums.Size


def read_monomials(job: Job, choose: FeatureChooser, request: MonomialRequest) -> MonomialSums:
    """Return the sums that a request asks for, all from one snapshot."""
    found = read_monomials_or_rows(job, choose, request, lambda _: True)
    assert isinstance(found, MonomialSums)
    return found


def explain_monomials(job: Job, choose: FeatureChooser, request: MonomialRequest) -> str:
    """Return the plan that `read_monomials` would follow."""
    return sums.estimate(job, choose, request).plan


def read_monomials_or_rows(
    job: Job,
    choose: FeatureChooser,
    request: MonomialRequest,
    prefer_sums: Callable[[SizeEstimate], bool],
) -> MonomialSums | JoinRows:
    """Return the sums if `prefer_sums` accepts their expected size, and otherwise the rows."""
    planned: list[JoinTree] = []

    def instead(
        size: SizeEstimate, trees: list[JoinTree], context: ScanContext
    ) -> FactorisedJoin | None:
        planned[:] = trees
        return None if prefer_sums(size) else factored(job, trees, context)

    found = sums.sums_unless(job, choose, request, instead)
    if isinstance(found, FactorisedJoin):
        return blocks_of(job, found)
    return replace(found[0], plan=found[1], trees=planned)


def explain_monomials_or_rows(
    job: Job,
    choose: FeatureChooser,
    request: MonomialRequest,
    prefer_sums: Callable[[SizeEstimate], bool],
) -> str:
    """Return the plan that `read_monomials_or_rows` would follow."""

    def plan(size: SizeEstimate, trees: list[JoinTree], context: ScanContext) -> str:
        return size.plan if prefer_sums(size) else explained(trees, context)

    return sums.sized(job, choose, request, plan)
