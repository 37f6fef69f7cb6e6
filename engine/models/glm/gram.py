"""A close and cheap stand-in for XᵀHX, whose inverse preconditions the solver."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.models.glm._rows import cross_levels, standardised, systematic_sample
from joinfit.engine.models.glm.columns import Columns
from joinfit.engine.models.glm.design import Design
from joinfit.memory import current_budget

Solve = Callable[[Floats], Floats]

_CORE = 1000  # columns, unless the numbers alone are more
_ENTRIES = 12_000_000  # of the matrices of all scores together
_ENTRY_BYTES = 40  # in each thread's sums, and in the factorisation
_ELIMINATION_WORK = 3e9
_FEWEST_DRAWS, _MOST_DRAWS = 40, 1000  # rows for each column
_SMALL_SAMPLE = 20_000
_DAMPING = 1e-11


@dataclass(frozen=True)
class Cover:
    """The columns that are crossed with each other. The rest get only a diagonal.

    The core is the numbers and the small categories. One category's own block is diagonal, so the
    largest can be crossed with the core too, and eliminated.
    """

    core: Ints
    largest: Ints
    categories: tuple[int, ...]  # those in either
    whole: bool  # no column is left out

    @classmethod
    def of(cls, columns: Columns, copies: int = 1) -> Self:
        most = min(_ENTRIES, current_budget().enforced_limit // (4 * _ENTRY_BYTES))
        bounds, entries = columns.offsets, most // copies
        spans = list(map(np.arange, bounds[:-1], bounds[1:]))
        by_size = sorted(range(len(spans)), key=lambda category: len(spans[category]))
        core, largest, taken = np.arange(columns.slots), np.arange(0), []
        room = min(_CORE, entries**0.5)
        if spans and len(spans[by_size[-1]]) * len(core) <= entries:
            taken.append(by_size.pop())
            largest = spans[taken[0]]
            levels = max(len(largest), 1)
            room = min(room, entries / levels, (_ELIMINATION_WORK / copies / levels) ** 0.5)
        for category in by_size:
            if len(core) + len(spans[category]) <= max(room, columns.slots + 2):
                core = np.append(core, spans[category])
                taken.append(category)
        return cls(core, largest, tuple(taken), len(taken) == len(spans))

    @property
    def crossed(self) -> Ints:
        return np.append(self.core, self.largest)

    def draws(self, rows: int) -> float:
        """How many rows to sample for each column."""
        if rows <= _SMALL_SAMPLE:
            return np.inf
        wanted = max(rows / 50, _SMALL_SAMPLE) / len(self.crossed)
        return min(max(wanted, _FEWEST_DRAWS), _MOST_DRAWS)

    def cost(self, design: Design) -> float:
        """About how many passes take as long as to make and factorise a `Gram`."""
        rows, slots, core = design.rows, design.columns.slots, len(self.core)
        sampled = min(rows, self.draws(rows) * len(self.crossed))
        own = len(design.tiles[0].rows.number_columns) + len(design.tiles[0].rows.categories)
        sampling = sampled * (50 + slots**2 / 40 + len(self.categories) * (slots + 5))
        factorising = core**2 * (len(self.crossed) + 200) / 30
        return 1 + (sampling + factorising) / (rows * (12 + own) + 200_000)


@dataclass(frozen=True)
class Gram:
    cover: Cover
    crossed: Floats  # a row for each crossed column, and a column for each of the core
    diagonal: Floats

    @classmethod
    def sampled(
        cls,
        design: Design,
        cover: Cover,
        curvature: Callable[[Chunk], Floats],
        ridge: Floats,
        diagonal: Floats | None = None,
    ) -> Self:
        """From the exact diagonal, and rows drawn by about their leverage.

        So a rare level or an outlier is not missed, and a row with no curvature is not drawn.
        """
        columns, crossed = design.columns, cover.crossed
        current_budget().require(
            _ENTRY_BYTES * len(crossed) * len(cover.core),
            f"the solver's matrix for {len(crossed):,} columns",
            "use fewer features or classes",
        )
        _, sums = design.sweep(lambda tile: (0, curvature(tile)[:, None]), 1, squares=True)
        listed = diagonal_of(sums.rows, sums.squares)
        rates = np.zeros(columns.size)
        rates[crossed] = min(cover.draws(design.rows), 1e50) / (listed + ridge + 1e-200)[crossed]
        squares = rates[: columns.slots].copy()
        rates[1 : columns.slots] = 0
        leverage = design.shares(rates[:, None], squares)
        places = np.zeros(columns.size, np.int64)
        places[crossed] = np.arange(len(crossed))

        def add(state: tuple[Floats, Floats], tile: Chunk) -> None:
            weights = curvature(tile)
            chances = np.minimum(weights * design.scores(tile.rows, leverage)[:, 0], 1)
            rows = systematic_sample(chances, tile.rows.size * 0.618034 % 1)
            weights = weights.take(rows) / chances.take(rows)
            numbers, levels = _flat(tile, rows, columns, cover)
            cross_levels(*state, places.take(levels), numbers, weights)
            numbers *= np.sqrt(weights)[:, None]
            state[0][: columns.slots, : columns.slots] += numbers.T @ numbers

        shape = (len(crossed), len(cover.core))
        (matrix, totals), *others = design.reduce(
            add, lambda: (np.zeros(shape), np.zeros(shape[0]))
        )
        for other, more in others:
            matrix += other
            totals += more
        slots, core = columns.slots, len(cover.core)
        matrix[:slots, slots:] = matrix[slots:core, :slots].T
        totals[:slots] = matrix.diagonal()[:slots]
        diagonal = listed if diagonal is None else diagonal
        # Where the sample stands for a column, its own diagonal keeps collinear columns collinear.
        diagonal[crossed] = np.where(totals > diagonal[crossed] / 4, totals, diagonal[crossed])
        return cls(cover, matrix, diagonal)

    @classmethod
    def exact(cls, cover: Cover, matrix: csr_array) -> Self:
        return cls(cover, matrix[cover.crossed][:, cover.core].toarray(), matrix.diagonal())

    @cached_property
    def without_constant(self) -> "Gram":
        crossed = self.crossed.copy()
        crossed[0] = crossed[:, 0] = 0
        return Gram(self.cover, crossed, self.diagonal)

    def quadratic(self, vectors: Floats) -> Floats:
        """VᵀGV"""
        core, largest = self.cover.core, self.cover.largest
        products = vectors * self.diagonal[:, None]
        products[core] = self.crossed.T @ vectors[self.cover.crossed]
        products[largest] += self.crossed[len(core) :] @ vectors[core]
        return vectors.T @ products

    def inverse(self, ridge: Floats, scale: float = 1) -> Solve:
        """Multiplies a matrix by the inverse of `scale` times this, plus the diagonal `ridge`."""
        core, largest = self.cover.core, self.cover.largest
        diagonal = scale * self.diagonal
        diagonal += ridge + _DAMPING * (
            diagonal + (np.median(diagonal[core]) or diagonal.max() or 1)
        )
        coupling = self.crossed[len(core) :]
        reduced = scale * self.crossed[: len(core)]
        np.fill_diagonal(reduced, diagonal[core])
        half = coupling * (scale / np.sqrt(diagonal[largest]))[:, None]
        reduced -= half.T @ half
        factor, damping = None, _DAMPING
        while factor is None:
            try:
                factor = linalg.cho_factor(reduced)
            except linalg.LinAlgError:  # by rounding
                damping *= 100
                reduced += np.diag(damping * diagonal[core])

        def solve(gradient: Floats) -> Floats:
            step = gradient / diagonal[:, None]
            rest = gradient[core] - scale * (coupling.T @ step[largest])
            step[core] = linalg.cho_solve(factor, rest, check_finite=False)
            step[largest] -= coupling @ (scale * step[core]) / diagonal[largest, None]
            return step

        return solve


def diagonal_of(sums: Floats, squares: Floats | None) -> Floats:
    """From the weighted sums of the columns and of the numbers' squares. The rest are 0 or 1."""
    assert squares is not None
    diagonal = sums[:, 0].copy()
    diagonal[1 : len(squares)] = squares[1:]
    return diagonal


def _flat(tile: Chunk, rows: Codes, columns: Columns, cover: Cover) -> tuple[Floats, Ints]:
    """Some rows of the join: their standardised numbers, and the columns of their levels."""
    numbers = np.zeros((len(rows), columns.slots))
    numbers[:, 0] = columns.intercept
    levels = np.empty((len(rows), len(cover.categories)), np.int64)
    for relation, reached in tile.rows.reach(rows):
        assert reached is not None
        if slots := list(relation.number_columns):
            how = columns.standard.take(slots, axis=1)
            run = slots == list(range(slots[0], slots[-1] + 1))  # is copied several times faster
            place = slice(slots[0], slots[-1] + 1) if run else slots
            numbers[:, place] = standardised(relation.numbers.take(reached, axis=0), how)
        for codes, category in zip(relation.codes.T, relation.categories, strict=True):
            if category in cover.categories:
                at = cover.categories.index(category)
                levels[:, at] = codes[reached] + columns.offsets[category]
    return numbers, levels
