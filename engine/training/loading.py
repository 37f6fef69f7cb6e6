"""Reading a job's query in the form that an estimator asks for.

This is the only part of training that runs the query. What it returns holds no snapshot, so any
number of models can be fitted to it afterwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from joinfit.engine.job import Job
from joinfit.engine.join.covariance import sums as covariance
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.planning import FeatureChooser
from joinfit.engine.join.reading import ScanContext
from joinfit.engine.join.rows import read
from joinfit.engine.join.rows.factoring import FactorisedJoin, explained, factored
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.training import table
from joinfit.engine.training.estimator import DataRequest
from joinfit.engine.training.folds import Folds
from joinfit.planner.holdout.split import Dependence
from joinfit.planner.tree.factorise import JoinTree

if TYPE_CHECKING:  # The monomials are imported only by the models that need them.
    from joinfit.engine.join.monomials.gathering import MonomialSums
    from joinfit.engine.join.monomials.grouped import GroupedMoments
    from joinfit.engine.join.monomials.sums import Size

    JoinData = Moments | GroupedMoments | MonomialSums | JoinRows


@dataclass(frozen=True)
class TrainingData:
    """A join as it was read, with its split. A `with` block frees the rows, if it holds any."""

    data: "JoinData"
    folds: Folds
    plan: str
    notices: Sequence[str]  # those of reading, which hold for every fit
    dependence: Dependence  # how the rows depend on one another, if the request asked
    trees: Sequence[JoinTree] = ()  # the plan of monomials, from which the held-out rows follow

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if isinstance(self.data, JoinRows):
            self.data.__exit__(*exception)


def load(job: Job, request: DataRequest, cut_into_folds: bool) -> TrainingData:
    """Read the job's query. With `cut_into_folds`, its training rows can be cross-validated."""
    choose = table.choice(job, request.label, cut_into_folds, request.clusters)
    data: JoinData
    trees: Sequence[JoinTree] = ()
    note = request.note
    if request.kind == "covariance":
        data, plan = covariance.sums(job, choose)
    elif request.kind == "covariance by group":
        from joinfit.engine.join.monomials.grouped import grouped_sums

        data, plan = grouped_sums(job, choose)
    elif request.kind == "monomials":
        data, plan, note, trees = _load_monomials(job, request, choose)
    else:
        data = read_rows(job, choose) if request.ignore_execution else read.blocks(job, choose)
        plan = data.plan

    try:
        training, held_out = table.training_folds(job, data)
    except BaseException:
        if isinstance(data, JoinRows):
            data.__exit__()
        raise
    if data.unlabelled:
        job.notice(f"{data.unlabelled:,.0f} rows have a NULL label, and are left out")
    grouped = bool(job.options["split_by"])
    folds = Folds(training, held_out, ordered=job.facts["ordered_split"], grouped=grouped)
    dependence = Dependence(job.facts["dependence"])
    return TrainingData(data, folds, _with_note(note, plan), list(job.notices), dependence, trees)


def explain(job: Job, request: DataRequest, cut_into_folds: bool) -> str:
    """Return the plan that `load` would follow, without reading the largest table."""
    choose = table.choice(job, request.label, cut_into_folds, request.clusters)
    if request.kind == "covariance":
        return _with_note(request.note, covariance.explain(job, choose))
    if request.kind == "rows":
        return _with_note(request.note, read.explain(job, choose))

    from joinfit.engine.join.monomials.sums import MonomialRequest, sized

    def describe(size: "Size", trees: list[JoinTree], scan: ScanContext) -> str:
        summed, note = _sums_or_rows(request, size)
        return _with_note(note, size.plan if summed else explained(trees, scan))

    return sized(job, choose, MonomialRequest(request.degree, request.interactions), describe)


def read_rows(job: Job, choose: FeatureChooser) -> JoinRows:
    """Read the rows into this process, even if `execution` asks for PostgreSQL's sums."""
    return read.blocks(replace(job, options=job.options | {"execution": "client"}), choose)


def _load_monomials(
    job: Job, request: DataRequest, choose: FeatureChooser
) -> "tuple[MonomialSums | JoinRows, str, str, list[JoinTree]]":
    """Return the sums, or the rows if the request prefers those, with the plan, note and trees."""
    from joinfit.engine.join.monomials.sums import MonomialRequest, sums_unless

    note, planned_trees = request.note, list[JoinTree]()

    def rows_instead(
        size: "Size", trees: list[JoinTree], scan: ScanContext
    ) -> FactorisedJoin | None:
        nonlocal note, planned_trees
        summed, note = _sums_or_rows(request, size)
        planned_trees = trees
        return None if summed else factored(job, trees, scan)

    # Only a classifier needs the trees, since its metrics do not follow from its sums.
    looks_at_plan = request.prefers_sums is not None or request.label == "class"
    monomials = MonomialRequest(request.degree, request.interactions)
    found = sums_unless(job, choose, monomials, rows_instead if looks_at_plan else None)
    if isinstance(found, tuple):
        return *found, note, planned_trees
    rows = read.blocks_of(job, found)
    return rows, rows.plan, note, planned_trees


def _sums_or_rows(request: DataRequest, size: "Size") -> tuple[bool, str]:
    """Return whether to take sums of this size, and the note to show above the plan."""
    if request.prefers_sums is None:
        return True, request.note
    return request.prefers_sums(size.entries, size.table_values)


def _with_note(note: str, plan: str) -> str:
    return f"{note}\n\n{plan}" if note else plan
