"""The interface between the loop that adds trees and the methods that combine them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.models.trees._partition import add_leaf_values
from joinfit.engine.models.trees.grower import Targets
from joinfit.engine.models.trees.passes import Passes
from joinfit.engine.scoring.predictor import LinkName

LEAST_PROBABILITY = 1e-15  # keeps the logarithm of a probability or an error rate finite


@dataclass(frozen=True)
class MethodInputs:
    """The rows and options that a method is fitted with."""

    passes: Passes
    training_chunks: Sequence[Chunk]
    weights: dict[Chunk, Floats | None]  # sample weight times class weight, for all chunks
    prior: Floats  # the label's mean, or each class's share
    positive_class: int
    learning_rate: float
    l2_reg: float
    min_hessian: float


class EnsembleMethod(ABC):
    """A way of combining trees. It keeps the scores of all rows, the held-out ones included.

    A row's scores are `base + Σ leaf values / divisor`. For each tree, the loop asks for `targets`,
    grows the tree, asks for its `leaf_values`, and passes those to `add_tree` for every chunk.
    """

    LINK: ClassVar[LinkName] = "identity"
    LOSS: ClassVar[str] = "mean squared error"
    KEEPS_BEST_ROUND: ClassVar[bool] = False  # whether to end at the least training loss
    # These two describe `targets` for rows without weights.
    UNIT_HESSIANS: ClassVar[bool] = False  # whether every Hessian is 1
    SCRATCH_ARRAYS: ClassVar[int] = 2  # how many arrays of scratch space it needs

    def __init__(self, inputs: MethodInputs) -> None:
        self.inputs = inputs
        self.base = self._base_scores()
        self.outputs_per_tree = len(self.base)
        self.divisor = 1.0
        self.tree_weight = 1.0  # the last tree's weight in the ensemble
        self.finished = False  # set when another tree could not help
        self._sums = self._zeros_for_each_row(len(self.base))

    @abstractmethod
    def targets(self, chunk: Chunk, first_output: int, scratch: Floats) -> Targets:
        """Return the targets of the next tree, whose outputs start at `first_output`.

        They may be written to `scratch`, which has the shape (arrays, rows).
        """

    @abstractmethod
    def leaf_values(
        self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]
    ) -> Floats:
        """Accept a new tree, and return the values of its leaves, of shape (nodes, outputs).

        `hessians` (nodes, 1) and `gradients` (nodes, outputs) are the sums in each leaf, and
        `leaves` has the leaf of every row.
        """

    @abstractmethod
    def loss(self, chunk: Chunk) -> float:
        """Return the weighted sum of the loss over the chunk's rows."""

    @property
    def has_weights(self) -> bool:
        """Whether the rows have sample weights or class weights."""
        return any(weights is not None for weights in self.inputs.weights.values())

    def add_tree(self, chunk: Chunk, first_output: int, leaves: Codes, values: Floats) -> None:
        """Add the value of each row's leaf to the row's sums."""
        for sums, column in zip(self._sums[chunk][first_output:], values.T, strict=False):
            add_leaf_values(sums, leaves, np.ascontiguousarray(column))

    def scores(self, chunk: Chunk) -> Floats:
        """Return the current scores as a new array of shape (outputs, rows)."""
        sums = self._sums[chunk]
        if self.divisor not in (0, 1):
            sums = sums / self.divisor
        return sums + self.base[:, None]

    def _base_scores(self) -> Floats:
        return self.inputs.prior

    def _zeros_for_each_row(self, width: int) -> dict[Chunk, Floats]:
        data = self.inputs.passes.data
        return {chunk: data.store.zeros((width, chunk.rows.size), float) for chunk in data.chunks}

    def _apply_weights(self, chunk: Chunk, values: Floats) -> Floats:
        """Multiply `values` by the rows' weights in place, and return them."""
        weights = self.inputs.weights[chunk]
        if weights is not None:
            values *= weights
        return values

    def _weighted_sum(self, chunk: Chunk, values: Floats) -> float:
        """Return the weighted sum of `values`, which it overwrites."""
        return float(self._apply_weights(chunk, values).sum())


def true_class_scores(scores: Floats, chunk: Chunk) -> Floats:
    """Pick each row's score for its true class from `scores`, of shape (classes, rows)."""
    size = chunk.rows.size
    return scores.take(chunk.label.astype(np.intp) * size + np.arange(size))


def safe_divide(numerator: Floats, denominator: Floats, default: Floats | float = 0.0) -> Floats:
    """Divide where the denominator is positive, and give `default` elsewhere."""
    ratio = np.full(numerator.shape, default, float)
    np.divide(numerator, denominator, out=ratio, where=denominator > 0)
    return ratio
