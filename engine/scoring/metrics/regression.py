"""The metrics of a regression: R², RMSE, MAE, and for counts the Poisson deviance.

Each is a weighted mean over the rows. The baseline predicts the label's mean for every row.
"""

from collections.abc import Callable, Sequence
from math import sqrt
from typing import Any

import numpy as np
import scipy  # which loads `special` when it is first used

from joinfit.engine.arrays import Floats
from joinfit.engine.join.column_stats import is_constant
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.scoring.predictor import Predictor
from joinfit.planner.features.roles import Features

_CURVE_ROWS = 100_000  # the residual curve is drawn from at most about this many
_MAX_BINS = 40
_MIN_BIN_ROWS = 20  # a smaller bin could give a row's label away


def squared_error_metrics(error: float, variance: float) -> dict[str, Any]:
    """Return R² and RMSE from the mean squared error. A constant label has no R²."""
    return {
        "r2": float(1 - error / variance) if variance else None,
        "rmse": sqrt(error),
        "baseline": {"r2": 0.0 if variance else None, "rmse": sqrt(variance)},
    }


def label_variance(features: Features, mean: float, variance: float) -> float:
    """Return the variance, or 0 if the label is constant but for rounding."""
    return 0 if is_constant(features.numbers[:1], mean, sqrt(variance))[0] else variance


def measure_regression(
    predictor: Predictor,
    rows: JoinRows,
    chunks: Sequence[Chunk],
    score: Callable[[Chunk], Floats],
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Return the metrics on these chunks, and the curve of their residuals."""
    total_weight, mean = _weight_and_mean(rows, chunks)
    stride = sum(chunk.rows.size for chunk in chunks) // _CURVE_ROWS + 1
    has_deviance = predictor.link == "exp"

    @np.errstate(over="ignore")  # exp can make an outlier's squared error infinite
    def sum_losses(chunk: Chunk) -> tuple[Floats, Floats]:
        """Return the model's summed losses and then the baseline's, and a sample for the curve."""
        label, predicted = chunk.label, predictor.response(score(chunk))[:, 0]
        losses: list[Any] = []
        for guess in (predicted, mean):
            losses += [(label - guess) ** 2, abs(label - guess)]
            if has_deviance:
                losses.append(2 * scipy.special.kl_div(label, guess))
        weights = chunk.weights_or_ones()
        sample = np.stack([predicted[::stride], (label - predicted)[::stride], weights[::stride]])
        return _weighted_sums(chunk, *losses), sample

    sums, samples = zip(*rows.map(sum_losses, chunks), strict=True)
    losses, baseline_losses = (np.sum(sums, axis=0) / total_weight).reshape(2, -1).tolist()
    variance = label_variance(rows.features, mean, baseline_losses[0])
    metrics = squared_error_metrics(losses[0], variance)
    baseline = metrics.pop("baseline")
    metrics["mae"], baseline["mae"] = losses[1], baseline_losses[1]
    if has_deviance:
        metrics["deviance"], baseline["deviance"] = losses[2], baseline_losses[2]
    metrics["baseline"] = baseline
    return metrics, {"residual_curve": _residual_curve(np.hstack(samples))}


def _weight_and_mean(rows: JoinRows, chunks: Sequence[Chunk]) -> tuple[float, float]:
    """Return the chunks' total weight, and their label's mean."""
    # Summing about one of the labels gives a constant label a variance of exactly 0.
    shift = chunks[0].label[0]

    def sum_labels(chunk: Chunk) -> Floats:
        return _weighted_sums(chunk, np.ones(chunk.rows.size), chunk.label - shift)

    total_weight, shifted_sum = np.sum(rows.map(sum_labels, chunks), axis=0)
    return total_weight, shift + shifted_sum / total_weight


def _weighted_sums(chunk: Chunk, *columns: Floats) -> Floats:
    if chunk.weights is None:
        return np.array([column.sum() for column in columns])
    return np.array([(column * chunk.weights).sum() for column in columns])


def _residual_curve(sample: Floats) -> Floats:
    """Bin the rows by their prediction, and summarise each bin's residuals.

    `sample` has shape (3, rows): predictions, residuals and weights. The result has shape
    (bins, 4): the mean prediction, and the residuals' mean, 10th and 90th percentiles.
    """
    bin_count = min(sample.shape[1] // _MIN_BIN_ROWS, _MAX_BINS)
    curve = np.empty((bin_count, 4))
    if not bin_count:
        return curve
    bins = np.array_split(sample[:, sample[0].argsort()], bin_count, axis=1)
    for point, members in zip(curve, bins, strict=True):
        _, residuals, weights = members
        point[:2] = np.average(members[:2], axis=1, weights=weights)
        point[2:] = np.quantile(residuals, [0.1, 0.9], weights=weights, method="inverted_cdf")
    return curve
