"""A linear model's exact R² and RMSE over a join that is too large to list.

A joined row's residual is a sum with one term from each relation. Once a join key is fixed, the
rows on its two sides pair up independently, so the means and the variances of their terms add.
One pass up the join tree therefore gives the residuals' mean and variance, and the mean squared
error is mean² + variance.

Statistics are passed up as arrays of shape (3, groups): weights, means and variances. A `Factor`
is one relation, whose rows are grouped by join key into *entries* (see `join/rows/factor.py`).
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.scoring.metrics.regression import label_variance, squared_error_metrics
from joinfit.engine.scoring.predictor import Predictor

RowValues = Callable[[Factor], Floats]  # a value for each row of one relation


def exact_error_metrics(
    predictor: Predictor, rows: JoinRows, folds: Collection[int]
) -> dict[str, Any]:
    """Return R² and RMSE over all rows in these folds, or nothing if the model is not linear."""
    form = predictor.form.as_additive()
    if form is None or not predictor.is_linear:
        return {}
    recode = predictor.recoder(rows.levels)

    def labels(factor: Factor) -> Floats:
        return np.zeros(factor.rows.size) if factor.label is None else factor.label

    def residuals(factor: Factor) -> Floats:
        terms = form.restricted_to(factor.rows, with_constant=factor in rows.factorised)
        return labels(factor) - terms.scorer()(recode(factor.rows))[:, 0]

    bias, variance = _mean_and_variance(rows.factorised, folds, residuals)
    label_mean, label_spread = _mean_and_variance(rows.factorised, folds, labels)
    return squared_error_metrics(
        bias**2 + variance, label_variance(rows.features, label_mean, label_spread)
    )


def _mean_and_variance(
    roots: list[Factor], folds: Collection[int], values: RowValues
) -> tuple[float, float]:
    """Return the statistics of a joined row's summed `values`. A root's entries are its folds."""
    by_fold = np.hstack([_stats_by_entry(root, values) for root in roots])
    fold_numbers = np.concatenate([np.arange(root.entries) for root in roots])
    chosen = by_fold[:, np.isin(fold_numbers, list(folds))]
    _, mean, variance = _pool(chosen, np.zeros(chosen.shape[1], np.int64), 1)[:, 0]
    return mean, variance


def _stats_by_entry(factor: Factor, values: RowValues) -> Floats:
    """Return the statistics of the summed `values` over each entry's join with all below it."""
    by_row = np.stack([factor.weights_or_ones(), values(factor), np.zeros(factor.rows.size)])
    for child, entries in factor.children:
        below = _stats_by_entry(child, values).take(entries, axis=1)
        by_row[0] *= below[0]
        by_row[1:] += below[1:]
    return _pool(by_row, factor.entry, factor.entries)


def _pool(stats: Floats, targets: Ints, count: int) -> Floats:
    """Merge group i into group `targets[i]` of `count`, by the law of total variance."""
    weights, means, variances = stats
    totals = np.bincount(targets, weights, count)
    shares = np.divide(weights, totals.take(targets), out=np.zeros(len(targets)), where=weights > 0)
    pooled_means = np.bincount(targets, shares * means, count)
    squares = variances + (means - pooled_means.take(targets)) ** 2
    return np.stack([totals, pooled_means, np.bincount(targets, shares * squares, count)])
