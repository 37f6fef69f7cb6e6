"""A linear model's R² and RMSE from the moments of a join, with no pass over its rows.

A row's residual is linear in the vector h whose products the moments sum: r = aᵀh. So the sum of
squared residuals is the quadratic form aᵀ Σ a, where Σ is the sum of h hᵀ over the rows.
`join/covariance/moments.py` lays out h.
"""

from collections.abc import Collection, Iterable

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.covariance.moments import MISSING, VALUES, Moments
from joinfit.engine.join.feature_blocks import CONSTANT, value_position
from joinfit.engine.scoring.metrics.measuring import Metrics, regression_metrics
from joinfit.engine.scoring.predictor import Predictor


def measure_moments(
    predictor: Predictor, moments: Moments, folds: Collection[int], on: str
) -> Metrics:
    """Return a linear predictor's metrics on these folds, which `on` describes.

    The moments may have other levels than the predictor. A level that it never saw weighs 0.
    """
    form = predictor.form.as_additive()
    assert form is not None
    intercept, slopes, trained_weights = form.coefficients(list(map(len, predictor.levels)))
    level_weights = [np.zeros(0)]
    for category, weights in enumerate(trained_weights):
        positions = predictor.level_positions(category, moments.levels[category])
        level_weights.append(np.append(weights, 0)[positions])  # an unseen level is at -1
    fills = np.append(0, form.fills[1:])
    error = squared_error(moments, folds, intercept, slopes, fills, np.concatenate(level_weights))
    stats = moments.column_stats(folds, np.longdouble)
    variance = float(stats.real_variances[0])
    return regression_metrics(on, moments.count(folds), error / stats.rows, variance)


def squared_error(
    moments: Moments,
    folds: Iterable[int],
    intercept: float,
    slopes: Floats,
    fills: Floats,
    level_weights: Floats,
) -> float:
    """Return a linear model's sum of squared residuals over these folds.

    `slopes` and `fills`, the values that replace NULL, have shape (numbers,), with the label
    first. `level_weights` has an entry for each level of the moments, category by category.
    """
    # The residual is numbersᵀ h[numbers] − levelsᵀ h[levels].
    signed = np.append(1, -slopes[1:])
    numbers = np.empty(value_position(len(signed)))
    numbers[CONSTANT] = signed @ moments.shifts - intercept
    numbers[VALUES] = signed
    numbers[MISSING] = signed * (fills - moments.shifts)
    levels = moments.expansion.T @ level_weights
    total = 0.0
    for fold in folds:
        sigma = moments.folds[fold]
        with_levels = levels @ (sigma.half @ levels - sigma.cross @ numbers)
        total += numbers @ sigma.numbers @ numbers + 2 * with_levels
    return max(float(total), 0)
