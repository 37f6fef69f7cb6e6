"""Finding a feature that gives the label away, which is the commonest kind of leak.

Each feature is judged alone, by the share of the label's variance that it explains. That share is
computed from whatever the model was fitted to: a sample of the rows, or their sums.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.feature_blocks import CONSTANT, missing_position, value_position
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.training import thresholds
from joinfit.planner.features.roles import Features

if TYPE_CHECKING:
    from joinfit.engine.join.monomials.sums import MonomialSums
    from joinfit.engine.training.loading import JoinData

_EXAMINED_ROWS = 4000


def giveaway_notices(data: "JoinData", used: Features, metrics: Mapping[str, Any]) -> Iterator[str]:
    """Yield a notice for each `used` feature that predicts the label almost exactly by itself.

    Such a feature is usually recorded after the outcome, so the model would fail in production.
    """
    bars = thresholds.SUSPICIOUS_SCORES.items()
    is_suspicious = any((metrics.get(name) or 0) >= bar for name, bar in bars)
    if not is_suspicious or sum(data.counts.values()) < thresholds.FEWEST_ROWS_FOR_GIVEAWAY:
        return
    if isinstance(data, JoinRows):
        shares = _shares_from_rows(data)
    elif isinstance(data, Moments):
        shares = _shares_from_moments(data)
    else:
        from joinfit.engine.join.monomials.grouped import GroupedMoments

        if isinstance(data, GroupedMoments):
            yield from giveaway_notices(data.pooled, used, metrics)
            return
        shares = _shares_from_monomials(data)
    label, *numbers = data.features.numbers
    for feature, share in zip((*numbers, *data.features.categories), shares, strict=True):
        if share >= thresholds.GIVEAWAY_SHARE and feature in (*used.numbers, *used.categories):
            yield (
                f'column "{feature.name}" gives the label away: it predicts "{label.column}" almost'
                " exactly by itself. Leave it out if it is not known until the label is"
            )


# Each function below yields, for every number and then every category, the share of the label's
# variance that the feature explains alone.


def _shares_from_rows(join_rows: JoinRows) -> Iterator[float]:
    """Sort a sample by each feature, and see how much less neighbours differ than random pairs.

    This finds any relation, such as a threshold, or a date that is NULL for just one class.
    """
    features = join_rows.features
    step = sum(chunk.rows.size for chunk in join_rows.chunks) // _EXAMINED_ROWS + 1
    samples = []
    for chunk in join_rows.chunks:
        rows = np.arange(0, chunk.rows.size, step, dtype=np.int32)
        numbers = np.empty((len(rows), len(features.numbers)))
        codes = np.empty((len(rows), len(features.coded)), np.int32)
        chunk.rows.gather(rows, numbers, codes)
        numbers[:, 0] = chunk.label[rows]
        samples.append(np.hstack([numbers, codes[:, : len(features.categories)]]))
    # Rows that tie on a feature must be in a random order, and not in the table's.
    label, *columns = np.random.default_rng(0).permutation(np.vstack(samples)).T

    def disagreement(labels: Floats) -> float:
        steps = np.diff(labels)
        return float(np.count_nonzero(steps) if features.target == "class" else steps @ steps)

    at_random = disagreement(label)
    for column in columns:
        in_order = disagreement(label[column.argsort(kind="stable")])
        yield 1 - in_order / at_random if at_random else 0


def _shares_from_moments(moments: Moments) -> Iterator[float]:
    """Regress the label on each number and its NULL flag, and on each category's levels."""
    sigma, label = moments.sigma(moments.folds), value_position(0)
    for column in range(1, len(moments.shifts)):
        positions = [CONSTANT, value_position(column), missing_position(column), label]
        yield _regression_share(sigma.numbers[np.ix_(positions, positions)])
    by_level = moments.expansion @ sigma.cross[:, [CONSTANT, label]].toarray()
    squares = float(sigma.numbers[label, label])
    for sums in np.split(by_level, moments.offsets[1:])[:-1]:
        yield _between_groups_share(sums[:, 0], sums[:, 1], squares, moments.counts)


def _shares_from_monomials(sums: "MonomialSums") -> Iterator[float]:
    """Do as `_shares_from_moments` does. For classes, ask how well the class predicts a number."""
    categories = range(len(sums.features.categories))
    whole = sums.table[()].within(sums.counts)
    present, value_sums, squares = sums.marginals(whole)
    if sums.features.target == "class":
        for column in range(1, len(sums.shifts)):
            total = squares[:, column].sum()
            yield _between_groups_share(
                present[:, column], value_sums[:, column], total, sums.counts
            )
    else:
        for code in sums.value_codes[1:]:
            codes = np.array([0, code, sums.value_codes[0]], np.uint64)
            yield _regression_share(whole.columns(codes[:, None] + codes).sum(axis=0))
    for category in categories:
        if category in sums.determined:
            yield 0  # The category that determines it is judged, and tells at least as much.
            continue
        by_level = sums.table[category,].within(sums.counts)
        weights = by_level.values[:, 0]
        if sums.features.target == "class":
            # The label's variance is then its Gini impurity.
            levels = np.bincount(by_level.keys[category], weights)
            classes = whole.values[:, 0] / weights.sum()
            purity = weights @ (weights / levels[by_level.keys[category]]) / weights.sum()
            yield _adjusted((1 - purity) / (1 - classes @ classes), len(levels), sums.counts)
        else:
            labels = by_level.columns(sums.value_codes[:1])[:, 0]
            yield _between_groups_share(weights, labels, squares[:, 0].sum(), sums.counts)


def _regression_share(gram: Floats) -> float:
    """Return R² from the sums of products of (1, some predictors, the label)."""
    covariance = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0]
    deviations = np.sqrt(covariance.diagonal().clip(np.finfo(float).tiny))
    correlation = (covariance / deviations / deviations[:, None]).astype(float)
    with_label = correlation[-1, :-1]
    return float(with_label @ np.linalg.pinv(correlation[:-1, :-1], 1e-9) @ with_label)


def _between_groups_share(
    weights: Floats, sums: Floats, squares: float, counts: Mapping[int, float]
) -> float:
    """Return the share of a value's variance that lies between groups, from each group's sums."""
    weights, sums = weights[weights > 0], sums[weights > 0]
    total = squares - sums.sum() ** 2 / weights.sum() if len(weights) else 0
    if total <= 0:
        return 0
    return _adjusted(float(squares - sums @ (sums / weights)) / total, len(weights), counts)


def _adjusted(unexplained: float, groups: int, counts: Mapping[int, float]) -> float:
    """Return the adjusted R², so that a category with a level for each row explains nothing."""
    rows = sum(counts.values())
    if groups > rows / 2:
        return 0
    return float(1 - unexplained * (rows - 1) / (rows - groups))
