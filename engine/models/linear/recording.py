"""From aggregates to the record of a `linear_reg` model, whether in training or retuning."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.job import Job
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.models.linear import aggregates as stored
from joinfit.engine.models.linear.aggregates import Aggregates
from joinfit.engine.models.linear.design import Design
from joinfit.engine.models.linear.diagnostics import notices
from joinfit.engine.models.linear.fitting import Fitter, Line
from joinfit.engine.models.linear.subset import columns_of, of_columns
from joinfit.engine.record import Record, Weights
from joinfit.engine.scoring.metrics.measuring import regression_metrics
from joinfit.engine.scoring.predictor import Level, Predictor
from joinfit.engine.training import table
from joinfit.engine.training.verdicts import report_giveaways
from joinfit.errors import Error
from joinfit.planner.holdout.split import HELD_OUT


def fitted_record(job: Job, aggregates: Aggregates, plan: str) -> Record:
    sums, training, held_out = aggregates.sums, aggregates.training, aggregates.held_out
    options, tested = job.options, held_out or training
    fitter = Fitter(job, training, held_out)
    counts = table.counted(job, sums, fitter.final, held_out)

    parameters: dict[str, Any] = {"no_errors_because": None}
    names: list[Level] = []
    if isinstance(sums, Moments):
        with job.stage("solve"), one_blas_thread(sums.wakes_blas):
            moments = of_columns(sums, columns_of(sums.features, options["features"]))
            fitter.tune([moments])
            fit = fitter.fit(moments)
            assert fit.tested is not None
            error = fit.tested.squared_error(moments, tested)
        design, lines = fit.design, [fit.line]
        predictor = Predictor(moments.features, fit.line.levels, fit.line.form())
        for notice in notices(design, fit.collinear):
            job.notice(notice)
        runs = [fit.line.weights()]
    else:
        from joinfit.engine.models.linear.groups import fit_groups  # with the higher sums

        predictor, design, names, lines, error = fit_groups(job, sums, fitter, tested)
        runs = [line.weights() for line in lines]
        counts["groups"] = len(lines) - 1
        parameters["weight_runs"] = [[n, len(run)] for n, run in zip(names, runs, strict=True)]

    labels = Design(design.moments, tested, standardize=False, intercept=True)
    on = table.measured_on(held_out)
    if job.facts["dependence"] and any(line.errors for line in lines):
        from joinfit.engine.models.linear.clustering import with_clustered_errors

        try:
            lines = with_clustered_errors(job, HELD_OUT in fitter.final, lines, names)
        except Error as fault:  # the weights are still right, so the fit is kept
            parameters["no_errors_because"] = str(fault)
            lines = [replace(line, errors=None) for line in lines]
    arrays = _errors(lines, runs)
    if len(fitter.penalty_curve):
        arrays["penalty_curve"] = fitter.penalty_curve
    if isinstance(sums, Moments) and _keeps(sums, options["keep_aggregates"]):
        arrays |= stored.encode(aggregates)
    variance = float(labels.deviations[0] ** 2)
    metrics = regression_metrics(on, labels.count, error / labels.rows, variance)
    report_giveaways(job, design.moments, metrics)
    return predictor.record(
        parameters=parameters | {"l2_reg": fitter.l2_reg, "scales": design.deviations_by_name},
        weights=Weights.of(*runs),
        arrays=arrays,
        metrics=metrics,
        counts=counts,
        plan=plan,
        in_hand=aggregates,
    )


def _keeps(moments: Moments, asked: bool | None) -> bool:
    return stored.size(moments) <= stored.SMALL if asked is None else asked


def _errors(lines: Sequence[Line], runs: Sequence[Weights]) -> stored.Arrays:
    """For each weight, its standard error and degrees of freedom."""
    if not any(line.errors for line in lines):
        return {}
    blocks = [np.zeros((len(run), 2)) for run in runs]
    for block, line in zip(blocks, lines, strict=True):
        if line.errors:
            block[:, 0], block[:, 1] = line.errors.standard, line.errors.degrees_of_freedom
    return {"standard_errors": np.vstack(blocks)}
