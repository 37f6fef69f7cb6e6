"""A polynomial in a row's numbers and levels, with one output or several."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable

# Slots of `Features.numbers`, repeated for a power. `~slot` is 1 where that number is NULL.
Monomial = tuple[int, ...]

EVERY_ROW: Codes = np.zeros((1, 0), np.int32)  # the one cell of no categories


@dataclass(frozen=True, eq=False)
class Terms:
    """Monomials whose weights depend on a row's cell: its levels in some categories."""

    categories: tuple[int, ...]
    cells: Codes  # a row of places among the levels for each; a cell that is not here adds nothing
    monomials: tuple[Monomial, ...]
    weights: Floats  # by cell, monomial and output
    centres: Floats  # by slot: taken from each number, or a timestamp's square would cancel
    first: int = 0  # the first of the outputs that these add to

    @property
    def width(self) -> int:
        return int(self.weights.shape[2])

    def entries(self, degree: int) -> Iterator[tuple[int, int, list[int], list[float]]]:
        """Each monomial and output with a weight, and its factors and centres, padded with 0."""
        for m, k in np.argwhere(self.weights.any(axis=0)).tolist():
            factors = [*self.monomials[m], *[0] * degree][:degree]
            yield m, k, factors, [self.centres[f] if f > 0 else 0.0 for f in factors]

    @property
    def additive(self) -> bool:
        """Whether each is a constant, a number's slope or a level's weight."""
        if self.categories:
            return len(self.categories) == 1 and self.monomials == ((),)
        return all(len(m) <= 1 and min(m, default=0) >= 0 for m in self.monomials)


@dataclass(frozen=True, eq=False)
class Polynomial:
    fills: Floats  # by slot: what a NULL becomes
    terms: tuple[Terms, ...]
    outputs: int = 1
    # The sums fold into one score: the first, plus half the square of each of the others.
    squared: bool = False

    @property
    def width(self) -> int:
        """The number of scores of a row."""
        return 1 if self.squared else self.outputs

    @property
    def additive(self) -> bool:
        """Whether it has one score, which is a sum of shares, each of one feature."""
        return self.outputs == 1 and all(terms.additive for terms in self.terms)

    @property
    def cached_values_per_row(self) -> int:
        return self.outputs

    def as_additive(self) -> "Polynomial | None":
        return self if self.additive else None

    def scorer(self) -> Callable[[FeatureTable], Floats]:
        from joinfit.engine.scoring.forms.polynomial import shares

        return shares.scorer(self)

    def restricted_to(self, table: FeatureTable, with_constant: bool) -> "Polynomial":
        """Return the terms that need only the features of this table."""
        from joinfit.engine.scoring.forms.polynomial import shares

        reach = shares.reach_of(table) | ({0} if with_constant else set())
        return replace(self, terms=tuple(shares.terms_within(self, reach, ())))

    def coefficients(self, level_counts: Sequence[int]) -> tuple[float, Floats, list[Floats]]:
        """Return an additive polynomial's intercept, slopes and weights by level, uncentred.

        The slopes have shape (numbers,), with 0 for the label.
        """
        intercept, slopes = np.longdouble(0), np.zeros(len(self.fills))
        level_weights = [np.zeros(count) for count in level_counts]
        for terms in self.terms:
            if terms.categories:
                level_weights[terms.categories[0]][terms.cells[:, 0]] += terms.weights[:, 0, 0]
                continue
            for monomial, weight in zip(terms.monomials, terms.weights[0, :, 0], strict=True):
                if monomial:
                    slopes[monomial[0]] += weight
                    intercept -= weight * np.longdouble(terms.centres[monomial[0]])
                else:
                    intercept += weight
        return float(intercept), slopes, level_weights


def linear(
    fills: Floats,
    centres: Floats,
    intercept: Floats,
    weights: Floats,
    level_weights: Sequence[Floats],
) -> Polynomial:
    """intercept + (x − centres) @ weights + each level's weights, with a column for each output."""
    monomials = ((), *((slot,) for slot in range(1, len(weights))))
    terms = [Terms((), EVERY_ROW, monomials, np.vstack([intercept, weights[1:]])[None], centres)]
    for category, own in enumerate(level_weights):
        cells = np.arange(len(own), dtype=np.int32)[:, None]
        terms.append(Terms((category,), cells, ((),), own[:, None, :], centres))
    return Polynomial(fills, tuple(terms), len(intercept))


def factorisation_machine(
    fills: Floats,
    centres: Floats,
    bias: float,
    weights: Floats,
    factors: Floats,
    level_weights: Sequence[Floats],
    level_factors: Sequence[Floats],
) -> Polynomial:
    """A linear model, plus ⟨vᵢ, vⱼ⟩ xᵢ xⱼ for each pair of features i < j.

    The pairs are half the square of Σ vᵢ xᵢ, less the pairs of a feature with itself.
    """

    def with_itself(vectors: Floats) -> Floats:
        return -np.einsum("if,if->i", vectors, vectors) / 2  # type: ignore[no-any-return]

    sums = linear(
        fills,
        centres,
        np.append(bias, np.zeros(factors.shape[1])),
        np.column_stack([weights, factors]),
        [
            np.column_stack([own + with_itself(vectors), vectors])
            for own, vectors in zip(level_weights, level_factors, strict=True)
        ],
    )
    squares = tuple((slot, slot) for slot in range(1, len(weights)))
    own_pairs = Terms((), EVERY_ROW, squares, with_itself(factors[1:])[None, :, None], centres)
    return replace(sums, terms=(*sums.terms, own_pairs), squared=True)
