"""The `logistic_reg` and `svm` estimators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.glm.estimator import GlmEstimator, GlmFit, LinearProblem
from joinfit.engine.models.glm.objectives import LabelCoding
from joinfit.engine.optim import losses
from joinfit.engine.optim.custom_loss import CustomLoss
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.training.classes import Classifier, class_totals
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.estimator import DataRequest, option

_SIGNS = np.array([-1.0, 1.0])  # the labels that a user's loss is given


@dataclass(frozen=True, kw_only=True)
class LinearClassifier(GlmEstimator, Classifier[JoinRows, GlmFit]):
    """A linear model whose label is a class."""

    def data_request(self, execution: str) -> DataRequest:
        return DataRequest("rows", label="class")

    def _classes_and_weights(
        self, rows: JoinRows, folds: list[int], context: FitContext
    ) -> tuple[Classes, Floats | None]:
        """Return the classes and their weights. None spares each pass from multiplying by 1."""
        classes, label = self.choose_classes(rows), rows.features.numbers[0]
        weights = self.class_weights(label, classes, class_totals(rows, folds), context)
        return classes, weights if self.class_weight else None


@dataclass(frozen=True, kw_only=True)
class LogisticRegression(LinearClassifier):
    """Logistic regression, binary or multinomial, by the logistic or the exponential loss.

    A user's own loss takes one score, so with more than two classes it is fitted to each against
    the rest, and gives margins in place of probabilities.
    """

    loss: str | Callable[..., Any] = option(
        "python", "logistic", choices=("logistic", "exponential")
    )

    def problem(self, rows: JoinRows, folds: list[int], context: FitContext) -> LinearProblem:
        classes, weights = self._classes_and_weights(rows, folds, context)
        codings = _one_against_the_rest(classes, weights)
        if callable(self.loss):
            loss = CustomLoss.checked(self.loss, _SIGNS)
            if len(classes) > 2:
                return LinearProblem(loss, "margin", codings, classes)
            return LinearProblem(loss, "logistic", codings, classes)
        if len(classes) > 2:
            joint = losses.multinomial if self.loss == "logistic" else losses.multiclass_exponential
            coding = LabelCoding(width=len(classes), class_weights=weights)
            return LinearProblem(joint, "softmax", [coding], classes)
        if self.loss == "exponential":  # whose minimum is at half the log-odds
            return LinearProblem(losses.exponential, "logistic", codings, classes, link_scale=2)
        return LinearProblem(losses.logistic, "logistic", codings, classes)


@dataclass(frozen=True, kw_only=True)
class SupportVectorMachine(LinearClassifier):
    """A linear support vector machine. Of more than two classes, each is set against the rest."""

    UNUSED_OPTIONS = ("threshold",)  # it applies to a probability, and this gives only margins

    loss: str | Callable[..., Any] = option("python", "hinge", choices=("hinge",))

    def problem(self, rows: JoinRows, folds: list[int], context: FitContext) -> LinearProblem:
        classes, weights = self._classes_and_weights(rows, folds, context)
        loss = CustomLoss.checked(self.loss, _SIGNS) if callable(self.loss) else losses.hinge
        return LinearProblem(loss, "margin", _one_against_the_rest(classes, weights), classes)


def _one_against_the_rest(classes: Classes, weights: Floats | None) -> list[LabelCoding]:
    """Return a ±1 coding for each class, or for the positive one alone if there are only two."""
    positives = range(len(classes)) if len(classes) > 2 else [classes.positive]
    return [LabelCoding(positive_class=positive, class_weights=weights) for positive in positives]
