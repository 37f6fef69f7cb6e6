"""The terms of a polynomial that involve categories, and the linear maps between lists of terms.

A cell is a combination of levels of some categories. Each cell that occurs has a term for every
monomial in the numbers that keeps the total within the degree. With a number x, categories a and b
and degree 2, each level of a has the terms 1 and x, and each pair of levels of a and b has just 1.

If one category determines another, as a city does its country, only the city's sums are taken.
A country's term is then the sum of its cities' terms, which `expansion` writes as a matrix.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from joinfit.engine.arrays import Ints
from joinfit.engine.join.monomials.basis import Powers, code_of
from joinfit.engine.join.monomials.keyed_sums import DistinctRows, KeyedSums
from joinfit.engine.join.monomials.space import Subset
from joinfit.engine.join.monomials.sums import MonomialSums


@dataclass(frozen=True, eq=False)
class TermFamily:
    """The terms of one subset of the categories, monomial by monomial and then cell by cell."""

    categories: Subset
    cells: DistinctRows  # the combinations of levels that some row has
    monomials: int  # each cell has this many, which are the design's first monomials
    start: int  # among the terms that have categories
    # Set if other categories determine these. It holds those other categories, and for each of
    # their cells, the cell of this family that it falls in.
    source: tuple[Subset, Ints] | None

    @property
    def stop(self) -> int:
        """The position after the family's last term."""
        return self.start + self.monomials * len(self.cells)

    def positions(self, cells: Ints, monomials: int | None = None) -> Ints:
        """Return the positions of some cells' terms, with the shape (monomials, cells)."""
        firsts = self.start + len(self.cells) * np.arange(monomials or self.monomials)
        return firsts[:, None] + cells

    def positions_in(self, piece: KeyedSums) -> Ints:
        """Return the `positions` of the cells that the rows of some sums are keyed by."""
        return self.positions(self.cells.find([piece.keys[c] for c in self.categories]))


def families(sums: MonomialSums, powers: Powers) -> dict[Subset, TermFamily]:
    """Return the family of each set of at least one and at most `degree` categories."""
    categories = range(len(sums.features.categories))
    subsets = [s for size in range(1, sums.degree + 1) for s in combinations(categories, size)]
    # The category whose sums serve each category: its determinant, or itself.
    determinants = {c: sums.determined[c][0] if c in sums.determined else c for c in categories}
    summed = {
        s: DistinctRows([sums.table[s].keys[c] for c in s]) for s in subsets if s in sums.table
    }
    family_by_subset, start = {}, 0
    for subset in subsets:
        cells, source = summed.get(subset), None
        if cells is None:
            finer = tuple(sorted({determinants[c] for c in subset}))
            levels = {c: summed[finer].rows[:, finer.index(determinants[c])].copy() for c in subset}
            for category, (_, level_by_determinant) in sums.determined.items():
                if category in subset:
                    levels[category] = level_by_determinant[levels[category]]
            cells = DistinctRows(list(levels.values()))
            source = finer, cells.find(list(levels.values()))
        family_by_subset[subset] = TermFamily(
            subset, cells, powers.ends[sums.degree - len(subset)], start, source
        )
        start = family_by_subset[subset].stop
        sums.check(start * 8)  # raises if this many terms would pass the memory limit
    return family_by_subset


def expansion(families: Mapping[Subset, TermFamily], size: int) -> csr_array:
    """Return the 0/1 matrix that gives all `size` terms from those whose sums were taken."""
    rows, columns = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for family in families.values():
        finer, cells = family.source or (family.categories, np.arange(len(family.cells)))
        rows.append(family.positions(cells).ravel())
        columns.append(families[finer].positions(np.arange(len(cells)), family.monomials).ravel())
    positions = np.concatenate(rows), np.concatenate(columns)
    return csr_array((np.ones(len(positions[0])), positions), shape=(size, size))


def substitution(
    powers: Powers, forms: Mapping[int, Mapping[int, float]], raw: Powers
) -> csr_array:
    """Return the matrix that writes each monomial of `powers` as a combination of those of `raw`.

    `forms` gives each variable of `powers` as {variable of `raw`: coefficient}. Each monomial is
    an earlier one times a variable, so the rows are built up one degree at a time.
    """
    width = max(map(len, forms.values()), default=0)
    # Each form as (variable, coefficient) pairs, padded with zeros to one width.
    listed = [[*forms[v].items()] + [(0, 0.0)] * (width - len(forms[v])) for v in powers.variables]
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


def identities(families: Mapping[Subset, TermFamily], expansion: csr_array) -> csr_array:
    """Return combinations of terms that are 0 in every row of the join, as rows of ±1.

    Each is one cell's term, less the terms of the finer cells into which it divides.
    """
    size = expansion.shape[0]
    unit = csr_array(eye_array(size, format="csr"))
    blocks = [(unit - expansion)[np.flatnonzero(expansion.diagonal() == 0)]]
    for subset, family in families.items():
        if family.source or len(subset) < 2:
            continue
        fine_terms = family.positions(np.arange(len(family.cells))).ravel()
        for kept in combinations(range(len(subset)), len(subset) - 1):
            coarse = families[tuple(subset[i] for i in kept)]
            cells = coarse.cells.find([family.cells.rows[:, i].copy() for i in kept])
            wholes, rows = np.unique(coarse.positions(cells, family.monomials), return_inverse=True)
            entries = np.ones(len(fine_terms)), (rows.ravel(), fine_terms)
            blocks.append(unit[wholes] - csr_array(entries, (len(wholes), size)))
    return csr_array(vstack(blocks, format="csr"))
