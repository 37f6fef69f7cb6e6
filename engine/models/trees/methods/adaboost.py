"""AdaBoost, in which each tree gives more weight to the rows that earlier trees got wrong.

A row's boosting weight multiplies its sample weight. It is kept as a logarithm, and shifted after
each tree so that the total weight stays about where it began.
"""

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.models.trees.grower import Targets
from joinfit.engine.models.trees.methods.averaging import AveragedRegression
from joinfit.engine.models.trees.methods.base import (
    LEAST_PROBABILITY,
    EnsembleMethod,
    MethodInputs,
    safe_divide,
    true_class_scores,
)
from joinfit.engine.scoring.predictor import EXP_LIMIT

_LARGEST_LOG_WEIGHT = EXP_LIMIT / 2  # so that sums and products of weights stay finite
_NEGLIGIBLE = 1e-12  # an error rate, or an advantage over chance, that counts as none


class Samme(EnsembleMethod):
    """AdaBoost for K classes (Zhu, Zou, Rosset and Hastie, 2009).

    Each leaf votes for its heaviest class. A tree with the weighted error rate e has the weight

        learning_rate * (log((1 - e) / e) + log(K - 1)).

    A row's boosting weight is proportional to exp(-the votes for its true class), so it is computed
    from the scores and needs no array of its own.
    """

    LINK = "softmax"
    LOSS = "error rate"
    SCRATCH_ARRAYS = 1

    def __init__(self, inputs: MethodInputs) -> None:
        super().__init__(inputs)
        self._log_shift = 0.0

    def targets(self, chunk: Chunk, first_output: int, scratch: Floats) -> Targets:
        votes = true_class_scores(self._sums[chunk], chunk)
        log_weights = np.minimum(self._log_shift - votes, _LARGEST_LOG_WEIGHT)
        weights = self._apply_weights(chunk, np.exp(log_weights, out=scratch[0]))
        return Targets(weights, weights, chunk.label)

    def leaf_values(
        self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]
    ) -> Floats:
        # `gradients` holds the weight of each class in each leaf. All are 0 if the bag is empty.
        classes, total = len(self.base), gradients.sum()
        accuracy = gradients.max(axis=1).sum() / total if total else 1 / classes
        error = max(1 - accuracy, LEAST_PROBABILITY)
        advantage = max(np.log((1 - error) / error * (classes - 1)), 0)
        self.tree_weight = self.inputs.learning_rate * advantage
        self.finished = bool(total) and min(error, advantage) < _NEGLIGIBLE
        self._log_shift -= np.log(error + (1 - error) * np.exp(-self.tree_weight))
        votes = gradients.argmax(axis=1)[:, None] == np.arange(classes)
        return np.asarray(self.tree_weight * votes)

    def loss(self, chunk: Chunk) -> float:
        is_wrong = self._sums[chunk].argmax(axis=0) != chunk.label
        return self._weighted_sum(chunk, is_wrong.astype(float))

    def _base_scores(self) -> Floats:
        return np.zeros_like(self.inputs.prior)


class AdaBoostR2(AveragedRegression):
    """AdaBoost for a number, with the linear loss (Drucker, 1997).

    A row's loss L under a tree is its absolute error divided by the largest such error. If e is the
    weighted mean of L, the tree has the weight t = learning_rate * log((1 - e) / e), and each row's
    boosting weight is multiplied by exp(t L). The prediction is the trees' weighted mean. Drucker
    takes their weighted median, which is not a sum of trees.

    Nothing makes the squared error fall. On a noisy label the weight gathers on the outliers, and
    later trees make the fit worse even on the training rows. So the ensemble ends at the round with
    the least training loss.
    """

    KEEPS_BEST_ROUND = True
    UNIT_HESSIANS = False
    SCRATCH_ARRAYS = 2

    def __init__(self, inputs: MethodInputs) -> None:
        super().__init__(inputs)
        self._log_weights = self._zeros_for_each_row(1)
        self._initial_weight = 0.0

    def targets(self, chunk: Chunk, first_output: int, scratch: Floats) -> Targets:
        weights = self._row_weights(chunk, out=scratch[1])
        return Targets(np.multiply(chunk.label - self.base[0], weights, out=scratch[0]), weights)

    def leaf_values(
        self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]
    ) -> Floats:
        passes, chunks = self.inputs.passes, self.inputs.training_chunks
        means = safe_divide(gradients, hessians)

        def absolute_errors(chunk: Chunk) -> Floats:
            return np.asarray(np.abs(chunk.label - self.base[0] - means[:, 0].take(leaves[chunk])))

        def summarise(chunk: Chunk) -> tuple[float, float, float]:
            errors, weights = absolute_errors(chunk), self._row_weights(chunk)
            return errors.max(), (weights * errors).sum(), weights.sum()

        summaries = np.array(passes.map(summarise, chunks))
        largest_error = summaries[:, 0].max()
        total_error, total_weight = summaries[:, 1:].sum(axis=0)
        mean_loss = total_error / total_weight / largest_error if largest_error else 0
        mean_loss = max(mean_loss, LEAST_PROBABILITY)

        self.finished = not LEAST_PROBABILITY < mean_loss < 0.5
        if mean_loss < 0.5:
            self.tree_weight = self.inputs.learning_rate * np.log((1 - mean_loss) / mean_loss)
        else:  # A tree that is no better than chance counts only if it is the first.
            self.tree_weight = 0.0 if self.divisor else 1.0
        self.divisor += self.tree_weight
        self._initial_weight = self._initial_weight or total_weight
        log_shift = self.tree_weight * mean_loss + np.log(total_weight / self._initial_weight)

        def reweight(chunk: Chunk) -> None:
            scale = self.tree_weight / largest_error
            self._log_weights[chunk] += scale * absolute_errors(chunk) - log_shift

        if not self.finished:
            passes.map(reweight, chunks)
        return self.tree_weight * means

    def _row_weights(self, chunk: Chunk, out: Floats | None = None) -> Floats:
        log_weights = np.minimum(self._log_weights[chunk][0], _LARGEST_LOG_WEIGHT)
        return self._apply_weights(chunk, np.exp(log_weights, out=out))
