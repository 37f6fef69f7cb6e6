"""The `poisson_reg` estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.glm.estimator import GlmEstimator, LinearProblem
from joinfit.engine.models.glm.objectives import LabelCoding
from joinfit.engine.optim import losses
from joinfit.engine.optim.custom_loss import CustomLoss
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.estimator import DataRequest, option
from joinfit.errors import DataError, OptionError


@dataclass(frozen=True, kw_only=True)
class PoissonRegression(GlmEstimator):
    """Regression for counts and other amounts. The score is the logarithm of the label's mean.

    With a user's own loss, it is a linear regression by that loss, with a log or an identity link.
    """

    loss: str | Callable[..., Any] = option("python", "poisson", choices=("poisson",))
    link: str = option("text", "log", choices=("log", "identity"))

    def data_request(self, execution: str) -> DataRequest:
        if self.link == "identity" and not callable(self.loss):
            raise OptionError("option link = 'identity' is for a loss of your own, from Python")
        return DataRequest("rows", label="number")

    def problem(self, rows: JoinRows, folds: list[int], context: FitContext) -> LinearProblem:
        codings = [LabelCoding()]
        mean, mean_above_zero = _label_means(rows, folds)
        log_mean = float(np.log(mean)) if mean > 0 else 0
        if callable(self.loss):
            loss = CustomLoss.checked(self.loss, rows.chunks_in(folds)[0].label)
            if self.link == "identity":
                return LinearProblem(loss, "identity", codings, initial_intercept=mean)
            return LinearProblem(loss, "exp", codings, initial_intercept=log_mean)
        _refuse_negative_labels(rows)
        # The deviance grows with the label's units. This is about 1 for counts of rare events, and
        # the mean for amounts.
        unit = mean_above_zero or 1
        return LinearProblem(
            losses.poisson, "exp", codings, initial_intercept=log_mean, loss_unit=unit
        )


def _label_means(rows: JoinRows, folds: list[int]) -> tuple[float, float]:
    """Return the label's weighted mean, and its total over the weight of the rows above 0."""

    def sums(chunk: Chunk) -> Floats:
        weights = chunk.weights_or_ones()
        return np.array([weights.sum(), weights @ (chunk.label > 0), weights @ chunk.label])

    by_chunk = rows.map(sums, rows.chunks_in(folds))
    weight, weight_above_zero, total = np.sum(by_chunk, axis=0).tolist()
    return total / weight, total / weight_above_zero if weight_above_zero else 0


def _refuse_negative_labels(rows: JoinRows) -> None:
    """Check every label of the join, including those that a sample of it has missed."""
    minima = rows.map(lambda chunk: chunk.label.min(initial=0), rows.chunks)
    for root in rows.factorised:
        for factor in root.walk():
            if factor.label is not None:
                minima.append(factor.label.min(initial=0))
    if min(minima, default=0) < 0:
        raise DataError(
            f'the label "{rows.features.numbers[0].column}" is {min(minima):g} in some row, and'
            " poisson_reg needs labels of 0 or more"
        )
