"""The normal equations of a polynomial, formed from the sums of a join's monomials.

A term of the polynomial is a monomial in the standardised numbers, times the indicator of one
combination of levels. An entry of XᵀWX is the sum over the rows of a product of two terms. Each
standardised number is a linear function of the variables that were summed (1, the number less its
shift, and its NULL flag). So each term is a combination C of raw monomials, and XᵀWX = C S Cᵀ,
where S[i, j] is the sum of raw monomial i times raw monomial j.

A *shift* is a typical value, which was subtracted before summing. A *cell* is a combination of
levels, and a *family* is the terms of one set of categories (see `polynomial_terms.py`).

Arrays "by column" follow `Features.numbers`, so the label comes first.
"""

from collections.abc import Collection
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy.sparse import csr_array, diags_array

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.design import polynomial_terms as terms
from joinfit.engine.join.covariance.sigma import Sigma
from joinfit.engine.join.feature_blocks import CONSTANT, value_position
from joinfit.engine.join.monomials._kernels import add_symmetric
from joinfit.engine.join.monomials.basis import MonomialCodes, Powers, count_monomials
from joinfit.engine.join.monomials.keyed_sums import KeyedSums
from joinfit.engine.join.monomials.space import LABEL, Subset
from joinfit.engine.join.monomials.sums import MonomialSums
from joinfit.engine.optim.normal_equations import NormalEquations
from joinfit.errors import DataError

_NOISE = 1e-13  # a term's sum of squares is 0 if it is this share of what cancelled to give it
_LOOKUP_BATCH = 1 << 17  # sums that are looked up at a time
_LEAST_POWER = -190  # the square of a number's highest power must be at least ten to this


class PolynomialDesign:
    """The terms of a polynomial over some folds.

    The unknowns are the monomials in the numbers alone, and then each `TermFamily`'s terms.
    A NULL is replaced by its number's mean over these folds. Numbers are centred only when
    they are standardised and there is an intercept to take up the difference.
    """

    def __init__(
        self, sums: MonomialSums, folds: Collection[int], standardize: bool, intercept: bool
    ) -> None:
        self.sums = sums
        self.stats = stats = sums.column_stats(folds)
        self._folds = tuple(folds)
        self._intercept = intercept
        self._sigmas: dict[tuple[int, ...], Sigma] = {}
        centred = np.full(len(sums.shifts), standardize and intercept)
        centred[0] = intercept
        self.fills = stats.means
        self.centres = np.where(centred, stats.means, 0)
        self.scales = np.sqrt(np.where(standardize & ~stats.constant, stats.variances, 1))
        self.scales[0] = 1
        self.used_columns: list[int] = (np.flatnonzero(stats.usable(centred)[1:]) + 1).tolist()
        self._check_scales()

        degree, flags = sums.degree, sums.flags.tolist()
        values = [value_position(column) for column in self.used_columns]
        raw = dict.fromkeys([*values, *(flags[column] for column in self.used_columns)], 1)
        raw.pop(CONSTANT, None)
        # `check` refuses a number of values for which the memory limit has no room.
        sums.check(count_monomials(raw.values(), degree)[-1] ** 2 * 2)
        # The label counts for the whole degree, so it multiplies nothing, and is listed last.
        self._raw = Powers.of(raw | {LABEL: degree}, degree)
        self._powers = Powers.of(dict.fromkeys(self.used_columns, 1) | {0: degree}, degree)
        self.powers = Powers.of(dict.fromkeys(self.used_columns, 1), degree)
        self.families = terms.families(sums, self.powers)
        self._size = max((family.stop for family in self.families.values()), default=0)
        self._expansion = terms.expansion(self.families, self._size)

        # Each standardised number as a linear function of the raw variables, and from those, C.
        origins = np.where(centred, stats.offsets, -sums.shifts)
        forms = {}
        for column in (0, *self.used_columns):
            form = {value_position(column): 1, CONSTANT: -origins[column]}
            if column > 0 and flags[column]:
                form[flags[column]] = stats.offsets[column]
            forms[column] = {variable: c / self.scales[column] for variable, c in form.items()}
        self._change = terms.substitution(self._powers, forms, self._raw)

    @property
    def number_count(self) -> int:
        """How many unknowns have no category."""
        monomials = len(self.powers.codes)
        return monomials if self._intercept else monomials - 1

    @property
    def label_squares(self) -> float:
        """The weighted sum of the squared label, which is centred if there is an intercept."""
        return float(self._sigma(self._folds).numbers[-1, -1])

    @cached_property
    def system(self) -> NormalEquations:
        """The normal equations. To the solver, each monomial of a family is one category."""
        sigma = self._sigma(self._folds)
        starts: list[int] = []
        for family in self.families.values():
            starts += range(family.start, family.stop, len(family.cells))
        return NormalEquations(
            _SinglePassSigma(sigma.numbers[:-1, :-1], sigma.cross[:, :-1], sigma.half),
            np.append(sigma.numbers[-1, :-1], sigma.cross[:, [self.number_count]].toarray()),
            self._intercept,
            np.array([*starts, self._size]),
            self._expansion,
            self.stats.rows,
        )

    def release(self) -> None:
        """Free the normal equations, which can be large. They are formed again if needed."""
        self._sigmas.clear()
        vars(self).pop("system", None)

    @cached_property
    def is_seen(self) -> Flags:
        """For each unknown, whether some row of these folds has its levels."""
        flags = [np.ones(self.number_count, np.bool_)]
        for family in self.families.values():
            cell_weights = self.system.level_counts[family.start :][: len(family.cells)]
            flags.append(np.tile(cell_weights > 0, family.monomials))
        return np.concatenate(flags)

    @cached_property
    def factor_starts(self) -> Ints:
        """Where each category's levels start in the numbering of `factors`, and where they end."""
        return np.cumsum([len(self.sums.shifts), *map(len, self.sums.levels)])

    @cached_property
    def factors(self) -> Ints:
        """The factors of each unknown, with the shape (unknowns, degree).

        A factor is a number or a level that the term multiplies. A number is given by its column,
        the levels are numbered on from the last column, and 0 is no factor.
        """
        degree = self.sums.degree
        padded = np.array([[*columns, *[0] * degree][:degree] for columns in self.powers.monomials])
        blocks = [padded[len(padded) - self.number_count :]]
        for categories, family in self.families.items():
            block = padded[: family.monomials].repeat(len(family.cells), axis=0)
            levels = family.cells.rows + self.factor_starts[list(categories)]
            block[:, degree - len(categories) :] = np.tile(levels, (family.monomials, 1))
            blocks.append(block)
        return np.concatenate(blocks)

    def identities(self) -> csr_array:
        """Return combinations of the terms with categories that change no prediction, as rows."""
        return terms.identities(self.families, self._expansion)

    def squared_error(self, weights: Floats, folds: Collection[int]) -> float:
        """Return the sum of squared residuals on any folds, as a quadratic form in the sums."""
        numbers, levels = np.split(weights, [self.number_count])
        residual = np.concatenate([numbers, [-1], self._expansion.T @ levels])
        return max(float(residual @ self._sigma(tuple(folds)).dot(residual)), 0)

    def _check_scales(self) -> None:
        for column in self.used_columns:
            variance = self.stats.variances[column]
            if (
                not self.stats.constant[column]
                and self.sums.degree * np.log10(variance) < _LEAST_POWER
            ):
                raise DataError(
                    f'the values of column "{self.sums.features.numbers[column].column}" are too'
                    " small for their powers to be summed: multiply them by a constant"
                )

    def _sigma(self, folds: tuple[int, ...]) -> Sigma:
        """Return XᵀWX for some folds, with the label after the unknowns that have no category."""
        if folds not in self._sigmas:
            self._sigmas[folds] = self._assembled(folds)
        return self._sigmas[folds]

    def _assembled(self, folds: tuple[int, ...]) -> Sigma:
        """Compute C S Cᵀ block by block, with a block for each pair u, v of sets of categories."""
        sums_by_subset = {
            subset: keyed_sums.within(folds) for subset, keyed_sums in self.sums.table.items()
        }
        summed = {subset: f for subset, f in self.families.items() if f.source is None}
        changes: dict[Subset, csr_array] = {
            (): self._change if self._intercept else self._change[1:]
        }
        for subset, family in summed.items():
            width = self._raw.ends[self.sums.degree - len(subset)]
            changes[subset] = self._change[: family.monomials, :width]
        pairs = [
            (u, v, sums_by_subset[tuple(sorted({*u, *v}))])
            for u, v in combinations_with_replacement(changes, 2)
        ]
        self.sums.check(
            3 * sum(changes[u].shape[1] * changes[v].shape[1] * keyed.size for u, v, keyed in pairs)
        )

        cross, half = _SparseBuilder(), _SparseBuilder()
        bounds: dict[Subset, Floats] = {}  # of the terms' sums of squares, had nothing cancelled
        level_bounds = np.zeros(self._size)
        for u, v, keyed_sums in pairs:
            left, right = changes[u], changes[v]
            firsts, seconds = (self._raw.codes[: change.shape[1]] for change in (left, right))
            block = _times(left, _half_changed(keyed_sums, firsts, seconds, right))
            if u == v:
                bounds[u] = (abs(left) @ np.sqrt(abs(keyed_sums.columns(firsts + firsts))).T) ** 2
            if not v:
                numbers = block[:, :, 0]
                continue
            columns = summed[v].positions_in(keyed_sums)
            if not u:
                cross.add(columns, np.arange(len(block))[:, None, None], block)
            elif u == v:
                half.add(columns[:, None], columns, block / 2)
                level_bounds[columns] = bounds[u]
            else:
                half.add(summed[u].positions_in(keyed_sums)[:, None], columns, block)
        sigma = Sigma(
            (numbers + numbers.T) / 2,
            cross.matrix(self._size, len(numbers)),
            half.matrix(self._size, self._size),
        )
        if folds != self._folds:
            return sigma
        return _without_noise(sigma, bounds[()][:, 0], level_bounds)


class _SinglePassSigma(Sigma):
    """A Σ whose product reads `half` once and not twice, as iterations spend their time there."""

    def dot(self, vector: Floats) -> Floats:
        numbers, levels = np.split(vector.astype(np.float64), [len(self.numbers)])
        product, half = self.cross @ numbers, self.half
        add_symmetric(product, half.indptr, half.indices, half.data, levels)
        return np.append(self.numbers @ numbers + self.cross.T @ levels, product)


class _SparseBuilder:
    """Collects the entries of a sparse matrix, from indices that broadcast against the values."""

    def __init__(self) -> None:
        self._blocks = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))]

    def add(self, rows: Ints, columns: Ints, values: Floats) -> None:
        first, second = (np.broadcast_to(i.astype(np.int32), values.shape) for i in (rows, columns))
        self._blocks.append((first.ravel(), second.ravel(), values.ravel()))

    def matrix(self, height: int, width: int) -> csr_array:
        rows, columns, values = map(np.concatenate, zip(*self._blocks, strict=True))
        self._blocks.clear()
        return csr_array((values, (rows, columns)), shape=(height, width))


def _times(change: csr_array, values: Floats) -> Floats:
    """Multiply a sparse matrix by an array, along the array's first axis."""
    product = change @ values.reshape(len(values), -1)
    return np.asarray(product).reshape(change.shape[0], *values.shape[1:])


def _half_changed(
    keyed_sums: KeyedSums, firsts: MonomialCodes, seconds: MonomialCodes, change: csr_array
) -> Floats:
    """Return S Cᵀ for every key of some sums, with the shape (firsts, rows of `change`, keys).

    S[i, j] is the sum of the monomial `firsts[i]` times `seconds[j]`, and C is `change`.
    """
    found = np.empty((len(firsts), change.shape[0], keyed_sums.size))
    step = max(_LOOKUP_BATCH // max(len(seconds) * keyed_sums.size, 1), 1)
    for at in range(0, len(firsts), step):
        raw = keyed_sums.columns(firsts[at : at + step, None] + seconds)
        found[at : at + step] = _times(change, raw.T).swapaxes(0, 1)
    return found


def _without_noise(sigma: Sigma, number_bounds: Floats, level_bounds: Floats) -> Sigma:
    """Set to exactly 0 the terms whose sums are only the rounding left by a cancellation.

    A term is 0 throughout where, say, a number is NULL in every row that has some level.
    """
    lost = np.flatnonzero(sigma.numbers.diagonal()[:-1] <= _NOISE * number_bounds[:-1])
    kept = (sigma.level_counts > _NOISE * level_bounds).astype(float)
    if not len(lost) and kept[level_bounds > 0].all():
        return sigma
    others = np.ones(len(sigma.numbers))
    others[lost] = 0
    sigma = sigma.with_numbers(np.diag(others)).with_levels(csr_array(diags_array(kept)))
    sigma.numbers[lost, lost] = 1  # which leaves its weight at 0, with no penalty too
    return sigma
