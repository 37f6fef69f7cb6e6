"""Reading a job's query in the form that an estimator asks for.

This is the only part of training that runs the query. What it returns holds no snapshot, so any
number of models can be fitted to it afterwards.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from joinfit.engine.job import Job
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.covariance.read import explain_moments, read_moments
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.read import explain_rows, read_rows
from joinfit.engine.training.data_options import feature_chooser
from joinfit.engine.training.estimator import DataRequest
from joinfit.engine.training.folds import Folds
from joinfit.engine.training.thresholds import FEWEST_ROWS_TO_HOLD_OUT
from joinfit.errors import DataError
from joinfit.planner.holdout.split import HELD_OUT, Dependence

if TYPE_CHECKING:  # The monomials are imported only when a model asks for them.
    from joinfit.engine.join.monomials.grouped import GroupedMoments
    from joinfit.engine.join.monomials.read import SizeEstimate
    from joinfit.engine.join.monomials.sums import MonomialSums

    JoinData = Moments | GroupedMoments | MonomialSums | JoinRows


@dataclass(frozen=True)
class TrainingData:
    """A join as it was read, with its split. A `with` block frees the rows, if it holds any."""

    data: "JoinData"
    folds: Folds
    plan: str
    notices: Sequence[str]  # given while reading; they hold for every fit to this data
    dependence: Dependence  # how the rows depend on one another, if the request asked
    facts: Mapping[str, Any] = field(default_factory=dict)  # what reading added to `Job.facts`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        _free(self.data)


def load(job: Job, request: DataRequest, cut_into_folds: bool) -> TrainingData:
    """Read the job's query. With `cut_into_folds`, its training rows can be cross-validated."""
    reader = _Reader(job, request, cut_into_folds)
    data = reader.read()
    try:
        training, held_out = _training_and_held_out(job, data)
    except BaseException:
        _free(data)
        raise
    grouped = bool(job.options["split_by"])
    folds = Folds(training, held_out, ordered=job.facts["ordered_split"], grouped=grouped)
    dependence = Dependence(job.facts["dependence"])
    plan = reader.with_note(data.plan)
    return TrainingData(data, folds, plan, list(job.notices), dependence, dict(job.facts))


def explain(job: Job, request: DataRequest, cut_into_folds: bool) -> str:
    """Return the plan that `load` would follow, without reading the largest table."""
    reader = _Reader(job, request, cut_into_folds)
    return reader.with_note(reader.explain())


def _training_and_held_out(job: Job, data: "JoinData") -> tuple[list[int], list[int]]:
    """Return the folds to train on, and those to hold out, now that their sizes are known."""
    folds, options = list(data.counts), job.options
    if not folds:
        raise DataError(f"there is nothing to train on: {_why_empty(data)}")
    by_order = options["split_column"] is not None
    if not by_order:
        is_small = sum(data.counts.values()) < FEWEST_ROWS_TO_HOLD_OUT
        if options["eval_fraction"] == 0 or (options["eval_fraction"] is None and is_small):
            return folds, []
    if HELD_OUT in folds and len(folds) > 1:
        return [fold for fold in folds if fold != HELD_OUT], [HELD_OUT]

    which = "every" if HELD_OUT in folds else "no"
    if by_order:
        raise DataError(
            f'{which} labelled row has "{options["split_column"]}" at or after eval_from'
            f" ({options['eval_from']}): choose a value within its range"
        )
    cause = "split_by has too few groups" if options["split_by"] else "there are too few to split"
    job.notice(f"nothing is held out, as the split put {which} row there: {cause}")
    return folds, []


def _why_empty(data: "JoinData") -> str:
    if data.unlabelled:
        return f'"{data.features.numbers[0].column}" is NULL in all {data.unlabelled:,.0f} rows'
    if data.features.weight is not None:
        return "the query returns no rows with a weight above 0"
    return "the query returns no rows"


def _free(data: "JoinData") -> None:
    if isinstance(data, JoinRows):
        data.__exit__()


class _Reader:
    """Sends a request to the right reader of engine/join/, and keeps the note for its plan."""

    def __init__(self, job: Job, request: DataRequest, cut_into_folds: bool) -> None:
        self._job, self._request, self._note = job, request, request.note
        self._choose = feature_chooser(job, request.label, cut_into_folds, request.clusters)

    def read(self) -> "JoinData":
        job, request, choose = self._job, self._request, self._choose
        if request.kind == "covariance":
            return read_moments(job, choose)
        if request.kind == "rows":
            return read_rows(job, choose, ignore_execution=request.ignore_execution)
        if request.kind == "covariance by group":
            from joinfit.engine.join.monomials.grouped import read_grouped_moments

            return read_grouped_moments(job, choose)

        from joinfit.engine.join.monomials.read import read_monomials, read_monomials_or_rows
        from joinfit.engine.join.monomials.space import MonomialRequest

        monomials = MonomialRequest(request.degree, request.interactions)
        if request.prefers_sums is None:
            return read_monomials(job, choose, monomials)
        return read_monomials_or_rows(job, choose, monomials, self._prefers_sums)

    def explain(self) -> str:
        job, request, choose = self._job, self._request, self._choose
        if request.kind == "covariance":
            return explain_moments(job, choose)
        if request.kind == "rows":
            return explain_rows(job, choose)
        if request.kind == "covariance by group":
            from joinfit.engine.join.monomials.grouped import explain_grouped_moments

            return explain_grouped_moments(job, choose)

        from joinfit.engine.join.monomials.read import explain_monomials, explain_monomials_or_rows
        from joinfit.engine.join.monomials.space import MonomialRequest

        monomials = MonomialRequest(request.degree, request.interactions)
        if request.prefers_sums is None:
            return explain_monomials(job, choose, monomials)
        return explain_monomials_or_rows(job, choose, monomials, self._prefers_sums)

    def with_note(self, plan: str) -> str:
        return f"{self._note}\n\n{plan}" if self._note else plan

    def _prefers_sums(self, size: "SizeEstimate") -> bool:
        assert self._request.prefers_sums is not None
        prefers, self._note = self._request.prefers_sums(size.entries, size.table_values)
        return prefers
