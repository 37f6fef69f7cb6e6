"""The metrics of a regression that was fitted to sums, which need no rows."""

from typing import TYPE_CHECKING

from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.scoring.metrics.measuring import Measured, regression_metrics
from joinfit.engine.training.folds import Folds

if TYPE_CHECKING:
    from joinfit.engine.join.monomials.sums import MonomialSums


def metrics_from_squared_error(
    squared_error: float, sums: "Moments | MonomialSums", folds: Folds
) -> Measured:
    """Return a regression's metrics from its weighted sum of squared errors on `folds.evaluated`.

    R² and RMSE need only that sum and the label's variance, so no row is scored.
    """
    stats = sums.column_stats(folds.evaluated)
    rows, variance = sums.count(folds.evaluated), float(stats.real_variances[0])
    error = float(squared_error / stats.rows)
    return Measured(regression_metrics(folds.evaluated_on, rows, error, variance), {})
