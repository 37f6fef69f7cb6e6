"""Notices about a model that is too poor to be of use, or too good to be true."""

from collections.abc import Iterator, Mapping
from math import isfinite, sqrt
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.job import Job
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.feature_blocks import CONSTANT, missing_position, value_position
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.planner.features.roles import Features

if TYPE_CHECKING:
    from joinfit.engine.join.monomials.gathering import MonomialSums
    from joinfit.engine.training.loading import JoinData

# A score must pass its baseline by this many standard errors to count as better.
_STANDARD_ERRORS = 2
# With fewer rows than this, a perfect fit is no surprise.
_FEWEST_ROWS = 50
# A feature gives the label away if it explains this share of the label's variance by itself.
_GIVEAWAY_SHARE = 0.98
# Features are only examined when the model's own score is at least this good.
_SUSPICIOUS_SCORES = {"r2": 0.9, "roc_auc": 0.99}
_EXAMINED_ROWS = 4000


class Score(NamedTuple):
    """The one metric by which a model is judged, beside its baseline's. Higher is better."""

    name: str
    value: float
    baseline: float
    baseline_name: str
    margin: float  # a gain up to this may be chance

    @property
    def gain(self) -> float:
        return self.value - self.baseline


def main_score(metrics: Mapping[str, Any]) -> Score | None:
    """Return the score that sums up a model's metrics, or None if they have none."""
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    defined = {name for name, value in numbers.items() if isfinite(value)}
    if "r2" in defined:
        # R² is a squared correlation, and a correlation has a standard error of 1 / √rows.
        margin = min(_STANDARD_ERRORS**2 / metrics["rows"], 0.1)
        return Score("r2", metrics["r2"], 0.0, "always predicting the mean", margin)
    if "roc_auc" in defined:
        margin = min(_STANDARD_ERRORS * _auc_standard_error(metrics), 0.2)
        return Score("roc_auc", metrics["roc_auc"], 0.5, "guessing", margin)
    if "auc" in defined:
        return Score("auc", metrics["auc"], 0.5, "guessing", 0.02)
    if "macro_f1" in defined:
        name = "accuracy" if "accuracy" in metrics else "micro_f1"
        return Score(name, metrics[name], metrics["baseline"][name], "the commonest label", 0.0)
    if "variance_explained" in defined:
        return Score("variance_explained", metrics["variance_explained"], 0.0, "the mean", 0.0)
    return None


def baseline_notice(metrics: Mapping[str, Any]) -> str | None:
    """Return a notice if the metrics beat their baseline by no more than chance would."""
    score = main_score(metrics)
    if score is None or score.gain > score.margin:
        return None
    return (
        f"the model is no better than its baseline: its {score.name} on {metrics['on']} is"
        f" {score.value:.3g}, and {score.baseline_name} gives {score.baseline:.3g}"
    )


def _auc_standard_error(metrics: Mapping[str, Any]) -> float:
    """Return the standard error of a random ranking's AUC, as in the Mann-Whitney test."""
    totals = np.sum(metrics["confusion"], axis=1)
    majority = totals.max() / totals.sum()
    return 1 / sqrt(12 * metrics["rows"] * max(majority * (1 - majority), 1e-12))


def report_giveaways(
    job: Job, data: "JoinRows | Moments | MonomialSums", metrics: Mapping[str, Any]
) -> None:
    for notice in giveaway_notices(data, data.features, metrics):
        job.notice(notice)


def giveaway_notices(data: "JoinData", used: Features, metrics: Mapping[str, Any]) -> Iterator[str]:
    """Yield a notice for each `used` feature that predicts the label almost exactly by itself.

    Such a feature is usually recorded after the outcome, so the model would fail in production.
    """
    suspicious = any((metrics.get(name) or 0) >= bar for name, bar in _SUSPICIOUS_SCORES.items())
    if not suspicious or sum(data.counts.values()) < _FEWEST_ROWS:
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
        if share >= _GIVEAWAY_SHARE and feature in (*used.numbers, *used.categories):
            yield (
                f'column "{feature.name}" gives the label away: it predicts "{label.column}" almost'
                " exactly by itself. Leave it out if it is not known until the label is"
            )


# Each function below yields, for every number and then every category, the share of the label's
# variance that the feature explains alone.


def _shares_from_rows(blocks: JoinRows) -> Iterator[float]:
    """Sort a sample by each feature, and see how much less neighbours differ than random pairs.

    This finds any relation, such as a threshold, or a date that is NULL for just one class.
    """
    features = blocks.features
    step = sum(chunk.rows.size for chunk in blocks.chunks) // _EXAMINED_ROWS + 1
    samples = []
    for chunk in blocks.chunks:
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
    """A number is judged by its correlation with the label, and by that of its being NULL."""
    sigma, label = moments.over(moments.folds), value_position(0)
    for slot in range(1, len(moments.shifts)):
        positions = [CONSTANT, value_position(slot), missing_position(slot), label]
        yield _regression_share(sigma.numbers[np.ix_(positions, positions)])
    by_level = moments.expansion @ sigma.cross[:, [CONSTANT, label]].toarray()
    squares = float(sigma.numbers[label, label])
    for sums in np.split(by_level, moments.offsets[1:])[:-1]:
        yield _between_groups_share(sums[:, 0], sums[:, 1], squares, moments.counts)


def _shares_from_monomials(sums: "MonomialSums") -> Iterator[float]:
    """For classes, the roles are swapped: a number is judged by how well the class predicts it."""
    categories = range(len(sums.features.categories))
    whole = sums.table[()].within(sums.counts)
    present, firsts, squares = sums.marginals(whole)
    if sums.features.target == "class":
        for slot in range(1, len(sums.shifts)):
            total = squares[:, slot].sum()
            yield _between_groups_share(present[:, slot], firsts[:, slot], total, sums.counts)
    else:
        for code in sums.value_codes[1:]:
            codes = np.array([0, code, sums.value_codes[0]], np.uint64)
            yield _regression_share(whole.columns(codes[:, None] + codes).sum(axis=0))
    for category in categories:
        if category in sums.determined:
            yield 0  # The category that determines it is judged, and tells at least as much.
            continue
        piece = sums.table[category,].within(sums.counts)
        weights = piece.values[:, 0]
        if sums.features.target == "class":
            # The label's variance is then its Gini impurity.
            levels = np.bincount(piece.keys[category], weights)
            classes = whole.values[:, 0] / weights.sum()
            purity = weights @ (weights / levels[piece.keys[category]]) / weights.sum()
            yield _adjusted((1 - purity) / (1 - classes @ classes), len(levels), sums.counts)
        else:
            labels = piece.columns(sums.value_codes[:1])[:, 0]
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
