"""The `pca` model type."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.blas import one_blas_thread
from joinfit.engine.fitted.table_model import TableModel
from joinfit.engine.job import Job
from joinfit.engine.join.covariance import sums
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.models.linear.design import Design
from joinfit.engine.models.linear.diagnostics import notices
from joinfit.engine.models.pca.spectrum import spectrum
from joinfit.engine.options import Option
from joinfit.engine.record import Record, Weights
from joinfit.engine.scoring.forms.polynomial.form import linear
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training import table
from joinfit.engine.training.counting import rows_behind
from joinfit.errors import DataError, OptionError

_COMPONENTS = 10


class PCA(TableModel):
    """Each component is a linear model, so its weights come in a run of their own."""

    OPTIONS = (
        *(option for option in table.TABLE_OPTIONS if option.name != "label"),
        Option("components", "int", at_least=1),
    )

    @classmethod
    def train(cls, job: Job) -> Record:
        table.ignore(job, "l2_reg", "fit_intercept")
        moments, plan = sums.sums(job, table.choice(job, "none"))
        training, held_out = table.training_folds(job, moments)
        with job.stage("solve"), one_blas_thread(moments.wakes_blas):
            fit = _fit(job, moments, training)
            metrics = {
                "on": table.measured_on(held_out),
                "rows": round(moments.count(held_out or training)),
                "variance_explained": fit.share_of(held_out or training),
            }
            if held_out and job.options["refit"]:
                fit = _fit(job, moments, training + held_out)
        design, predictor = fit.design, fit.predictor()
        for notice in notices(design, collinear=()):
            job.notice(notice)

        names = [f"pc{number + 1}" for number in range(len(fit.variances))]
        weights, rows = predictor.linear_weights(), rows_behind(moments, design.folds).rows
        return predictor.record(
            parameters={
                "outputs": names,
                "weight_runs": [[name, len(weights) // len(names)] for name in names],
                "scales": design.deviations_by_name,
            },
            weights=weights,
            arrays={
                "explained_variance": fit.variances * rows / (rows - 1),
                "explained_variance_ratio": fit.variances / fit.total(design.folds),
            },
            metrics=metrics,
            counts=table.counted(job, moments, design.folds, held_out),
            plan=plan,
        )

    @classmethod
    def explain(cls, job: Job) -> str:
        return sums.explain(job, table.choice(job, "none"))

    @property
    def explained_variance(self) -> Floats:
        """The sample variance of each component, from the greatest down."""
        return self.record.arrays["explained_variance"].copy()

    @property
    def explained_variance_ratio(self) -> Floats:
        return self.record.arrays["explained_variance_ratio"].copy()

    @property
    def components(self) -> Floats:
        """A unit row for each, over the features as `weights()` lists them, once standardised."""
        scales = self.record.parameters["scales"] if self.record.options["standardize"] else {}
        weights = Weights.of(self.record.weights)
        units: Floats = weights.values * [scales.get(name, 1) for name in weights.features]
        return units.reshape(len(self.explained_variance), -1)[:, 1:]

    def transform(self, rows: Any) -> Floats:
        """A column for each component, for the rows of a query or of a data frame."""
        return self.scores(rows)


@dataclass(frozen=True)
class _Fit:
    design: Design
    variances: Floats
    axes: Floats  # over the design's unknowns. The intercept's row is what centres each score.

    def total(self, folds: Sequence[int]) -> float:
        """The mean squared distance of some rows from the design's mean."""
        system, centre = self.design.system_of(folds), self.design.system.means
        squares = system.diagonal / system.rows - centre * (2 * system.means - centre)
        return float(squares[1:].sum())

    def share_of(self, folds: list[int]) -> float | None:
        """The share of that distance which lies along the axes."""
        system, total = self.design.system_of(folds), self.total(folds)
        along = sum(float(axis @ system.dot(axis)) for axis in self.axes.T) / system.rows
        return min(along / total, 1.0) if total > 0 else None

    def predictor(self) -> Predictor:
        design = self.design
        head, levels = np.split(self.axes, [design.system.numbers])
        weights = np.zeros((len(design.scales), len(self.variances)))
        weights[design.slots] = head[1:] / design.scales[design.slots, None]
        by_category = design.by_category(levels[design.trained])
        form = linear(design.means, design.means, head[0], weights, by_category)
        return Predictor(design.moments.features, design.levels, form)


def _fit(job: Job, moments: Moments, folds: list[int]) -> _Fit:
    design = Design(moments, folds, job.options["standardize"], intercept=True)
    system = design.system
    unknowns = np.append(np.arange(1, system.numbers), system.numbers + design.trained)
    if len(unknowns) == len(design.levels):
        raise DataError("there are no components, as no column varies among the training rows")
    count = job.options["components"] or min(_COMPONENTS, len(unknowns))
    if count > len(unknowns):
        raise OptionError(
            f"option components must be at most {len(unknowns):,}, which is the count of levels"
            " and of numbers that vary"
        )
    axes = np.zeros((len(system.means), count))
    variances, axes[unknowns] = spectrum(
        system, unknowns, count, job.memory_limit, partial(job.advance, 0)
    )
    axes[0] = -system.means @ axes
    return _Fit(design, variances, axes)
