"""The `linear_reg` estimator: ridge, the lasso and the elastic net, from a join's covariance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.models.linear.base import LeastSquares
from joinfit.engine.models.linear.fitting import LinearFit
from joinfit.engine.scoring.metrics.measuring import Measured
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.estimator import DataRequest, Estimator, SearchResult
from joinfit.engine.training.evaluation import metrics_from_squared_error
from joinfit.engine.training.folds import Folds


@dataclass(frozen=True, kw_only=True)
class LinearRegression(LeastSquares[Moments, LinearFit]):
    """One linear model of all the rows, fitted to the sums of their features' products."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Estimator[Any, Any]:
        """Make this estimator, or with `group_by` the one that fits a model for each group."""
        if not options["group_by"]:
            return super().from_options(options)
        from joinfit.engine.models.linear.groups import GroupedRegression  # and the monomials

        return GroupedRegression.from_options(options)

    def data_request(self, execution: str) -> DataRequest:
        return DataRequest("covariance", label="number", clusters=True)

    def prepare(self, data: Moments) -> Moments:
        return self.selected(data, data.features)

    def wakes_blas(self, data: Moments, folds: Folds) -> bool:
        return data.wakes_blas

    def search(self, data: Moments, folds: Folds, context: FitContext) -> SearchResult[LinearFit]:
        return self.search_among([data], folds, context)

    def fit(self, data: Moments, folds: Folds, context: FitContext) -> LinearFit:
        return LinearFit(self.solve(data, folds.training, context))

    def evaluate(self, fit: LinearFit, data: Moments, folds: Folds) -> Measured:
        error = fit.solved.formula.squared_error(data, folds.evaluated)
        return metrics_from_squared_error(error, data, folds)

    def refit(
        self, first: LinearFit, data: Moments, folds: Folds, context: FitContext
    ) -> LinearFit:
        return LinearFit(self.solve(data, folds.final, context, first.solved))
