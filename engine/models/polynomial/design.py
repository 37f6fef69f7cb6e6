"""From the sums of monomials to the normal equations of a polynomial in standardised numbers."""

from collections.abc import Collection
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy.sparse import csr_array, diags_array

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.join.covariance.sigma import Sigma
from joinfit.engine.join.feature_blocks import CONSTANT, value_position
from joinfit.engine.join.monomials._kernels import add_symmetric
from joinfit.engine.join.monomials.basis import Codes, Powers, count_monomials
from joinfit.engine.join.monomials.gathering import MonomialSums
from joinfit.engine.join.monomials.pieces import KeyedSums
from joinfit.engine.join.monomials.space import LABEL, Subset
from joinfit.engine.models.polynomial import terms
from joinfit.engine.optim.normal_equations import NormalEquations
from joinfit.errors import DataError

_NOISE = 1e-13  # a term's sum of squares is 0 if it is this share of what cancelled to give it
_CACHED = 1 << 17  # sums that are looked up at a time
_LEAST_POWER = -190  # of ten, that a number's highest power may be


class Design:
    """The unknowns are the monomials in the numbers alone, and then each family's terms.

    A NULL is its number's mean over the rows of `parts`. Numbers are centred only when they are
    standardised and there is an intercept to take up the difference.
    """

    def __init__(
        self, sums: MonomialSums, folds: Collection[int], standardize: bool, intercept: bool
    ) -> None:
        self.sums = sums
        self.spread = spread = sums.spread(folds)
        self._parts = tuple(folds)
        self._intercept = intercept
        self._sigmas: dict[tuple[int, ...], Sigma] = {}
        centred = np.full(len(sums.shifts), standardize and intercept)
        centred[0] = intercept
        self.fills = spread.means
        self.centres = np.where(centred, spread.means, 0)
        self.scales = np.sqrt(np.where(standardize & ~spread.constant, spread.variances, 1))
        self.scales[0] = 1
        self.slots: list[int] = (np.flatnonzero(spread.usable(centred)[1:]) + 1).tolist()
        self._check_scales()

        degree, flags = sums.degree, sums.flags.tolist()
        raw = dict.fromkeys([*map(value_position, self.slots), *(flags[s] for s in self.slots)], 1)
        raw.pop(CONSTANT, None)
        sums.check(count_monomials(raw.values(), degree)[-1] ** 2 * 2)
        # With the label, which is the last of each list of monomials.
        self._raw = Powers.of(raw | {LABEL: degree}, degree)
        self._powers = Powers.of(dict.fromkeys(self.slots, 1) | {0: degree}, degree)
        self.powers = Powers.of(dict.fromkeys(self.slots, 1), degree)
        self.families = terms.families(sums, self.powers)
        self._size = max((family.stop for family in self.families.values()), default=0)
        self._expansion = terms.expansion(self.families, self._size)

        origins = np.where(centred, spread.offsets, -sums.shifts)
        forms = {}
        for slot in (0, *self.slots):
            form = {value_position(slot): 1, CONSTANT: -origins[slot]}
            form |= {flags[slot]: spread.offsets[slot]} if flags[slot] and slot else {}
            forms[slot] = {variable: c / self.scales[slot] for variable, c in form.items()}
        self._change = terms.substitution(self._powers, forms, self._raw)

    @property
    def numbers(self) -> int:
        """How many unknowns have no category."""
        return len(self.powers.codes) - (not self._intercept)

    @property
    def label_squares(self) -> float:
        return float(self._sigma(self._parts).numbers[-1, -1])

    @cached_property
    def system(self) -> NormalEquations:
        sigma = self._sigma(self._parts)
        starts = [range(f.start, f.stop, len(f.cells)) for f in self.families.values()]
        return NormalEquations(
            _Large(sigma.numbers[:-1, :-1], sigma.cross[:, :-1], sigma.half),
            np.append(sigma.numbers[-1, :-1], sigma.cross[:, [self.numbers]].toarray()),
            self._intercept,
            np.array([*(start for own in starts for start in own), self._size]),
            self._expansion,
            self.spread.rows,
        )

    @cached_property
    def trained(self) -> Flags:
        """For each unknown, whether some row has its levels."""
        counts = self.system.level_counts
        own = (
            np.tile(counts[f.start : f.start + len(f.cells)] > 0, f.monomials)
            for f in self.families.values()
        )
        return np.concatenate([np.ones(self.numbers, np.bool_), *own])

    @cached_property
    def factors(self) -> Ints:
        """Of each unknown: slots, levels in one run after the slots, or 0 for none."""
        degree = self.sums.degree
        slots = np.array([[*own, *[0] * degree][:degree] for own in self.powers.monomials])
        firsts = np.cumsum([len(self.sums.shifts), *map(len, self.sums.levels)])
        listed = [slots[len(slots) - self.numbers :]]
        for subset, family in self.families.items():
            own = slots[: family.monomials].repeat(len(family.cells), axis=0)
            levels = family.cells.rows + firsts[list(subset)]
            own[:, degree - len(subset) :] = np.tile(levels, (family.monomials, 1))
            listed.append(own)
        return np.concatenate(listed)

    def identities(self) -> csr_array:
        """Rows over the terms with categories, each of which changes no prediction."""
        return terms.identities(self.families, self._expansion)

    def squared_error(self, weights: Floats, folds: Collection[int]) -> float:
        """The sum of squared residuals, which is a quadratic form in the sums."""
        numbers, levels = np.split(weights, [self.numbers])
        residual = np.concatenate([numbers, [-1], self._expansion.T @ levels])
        return max(float(residual @ self._sigma(tuple(folds)).dot(residual)), 0)

    def _check_scales(self) -> None:
        for slot in self.slots:
            variance = self.spread.variances[slot]
            if (
                not self.spread.constant[slot]
                and self.sums.degree * np.log10(variance) < _LEAST_POWER
            ):
                raise DataError(
                    f'the values of column "{self.sums.features.numbers[slot].column}" are too'
                    " small for their powers to be summed: multiply them by a constant"
                )

    def _sigma(self, folds: tuple[int, ...]) -> Sigma:
        """Over the unknowns, with the label after those that have no category."""
        if folds not in self._sigmas:
            self._sigmas[folds] = self._assembled(folds)
        return self._sigmas[folds]

    def _assembled(self, folds: tuple[int, ...]) -> Sigma:
        pieces = {subset: piece.within(folds) for subset, piece in self.sums.table.items()}
        summed = {subset: f for subset, f in self.families.items() if f.source is None}
        changes: dict[Subset, csr_array] = {(): self._change[int(not self._intercept) :]}
        for subset, family in summed.items():
            width = self._raw.ends[self.sums.degree - len(subset)]
            changes[subset] = self._change[: family.monomials, :width]
        pairs = [
            (u, v, pieces[tuple(sorted({*u, *v}))])
            for u, v in combinations_with_replacement(changes, 2)
        ]
        self.sums.check(
            3 * sum(changes[u].shape[1] * changes[v].shape[1] * p.size for u, v, p in pairs)
        )

        cross, half = _Entries(), _Entries()
        bounds: dict[Subset, Floats] = {}  # of the terms' sums of squares, had nothing cancelled
        level_bounds = np.zeros(self._size)
        for u, v, piece in pairs:
            left, right = changes[u], changes[v]
            firsts, seconds = (self._raw.codes[: own.shape[1]] for own in (left, right))
            block = _times(left, _half_changed(piece, firsts, seconds, right))
            if u == v:
                bounds[u] = (abs(left) @ np.sqrt(abs(piece.columns(firsts + firsts))).T) ** 2
            if not v:
                numbers = block[:, :, 0]
                continue
            columns = summed[v].places_in(piece)
            if not u:
                cross.add(columns, np.arange(len(block))[:, None, None], block)
            elif u == v:
                half.add(columns[:, None], columns, block / 2)
                level_bounds[columns] = bounds[u]
            else:
                half.add(summed[u].places_in(piece)[:, None], columns, block)
        sigma = Sigma(
            (numbers + numbers.T) / 2,
            cross.matrix(self._size, len(numbers)),
            half.matrix(self._size, self._size),
        )
        return (
            _without_noise(sigma, bounds[()][:, 0], level_bounds) if folds == self._parts else sigma
        )


class _Large(Sigma):
    """Conjugate gradients spend their time in reading `half`, so it is read once and not twice."""

    def dot(self, vector: Floats) -> Floats:
        numbers, levels = np.split(vector.astype(np.float64), [len(self.numbers)])
        product, half = self.cross @ numbers, self.half
        add_symmetric(product, half.indptr, half.indices, half.data, levels)
        return np.append(self.numbers @ numbers + self.cross.T @ levels, product)


class _Entries:
    def __init__(self) -> None:
        self._parts = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))]

    def add(self, rows: Ints, columns: Ints, values: Floats) -> None:
        first, second = (np.broadcast_to(i.astype(np.int32), values.shape) for i in (rows, columns))
        self._parts.append((first.ravel(), second.ravel(), values.ravel()))

    def matrix(self, height: int, width: int) -> csr_array:
        rows, columns, values = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts.clear()
        return csr_array((values, (rows, columns)), shape=(height, width))


def _times(change: csr_array, values: Floats) -> Floats:
    """Along the first axis."""
    product = change @ values.reshape(len(values), -1)
    return np.asarray(product).reshape(change.shape[0], *values.shape[1:])


def _half_changed(piece: KeyedSums, firsts: Codes, seconds: Codes, change: csr_array) -> Floats:
    """For each of `firsts`, each row of `change` over `seconds`, and each key: their product."""
    found = np.empty((len(firsts), change.shape[0], piece.size))
    step = max(_CACHED // max(len(seconds) * piece.size, 1), 1)
    for at in range(0, len(firsts), step):
        raw = piece.columns(firsts[at : at + step, None] + seconds)
        found[at : at + step] = _times(change, raw.T).swapaxes(0, 1)
    return found


def _without_noise(sigma: Sigma, number_bounds: Floats, level_bounds: Floats) -> Sigma:
    """A term is 0 throughout where, say, a number is NULL in every row that has some level."""
    lost = np.flatnonzero(sigma.numbers.diagonal()[:-1] <= _NOISE * number_bounds[:-1])
    kept = (sigma.level_counts > _NOISE * level_bounds).astype(float)
    if not len(lost) and kept[level_bounds > 0].all():
        return sigma
    others = np.ones(len(sigma.numbers))
    others[lost] = 0
    sigma = sigma.with_numbers(np.diag(others)).with_levels(csr_array(diags_array(kept)))
    sigma.numbers[lost, lost] = 1  # which leaves its weight at 0, with no penalty too
    return sigma
