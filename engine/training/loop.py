"""The one training loop of every table model: load, search, fit, evaluate, refit and record.

`train` does all of that for a job. `fit` does all but the loading, so it can be called many times
on one `TrainingData`. The estimator supplies the mathematics, as `estimator.py` describes, and
everything that is the same for all models is done here.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.job import Job
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.options import Option
from joinfit.engine.record import Record
from joinfit.engine.scoring.metrics.measuring import Measured, measure
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training import loading, rereading, stored_covariance
from joinfit.engine.training.classes import check_classes
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.data_options import DATA_OPTIONS, LABEL_OPTION, ROWS_OPTION
from joinfit.engine.training.estimator import Description, Estimator, Fits
from joinfit.engine.training.folds import Folds
from joinfit.engine.training.giveaways import giveaway_notices
from joinfit.engine.training.loading import TrainingData
from joinfit.engine.training.notices import column_notices, summarise_columns
from joinfit.engine.training.verdicts import baseline_notice
from joinfit.errors import Error
from joinfit.planner.holdout.split import DEFAULT_FOLDS

AnyEstimator = Estimator[Any, Any]


def options_of(estimator_class: type[AnyEstimator]) -> tuple[Option, ...]:
    """Return the options that a table model takes: those of its data, and then its own."""
    options = list(DATA_OPTIONS)
    if estimator_class.HAS_LABEL:
        options.append(LABEL_OPTION)
    if estimator_class.READS_ROWS:
        options.append(ROWS_OPTION)
    return (*options, *estimator_class.declared_options())


def train(job: Job, estimator: AnyEstimator) -> Record:
    """Read the job's query and fit the estimator to it.

    If sums turn out too large or too imprecise, the estimator may ask to start again from rows.
    """
    execution = job.options["execution"]
    request = estimator.data_request(execution)
    fitted_to_rows = False
    try:
        with loading.load(job, request, estimator.searches) as loaded:
            fitted_to_rows = isinstance(loaded.data, JoinRows)
            return fit(job, estimator, loaded)
    except Error as error:
        fallback = estimator.fallback_request(error, execution)
        if fallback is None or fitted_to_rows or request.kind == "rows":
            raise
    with loading.load(job, fallback, estimator.searches) as loaded:
        return fit(job, estimator, loaded)


def explain(job: Job, estimator: AnyEstimator) -> str:
    """Return the plan by which `train` would read the job's query."""
    execution = job.options["execution"]
    request = estimator.data_request(execution)
    try:
        return loading.explain(job, request, estimator.searches)
    except Error as error:
        fallback = estimator.fallback_request(error, execution)
        if fallback is None or request.kind == "rows":
            raise
    return loading.explain(job, fallback, estimator.searches)


def fit(job: Job, estimator: AnyEstimator, loaded: TrainingData) -> Record:
    """Fit an estimator to loaded data, and return the model's record.

    This sends no query, except in the two cases that `rereading.py` describes.
    """
    job.facts = {**loaded.facts, **job.facts}
    for notice in loaded.notices:
        job.notice(notice)
    _notice_unused_options(job, estimator, loaded.folds)
    folds = replace(loaded.folds, refit=job.options["refit"])
    data = estimator.prepare(loaded.data)
    if data.features.target == "class":
        check_classes(data, job.options["categorical"])

    search_arrays = {}
    with _fit_context(job) as context, one_blas_thread(estimator.wakes_blas(data, folds)):
        if estimator.searches:
            context.begin_stage("choosing the penalty", None)
            chosen = estimator.search(data, folds, context)
            estimator, search_arrays = chosen.estimator, dict(chosen.arrays)

        context.begin_stage(estimator.FIT_STAGE, None)
        first = final = estimator.fit(data, folds, context)

        context.begin_stage(f"evaluating on {folds.evaluated_on}", None)
        measured = estimator.evaluate(first, data, folds)
        if measured is None:
            measured = _score_rows(job, first.predictor, data, folds)

        if folds.refits:
            context.begin_stage("refitting on all rows", None)
            final = estimator.refit(first, data, folds, context)
        if loaded.dependence:
            read_clusters = partial(rereading.read_clusters, job, loaded.dependence)
            final = estimator.cluster_errors(final, read_clusters, folds, context)
        description = estimator.describe(Fits(first, final), data, folds, context)
        predictor: Predictor = final.predictor
        for notice in _diagnose(data, predictor, description, measured.metrics):
            job.notice(notice)

    arrays = {**measured.curves, **search_arrays, **description.arrays}
    if estimator.RETUNABLE:
        arrays |= stored_covariance.encode(loaded, description.stores_covariance)
    return predictor.record(
        parameters=dict(description.parameters),
        weights=description.weights,
        arrays=arrays,
        metrics=measured.metrics,
        counts=_counts(job, data, folds, description),
        plan=loaded.plan,
        in_hand=loaded if estimator.RETUNABLE else None,
    )


@contextmanager
def _fit_context(job: Job) -> Iterator[FitContext]:
    """Yield an estimator's view of the job. Each stage lasts until the next one, or the end."""
    with ExitStack() as current_stage:

        def begin_stage(name: str, total: int | None) -> None:
            current_stage.close()
            current_stage.enter_context(job.stage(name, total))

        yield FitContext(job.options["seed"], job.memory, job.notice, job.advance, begin_stage)


def _notice_unused_options(job: Job, estimator: AnyEstimator, folds: Folds) -> None:
    for option in estimator.declared_options():
        is_unused = option.name in estimator.UNUSED_OPTIONS
        if is_unused and getattr(estimator, option.name) != option.default:
            job.notice(f"option {option.name} has no effect on this type of model")
    if job.options["folds"] == DEFAULT_FOLDS:
        return
    if not estimator.searches:
        job.notice("option folds has no effect, as no penalty is chosen by cross-validation")
    elif folds.ordered:
        job.notice("option folds has no effect, as the penalty is chosen on the latest rows")


def _score_rows(job: Job, predictor: Predictor, data: Any, folds: Folds) -> Measured:
    """Compute the metrics by scoring the rows: here if they were loaded, or else in PostgreSQL."""
    if data.features.target == "none":
        return Measured({}, {})
    if isinstance(data, JoinRows):
        return measure(predictor, data, folds.evaluated, folds.evaluated_on)
    return rereading.measure_in_database(job, predictor, data, folds)


def _diagnose(
    data: Any, predictor: Predictor, description: Description, metrics: dict[str, Any]
) -> Iterator[str]:
    """Yield the notices about useless columns, and about metrics that are too good or too poor."""
    summary = description.columns
    if summary is None and isinstance(data, JoinRows):
        summary = summarise_columns(data)
    if summary is not None:
        yield from column_notices(summary)
    yield from giveaway_notices(data, predictor.features, metrics)
    if notice := baseline_notice(metrics):
        yield notice


def _counts(job: Job, data: Any, folds: Folds, description: Description) -> dict[str, int]:
    """Return the record's counts, and give a notice for any rows that were left out."""
    if data.unlabelled:
        job.notice(f"{data.unlabelled:,.0f} rows have a NULL label, and are left out")
    counts = folds.row_counts(data.counts) | {"null_label_rows": round(data.unlabelled)}
    if isinstance(data, JoinRows) and data.sampled and not description.ignores_sample:
        counts["sampled_rows"] = sum(chunk.rows.size for chunk in data.chunks)
        job.notice(
            f"the join has {counts['rows']:,} rows, which is over max_listed_rows:"
            f" the model is fitted to a uniform sample of {counts['sampled_rows']:,}"
        )
    return counts | dict(description.counts)
