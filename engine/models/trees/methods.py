"""How trees are put together: what each is fitted to, and what its leaves then add."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.models.trees._rows import add_leaves
from joinfit.engine.models.trees.grower import Targets
from joinfit.engine.models.trees.passes import Passes
from joinfit.engine.scoring.predictor import EXP_LIMIT, LinkName

_LEAST = 1e-15  # of a probability or an error rate


@dataclass(frozen=True)
class Setting:
    passes: Passes
    chunks: Sequence[Chunk]  # those that are fitted
    weights: dict[Chunk, Floats | None]  # of every chunk, with the classes' weights in them
    prior: Floats  # the label's mean, or each class's share
    positive: int
    learning_rate: float
    l2_reg: float
    min_hessian: float


class Method(ABC):
    """An ensemble while it is fitted. A row's scores are base + Σ leaf values / divisor."""

    LINK: ClassVar[LinkName] = "identity"
    LOSS: ClassVar[str] = "mean squared error"
    UNIT_HESSIANS: ClassVar[bool] = False  # if the rows have no weights
    SPARE_ROWS: ClassVar[int] = 2  # that `targets` needs, likewise

    def __init__(self, setting: Setting) -> None:
        self.setting, self.weights = setting, setting.weights
        self.base = self._base()
        self.outputs = len(self.base)  # of each tree
        self.divisor = 1.0
        self.say = 1.0  # the last tree's weight in the ensemble
        self.done = False
        self._sums = self._per_row(len(self.base))

    @abstractmethod
    def targets(self, chunk: Chunk, first: int, spare: Floats) -> Targets:
        """For the tree whose outputs start at `first`. They may lie in the rows of `spare`."""

    @abstractmethod
    def values(self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]) -> Floats:
        """Take a tree with these leaves' sums into the ensemble, and say what they add."""

    @property
    def weighted(self) -> bool:
        return any(weights is not None for weights in self.weights.values())

    def add(self, chunk: Chunk, first: int, leaves: Codes, values: Floats) -> None:
        for sums, column in zip(self._sums[chunk][first:], values.T, strict=False):
            add_leaves(sums, leaves, np.ascontiguousarray(column))

    def scores(self, chunk: Chunk) -> Floats:
        """A row for each output."""
        sums = self._sums[chunk]
        return (sums if self.divisor in (0, 1) else sums / self.divisor) + self.base[:, None]

    @abstractmethod
    def loss(self, chunk: Chunk) -> float:
        """Its sum over the chunk, with weights."""

    def _base(self) -> Floats:
        return self.setting.prior

    def _per_row(self, width: int) -> dict[Chunk, Floats]:
        store = self.setting.passes.blocks.store
        return {chunk: store.zeros((width, chunk.rows.size), float) for chunk in self.weights}

    def _total(self, chunk: Chunk, values: Floats) -> float:
        return float(self._weighted(chunk, values).sum())

    def _weighted(self, chunk: Chunk, values: Floats) -> Floats:
        if (weights := self.weights[chunk]) is not None:
            values *= weights
        return values


def _own(scores: Floats, chunk: Chunk) -> Floats:
    """Each row's score for its own class."""
    size = chunk.rows.size
    return scores.take(chunk.label.astype(np.intp) * size + np.arange(size))


def _log_sum_exp(scores: Floats) -> Floats:
    highest = scores.max(axis=0)
    return np.log(np.exp(scores - highest).sum(axis=0)) + highest  # type: ignore[no-any-return]


def _ratio(above: Floats, below: Floats, otherwise: Any = 0.0) -> Floats:
    ratio = np.full(above.shape, otherwise, float)
    np.divide(above, below, out=ratio, where=below > 0)
    return ratio


class MeanOfNumbers(Method):
    """A forest, or a single tree."""

    UNIT_HESSIANS, SPARE_ROWS = True, 1

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.divisor = 0

    def targets(self, chunk: Chunk, first: int, spare: Floats) -> Targets:
        centred = np.subtract(chunk.label, self.base[0], out=spare[0])
        return Targets(self._weighted(chunk, centred), self.weights[chunk])

    def values(self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]) -> Floats:
        self.divisor += 1
        return _ratio(gradients, hessians + self.setting.l2_reg)

    def loss(self, chunk: Chunk) -> float:
        errors = self.scores(chunk)[0]
        errors -= chunk.label
        return self._total(chunk, np.square(errors, out=errors))


class MeanOfShares(MeanOfNumbers):
    LINK, LOSS = "probability", "Brier score"

    def targets(self, chunk: Chunk, first: int, spare: Floats) -> Targets:
        spare[0] = 1
        return Targets(self._weighted(chunk, spare[0]), self.weights[chunk], chunk.label)

    def values(self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]) -> Floats:
        self.divisor += 1
        gradients = gradients + self.setting.l2_reg * self.setting.prior
        return _ratio(gradients, gradients.sum(axis=1, keepdims=True), self.setting.prior)

    def loss(self, chunk: Chunk) -> float:
        shares = self.scores(chunk)
        return self._total(chunk, np.square(shares).sum(axis=0) - 2 * _own(shares, chunk) + 1)

    def _base(self) -> Floats:
        return np.zeros_like(self.setting.prior)


class GradientBoost(Method):
    """Each leaf takes a Newton step."""

    def values(self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]) -> Floats:
        setting = self.setting
        curvature = np.maximum(hessians, setting.min_hessian) + setting.l2_reg
        return setting.learning_rate * gradients / curvature


class SquaredBoost(GradientBoost):
    """It keeps residuals in place of sums. Without weights, they are the gradients as they lie."""

    UNIT_HESSIANS, SPARE_ROWS = True, 0

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._residuals = {chunk: sums[0] for chunk, sums in self._sums.items()}
        setting.passes.map(
            lambda c: np.subtract(c.label, self.base[0], out=self._residuals[c]), list(self.weights)
        )

    def targets(self, chunk: Chunk, first: int, spare: Floats) -> Targets:
        residuals, weights = self._residuals[chunk], self.weights[chunk]
        if weights is None:
            return Targets(residuals, None)
        return Targets(np.multiply(residuals, weights, out=spare[0]), weights)

    def add(self, chunk: Chunk, first: int, leaves: Codes, values: Floats) -> None:
        super().add(chunk, first, leaves, -values)

    def scores(self, chunk: Chunk) -> Floats:
        return (chunk.label - self._residuals[chunk])[None]  # type: ignore[no-any-return]

    def loss(self, chunk: Chunk) -> float:
        residuals = self._residuals[chunk]
        if self.weights[chunk] is None:
            return float(np.einsum("i,i", residuals, residuals))
        return self._total(chunk, np.square(residuals))


class LogisticBoost(GradientBoost):
    LINK: ClassVar[LinkName] = "logistic"
    LOSS = "log loss"

    def targets(self, chunk: Chunk, first: int, spare: Floats) -> Targets:
        odds = np.subtract(-self.base[0], self._sums[chunk][0], out=spare[1])
        np.exp(np.minimum(odds, EXP_LIMIT, out=odds), out=odds)
        odds += 1
        return self._newton(chunk, np.reciprocal(odds, out=odds), self.setting.positive, spare)

    def loss(self, chunk: Chunk) -> float:
        against = self.scores(chunk)[0]
        against *= 1 - 2 * (chunk.label == self.setting.positive).view(np.int8)
        return self._total(chunk, np.maximum(against, 0) + np.log(1 + np.exp(-np.abs(against))))

    def _base(self) -> Floats:
        logs, positive = np.log(self.setting.prior.clip(_LEAST)), self.setting.positive
        return np.array([logs[positive] - logs[1 - positive]])

    def _newton(self, chunk: Chunk, chance: Floats, target: int, spare: Floats) -> Targets:
        gradients = np.subtract(chunk.label == target, chance, out=spare[0])
        hessians = np.multiply(chance, 1 - chance, out=spare[1])
        return Targets(self._weighted(chunk, gradients), self._weighted(chunk, hessians))


class SoftmaxBoost(LogisticBoost):
    """A round has a tree for each class, all from the probabilities at its start."""

    LINK = "softmax"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.outputs = 1
        self._log_totals = self._per_row(1)

    def targets(self, chunk: Chunk, first: int, spare: Floats) -> Targets:
        log_total, classes = self._log_totals[chunk][0], len(self.base)
        if first == 0:
            log_total[:] = _log_sum_exp(self.scores(chunk))
        chance = np.exp(self._sums[chunk][first] + self.base[first] - log_total)
        targets = self._newton(chunk, chance, first, spare)
        spare[1] *= classes / (classes - 1)  # Friedman's factor, as the classes step together
        return targets

    def loss(self, chunk: Chunk) -> float:
        scores = self.scores(chunk)
        return self._total(chunk, _log_sum_exp(scores) - _own(scores, chunk))

    def _base(self) -> Floats:
        return np.log(self.setting.prior.clip(_LEAST))  # type: ignore[no-any-return]


class Samme(Method):
    """AdaBoost for classes (Zhu, Zou, Rosset and Hastie). Each tree votes for one class."""

    LINK, LOSS = "softmax", "error rate"
    SPARE_ROWS = 1

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._level = 0.0  # keeps the sum of the rows' weights where it began

    def targets(self, chunk: Chunk, first: int, spare: Floats) -> Targets:
        emphasis = np.minimum(self._level - _own(self._sums[chunk], chunk), EXP_LIMIT / 2)
        weights = self._weighted(chunk, np.exp(emphasis, out=spare[0]))
        return Targets(weights, weights, chunk.label)

    def values(self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]) -> Floats:
        classes, total = len(self.base), gradients.sum()
        right = gradients.max(axis=1).sum() / total if total else 1 / classes
        error = max(1 - right, _LEAST)
        edge = max(np.log((1 - error) / error * (classes - 1)), 0)
        self.say = self.setting.learning_rate * edge
        self.done = bool(total) and (error < 1e-12 or edge < 1e-12)
        self._level -= np.log(error + (1 - error) * np.exp(-self.say))
        return self.say * (gradients.argmax(axis=1)[:, None] == np.arange(classes))  # type: ignore[no-any-return]

    def loss(self, chunk: Chunk) -> float:
        return self._total(chunk, (self._sums[chunk].argmax(axis=0) != chunk.label).astype(float))

    def _base(self) -> Floats:
        return np.zeros_like(self.setting.prior)


class DruckerBoost(MeanOfNumbers):
    """AdaBoost.R2 with the linear loss. It takes the trees' weighted mean, not their median."""

    UNIT_HESSIANS, SPARE_ROWS = False, 2

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._log_emphasis = self._per_row(1)
        self._first_total = 0.0

    def targets(self, chunk: Chunk, first: int, spare: Floats) -> Targets:
        weights = self._emphasis(chunk, spare[1])
        return Targets(np.multiply(chunk.label - self.base[0], weights, out=spare[0]), weights)

    def values(self, hessians: Floats, gradients: Floats, leaves: dict[Chunk, Codes]) -> Floats:
        setting, means = self.setting, _ratio(gradients, hessians)

        def misses(chunk: Chunk) -> Floats:
            return np.abs(chunk.label - self.base[0] - means[:, 0].take(leaves[chunk]))  # type: ignore[no-any-return]

        def measure(chunk: Chunk) -> tuple[float, float, float]:
            missed, weights = misses(chunk), self._emphasis(chunk, None)
            return missed.max(), (weights * missed).sum(), weights.sum()

        found = np.array(setting.passes.map(measure, setting.chunks))
        worst, (missed, total) = found[:, 0].max(), found[:, 1:].sum(axis=0)
        error = max(missed / total / worst if worst else 0, _LEAST)
        self.done = not _LEAST < error < 0.5
        if error < 0.5:
            self.say = setting.learning_rate * np.log((1 - error) / error)
        else:  # no better than chance: it counts only if it is all that there is
            self.say = float(not self.divisor)
        self.divisor += self.say
        self._first_total = self._first_total or total
        drift = self.say * error + np.log(total / self._first_total)

        def stress(chunk: Chunk) -> None:
            self._log_emphasis[chunk] += self.say / worst * misses(chunk) - drift

        if not self.done:
            setting.passes.map(stress, setting.chunks)
        return self.say * means

    def _emphasis(self, chunk: Chunk, out: Floats | None) -> Floats:
        logs = np.minimum(self._log_emphasis[chunk][0], EXP_LIMIT / 2)
        return self._weighted(chunk, np.exp(logs, out=out))
