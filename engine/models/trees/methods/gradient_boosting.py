"""Gradient boosting, in which each tree takes a Newton step on the loss of the trees before it.

With g the negative first derivative of a row's weighted loss by its score, and h the second
derivative, a leaf adds `learning_rate * Σ g / (Σ h + l2_reg)` to the scores of its rows.
"""

from typing import ClassVar

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.models.trees.grower import Targets
from joinfit.engine.models.trees.methods.base import (
    LEAST_PROBABILITY,
    EnsembleMethod,
    MethodInputs,
    true_class_scores,
)
from joinfit.engine.scoring.predictor import EXP_LIMIT, LinkName


class GradientBoosting(EnsembleMethod):
    """The Newton step, which all losses share."""

    def leaf_values(
        self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]
    ) -> Floats:
        curvature = np.maximum(hessians, self.inputs.min_hessian) + self.inputs.l2_reg
        return self.inputs.learning_rate * gradients / curvature


class SquaredErrorBoosting(GradientBoosting):
    """Boosting on the squared error, for which g = y - score and h = 1.

    It keeps each row's residual instead of its score, so that without weights the kernels read the
    gradients where they are stored.
    """

    UNIT_HESSIANS = True
    SCRATCH_ARRAYS = 0

    def __init__(self, inputs: MethodInputs) -> None:
        super().__init__(inputs)
        self._residuals = {chunk: sums[0] for chunk, sums in self._sums.items()}
        inputs.passes.map(
            lambda chunk: np.subtract(chunk.label, self.base[0], out=self._residuals[chunk]),
            inputs.passes.data.chunks,
        )

    def targets(self, chunk: Chunk, first_output: int, scratch: Floats) -> Targets:
        residuals, weights = self._residuals[chunk], self.inputs.weights[chunk]
        if weights is None:
            return Targets(residuals, None)
        return Targets(np.multiply(residuals, weights, out=scratch[0]), weights)

    def add_tree(self, chunk: Chunk, first_output: int, leaves: Codes, values: Floats) -> None:
        super().add_tree(chunk, first_output, leaves, -values)

    def scores(self, chunk: Chunk) -> Floats:
        return np.atleast_2d(chunk.label - self._residuals[chunk])

    def loss(self, chunk: Chunk) -> float:
        residuals = self._residuals[chunk]
        if self.inputs.weights[chunk] is None:
            return float(np.einsum("i,i", residuals, residuals))
        return self._weighted_sum(chunk, np.square(residuals))


class LogisticBoosting(GradientBoosting):
    """Boosting on the log loss of two classes.

    The score is the log odds of the positive class. With p = 1 / (1 + exp(-score)), the derivatives
    are g = [y is positive] - p and h = p (1 - p).
    """

    LINK: ClassVar[LinkName] = "logistic"
    LOSS = "log loss"

    def targets(self, chunk: Chunk, first_output: int, scratch: Floats) -> Targets:
        # This computes p in place.
        values = np.subtract(-self.base[0], self._sums[chunk][0], out=scratch[1])
        np.exp(np.minimum(values, EXP_LIMIT, out=values), out=values)
        values += 1
        probabilities = np.reciprocal(values, out=values)
        return self._derivatives(chunk, probabilities, self.inputs.positive_class, scratch)

    def loss(self, chunk: Chunk) -> float:
        # The loss is log(1 + exp(z)), where z is the log odds against the row's true class.
        z = self.scores(chunk)[0]
        z *= 1 - 2 * (chunk.label == self.inputs.positive_class).view(np.int8)
        return self._weighted_sum(chunk, np.maximum(z, 0) + np.log(1 + np.exp(-np.abs(z))))

    def _base_scores(self) -> Floats:
        log_prior = np.log(self.inputs.prior.clip(LEAST_PROBABILITY))
        positive = self.inputs.positive_class
        return np.array([log_prior[positive] - log_prior[1 - positive]])

    def _derivatives(
        self, chunk: Chunk, probabilities: Floats, of_class: int, scratch: Floats
    ) -> Targets:
        """Return g and h for one class, in `scratch[0]` and `scratch[1]`."""
        gradients = np.subtract(chunk.label == of_class, probabilities, out=scratch[0])
        hessians = np.multiply(probabilities, 1 - probabilities, out=scratch[1])
        return Targets(self._apply_weights(chunk, gradients), self._apply_weights(chunk, hessians))


class SoftmaxBoosting(LogisticBoosting):
    """Boosting on the log loss of K > 2 classes, whose probabilities are the scores' softmax.

    A round has one tree for each class, and all use the probabilities from the start of the round.
    Since the classes step together, h is multiplied by K / (K - 1), as in Friedman (2001).
    """

    LINK = "softmax"

    def __init__(self, inputs: MethodInputs) -> None:
        super().__init__(inputs)
        self.outputs_per_tree = 1
        self._log_normalisers = self._zeros_for_each_row(1)

    def targets(self, chunk: Chunk, first_output: int, scratch: Floats) -> Targets:
        log_normaliser, classes = self._log_normalisers[chunk][0], len(self.base)
        if first_output == 0:
            log_normaliser[:] = _log_sum_exp(self.scores(chunk))
        scores = self._sums[chunk][first_output] + self.base[first_output]
        targets = self._derivatives(chunk, np.exp(scores - log_normaliser), first_output, scratch)
        scratch[1] *= classes / (classes - 1)
        return targets

    def loss(self, chunk: Chunk) -> float:
        scores = self.scores(chunk)
        return self._weighted_sum(chunk, _log_sum_exp(scores) - true_class_scores(scores, chunk))

    def _base_scores(self) -> Floats:
        return np.asarray(np.log(self.inputs.prior.clip(LEAST_PROBABILITY)))


def _log_sum_exp(scores: Floats) -> Floats:
    highest = scores.max(axis=0)
    return np.asarray(np.log(np.exp(scores - highest).sum(axis=0)) + highest)
