"""The metrics of a regression."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np
import scipy  # which loads `special` when it is first used

from joinfit.engine.arrays import Floats
from joinfit.engine.join.column_stats import is_constant
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.scoring.forms.polynomial import shares
from joinfit.engine.scoring.forms.polynomial.form import Polynomial
from joinfit.engine.scoring.predictor import Predictor
from joinfit.planner.features.roles import Features

_CURVE_ROWS = 100_000
_BINS, _BIN_ROWS = 40, 20  # no bin is so small as to give a row's label away


def of_squared_error(error: float, variance: float) -> dict[str, Any]:
    return {
        "r2": float(1 - error / variance) if variance else None,
        "rmse": sqrt(error),
        "baseline": {"r2": 0.0 if variance else None, "rmse": sqrt(variance)},
    }


def measure_numbers(
    predictor: Predictor,
    blocks: JoinRows,
    chunks: Sequence[Chunk],
    score: Callable[[Chunk], Floats],
) -> tuple[dict[str, Any], dict[str, Floats]]:
    some = chunks[0].label[0]
    # Less one of its values, a constant label has a variance of exactly 0.
    firsts = blocks.map(lambda c: _sums(c, np.ones(c.rows.size), c.label - some), chunks)
    total, shifted = np.sum(firsts, axis=0)
    mean = some + shifted / total
    stride = sum(chunk.rows.size for chunk in chunks) // _CURVE_ROWS + 1

    @np.errstate(over="ignore")  # exp can make an outlier's squared error infinite
    def errors(chunk: Chunk) -> tuple[Floats, Floats]:
        label, predicted = chunk.label, predictor.response(score(chunk))[:, 0]
        losses = []
        for guess in (predicted, mean):
            losses += [(label - guess) ** 2, abs(label - guess)]
            losses += [2 * scipy.special.kl_div(label, guess)] if predictor.link == "exp" else []
        weights = chunk.weights_or_ones()
        kept = np.stack([predicted[::stride], (label - predicted)[::stride], weights[::stride]])
        return _sums(chunk, *losses), kept

    sums, kept = zip(*blocks.map(errors, chunks), strict=True)
    (error, *own), (variance, *usual) = (np.sum(sums, axis=0) / total).reshape(2, -1).tolist()
    metrics = of_squared_error(error, label_variance(blocks.features, mean, variance))
    baseline = metrics.pop("baseline") | dict(zip(("mae", "deviance"), usual, strict=False))
    metrics |= dict(zip(("mae", "deviance"), own, strict=False), baseline=baseline)
    return metrics, {"residual_curve": _residual_curve(np.hstack(kept))}


def exact_errors(predictor: Predictor, blocks: JoinRows, folds: Collection[int]) -> dict[str, Any]:
    """A linear model's R² and RMSE over a join that is not listed."""
    form = predictor.form
    if not (predictor.is_linear and isinstance(form, Polynomial)):
        return {}
    recode = predictor.recoder(blocks.levels)

    def label(factor: Factor) -> Floats:
        return np.zeros(factor.rows.size) if factor.label is None else factor.label

    def residual(factor: Factor) -> Floats:
        reach = shares.reach_of(factor.rows) | ({0} if factor in blocks.factorised else set())
        own = replace(form, terms=tuple(shares.terms_within(form, reach, ())))
        return label(factor) - shares.scorer(own)(recode(factor.rows))[:, 0]

    def moments(values: Callable[[Factor], Floats]) -> tuple[float, float]:
        by_fold = np.hstack([_spread(root, values) for root in blocks.factorised])
        places = np.concatenate([np.arange(root.entries) for root in blocks.factorised])
        own = by_fold[:, np.isin(places, list(folds))]
        _, mean, variance = _pooled(own, np.zeros(own.shape[1], np.int64), 1)[:, 0]
        return mean, variance

    bias, variance = moments(residual)
    return of_squared_error(bias**2 + variance, label_variance(blocks.features, *moments(label)))


def label_variance(features: Features, mean: float, variance: float) -> float:
    """Return the variance, or 0 if the label is constant but for rounding."""
    return 0 if is_constant(features.numbers[:1], mean, sqrt(variance))[0] else variance


def _spread(factor: Factor, values: Callable[[Factor], Floats]) -> Floats:
    """For each entry: the weight of its join, and the mean and variance of the summed `values`."""
    rows = np.stack([factor.weights_or_ones(), values(factor), np.zeros(factor.rows.size)])
    for child, entries in factor.children:
        below = _spread(child, values).take(entries, axis=1)
        rows[0] *= below[0]
        rows[1:] += below[1:]
    return _pooled(rows, factor.entry, factor.entries)


def _pooled(groups: Floats, into: Any, count: int) -> Floats:
    weights, means, variances = groups
    totals = np.bincount(into, weights, count)
    share = np.divide(weights, totals.take(into), out=np.zeros(len(into)), where=weights > 0)
    mean = np.bincount(into, share * means, count)
    deviations = variances + (means - mean.take(into)) ** 2
    return np.stack([totals, mean, np.bincount(into, share * deviations, count)])


def _sums(chunk: Chunk, *columns: Floats) -> Floats:
    return np.array([(c if chunk.weights is None else c * chunk.weights).sum() for c in columns])


def _residual_curve(rows: Floats) -> Floats:
    """By prediction: its mean, and the residuals' mean and first and last deciles."""
    count = min(rows.shape[1] // _BIN_ROWS, _BINS)
    bins = np.array_split(rows[:, rows[0].argsort()], count, axis=1) if count else []
    points = [
        [
            *np.average(own[:2], axis=1, weights=own[2]),
            *np.quantile(own[1], [0.1, 0.9], weights=own[2], method="inverted_cdf"),
        ]
        for own in bins
    ]
    return np.array(points).reshape(-1, 4)
