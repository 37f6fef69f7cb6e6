"""The design matrix of a join, as a linear map that works on each relation's own rows."""

import threading
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.job import Job
from joinfit.engine.join.column_stats import ColumnStats
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Chunk, Codes, FeatureTable
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.glm._rows import Rows, column_moments
from joinfit.engine.models.glm.columns import Columns
from joinfit.errors import DataError

T = TypeVar("T")

_TILE_SCORES = 1 << 16  # so that the arrays of one tile stay in the cache
_SOLVER_COPIES = 14  # of the weights: gradients, steps, and the fewest pairs that L-BFGS keeps


@dataclass
class Table:
    """A row for each column of the design, then one for each row of each dimension.

    Going forward it holds weights and the dimensions' shares of the score. Going back, slopes.
    """

    rows: Floats
    squares: Floats | None = None  # by slot: of the numbers' squares, for the first score


@dataclass
class Sums:
    """What one thread adds up in a pass."""

    table: Table
    value: float = 0.0


class Design:
    """The rows of some parts, cut into tiles, for models that give a row `width` scores."""

    def __init__(self, job: Job, blocks: JoinRows, folds: Sequence[int], width: int = 1) -> None:
        self.job, self.blocks, self.folds = job, blocks, folds
        self._lock = threading.Lock()
        self._tile_rows = max(min(_TILE_SCORES // width, _TILE_SCORES // 2), 1024)
        slots = len(blocks.features.numbers)
        self._offsets = np.cumsum([slots, *map(len, blocks.levels)])
        ends = np.cumsum([self._offsets[-1], *(each.size for each in blocks.dimensions)]).tolist()
        self._places = dict(zip(blocks.dimensions, map(slice, ends, ends[1:]), strict=False))
        self._length: int = ends[-1]
        # Each thread sums into a table of its own, and one more holds the weights.
        job.memory.require(
            8 * width * ((blocks.threads + 1) * self._length + _SOLVER_COPIES * ends[0]),
            f"keeping {width:,} scores for each of {self._length:,} columns and dimension rows",
            "use fewer levels, classes or factors",
        )
        self._kernels: dict[FeatureTable, Rows] = {}
        self._tiles: dict[tuple[Chunk, int], list[Chunk]] = {}
        self._scratch: dict[tuple[str, Chunk], NDArray[Any]] = {}
        self.tiles = self._tiled(folds, 1)
        self.columns = self._columns()

    @property
    def rows(self) -> int:
        return sum([tile.rows.size for tile in self.tiles])

    def over(self, folds: Sequence[int], every: int = 1) -> Self:
        """The same columns on other parts, or on one in `every` of their rows."""
        other = copy(self)
        other.folds, other.tiles = folds, self._tiled(folds, every)
        return other

    def standardised_on(self, folds: Sequence[int]) -> Self:
        other = self.over(folds)
        other.columns = other._columns()
        return other

    def scratch(self, name: str, width: int, dtype: DTypeLike) -> dict[Chunk, NDArray[Any]]:
        """`width` values for each row, within the memory limit. Later fits get the same ones."""
        for tile in self.tiles:
            if (name, tile) not in self._scratch:
                self._scratch[name, tile] = self.blocks.store.zeros((width, tile.rows.size), dtype)
        return {tile: self._scratch[name, tile] for tile in self.tiles}

    def shares(self, weights: Floats, squares: Floats | None = None) -> Table:
        """Work out each dimension's share of the score, once for each of its rows."""
        table = Table(np.zeros((self._length, weights.shape[1])), squares)
        table.rows[: len(weights)] = weights
        for relation, place in self._places.items():
            self._kernel(relation).forward(
                self.columns.standard, table.rows, squares, table.rows[place]
            )
        return table

    def scores(self, relation: FeatureTable, table: Table, root: bool = True) -> Floats:
        out = np.zeros((relation.size, table.rows.shape[1]))
        if root and self.columns.intercept:
            out[:, 0] = table.rows[0, 0]
            if table.rows[0, 1:].any():
                out[:] = table.rows[0]
        self._kernel(relation).forward(self.columns.standard, table.rows, table.squares, out)
        return out

    def zeros(self, width: int, squares: bool = False) -> Table:
        rows = np.zeros((self._length, width))
        return Table(rows, np.zeros(self._offsets[0]) if squares else None)

    def add(self, relation: FeatureTable, slopes: Floats, table: Table, root: bool = True) -> None:
        """The transpose of `scores`."""
        if root and self.columns.intercept:
            table.rows[0] += np.einsum("ij->j", slopes)
        self._kernel(relation).backward(self.columns.standard, table.rows, table.squares, slopes)

    def sweep(
        self, work: Callable[[Chunk], tuple[float, Floats]], width: int, squares: bool = False
    ) -> tuple[float, Table]:
        """One pass. `work` gives a tile's value, and its slopes by score. Gives the sum of the
        values, and of the slopes by weight."""

        def add(sums: Sums, tile: Chunk) -> None:
            value, slopes = work(tile)
            sums.value += value
            self.add(tile.rows, slopes, sums.table)

        value, table = self._back(add, width, squares, self.columns.standard)
        return value, Table(table.rows[: self.columns.size], table.squares)

    def total(self, work: Callable[[Chunk], float]) -> float:
        """One pass that adds up a number."""
        runs = self.reduce(lambda done, tile: done.append(work(tile)), list[float])
        return sum(value for run in runs for value in run)

    def reduce(self, work: Callable[[T, Chunk], object], start: Callable[[], T]) -> list[T]:
        """One pass, which a timeout or a cancellation ends at the next tile."""

        def checked(state: T, tile: Chunk) -> None:
            with self._lock:
                self.job.advance(0)
            with np.errstate(all="ignore"):  # a step that is too long overflows, and is shortened
                work(state, tile)

        return self.blocks.reduce(checked, start, self.tiles)

    def masses(self, root: Factor) -> dict[Factor, Floats]:
        """Each row's own weight, in a join that is not listed. Other parts have none."""
        masses = {factor: factor.weights_or_ones() for factor in root.walk()}
        masses[root] = masses[root] * np.isin(root.entry, self.folds)
        return masses

    def _back(
        self, work: Callable[[Sums, Chunk], None], width: int, squares: bool, standard: Floats
    ) -> tuple[float, Table]:
        """Add the threads' tables up, and pass the dimensions' slopes down, parents first."""
        first, *others = self.reduce(work, lambda: Sums(self.zeros(width, squares)))
        table = first.table
        with np.errstate(all="ignore"):
            for other in others:
                first.value += other.value
                table.rows += other.table.rows
                if table.squares is not None and other.table.squares is not None:
                    table.squares += other.table.squares
            for relation, place in reversed(self._places.items()):
                slopes = table.rows[place]
                self._kernel(relation).backward(standard, table.rows, table.squares, slopes)
        return first.value, table

    def _kernel(self, relation: FeatureTable) -> Rows:
        if relation not in self._kernels:
            self._kernels[relation] = Rows(
                relation.numbers, relation.number_columns, self._lookups(relation)
            )
        return self._kernels[relation]

    def _lookups(self, relation: FeatureTable) -> list[tuple[Codes, int]]:
        levels = zip(relation.codes.T, self._offsets[list(relation.categories)], strict=True)
        return [*levels, *((rows, self._places[to].start) for to, rows in relation.links)]

    def _tiled(self, folds: Sequence[int], every: int) -> list[Chunk]:
        chunks, random = self.blocks.of(folds), np.random.default_rng(0)
        for chunk in chunks:
            if (chunk, every) in self._tiles:
                continue
            kept = chunk
            if every > 1:  # not by a stride, which may keep step with the table's order
                starts = np.arange(0, chunk.rows.size, every)
                rows = starts + random.integers(every, size=len(starts))
                kept = chunk.take(rows[rows < chunk.rows.size])
                self.blocks.store.release()
            pieces = -(-kept.rows.size // self._tile_rows)
            cuts = np.linspace(0, kept.rows.size, pieces + 1).astype(int).tolist()
            self._tiles[chunk, every] = [kept.take(rows) for rows in map(slice, cuts, cuts[1:])]
        return [tile for chunk in chunks for tile in self._tiles[chunk, every]]

    def _columns(self) -> Columns:
        slots = int(self._offsets[0])
        total, pieces = self._exact_moments() if self.blocks.sampled else self._moments()
        moments = np.zeros((3, slots))
        with np.errstate(over="ignore", invalid="ignore"):
            for relation, piece in pieces:
                own = list(relation.number_columns)
                moments[:, own] = _pooled(moments[:, own], piece)
        present, means, squares = moments
        for slot in np.flatnonzero(~np.isfinite(squares)):
            name = self.blocks.features.numbers[slot].name
            raise DataError(f'column "{name}" is too large to be squared: scale it down')
        intercept, standardize = map(self.job.options.__getitem__, ("fit_intercept", "standardize"))
        # The squares are about the means, so with those as the shifts the values sum to 0.
        spread = ColumnStats.of(
            self.blocks.features, total, means, present, np.zeros(slots), squares
        )
        return Columns.of(spread, self._offsets, intercept, standardize)

    def _moments(self) -> tuple[float, list[tuple[FeatureTable, Floats]]]:
        found: dict[FeatureTable, Floats] = {}

        def add(sums: Sums, tile: Chunk) -> None:
            rows = tile.rows
            weights = tile.weights_or_ones()
            sums.value += weights.sum()
            found[rows] = column_moments(rows.numbers, weights)
            links = Rows(np.empty((0, 0)), (), self._lookups(rows)[len(rows.categories) :])
            links.backward(unscaled, sums.table.rows, None, weights[:, None])

        unscaled = np.zeros((3, self._offsets[0]))
        total, table = self._back(add, 1, False, unscaled)
        pieces = [(tile.rows, found[tile.rows]) for tile in self.tiles]
        for relation, place in self._places.items():
            pieces.append((relation, column_moments(relation.numbers, table.rows[place, 0])))
        return total, pieces

    def _exact_moments(self) -> tuple[float, list[tuple[FeatureTable, Floats]]]:
        total, pieces = 0.0, []
        for root in self.blocks.factorised:
            marginals = root.marginals(self.masses(root).__getitem__)
            total += marginals[root].sum()
            for factor, weights in marginals.items():
                pieces.append((factor.rows, column_moments(factor.rows.numbers, weights)))
        return total, pieces


def _pooled(a: Floats, b: Floats) -> list[Floats]:
    """The moments of two sets of rows together."""
    weight, gap = a[0] + b[0], b[1] - a[1]
    share = b[0] / np.where(weight > 0, weight, 1)
    return [weight, a[1] + gap * share, a[2] + b[2] + (a[0] * share * gap) * gap]
