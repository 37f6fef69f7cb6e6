"""Judging a model by one metric, and noticing when it is no better than its baseline."""

from collections.abc import Mapping
from math import isfinite, sqrt
from typing import Any, NamedTuple

import numpy as np

from joinfit.engine.training import thresholds


class Score(NamedTuple):
    """The one metric by which a model is judged, beside its baseline's. Higher is better."""

    name: str
    value: float
    baseline: float
    baseline_name: str
    margin: float  # a gain up to this may be chance

    @property
    def gain(self) -> float:
        """How far the model is ahead of its baseline."""
        return self.value - self.baseline


def main_score(metrics: Mapping[str, Any]) -> Score | None:
    """Return the score that sums up a model's metrics, or None if they have none."""
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    defined = {name for name, value in numbers.items() if isfinite(value)}
    standard_errors = thresholds.BASELINE_STANDARD_ERRORS
    if "r2" in defined:
        # R² is a squared correlation, and a correlation has a standard error of 1 / √rows.
        margin = min(standard_errors**2 / metrics["rows"], thresholds.LARGEST_R2_MARGIN)
        return Score("r2", metrics["r2"], 0.0, "always predicting the mean", margin)
    if "roc_auc" in defined:
        margin = min(standard_errors * _auc_standard_error(metrics), thresholds.LARGEST_AUC_MARGIN)
        return Score("roc_auc", metrics["roc_auc"], 0.5, "guessing", margin)
    if "auc" in defined:
        return Score("auc", metrics["auc"], 0.5, "guessing", thresholds.LINK_AUC_MARGIN)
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
