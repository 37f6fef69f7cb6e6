"""A polynomial's scores for normalised rows.

Each term belongs to the deepest relation that reaches all its features, so a dimension's share
of the score is computed once for each row of the dimension.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable
from joinfit.engine.scoring.forms.polynomial.form import Polynomial, Terms

_TILE = 1 << 16  # values that are multiplied at a time, within the processor's cache

Reach = frozenset[int]  # numbers by their slots, and categories as `~category`


def scorer(polynomial: Polynomial) -> Callable[[FeatureTable], Floats]:
    """Any thread may call the result. It keeps the shares of the relations that rows link to."""
    kept: dict[FeatureTable, Floats] = {}
    lock = threading.RLock()

    @cache
    def pieces(reach: Reach, below: tuple[Reach, ...]) -> list["_Piece"]:
        return [_Piece(terms) for terms in terms_within(polynomial, reach, below)]

    def share(relation: FeatureTable, root: bool = False) -> Floats:
        total = np.zeros((relation.size, polynomial.outputs))
        below = tuple(reach_of(link.relation) for link in relation.links)
        columns = _Columns(relation, polynomial.fills)
        for piece in pieces(reach_of(relation) | ({0} if root else set()), below):
            piece.add(columns, total)
        for dimension, rows in relation.links:
            with lock:
                if dimension not in kept:
                    kept[dimension] = share(dimension)
            total += kept[dimension].take(rows, axis=0)
        return total

    def score(rows: FeatureTable) -> Floats:
        sums = share(rows, root=True)
        if polynomial.squared:
            sums = sums[:, :1] + np.square(sums[:, 1:]).sum(axis=1, keepdims=True) / 2
        return sums

    return score


def terms_within(polynomial: Polynomial, reach: Reach, below: tuple[Reach, ...]) -> Iterator[Terms]:
    """The terms in the features of `reach` alone, but for those that one of `below` has whole.

    The constant counts as a term in slot 0.
    """
    for terms in polynomial.terms:
        categories = {~category for category in terms.categories}
        needs = [{max(f, ~f) for f in m} | categories or {0} for m in terms.monomials]
        own = [i for i, n in enumerate(needs) if n <= reach and not any(n <= b for b in below)]
        if own and len(terms.cells):
            weights = terms.weights if len(own) == len(needs) else terms.weights[:, own]
            yield replace(terms, monomials=tuple(terms.monomials[i] for i in own), weights=weights)


def reach_of(relation: FeatureTable) -> Reach:
    return frozenset(
        f for r in relation.walk() for f in (*r.number_columns, *(~c for c in r.categories))
    )


class _Columns:
    """The features that a relation's rows reach, gathered as they are asked for."""

    def __init__(self, relation: FeatureTable, fills: Floats) -> None:
        self._fills = fills
        self._relation = relation

    def codes(self, category: int) -> Codes:
        relation, rows = next(r for r in self._relation.reach() if category in r[0].categories)
        codes = relation.codes[:, relation.categories.index(category)]
        return codes if rows is None else codes.take(rows)

    def factors(self, wanted: list[int], centres: Floats, tile: slice) -> Floats:
        """A row for each of `wanted`, after a row of ones."""
        rows = np.arange(*tile.indices(self._relation.size), dtype=np.int32)
        slots = np.array([max(factor, ~factor) for factor in wanted], np.intp)
        values = np.empty((len(wanted) + 1, len(rows)))
        for relation, reached in self._relation.reach(rows):
            if len(here := np.flatnonzero(np.isin(slots, relation.number_columns))):
                own = [relation.number_columns.index(slot) for slot in slots[here]]
                values[1 + here] = relation.numbers.take(reached, axis=0).T[own]  # type: ignore[arg-type]
        values[0], numbers = 1, values[1:]
        nulls, indicators = np.isnan(numbers), slots != wanted
        np.copyto(numbers, self._fills[slots, None], where=nulls)
        numbers -= centres[slots, None]
        numbers[indicators] = nulls[indicators]
        return values


class _Piece:
    """Some terms, laid out to be multiplied."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._factors = sorted({factor for monomial in terms.monomials for factor in monomial})
        rows = {factor: row for row, factor in enumerate(self._factors, 1)}
        self._rows = np.zeros((max(map(len, terms.monomials)), len(terms.monomials)), np.intp)
        for column, monomial in enumerate(terms.monomials):
            self._rows[: len(monomial), column] = [rows[factor] for factor in monomial]
        self._cells = _Cells(terms.cells)
        self._weights = np.concatenate([terms.weights, np.zeros_like(terms.weights[:1])])

    def add(self, columns: _Columns, total: Floats) -> None:
        terms = self._terms
        out = total[:, terms.first : terms.first + terms.width]
        cells = self._cells.find([columns.codes(c) for c in terms.categories])
        if not self._factors:
            out += self._weights.take(cells, axis=0).sum(axis=1)
            return
        each = self._weights[0].size if terms.categories else len(terms.monomials)
        step = max(_TILE // each, 256)
        outer = step * max(8192 // step, 1)  # gathering has a fixed cost
        for start in range(0, len(out), outer):
            gathered = columns.factors(self._factors, terms.centres, slice(start, start + outer))
            for at in range(0, gathered.shape[1], step):
                factors, tile = gathered[:, at : at + step], slice(start + at, start + at + step)
                products = factors[self._rows[0]]
                for rows in self._rows[1:]:
                    products *= factors[rows]
                if terms.categories:
                    out[tile] += np.einsum("mr,rmk->rk", products, self._weights[cells[tile]])
                else:
                    out[tile] += np.einsum("mr,mk->rk", products, self._weights[0])


class _Cells:
    """Finds rows' cells a category at a time, since all their levels' product could overflow."""

    def __init__(self, cells: Codes) -> None:
        self._steps: list[tuple[int, Ints]] = []
        prefixes = np.zeros(len(cells), np.int64)
        for places in cells.T:
            radix = int(places.max()) + 1
            known, prefixes = _ranked(prefixes * radix + places)
            self._steps.append((radix, known))
        self._order = np.full(len(cells) + 1, -1)
        self._order[prefixes] = np.arange(len(cells))

    def find(self, codes: list[Codes]) -> Ints:
        """-1 for a cell that is not listed."""
        found = np.zeros(1, np.int64)
        for (radix, known), places in zip(self._steps, codes, strict=True):
            keys = np.where((places >= 0) & (places < radix), found * radix + places, -1)
            if known[-1] + 1 == len(known):  # every key up to the last, so each is its own place
                found = np.where((keys >= 0) & (keys < len(known)), keys, -1)
            else:
                found = np.searchsorted(known[:-1], keys)
                found[known.take(found) != keys] = -1
        return self._order.take(found)


def _ranked(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys, and each one's place among them. A linear model's are in order already."""
    if (keys[1:] > keys[:-1]).all():
        return keys, np.arange(len(keys))
    return np.unique(keys, return_inverse=True)
