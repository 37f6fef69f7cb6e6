"""Evaluate a predictor on a query, by the route that suits the model and where it was trained.

| Trained with           | Linear regression                    | Any other model              |
|------------------------|--------------------------------------|------------------------------|
| execution = 'database' | moments, summed by the server        | the server scores each row   |
| anything else          | the join's rows, with exact R², RMSE | the join's rows              |
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from joinfit.engine.job import Job
from joinfit.engine.join.rows.read import read_rows
from joinfit.engine.scoring.inputs.compatibility import check_columns
from joinfit.engine.scoring.metrics.measuring import Measured, measure
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql.features import translated_errors
from joinfit.errors import DataError
from joinfit.planner.features.roles import Features
from joinfit.planner.holdout.split import Split
from joinfit.sql.describe import Column

# For a linear model, a many-to-many join larger than this is sampled: R² and RMSE stay exact.
_MAX_LISTED_ROWS_IF_LINEAR = 2_000_000
_DESCRIPTION = "the query's rows"


def measure_query(predictor: Predictor, job: Job, *, in_database: bool) -> Measured:
    """Return the metrics on the labelled rows of the job's query.

    With `in_database`, only aggregates leave the server, so there are no curves.
    """
    if in_database:
        with translated_errors(predictor.features):
            measured = _measure_aggregates(predictor, job)
    else:
        measured = _measure_rows(predictor, job)
    if measured is None:
        raise DataError("there is nothing to evaluate on: the query returns no labelled rows")
    return measured


def _measure_rows(predictor: Predictor, job: Job) -> Measured | None:
    if predictor.is_linear:
        job.options["max_listed_rows"] = _MAX_LISTED_ROWS_IF_LINEAR
    with read_rows(job, lambda columns, _: (_features_in(predictor, columns), Split())) as rows:
        if not rows.rows(rows.counts):
            return None
        return measure(predictor, rows, rows.counts, _DESCRIPTION)


def _measure_aggregates(predictor: Predictor, job: Job) -> Measured | None:
    # Most programs never take this route, and are spared these imports.
    from joinfit.engine.join.covariance.read import read_moments
    from joinfit.engine.scoring.metrics.from_moments import measure_moments
    from joinfit.engine.scoring.metrics.in_database import measure_in_database

    job.options["execution"] = "database"
    choose_features = partial(_features_in, predictor)
    if predictor.is_linear:
        moments = read_moments(job, lambda columns, _: (choose_features(columns), Split()))
        if not moments.folds:
            return None
        return Measured(measure_moments(predictor, moments, moments.folds, _DESCRIPTION), {})
    metrics = measure_in_database(job, predictor, choose_features, _DESCRIPTION)
    return None if metrics is None else Measured(metrics, {})


def _features_in(predictor: Predictor, columns: Sequence[Column]) -> Features:
    """Return what to read from a query with these columns, whose sample weight is optional."""
    trained = predictor.features
    weight = trained.weight
    if weight is not None and all(column.name != weight.column for column in columns):
        weight = None
    # A classifier's label is the first of `Features.groups`. The others do not affect the metrics.
    groups = trained.groups[:1] if trained.target == "class" else ()
    features = replace(trained, groups=groups, weight=weight)
    check_columns(predictor, features, columns)
    return features
