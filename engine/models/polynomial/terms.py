"""The terms of a polynomial: monomials in the numbers, for each cell of a few categories."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from joinfit.engine.arrays import Ints
from joinfit.engine.join.monomials.basis import Powers, code_of
from joinfit.engine.join.monomials.gathering import MonomialSums
from joinfit.engine.join.monomials.pieces import DistinctRows, KeyedSums
from joinfit.engine.join.monomials.space import Subset


@dataclass(frozen=True, eq=False)
class Family:
    """The terms of one subset of the categories, monomial by monomial and then cell by cell."""

    categories: Subset
    cells: DistinctRows  # the combinations of levels that some row has
    monomials: int  # the first so many
    start: int  # among the terms that have categories
    # Of categories that others determine: those others, and the cell here for each of theirs.
    source: tuple[Subset, Ints] | None

    @property
    def stop(self) -> int:
        return self.start + self.monomials * len(self.cells)

    def places(self, cells: Ints, monomials: int | None = None) -> Ints:
        """Of the terms of some cells, with a row for each monomial."""
        firsts = self.start + len(self.cells) * np.arange(monomials or self.monomials)
        return firsts[:, None] + cells

    def places_in(self, piece: KeyedSums) -> Ints:
        """Of the terms of each row of a piece."""
        return self.places(self.cells.find([piece.keys[c] for c in self.categories]))


def families(sums: MonomialSums, powers: Powers) -> dict[Subset, Family]:
    """One for each subset of at most `degree` categories, but for the empty one."""
    categories = range(len(sums.features.categories))
    subsets = [s for size in range(1, sums.degree + 1) for s in combinations(categories, size)]
    heads = {c: sums.determined[c][0] if c in sums.determined else c for c in categories}
    summed = {
        s: DistinctRows([sums.table[s].keys[c] for c in s]) for s in subsets if s in sums.table
    }
    found, start = {}, 0
    for subset in subsets:
        own, source = summed.get(subset), None
        if own is None:
            head = tuple(sorted({heads[c] for c in subset}))
            levels = {c: summed[head].rows[:, head.index(heads[c])].copy() for c in subset}
            levels |= {c: by[1][levels[c]] for c, by in sums.determined.items() if c in subset}
            own = DistinctRows(list(levels.values()))
            source = head, own.find(list(levels.values()))
        found[subset] = Family(subset, own, powers.ends[sums.degree - len(subset)], start, source)
        start = found[subset].stop
        sums.check(start * 8)
    return found


def expansion(families: Mapping[Subset, Family], size: int) -> csr_array:
    """The terms that have categories, from those of them that are summed."""
    rows, columns = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for family in families.values():
        head, cells = family.source or (family.categories, np.arange(len(family.cells)))
        rows.append(family.places(cells).ravel())
        columns.append(families[head].places(np.arange(len(cells)), family.monomials).ravel())
    places = np.concatenate(rows), np.concatenate(columns)
    return csr_array((np.ones(len(places[0])), places), shape=(size, size))


def substitution(
    powers: Powers, forms: Mapping[int, Mapping[int, float]], raw: Powers
) -> csr_array:
    """Each of `powers` as a combination of `raw`, given its variables as linear forms in theirs."""
    width = max(map(len, forms.values()), default=0)
    listed = [[*forms[v].items(), *[(0, 0.0)] * width][:width] for v in powers.variables]
    pairs = np.array(listed).reshape(len(listed), width, 2)
    codes, coefficients = code_of(pairs[:, :, 0]), pairs[:, :, 1]
    change = csr_array(([1.0], ([0], [0])), shape=(1, len(raw.codes)))
    for degree in range(1, len(powers.ends)):
        span = slice(*powers.span(degree))
        parents = change[powers.parents[span]].tocoo()
        factors = powers.factors[span].take(parents.row)
        values = parents.data[:, None] * coefficients[factors]
        entries, term = np.nonzero(values)
        columns = raw.find(raw.codes[parents.col[entries]] + codes[factors[entries], term])
        rows = csr_array((values[entries, term], (parents.row[entries], columns)), parents.shape)
        change = csr_array(vstack([change, rows], format="csr"))
    return change


def identities(families: Mapping[Subset, Family], expansion: csr_array) -> csr_array:
    """Combinations of terms that are 0 in every row: a cell's term, less those of its parts."""
    size = expansion.shape[0]
    unit = csr_array(eye_array(size, format="csr"))
    found = [(unit - expansion)[np.flatnonzero(expansion.diagonal() == 0)]]
    for subset, family in families.items():
        if family.source or len(subset) < 2:
            continue
        folds = family.places(np.arange(len(family.cells))).ravel()
        for kept in combinations(range(len(subset)), len(subset) - 1):
            coarse = families[tuple(subset[i] for i in kept)]
            cells = coarse.cells.find([family.cells.rows[:, i].copy() for i in kept])
            wholes, rows = np.unique(coarse.places(cells, family.monomials), return_inverse=True)
            entries = np.ones(len(folds)), (rows.ravel(), folds)
            found.append(unit[wholes] - csr_array(entries, (len(wholes), size)))
    return csr_array(vstack(found, format="csr"))
