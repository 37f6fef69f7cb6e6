"""A polynomial in a row's numbers and levels, and builders for the usual kinds.

`terms.py` defines a group of `Terms`. A *number* is a numeric feature, and a *level* is one value
of a category. A *form* is any function from a row's features to scores (see `forms/protocol.py`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import FeatureTable
from joinfit.engine.scoring.forms.polynomial import numpy_scorer, scorer_rows, sql_scorer, storage
from joinfit.engine.scoring.forms.polynomial.terms import EVERY_ROW, Terms
from joinfit.engine.scoring.forms.protocol import (
    Form,
    RecordContext,
    RowScorer,
    ScorerRows,
    StoredForm,
)
from joinfit.engine.scoring.sql.features import FeatureSql
from joinfit.engine.scoring.sql.subqueries import NestedSelect
from joinfit.engine.texts import Texts
from joinfit.planner.features.roles import Features

__all__ = ["EVERY_ROW", "Polynomial", "Terms", "factor_vectors", "factorisation_machine", "linear"]

_SQL_SIZE_OF_A_PRODUCT = 4  # it takes as long to compile as this many tests of a tree


@dataclass(frozen=True, eq=False)
class Polynomial:
    """A `Form` whose outputs are sums of `Terms`.

    The outputs s₀, s₁... are the scores. If it is `squared` there is one score instead,
    s₀ + (s₁² + s₂² + ...) / 2, which gives a factorisation machine's pairs without listing them.
    """

    name: ClassVar[str] = "polynomial"

    fills: Floats  # (numbers,): the value that replaces a NULL
    terms: tuple[Terms, ...]
    outputs: int = 1
    squared: bool = False

    @property
    def width(self) -> int:
        """The number of scores of a row."""
        return 1 if self.squared else self.outputs

    def as_additive(self) -> Self | None:
        """Return itself if each score is a sum with a term for each feature, and otherwise None."""
        has_squares = self.squared and self.outputs > 1
        return self if not has_squares and all(terms.is_additive for terms in self.terms) else None

    def coefficients(self, level_counts: Sequence[int]) -> tuple[float, Floats, list[Floats]]:
        """Return the intercept, slopes and weights by level of an additive score, uncentred.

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

    def restricted_to(self, table: FeatureTable, with_constant: bool) -> Self:
        """Return the polynomial of the terms that need only this table's features."""
        features = numpy_scorer.features_of(table, with_constant)
        return replace(self, terms=tuple(numpy_scorer.terms_within(self.terms, features)))

    def levels_in_use(self, category: int) -> None:
        """Return None, since any level may have a weight."""

    def scorer(self) -> RowScorer:
        """Return a function that scores rows in NumPy."""
        return numpy_scorer.scorer(self)

    @property
    def cached_values_per_row(self) -> int:
        """The floats that a scorer keeps for each dimension row: its part of every output."""
        return self.outputs

    @property
    def sql_size(self) -> int:
        """The cost of compiling a product for each monomial and output."""
        products = sum(len(terms.monomials) * terms.width for terms in self.terms)
        return _SQL_SIZE_OF_A_PRODUCT * products

    def sql_scores(
        self, features: FeatureSql, select: NestedSelect, *, may_unroll: bool, jit: bool
    ) -> list[str]:
        """Nest in `select` what is needed, and return an expression over it for each score."""
        return sql_scorer.scores(self, features, select, may_unroll)

    def scorer_rows(self, features: Features, levels: Sequence[Texts]) -> ScorerRows:
        """Return what joinfit.predict needs to score a row."""
        return scorer_rows.build(self, levels)

    def is_finite(self) -> bool:
        """Return whether all its fills, centres and weights are finite."""
        arrays = [self.fills]
        for terms in self.terms:
            arrays += [terms.centres, terms.weights]
        return all(np.isfinite(array).all() for array in arrays)

    def encode(self, context: RecordContext) -> StoredForm:
        """Return the polynomial as a record will hold it."""
        return storage.encode(self, context)

    @classmethod
    def decode(cls, stored: StoredForm, context: RecordContext) -> Self:
        """Rebuild a polynomial from a record, checking all that is read."""
        return cls(*storage.decode(stored, context))


def linear(
    fills: Floats,
    centres: Floats,
    intercept: Floats,
    weights: Floats,
    level_weights: Sequence[Floats],
) -> Polynomial:
    """Return the form `intercept + (x − centres) @ weights`, plus the weights of the row's levels.

    `intercept` has shape (outputs,), and `weights` (numbers, outputs), whose first row stands for
    the label and is ignored. Each category has `level_weights` of shape (levels, outputs).
    """
    monomials = ((), *((number,) for number in range(1, len(weights))))
    terms = [Terms((), EVERY_ROW, monomials, np.vstack([intercept, weights[1:]])[None], centres)]
    for category, by_level in enumerate(level_weights):
        cells = np.arange(len(by_level), dtype=np.int32)[:, None]
        terms.append(Terms((category,), cells, ((),), by_level[:, None, :], centres))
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
    """Return a linear model plus ⟨vᵢ, vⱼ⟩ xᵢ xⱼ for each pair of features i < j.

    The pairs sum to ½ |Σ vᵢ xᵢ|² − ½ Σ |vᵢ|² xᵢ². So the first output holds the linear part and the
    last sum, and the others hold Σ vᵢ xᵢ, to be squared. `factors` are the numbers' vectors v,
    of shape (numbers, rank). Each category has `level_factors` of shape (levels, rank).
    """

    def self_pairs(vectors: Floats) -> Floats:
        return -np.einsum("if,if->i", vectors, vectors) / 2  # type: ignore[no-any-return]

    sums = linear(
        fills,
        centres,
        np.append(bias, np.zeros(factors.shape[1])),
        np.column_stack([weights, factors]),
        [
            np.column_stack([by_level + self_pairs(vectors), vectors])  # a level's x² is x
            for by_level, vectors in zip(level_weights, level_factors, strict=True)
        ],
    )
    squares = tuple((number, number) for number in range(1, len(weights)))
    correction = Terms((), EVERY_ROW, squares, self_pairs(factors[1:])[None, :, None], centres)
    return replace(sums, terms=(*sums.terms, correction), squared=True)


def factor_vectors(form: Form) -> Floats:
    """Return the vectors v of a form that `factorisation_machine` made: (features, rank).

    The numbers come first, and then each category's levels.
    """
    numbers, *categories, _ = cast(Polynomial, form).terms
    rows = [numbers.weights[0, 1:], *(category.weights[:, 0] for category in categories)]
    return np.vstack(rows)[:, 1:]  # the first output is the linear part
