"""Single trees and random forests, in which every tree is fitted to the label itself.

The prediction is the mean of the trees. Below, w is a row's weight and λ is `l2_reg`, which draws
a leaf towards the prior as further rows of total weight λ would.
"""

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.models.trees.grower import Targets
from joinfit.engine.models.trees.methods.base import (
    EnsembleMethod,
    MethodInputs,
    safe_divide,
    true_class_scores,
)


class AveragedRegression(EnsembleMethod):
    """Regression trees, whose leaves add Σ w (y - mean) / (Σ w + λ) to the label's mean."""

    UNIT_HESSIANS = True
    SCRATCH_ARRAYS = 1

    def __init__(self, inputs: MethodInputs) -> None:
        super().__init__(inputs)
        self.divisor = 0

    def targets(self, chunk: Chunk, first_output: int, scratch: Floats) -> Targets:
        centred = np.subtract(chunk.label, self.base[0], out=scratch[0])
        return Targets(self._apply_weights(chunk, centred), self.inputs.weights[chunk])

    def leaf_values(
        self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]
    ) -> Floats:
        self.divisor += 1
        return safe_divide(gradients, hessians + self.inputs.l2_reg)

    def loss(self, chunk: Chunk) -> float:
        errors = self.scores(chunk)[0]
        errors -= chunk.label
        return self._weighted_sum(chunk, np.square(errors, out=errors))


class AveragedClassification(AveragedRegression):
    """Regression on the one-hot class, whose squared error is the Gini impurity.

    A leaf gives class k the share (Σ w [y = k] + λ priorₖ) / (Σ w + λ).
    """

    LINK = "probability"
    LOSS = "Brier score"

    def targets(self, chunk: Chunk, first_output: int, scratch: Floats) -> Targets:
        scratch[0] = 1
        weights = self._apply_weights(chunk, scratch[0])
        return Targets(weights, self.inputs.weights[chunk], chunk.label)

    def leaf_values(
        self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]
    ) -> Floats:
        self.divisor += 1
        class_weights = gradients + self.inputs.l2_reg * self.inputs.prior
        totals = class_weights.sum(axis=1, keepdims=True)
        return safe_divide(class_weights, totals, self.inputs.prior)

    def loss(self, chunk: Chunk) -> float:
        # Σₖ (pₖ - [y = k])² = Σₖ pₖ² - 2 p_y + 1
        shares = self.scores(chunk)
        errors = np.square(shares).sum(axis=0) - 2 * true_class_scores(shares, chunk) + 1
        return self._weighted_sum(chunk, errors)

    def _base_scores(self) -> Floats:
        return np.zeros_like(self.inputs.prior)
