"""The design matrix of a join, as a linear map that works on each relation's own rows.

A row of the join is a row of the root, followed by one row of each dimension that it links to. So
the matrix is X = [X_root, L_1 X_1, L_2 X_2, ...], where X_d holds the features of dimension d and
L_d picks one of its rows for each row of the root. For weights W, and for slopes S, which are the
derivatives of a loss by each row's scores,

    X W  = X_root W_root + Σ_d L_d (X_d W_d),
    Xᵀ S = [X_rootᵀ S, X_1ᵀ (L_1ᵀ S), X_2ᵀ (L_2ᵀ S), ...].

A dimension's features are therefore read once for each of its own rows, and a row of the join pays
one look-up for all of them. A dimension with dimensions of its own is treated in the same way.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.design._kernels import RelationMap, column_moments
from joinfit.engine.design.columns import DesignColumns
from joinfit.engine.join.column_stats import ColumnStats
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Chunk, Codes, FeatureTable
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.errors import DataError
from joinfit.memory import current_budget
from joinfit.planner.features.roles import Features

T = TypeVar("T")

_TILE_SCORES = 1 << 16  # few enough that the arrays of one tile stay in the cache
_FEWEST_TILE_ROWS = 1024
_SOLVER_COPIES = 14  # of the weights: gradients, steps, and the shortest history that L-BFGS keeps


@dataclass
class DesignTable:
    """A lookup table with a row for each column, and then one for each row of each dimension.

    In X W it holds W, and then each dimension's partial scores X_d W_d. In Xᵀ S it gathers the
    result, and then each dimension's summed slopes L_dᵀ S.

    `squares` extends X by the squares of its numbers, for the first score alone. The diagonal of a
    Hessian and the factorisation machine need those.
    """

    values: Floats  # shape (n_columns + n_dimension_rows, width)
    squares: Floats | None = None  # shape (n_numbers,)

    def sums_of_squares(self) -> Floats:
        """Return Σ_i s_i x_ij² for each column j, if this table gathered Xᵀ s with `squares`."""
        assert self.squares is not None
        sums = self.values[:, 0].copy()  # the constant and the indicators are their own squares
        sums[1 : len(self.squares)] = self.squares[1:]
        return sums


@dataclass
class _ThreadSums:
    table: DesignTable
    value: float = 0.0


class DesignMatrix:
    """The design matrix of the rows in some folds, for a model that gives a row `width` scores.

    The rows are cut into tiles that fit the cache. A pass goes over the tiles on all threads, and
    calls `check_cancelled` before each.
    """

    def __init__(
        self,
        join_rows: JoinRows,
        folds: Sequence[int],
        *,
        width: int,
        fit_intercept: bool,
        standardize: bool,
        check_cancelled: Callable[[], None],
    ) -> None:
        self.join_rows, self.folds = join_rows, folds
        self.check_cancelled = check_cancelled
        self._fit_intercept, self._standardize = fit_intercept, standardize
        self._lock = threading.Lock()
        self._tile_rows = max(_TILE_SCORES // max(width, 2), _FEWEST_TILE_ROWS)
        self._offsets = np.cumsum([len(join_rows.features.numbers), *map(len, join_rows.levels)])

        n_columns = self._table_rows = int(self._offsets[-1])
        self._dimension_spans: dict[FeatureTable, slice] = {}  # of a lookup table; children first
        for dimension in join_rows.dimensions:
            start, self._table_rows = self._table_rows, self._table_rows + dimension.size
            self._dimension_spans[dimension] = slice(start, self._table_rows)
        # Each thread sums into a table of its own, and one more holds the weights.
        current_budget().require(
            8 * width * ((join_rows.threads + 1) * self._table_rows + _SOLVER_COPIES * n_columns),
            f"keeping {width:,} scores for each of {self._table_rows:,} columns and dimension rows",
            "use fewer levels, classes or factors",
        )

        # The copies that `on_folds` makes share these three caches.
        self._maps: dict[FeatureTable, RelationMap] = {}
        self._tiles_of_chunk: dict[tuple[Chunk, int], list[Chunk]] = {}
        self._buffers: dict[tuple[str, Chunk], NDArray[Any]] = {}
        self.tiles = self._cut_into_tiles(folds, 1)
        self.columns = self._standardised_columns()

    @property
    def n_rows(self) -> int:
        """The number of rows in the tiles. For a sampled join, that is the size of the sample."""
        return sum(tile.rows.size for tile in self.tiles)

    def on_folds(self, folds: Sequence[int], one_in: int = 1) -> Self:
        """Return the same columns over other folds, or over an evenly thinned set of their rows."""
        other = copy(self)
        other.folds, other.tiles = folds, self._cut_into_tiles(folds, one_in)
        return other

    def standardised_on(self, folds: Sequence[int]) -> Self:
        """Return the matrix of other folds, with its columns standardised afresh on them."""
        other = self.on_folds(folds)
        other.columns = other._standardised_columns()
        return other

    def row_buffers(self, name: str, width: int, dtype: DTypeLike) -> dict[Chunk, NDArray[Any]]:
        """Return an array of shape (width, n_tile_rows) for each tile, for a solver's own use.

        The arrays spill to a file past the memory limit. Later fits get the same ones by `name`.
        """
        for tile in self.tiles:
            if (name, tile) not in self._buffers:
                shape = (width, tile.rows.size)
                self._buffers[name, tile] = self.join_rows.store.zeros(shape, dtype)
        return {tile: self._buffers[name, tile] for tile in self.tiles}

    def lookup_table(self, weights: Floats, square_weights: Floats | None = None) -> DesignTable:
        """Prepare for X W, by computing the partial scores of each row of each dimension."""
        table = DesignTable(np.zeros((self._table_rows, weights.shape[1])), square_weights)
        table.values[: len(weights)] = weights
        for dimension, span in self._dimension_spans.items():
            self._map(dimension).forward(
                self.columns.standardisation, table.values, square_weights, table.values[span]
            )
        return table

    def scores(self, relation: FeatureTable, table: DesignTable, intercept: bool = True) -> Floats:
        """Return X W for the rows of a tile or another relation, of shape (n_rows, width)."""
        scores = np.zeros((relation.size, table.values.shape[1]))
        if intercept and self.columns.fit_intercept:
            scores[:, 0] = table.values[0, 0]
            if table.values[0, 1:].any():  # a factorisation machine's are all 0
                scores[:] = table.values[0]
        self._map(relation).forward(
            self.columns.standardisation, table.values, table.squares, scores
        )
        return scores

    def zero_table(self, width: int, squares: bool = False) -> DesignTable:
        """Return a table for `add_transposed` to add to."""
        values = np.zeros((self._table_rows, width))
        return DesignTable(values, np.zeros(self._offsets[0]) if squares else None)

    def add_transposed(
        self, relation: FeatureTable, slopes: Floats, table: DesignTable, intercept: bool = True
    ) -> None:
        """Add Xᵀ S for the rows of one relation to `table`. This is the transpose of `scores`."""
        if intercept and self.columns.fit_intercept:
            table.values[0] += np.einsum("ij->j", slopes)
        self._map(relation).backward(
            self.columns.standardisation, table.values, table.squares, slopes
        )

    def transposed_product(
        self, work: Callable[[Chunk], tuple[float, Floats]], width: int, squares: bool = False
    ) -> tuple[float, DesignTable]:
        """Compute a sum and Xᵀ S in one pass, such as a loss and its gradient.

        `work` returns a tile's term of the sum, and its rows of S, of shape (n_tile_rows, width).
        The table that comes back has a row for each column.
        """

        def add(sums: _ThreadSums, tile: Chunk) -> None:
            value, slopes = work(tile)
            sums.value += value
            self.add_transposed(tile.rows, slopes, sums.table)

        value, table = self._backward_pass(add, width, squares, self.columns.standardisation)
        return value, DesignTable(table.values[: self.columns.size], table.squares)

    def sum_over_tiles(self, work: Callable[[Chunk], float]) -> float:
        """Add up what `work` returns for each tile, in one pass."""
        by_thread = self.reduce(lambda values, tile: values.append(work(tile)), list[float])
        return sum(value for values in by_thread for value in values)

    def reduce(self, work: Callable[[T, Chunk], object], start: Callable[[], T]) -> list[T]:
        """Make one pass over the tiles, and return each thread's state.

        A thread gets its state from `start()`, and calls `work(state, tile)` for each of its tiles.
        """

        def checked(state: T, tile: Chunk) -> None:
            with self._lock:
                self.check_cancelled()
            with np.errstate(all="ignore"):  # a step that is too long overflows, and is shortened
                work(state, tile)

        return self.join_rows.reduce(checked, start, self.tiles)

    def factor_weights(self, root: Factor) -> dict[Factor, Floats]:
        """Return the sample weight of each row of each relation of a join that is not listed.

        A `Factor` is one relation of such a join. A row of the join weighs the product of its
        relations' weights. Rows outside the folds weigh 0.
        """
        weights = {factor: factor.weights_or_ones() for factor in root.walk()}
        weights[root] = weights[root] * np.isin(root.entry, self.folds)
        return weights

    def _backward_pass(
        self,
        work: Callable[[_ThreadSums, Chunk], None],
        width: int,
        squares: bool,
        standardisation: Floats,
    ) -> tuple[float, DesignTable]:
        """Run `work` on the tiles, add the threads' tables up, and pass slopes down the links."""
        total, *others = self.reduce(work, lambda: _ThreadSums(self.zero_table(width, squares)))
        table = total.table
        with np.errstate(all="ignore"):
            for other in others:
                total.value += other.value
                table.values += other.table.values
                if table.squares is not None and other.table.squares is not None:
                    table.squares += other.table.squares
            for dimension, span in reversed(self._dimension_spans.items()):  # parents first
                slopes = table.values[span]
                self._map(dimension).backward(standardisation, table.values, table.squares, slopes)
        return total.value, table

    def _map(self, relation: FeatureTable) -> RelationMap:
        if relation not in self._maps:
            first_levels = self._offsets[list(relation.categories)]
            lookups = [*zip(relation.codes.T, first_levels, strict=True), *self._links(relation)]
            self._maps[relation] = RelationMap(relation.numbers, relation.number_columns, lookups)
        return self._maps[relation]

    def _links(self, relation: FeatureTable) -> list[tuple[Codes, int]]:
        return [(rows, self._dimension_spans[target].start) for target, rows in relation.links]

    def _cut_into_tiles(self, folds: Sequence[int], one_in: int) -> list[Chunk]:
        chunks, random = self.join_rows.chunks_in(folds), np.random.default_rng(0)
        for chunk in chunks:
            if (chunk, one_in) in self._tiles_of_chunk:
                continue
            kept = chunk
            if one_in > 1:  # not by a fixed stride, which may keep step with the table's order
                starts = np.arange(0, chunk.rows.size, one_in)
                rows = starts + random.integers(one_in, size=len(starts))
                kept = chunk.take(rows[rows < chunk.rows.size])
                self.join_rows.store.release()
            n_tiles = ceil(kept.rows.size / self._tile_rows)
            cuts = np.linspace(0, kept.rows.size, n_tiles + 1).astype(int).tolist()
            tiles = [kept.take(slice(start, stop)) for start, stop in pairwise(cuts)]
            self._tiles_of_chunk[chunk, one_in] = tiles
        return [tile for chunk in chunks for tile in self._tiles_of_chunk[chunk, one_in]]

    def _standardised_columns(self) -> DesignColumns:
        if self.join_rows.sampled:
            total_weight, moments = self._moments_of_factors()
        else:
            total_weight, moments = self._moments_of_tiles()
        stats = _pooled_stats(self.join_rows.features, total_weight, moments)
        return DesignColumns(stats, self._offsets, self._fit_intercept, self._standardize)

    def _moments_of_tiles(self) -> tuple[float, list[tuple[FeatureTable, Floats]]]:
        """Return the total weight, and the `column_moments` of each tile and dimension.

        A dimension's row weighs as much as the rows that link to it, which a backward pass sums.
        """
        moments_by_tile: dict[Chunk, Floats] = {}
        unused_standardisation = np.zeros((3, self._offsets[0]))

        def add(sums: _ThreadSums, tile: Chunk) -> None:
            weights = tile.weights_or_ones()
            sums.value += weights.sum()
            moments_by_tile[tile] = column_moments(tile.rows.numbers, weights)
            links = RelationMap(np.empty((0, 0)), (), self._links(tile.rows))
            links.backward(unused_standardisation, sums.table.values, None, weights[:, None])

        total_weight, table = self._backward_pass(add, 1, False, unused_standardisation)
        moments = [(tile.rows, moments_by_tile[tile]) for tile in self.tiles]
        for dimension, span in self._dimension_spans.items():
            moments.append((dimension, column_moments(dimension.numbers, table.values[span, 0])))
        return total_weight, moments

    def _moments_of_factors(self) -> tuple[float, list[tuple[FeatureTable, Floats]]]:
        """Compute the moments of a sampled join from its factors, and so over all of its rows."""
        total_weight, moments = 0.0, []
        for root in self.join_rows.factorised:
            marginals = root.marginals(self.factor_weights(root).__getitem__)
            total_weight += marginals[root].sum()
            for factor, weights in marginals.items():
                moments.append((factor.rows, column_moments(factor.rows.numbers, weights)))
        return total_weight, moments


def _pooled_stats(
    features: Features, total_weight: float, moments: Iterable[tuple[FeatureTable, Floats]]
) -> ColumnStats:
    """Combine the `column_moments` of several relations into the statistics of every number."""
    pooled = np.zeros((3, len(features.numbers)))
    with np.errstate(over="ignore", invalid="ignore"):
        for relation, relation_moments in moments:
            columns = list(relation.number_columns)
            pooled[:, columns] = _pool(pooled[:, columns], relation_moments)
    present, means, squares = pooled
    if not np.isfinite(squares).all():
        name = features.numbers[np.isfinite(squares).argmin()].name
        raise DataError(f'column "{name}" is too large to be squared: scale it down')
    # The squares are about the means, so with those as the shifts the values sum to 0.
    return ColumnStats.of(features, total_weight, means, present, np.zeros(len(means)), squares)


def _pool(first: Floats, second: Floats) -> list[Floats]:
    """Return the moments of two sets of rows together, by Chan, Golub and LeVeque's update."""
    (weight_a, mean_a, squares_a), (weight_b, mean_b, squares_b) = first, second
    weight, gap = weight_a + weight_b, mean_b - mean_a
    share = weight_b / np.where(weight > 0, weight, 1)
    return [weight, mean_a + gap * share, squares_a + squares_b + (weight_a * share * gap) * gap]
