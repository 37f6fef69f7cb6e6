"""The distributions that naive Bayes has estimated, as a polynomial to score with and as weights.

The score of class c is the logarithm of its prior times its likelihood, and softmax turns the
scores into probabilities. With numbers j and categories k:

    log π_c − Σ_j [½ log(2π σ²_cj) + (x_j − μ_cj)² / 2σ²_cj] + Σ_k log P(x_k | c)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.column_stats import ColumnStats
from joinfit.engine.record import Weight, Weights
from joinfit.engine.scoring.forms.polynomial.form import EVERY_ROW, Polynomial, Terms
from joinfit.engine.scoring.predictor import Level
from joinfit.engine.texts import Texts
from joinfit.planner.features.roles import Features

_NEVER = -1e100  # the score of a class that no training row has


class Multinomial(NamedTuple):
    """The distribution of one category within each class."""

    levels: Ints  # those that some training row has; any other adds nothing to a score
    probabilities: Floats  # shape (n_classes, len(levels))

    @classmethod
    def smoothed(cls, counts: Floats, alpha: float) -> "Multinomial":
        """Estimate a multinomial from counts of shape (n_classes, n_levels), each plus `alpha`."""
        levels = np.flatnonzero(counts.any(axis=0))
        smoothed = counts[:, levels] + alpha
        return cls(levels, smoothed / smoothed.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class ClassDistributions:
    """Each class's prior, its Gaussian for each number, and its multinomial for each category."""

    priors: Floats  # shape (n_classes,)
    means: Floats  # shape (n_classes, n_numbers)
    variances: Floats  # likewise
    multinomials: Sequence[Multinomial]
    overall: ColumnStats  # of the numbers, over all classes

    @property
    def varying(self) -> list[int]:
        """The numbers that the model uses: all but the label and those that are constant."""
        return [j for j in range(1, len(self.overall.constant)) if not self.overall.constant[j]]

    def log_likelihoods(self) -> Polynomial:
        """Return the scores as a polynomial, with an output for each class."""
        varying, overall_means = self.varying, self.overall.means
        monomials = ((), *((j, j) for j in varying))  # 1, and each square about the class's mean
        terms = []
        for label, prior in enumerate(self.priors.tolist()):
            variances, weights = self.variances[label, varying], np.zeros(len(monomials))
            if prior > 0:
                weights[0] = np.log(prior) - np.log(2 * np.pi * variances).sum() / 2
                weights[1:] = -0.5 / variances
            else:
                weights[0] = _NEVER
            centres = self.means[label]
            terms.append(Terms((), EVERY_ROW, monomials, weights[None, :, None], centres, label))
        for category, (levels, probabilities) in enumerate(self.multinomials):
            cells = levels.astype(np.int32)[:, None]
            logarithms = np.log(probabilities).T[:, None, :].copy()
            terms.append(Terms((category,), cells, ((),), logarithms, overall_means))
        return Polynomial(overall_means, tuple(terms), len(self.priors))

    def weights(self, label: int, features: Features, levels: Sequence[Sequence[Level]]) -> Weights:
        """List one class's estimates, as the model's `weights()` shows them."""
        numbers = [Weight("(prior)", None, float(self.priors[label]))]
        for j in self.varying:
            name = features.numbers[j].name
            numbers.append(Weight(name, "mean", float(self.means[label, j])))
            numbers.append(Weight(name, "variance", float(self.variances[label, j])))
        categories = []
        for category, (seen, probabilities) in enumerate(self.multinomials):
            name, texts = features.categories[category].column, Texts.of(levels[category])
            categories.append(Weights.of_feature(name, texts.take(seen), probabilities[label]))
        return Weights.of(numbers, *categories)
