"""Read the sums of monomials over a query's rows, all from one snapshot.

The query has a join tree for each branch of a UNION ALL. Each number is summed less its *shift*, a
typical value, so that few digits cancel in its powers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.job import Job
from joinfit.engine.join.column_stats import LOST_DIGITS
from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.feature_blocks import value_position
from joinfit.engine.join.monomials.assemble import assemble_sums
from joinfit.engine.join.monomials.keyed_sums import RunningTotal
from joinfit.engine.join.monomials.sink import MonomialSink
from joinfit.engine.join.monomials.space import MonomialRequest, MonomialSpace
from joinfit.engine.join.monomials.sums import MonomialSums
from joinfit.engine.join.planning import FeatureChooser, PlanAttempt, plan_and_read, sampled_shifts
from joinfit.engine.join.rows.assemble import FactorisedJoin
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.read import explain_factors, prepare_rows, scan_factors
from joinfit.engine.join.scan import TreeScan, explain_scans
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import BYTES_PER_VALUE


@dataclass(frozen=True)
class SizeEstimate:
    """How large the sums are expected to be, once all but the root of each tree has been read."""

    entries: float  # the sums for each fold
    table_values: float  # in the relations, for comparison
    plan: str


def read_monomials(job: Job, choose: FeatureChooser, request: MonomialRequest) -> MonomialSums:
    """Return the sums that a request asks for."""

    def read(trees: list[JoinTree], context: ScanContext) -> MonomialSums:
        return _QueryScan(job, request, trees, context).run()

    sums, attempt = plan_and_read(job, choose, read, _first_attempt(job))
    return _reread_if_imprecise(job, choose, request, sums, attempt)


def explain_monomials(job: Job, choose: FeatureChooser, request: MonomialRequest) -> str:
    """Return the plan that `read_monomials` would follow. This reads all but each tree's root."""
    return explain_monomials_or_rows(job, choose, request, prefer_sums=lambda _: True)


def read_monomials_or_rows(
    job: Job,
    choose: FeatureChooser,
    request: MonomialRequest,
    prefer_sums: Callable[[SizeEstimate], bool],
) -> MonomialSums | JoinRows:
    """Return the sums if `prefer_sums` accepts their expected size, and otherwise the rows."""

    def read(trees: list[JoinTree], context: ScanContext) -> MonomialSums | FactorisedJoin:
        scan = _QueryScan(job, request, trees, context)
        if prefer_sums(scan.estimate()):
            return scan.run()
        return scan_factors(job, trees, context)

    found, attempt = plan_and_read(job, choose, read, _first_attempt(job))
    if isinstance(found, FactorisedJoin):
        return prepare_rows(job, found)
    return _reread_if_imprecise(job, choose, request, found, attempt)


def explain_monomials_or_rows(
    job: Job,
    choose: FeatureChooser,
    request: MonomialRequest,
    prefer_sums: Callable[[SizeEstimate], bool],
) -> str:
    """Return the plan that `read_monomials_or_rows` would follow."""

    def explain(trees: list[JoinTree], context: ScanContext) -> str:
        estimate = _QueryScan(job, request, trees, context).estimate()
        return estimate.plan if prefer_sums(estimate) else explain_factors(trees, context)

    plan, _ = plan_and_read(job, choose, explain, _first_attempt(job))
    return plan


def _first_attempt(job: Job) -> PlanAttempt:
    return PlanAttempt(job.options["execution"], grouping=True)


def _reread_if_imprecise(
    job: Job,
    choose: FeatureChooser,
    request: MonomialRequest,
    sums: MonomialSums,
    attempt: PlanAttempt,
) -> MonomialSums:
    """Sum again about the means, if some shift was too far from its mean for the highest powers."""
    stats = sums.column_stats(sums.counts)
    if request.degree * stats.lost_digits > LOST_DIGITS:
        means = dict(enumerate(stats.means.tolist()))

        def read(trees: list[JoinTree], context: ScanContext) -> MonomialSums:
            return _QueryScan(job, request, trees, context, means).run()

        sums, _ = plan_and_read(job, choose, read, attempt)
    return sums


class _QueryScan:
    """The scans of all a query's trees into one total.

    The trees share their shifts, because moving high powers to other shifts would lose many
    digits. A scan may choose a shift as it runs, so each is prepared after the one before has run.
    """

    def __init__(
        self,
        job: Job,
        request: MonomialRequest,
        trees: list[JoinTree],
        context: ScanContext,
        shifts: dict[int, float] | None = None,
    ) -> None:
        self._job = job
        self._trees = trees
        self._context = context
        self._nodes = [node for tree in trees for node in tree.root.walk()]
        check_cancelled = partial(job.advance, 0)
        self._space = MonomialSpace(request, context.features, job.memory_limit, check_cancelled)
        self._total = RunningTotal(self._space)
        weights = {node.weight: 0.0 for node in self._nodes if node.weight is not None}
        self._shifts = sampled_shifts(trees) | (shifts or {}) | weights
        self._prepared: list[TreeScan[MonomialSink]] = []

    def estimate(self) -> SizeEstimate:
        """Read all but the roots, and return the expected size of the sums."""
        if len(self._trees) == 1:
            scans = self._prepared = list(self._prepare(self._shifts))  # which `run` can reuse
        else:
            scans = list(self._prepare(dict(self._shifts)))
        return SizeEstimate(
            entries=sum(scan.sink.expected_sums for scan in scans),
            table_values=sum(node.bytes for node in self._nodes) / BYTES_PER_VALUE,
            plan=explain_scans(scans),
        )

    def run(self) -> MonomialSums:
        """Scan every tree, and return the sums."""
        job, space = self._job, self._space
        for tree in self._trees:
            space.check(_fewest_sums(space, tree))
        scans = []
        for scan in self._prepared or self._prepare(self._shifts):
            stage = job.stage("summing the join", scan.root_statements)
            with stage, one_blas_thread(space.degree > 2):
                scan.run(job.advance)
            scans.append(scan)
        sinks = [scan.sink for scan in scans]
        sums = assemble_sums(space, self._total.sums(), sinks, self._shifts, self._context.levels)
        return replace(sums, plan=explain_scans(scans), trees=self._trees)

    def _prepare(self, shifts: dict[int, float]) -> Iterator[TreeScan[MonomialSink]]:
        only_tree = len(self._trees) == 1
        for tree in self._trees:
            sink = MonomialSink(tree, self._context, self._space, shifts, self._total, only_tree)
            scan = TreeScan(tree, self._context, sink)
            with self._job.stage("reading the smaller tables"):
                scan.prepare()
            yield scan


def _fewest_sums(space: MonomialSpace, tree: JoinTree) -> float:
    """Return a lower bound from the samples, so that a hopeless job can be refused at once."""
    variables = [value_position(column) for node in tree.root.walk() for column in node.numbers]
    distinct = tree.profiles[tree.root].distinct
    levels = {c: distinct.get(value.text, 1) for c, value in tree.root.categories.items()}
    widths = space.widths(variables)
    total = 0.0
    for subset in space.subsets(levels):
        # Some categories have no fewer combinations than the largest of them has levels.
        combinations = max([1, *(levels.get(c, 1) for c in (*space.groups, *subset))])
        total += combinations * widths[space.degree - len(subset)]
    return total
