"""The `pca` estimator: principal components, from the covariance of a join."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.covariance import CovarianceDesign
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.models.pca.spectrum import leading_eigenvectors
from joinfit.engine.scoring.forms.polynomial.form import linear
from joinfit.engine.scoring.metrics.measuring import Measured
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.counting import rows_behind
from joinfit.engine.training.estimator import DataRequest, Description, Estimator, Fits, option
from joinfit.engine.training.folds import Folds
from joinfit.engine.training.notices import summarise_covariance
from joinfit.errors import DataError, OptionError

_DEFAULT_COMPONENTS = 10


@dataclass(frozen=True)
class PrincipalAxes:
    """The leading eigenvectors of a design's covariance, with their eigenvalues."""

    design: CovarianceDesign
    variances: Floats  # (components,), from the greatest down
    axes: Floats  # (the design's unknowns, components); the intercept's row centres each score

    @cached_property
    def predictor(self) -> Predictor:
        """The projection onto the axes, as a linear model with an output for each."""
        design = self.design
        number_loadings, level_loadings = np.split(self.axes, [design.system.number_count])
        slopes = np.zeros((len(design.scales), len(self.variances)))
        slopes[design.used_columns] = number_loadings[1:] / design.scales[design.used_columns, None]
        by_category = design.by_category(level_loadings[design.seen_levels])
        form = linear(design.means, design.means, number_loadings[0], slopes, by_category)
        return Predictor(design.moments.features, design.levels, form)

    def total_variance(self, folds: Sequence[int]) -> float:
        """Return the mean squared distance of these folds' rows from the design's mean."""
        system, centre = self.design.system_of(folds), self.design.system.means
        squares = system.diagonal / system.rows - centre * (2 * system.means - centre)
        return float(squares[1:].sum())

    def share_explained(self, folds: Sequence[int]) -> float | None:
        """Return the share of `total_variance` that lies along the axes, or None if it is 0."""
        system, total = self.design.system_of(folds), self.total_variance(folds)
        along = sum(float(axis @ system.dot(axis)) for axis in self.axes.T) / system.rows
        return min(along / total, 1.0) if total > 0 else None


@dataclass(frozen=True, kw_only=True)
class PCA(Estimator[Moments, PrincipalAxes]):
    """Principal component analysis of the numbers and of the categories' indicator columns."""

    HAS_LABEL = False
    UNUSED_OPTIONS = ("l2_reg", "fit_intercept")

    components: int | None = option("int", at_least=1)

    def data_request(self, execution: str) -> DataRequest:
        return DataRequest("covariance", label="none")

    def wakes_blas(self, data: Moments, folds: Folds) -> bool:
        return data.wakes_blas

    def fit(self, data: Moments, folds: Folds, context: FitContext) -> PrincipalAxes:
        design = CovarianceDesign(data, folds.training, self.standardize, intercept=True)
        system = design.system
        unknowns = np.append(
            np.arange(1, system.number_count), system.number_count + design.seen_levels
        )
        if len(unknowns) == len(design.levels):  # no number varies, and each category has one level
            raise DataError("there are no components, as no column varies among the training rows")
        count = self.components or min(_DEFAULT_COMPONENTS, len(unknowns))
        if count > len(unknowns):
            raise OptionError(
                f"option components must be at most {len(unknowns):,}, which is the count of levels"
                " and of numbers that vary"
            )
        axes = np.zeros((len(system.means), count))
        variances, axes[unknowns] = leading_eigenvectors(
            system, unknowns, count, context.memory.limit, context.check_cancelled
        )
        axes[0] = -system.means @ axes
        return PrincipalAxes(design, variances, axes)

    def evaluate(self, fit: PrincipalAxes, data: Moments, folds: Folds) -> Measured:
        metrics = {
            "on": folds.evaluated_on,
            "rows": round(data.count(folds.evaluated)),
            "variance_explained": fit.share_explained(folds.evaluated),
        }
        return Measured(metrics, {})

    def refit(
        self, first: PrincipalAxes, data: Moments, folds: Folds, context: FitContext
    ) -> PrincipalAxes:
        first.design.release()
        return self.fit(data, folds.for_refit(), context)

    def describe(
        self, fits: Fits[PrincipalAxes], data: Moments, folds: Folds, context: FitContext
    ) -> Description:
        fit = fits.final
        names = [f"pc{number + 1}" for number in range(len(fit.variances))]
        weights, rows = fit.predictor.linear_weights(), rows_behind(data, folds.final).rows
        return Description(
            weights,
            parameters={
                "outputs": names,
                "weight_runs": [[name, len(weights) // len(names)] for name in names],
                "scales": fit.design.deviations_by_name,
            },
            arrays={
                "explained_variance": fit.variances * rows / (rows - 1),
                "explained_variance_ratio": fit.variances / fit.total_variance(folds.final),
            },
            columns=summarise_covariance(fit.design),
        )
