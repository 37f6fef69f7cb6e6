"""What a linear regression does in the same way with and without `group_by`.

The fits need no rows, but only `Moments`: the sums of the products of pairs of features, by fold.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.covariance import CovarianceDesign
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.models.linear.fitting import LinearFit, SolvedDesign
from joinfit.engine.models.linear.standard_errors import StandardErrors
from joinfit.engine.models.linear.subset import feature_columns, select_features
from joinfit.engine.optim.lasso import lasso
from joinfit.engine.optim.ridge import RidgeSolver
from joinfit.engine.record import Weights
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.counting import rows_behind
from joinfit.engine.training.estimator import (
    ClusterReader,
    DataT,
    Description,
    Estimator,
    Fits,
    SearchResult,
    option,
)
from joinfit.engine.training.folds import Folds
from joinfit.engine.training.notices import summarise_covariance
from joinfit.engine.training.penalty_search import RidgeProblem, RidgeTrial, choose_penalty
from joinfit.errors import Error
from joinfit.planner.features.roles import Features

OTHER_GROUPS = "(other groups)"  # names the regression that serves groups with none of their own

LinearFitT = TypeVar("LinearFitT", bound=LinearFit)


@dataclass(frozen=True, kw_only=True)
class LeastSquares(Estimator[DataT, LinearFitT]):
    """Least squares with a ridge penalty, a lasso penalty, both or neither.

    With θ the weights of the standardised features, it minimises

        ½ mean (y − xᵀθ)² + ½ l2_reg ‖θ‖² + l1_reg ‖θ‖₁.
    """

    RETUNABLE = True

    l1_reg: float = option("float", 0.0, at_least=0)
    group_by: Sequence[str] = option("names", ())
    features: Sequence[str] | None = option("names")
    keep_aggregates: bool | None = option("bool")

    @property
    def searches(self) -> bool:
        """Whether `l2_reg` is to be chosen, which it is if neither penalty is given."""
        return self.l2_reg is None and not self.l1_reg

    def solve(
        self,
        moments: Moments,
        folds: Sequence[int],
        context: FitContext,
        earlier: SolvedDesign | None = None,
    ) -> SolvedDesign:
        """Fit one linear model to some folds, starting from an `earlier` fit to most of them."""
        design = CovarianceDesign(moments, folds, self.standardize, self.fit_intercept)
        start = None
        if earlier is not None:
            earlier.design.release()
            if np.array_equal(earlier.design.used_columns, design.used_columns):
                start = earlier.solution.weights
        l2_reg = self.l2_reg or 0.0
        if self.l1_reg:
            solution = lasso(design.system, self.l1_reg, l2_reg, context.check_cancelled, start)
        else:
            solution = RidgeSolver(design.system, context.check_cancelled, start).solve(l2_reg)
        return SolvedDesign(design, solution, has_l2_reg=l2_reg > 0)

    def selected(self, moments: Moments, available: Features) -> Moments:
        """Return the moments of the `available` columns that the option `features` names."""
        if self.features is None:
            return moments
        return select_features(moments, feature_columns(available, self.features))

    def search_among(
        self, samples: Iterable[Moments], folds: Folds, context: FitContext
    ) -> SearchResult[LinearFitT]:
        """Choose the one `l2_reg` that best serves a separate model of each of the `samples`."""
        problems = (
            self._ridge_problem(moments, folds, context)
            for moments in samples
            if moments.folds.keys() & folds.training
        )
        l2_reg, curve = choose_penalty(problems, folds)
        arrays = {"penalty_curve": curve} if len(curve) else {}
        return SearchResult(replace(self, l2_reg=l2_reg), arrays)

    def cluster_errors(
        self, fit: LinearFitT, read_clusters: ClusterReader, folds: Folds, context: FitContext
    ) -> LinearFitT:
        regressions = fit.regressions
        if not any(regression.errors for regression in regressions):
            return fit
        from joinfit.engine.models.linear.clustered_errors import clustered_errors

        excluded = [] if folds.refit else folds.held_out
        try:
            with read_clusters(regressions[-1].features) as rows:
                context.begin_stage("clustering the standard errors", None)
                errors = clustered_errors(rows, excluded, regressions, fit.group_names, context)
        except Error as error:  # The weights are still right, so the fit is kept.
            return replace(
                fit, clustered_errors=[None] * len(regressions), no_errors_because=str(error)
            )
        return replace(fit, clustered_errors=errors)

    def describe(
        self, fits: Fits[LinearFitT], data: DataT, folds: Folds, context: FitContext
    ) -> Description:
        fit = fits.final
        design = fit.solved.design
        weights_by_regression = [regression.weights() for regression in fit.regressions]
        parameters: dict[str, object] = {
            "l2_reg": self.l2_reg or 0.0,
            "scales": design.deviations_by_name,
            "no_errors_because": fit.no_errors_because,
        }
        arrays, counts = {}, {}
        if any(fit.errors):
            arrays["standard_errors"] = _error_table(fit.errors, weights_by_regression)
        if self.group_by:
            names = zip([OTHER_GROUPS, *fit.group_names], weights_by_regression, strict=True)
            parameters["weight_runs"] = [[name, len(weights)] for name, weights in names]
            counts["groups"] = len(fit.group_names)
        return Description(
            Weights.of(*weights_by_regression),
            parameters,
            arrays,
            counts,
            summarise_covariance(design, fit.solved.solution.collinear),
            stores_covariance=self.keep_aggregates,
        )

    def _ridge_problem(self, moments: Moments, folds: Folds, context: FitContext) -> RidgeProblem:
        def trial(fitted: list[int], tested: list[int]) -> RidgeTrial:
            design = CovarianceDesign(moments, fitted, self.standardize, self.fit_intercept)
            solver = RidgeSolver(design.system, context.check_cancelled)

            def error(l2_reg: float) -> float:
                formula = design.formula(solver.solve(l2_reg, rough=True).weights)
                return formula.squared_error(moments, tested)

            return RidgeTrial(design.system, error)

        fold_rows = {fold: moments.counts[fold] for fold in folds.training if fold in moments.folds}
        return RidgeProblem(fold_rows, rows_behind(moments, fold_rows), trial)


def _error_table(errors: Sequence[StandardErrors | None], weights: Sequence[Weights]) -> Floats:
    """Return each weight's standard error and degrees of freedom, with the shape (weights, 2)."""
    tables = [np.zeros((len(run), 2)) for run in weights]
    for table, regression_errors in zip(tables, errors, strict=True):
        if regression_errors:
            table[:, 0] = regression_errors.values
            table[:, 1] = regression_errors.degrees_of_freedom
    return np.vstack(tables)
