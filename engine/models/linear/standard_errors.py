"""The classical standard errors of a linear model that has no penalty.

If the rows are independent and their errors have one variance σ², the weights have the covariance
σ² (XᵀWX)⁺. σ² is estimated as the sum of squared residuals over the rows less the rank of X.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.covariance import CovarianceDesign, LinearFormula
from joinfit.engine.optim.ridge import RidgeSolution

MAX_LEVELS = 2500  # their covariance is dense


@dataclass(frozen=True)
class StandardErrors:
    """The standard errors of one linear model, and what is needed to cluster them later."""

    values: Floats  # in the order of the weights; 0 for a weight that has none
    degrees_of_freedom: float
    rows: float  # that were fitted
    total_weight: float  # of those rows, on the scale of the sums
    # Returns the matrix that takes a score Σ w e x to the change that it makes in each weight.
    # Here x holds 1, the numbers less their means, and the levels.
    bread: Callable[[], Floats]


def classical_errors(
    design: CovarianceDesign, solution: RidgeSolution, formula: LinearFormula
) -> StandardErrors | None:
    """Return the errors of the reported weights, or None unless the solve was direct."""
    if solution.covariance_root is None or len(design.seen_levels) > MAX_LEVELS:
        return None
    has_intercept, solver_root = design.system.intercept, solution.covariance_root()
    rank = solver_root.shape[1]
    degrees_of_freedom = design.row_count - rank
    squared_error = formula.squared_error(design.moments, design.folds)

    # The weights of (1, the centred numbers, the levels) have the covariance σ² R Rᵀ, where R is
    # `root`, of shape (columns + levels, rank). The intercept takes the label's column.
    number_rows, level_rows = np.split(solver_root, [design.system.number_count])
    columns, used = len(design.scales), design.used_columns
    root = np.vstack([np.zeros((columns, rank)), level_rows[design.seen_levels]])
    root[used] = number_rows[int(has_intercept) :] / design.scales[used, None]
    root[0] = number_rows[0] if has_intercept else design.means @ root[:columns]

    # The weights that are reported go with numbers that are not centred.
    reported = root.copy()
    reported[0] = root[0] - design.means[1:] @ root[1:columns] if has_intercept else 0
    reported[design.columns_of(solution.collinear)] = 0
    if has_intercept:
        # The only level of a category is the intercept over again, and is left with rounding alone.
        level_counts = np.array([len(names) for names in design.levels], np.int64)
        reported[columns:][np.repeat(level_counts == 1, level_counts)] = 0
    sigma = np.sqrt(squared_error / degrees_of_freedom) if degrees_of_freedom > 0 else 0
    return StandardErrors(
        sigma * np.linalg.norm(reported, axis=1),
        degrees_of_freedom,
        design.row_count,
        design.total_weight,
        bread=lambda: reported @ root.T,
    )
