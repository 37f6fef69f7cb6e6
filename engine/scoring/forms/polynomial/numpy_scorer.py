"""Score a join's rows by a polynomial in NumPy, without flattening the join.

Rows come as a tree of tables, in which each row links to one row of each table below. A term is
evaluated in the deepest table from which all its features can be reached. So a dimension table's
part of the score is computed once for each of its own rows, however many rows link to them.

A *factor* is one of the things that a monomial multiplies: a centred number, or a NULL flag. A
*cell* is a combination of levels, which has weights of its own (see `terms.py`).
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable
from joinfit.engine.scoring.forms.polynomial.terms import Terms, number_of
from joinfit.engine.scoring.forms.protocol import RowScorer

if TYPE_CHECKING:
    from joinfit.engine.scoring.forms.polynomial.form import Polynomial

_TILE_VALUES = 1 << 16  # are multiplied at a time, within the processor's cache
_MIN_TILE_ROWS = 256
_GATHER_ROWS = 8192  # are gathered at a time, since gathering has a fixed cost

# Numbers by their indices, and categories as `~category`. The constant is the label's index, 0.
FeatureSet = frozenset[int]
_CONSTANT = 0


def scorer(polynomial: Polynomial) -> RowScorer:
    """Return a function that scores rows, and remembers each dimension table's part."""
    return _Scorer(polynomial).score


class _Scorer:
    """Scores rows, and keeps the partial sums of each dimension table.

    This is a class because a recursive closure would be a reference cycle, which would keep the
    tables in memory.
    """

    def __init__(self, polynomial: Polynomial) -> None:
        self._polynomial = polynomial
        self._dimension_sums: dict[FeatureTable, Floats] = {}
        self._lock = threading.RLock()
        self._evaluators = cache(partial(_evaluators, polynomial))

    def score(self, rows: FeatureTable) -> Floats:
        sums = self._partial_sums(rows, is_root=True)
        if self._polynomial.squared:
            sums = sums[:, :1] + np.square(sums[:, 1:]).sum(axis=1, keepdims=True) / 2
        return sums

    def _partial_sums(self, table: FeatureTable, is_root: bool = False) -> Floats:
        """Sum the terms of this table and of all below it, into shape (rows, outputs)."""
        sums = np.zeros((table.size, self._polynomial.outputs))
        below = tuple(features_of(link.relation) for link in table.links)
        reader = _FeatureReader(table, self._polynomial.fills)
        for evaluator in self._evaluators(features_of(table, with_constant=is_root), below):
            evaluator.add_to(sums, reader)
        for dimension, rows in table.links:
            with self._lock:
                if dimension not in self._dimension_sums:
                    self._dimension_sums[dimension] = self._partial_sums(dimension)
            sums += self._dimension_sums[dimension].take(rows, axis=0)
        return sums


def _evaluators(
    polynomial: Polynomial, features: FeatureSet, below: tuple[FeatureSet, ...]
) -> list[_TermsEvaluator]:
    return [_TermsEvaluator(terms) for terms in terms_within(polynomial.terms, features, below)]


def features_of(table: FeatureTable, with_constant: bool = False) -> FeatureSet:
    """Return the features of a table and of all the tables below it."""
    features = {_CONSTANT} if with_constant else set()
    for member in table.walk():
        features.update(member.number_columns, (~category for category in member.categories))
    return frozenset(features)


def terms_within(
    groups: Iterable[Terms], features: FeatureSet, below: Sequence[FeatureSet] = ()
) -> Iterator[Terms]:
    """Yield the terms that need only these features, unless one set in `below` has all of them."""
    for terms in groups:
        categories, chosen = {~category for category in terms.categories}, []
        for index, monomial in enumerate(terms.monomials):
            needed = categories.union(map(number_of, monomial)) or {_CONSTANT}
            if needed <= features and not any(needed <= deeper for deeper in below):
                chosen.append(index)
        if not chosen or not len(terms.cells):
            continue
        if len(chosen) == len(terms.monomials):
            yield terms
        else:
            monomials = tuple(terms.monomials[index] for index in chosen)
            yield replace(terms, monomials=monomials, weights=terms.weights[:, chosen])


class _FeatureReader:
    """Reads features for a table's rows, following its links to wherever each is stored."""

    def __init__(self, table: FeatureTable, fills: Floats) -> None:
        self._table = table
        self._fills = fills

    def codes(self, category: int) -> Codes:
        table, rows = next(pair for pair in self._table.reach() if category in pair[0].categories)
        codes = table.codes[:, table.categories.index(category)]
        return codes if rows is None else codes.take(rows)

    def factors(self, wanted: list[int], centres: Floats, block: slice) -> Floats:
        """Return an array of shape (1 + factors, rows): ones, and then the wanted factors."""
        rows = np.arange(*block.indices(self._table.size), dtype=np.int32)
        indices = np.array(list(map(number_of, wanted)), np.intp)
        values = np.empty((len(wanted) + 1, len(rows)))
        for table, linked_rows in self._table.reach(rows):
            assert linked_rows is not None
            here = np.flatnonzero(np.isin(indices, table.number_columns))
            if len(here):
                columns = [table.number_columns.index(index) for index in indices[here]]
                values[1 + here] = table.numbers.take(linked_rows, axis=0).T[columns]
        values[0], numbers = 1, values[1:]
        is_null, is_null_flag = np.isnan(numbers), indices != wanted
        np.copyto(numbers, self._fills[indices, None], where=is_null)
        numbers -= centres[indices, None]
        numbers[is_null_flag] = is_null[is_null_flag]
        return values


class _TermsEvaluator:
    """A group of terms, laid out to be multiplied in tiles: runs of rows that fit the cache."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._factors = sorted(terms.factors())
        # Shape (degree, monomials): each factor's row in `_FeatureReader.factors`. Row 0 pads.
        self._factor_rows = np.zeros((terms.degree, len(terms.monomials)), np.intp)
        row_of = {factor: row for row, factor in enumerate(self._factors, 1)}
        for column, monomial in enumerate(terms.monomials):
            self._factor_rows[: len(monomial), column] = [row_of[factor] for factor in monomial]
        self._cell_index = _CellIndex(terms.cells)
        # A cell that is not listed is found at -1, and takes these zeros.
        self._weights = np.concatenate([terms.weights, np.zeros_like(terms.weights[:1])])

    def add_to(self, sums: Floats, reader: _FeatureReader) -> None:
        terms = self._terms
        out = sums[:, terms.first : terms.first + terms.width]
        cells = self._cell_index.find([reader.codes(category) for category in terms.categories])
        if not self._factors:
            out += self._weights.take(cells, axis=0).sum(axis=1)
            return
        values_per_row = self._weights[0].size if terms.categories else len(terms.monomials)
        tile_rows = max(_TILE_VALUES // values_per_row, _MIN_TILE_ROWS)
        block_rows = tile_rows * max(_GATHER_ROWS // tile_rows, 1)
        for start in range(0, len(out), block_rows):
            block = reader.factors(self._factors, terms.centres, slice(start, start + block_rows))
            for offset in range(0, block.shape[1], tile_rows):
                products = self._products(block[:, offset : offset + tile_rows])
                tile = slice(start + offset, start + offset + tile_rows)
                # m runs over monomials, r over rows, and k over outputs.
                if terms.categories:
                    out[tile] += np.einsum("mr,rmk->rk", products, self._weights[cells[tile]])
                else:
                    out[tile] += np.einsum("mr,mk->rk", products, self._weights[0])

    def _products(self, factors: Floats) -> Floats:
        """Return the monomials' values, of shape (monomials, rows)."""
        products = factors[self._factor_rows[0]]
        for rows in self._factor_rows[1:]:
            products *= factors[rows]
        return products  # type: ignore[no-any-return]


class _CellIndex:
    """Finds each row's cell among those that are listed.

    One key made of all a row's codes could overflow. So categories are added one at a time, and
    after each the key is replaced by its rank among the listed cells' keys.
    """

    def __init__(self, cells: Codes) -> None:
        self._steps: list[tuple[int, Ints]] = []
        ranks = np.zeros(len(cells), np.int64)
        for codes in cells.T:
            radix = int(codes.max()) + 1
            known_keys, ranks = _rank(ranks * radix + codes)
            self._steps.append((radix, known_keys))
        self._cell_of_rank = np.full(len(cells) + 1, -1)
        self._cell_of_rank[ranks] = np.arange(len(cells))

    def find(self, codes_by_category: list[Codes]) -> Ints:
        """Return each row's cell, or -1 if it is not listed."""
        ranks = np.zeros(1, np.int64)
        for (radix, known_keys), codes in zip(self._steps, codes_by_category, strict=True):
            keys = np.where((codes >= 0) & (codes < radix), ranks * radix + codes, -1)
            if known_keys[-1] + 1 == len(known_keys):  # no key is missing, so each is its own rank
                ranks = np.where((keys >= 0) & (keys < len(known_keys)), keys, -1)
            else:
                ranks = np.searchsorted(known_keys[:-1], keys)
                ranks[known_keys.take(ranks) != keys] = -1
        return self._cell_of_rank.take(ranks)


def _rank(keys: Ints) -> tuple[Ints, Ints]:
    """Return the distinct keys in order, and each key's position among them."""
    if (keys[1:] > keys[:-1]).all():  # as a linear model's are, so they need no sorting
        return keys, np.arange(len(keys))
    return np.unique(keys, return_inverse=True)
