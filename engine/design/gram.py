"""A close and cheap approximation of the Gram matrix Xᵀ H X, whose inverse preconditions L-BFGS.

H is diagonal, and holds each row's curvature of the loss, so Xᵀ H X is the loss's Hessian. With
many levels it is too large to form or to factorise. The approximation keeps these blocks:

                  core   largest   others
        core    [  A       Bᵀ        0  ]
        largest [  B       D         0  ]      D and E are diagonal.
        others  [  0       0         E  ]

The core is the numbers and the small categories. No row has two levels of one category, so a
category's own block is exactly diagonal. That lets the largest category be eliminated cheaply, and
only the Schur complement A − Bᵀ D⁻¹ B needs a Cholesky factorisation. A and B come from a sample.

A *tile* is a run of the design's rows that is short enough to stay in the cache (see `matrix.py`).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.design._kernels import add_level_products, standardised, systematic_sample
from joinfit.engine.design.columns import DesignColumns
from joinfit.engine.design.matrix import DesignMatrix
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.optim.lbfgs import InverseHessian
from joinfit.memory import current_budget

_MAX_CORE = 1000  # columns, unless the numbers alone are more
_MAX_ENTRIES = 12_000_000  # in the matrices of all scores together
_ENTRY_BYTES = 40  # in each thread's sums, and in the factorisation
_MAX_ELIMINATION_WORK = 3e9  # multiplications in Bᵀ D⁻¹ B
_FEWEST_DRAWS, _MOST_DRAWS = 40, 1000  # sampled rows for each column
_SMALL_SAMPLE = 20_000  # so few rows are all taken
_DAMPING = 1e-11  # relative to the diagonal; it keeps collinear columns invertible
_GOLDEN_RATIO = 0.618034  # its multiples spread the tiles' first draws evenly


@dataclass(frozen=True)
class GramLayout:
    """Which columns of the design are in the core, and which are the largest category's."""

    core: Ints
    largest: Ints  # empty if even that category is too large
    categories: tuple[int, ...]  # those whose levels are in either
    is_complete: bool  # no column is left with only its diagonal

    @classmethod
    def choose(cls, columns: DesignColumns, n_matrices: int = 1) -> Self:
        """Take in as many categories as the limits on memory and work allow for `n_matrices`."""
        affordable = current_budget().enforced_limit // (4 * _ENTRY_BYTES)
        max_entries = min(_MAX_ENTRIES, affordable) // n_matrices
        levels = [np.arange(start, stop) for start, stop in pairwise(columns.offsets)]
        by_size = sorted(range(len(levels)), key=lambda category: len(levels[category]))
        core, largest, categories = np.arange(columns.n_numbers), np.arange(0), []
        max_core = min(_MAX_CORE, max_entries**0.5)
        if levels and len(levels[by_size[-1]]) * len(core) <= max_entries:
            categories.append(by_size.pop())
            largest = levels[categories[0]]
            n_levels = max(len(largest), 1)
            by_work = (_MAX_ELIMINATION_WORK / n_matrices / n_levels) ** 0.5
            max_core = min(max_core, max_entries / n_levels, by_work)
        for category in by_size:
            if len(core) + len(levels[category]) <= max(max_core, columns.n_numbers + 2):
                core = np.append(core, levels[category])
                categories.append(category)
        return cls(core, largest, tuple(categories), len(categories) == len(levels))

    @property
    def crossed(self) -> Ints:
        """The columns whose products with the core are kept: the core, and then the largest."""
        return np.append(self.core, self.largest)

    def draws_per_column(self, n_rows: int) -> float:
        """Return how many rows to sample for each crossed column. The aim is 2% of the rows."""
        if n_rows <= _SMALL_SAMPLE:
            return np.inf
        wanted = max(n_rows / 50, _SMALL_SAMPLE) / len(self.crossed)
        return min(max(wanted, _FEWEST_DRAWS), _MOST_DRAWS)

    def cost_in_passes(self, design: DesignMatrix) -> float:
        """Estimate the time to sample and factorise a `Gram`, in passes over the design.

        The constants are rough relative times. They decide only how often L-BFGS asks for one.
        """
        n_rows, n_numbers, root = design.n_rows, design.columns.n_numbers, design.tiles[0].rows
        n_sampled = min(n_rows, self.draws_per_column(n_rows) * len(self.crossed))
        sampling = n_sampled * (50 + n_numbers**2 / 40 + len(self.categories) * (n_numbers + 5))
        factorising = len(self.core) ** 2 * (len(self.crossed) + 200) / 30
        one_pass = n_rows * (12 + len(root.number_columns) + len(root.categories)) + 200_000
        return 1 + (sampling + factorising) / one_pass


@dataclass(frozen=True)
class Gram:
    """The blocks of G ≈ Xᵀ H X that a layout keeps."""

    layout: GramLayout
    crossed: Floats  # A above B, of shape (n_crossed, n_core)
    diagonal: Floats  # shape (n_columns,)

    @classmethod
    def from_sample(
        cls,
        design: DesignMatrix,
        layout: GramLayout,
        curvature: Callable[[Chunk], Floats],
        ridge: Floats,
        diagonal: Floats | None = None,
    ) -> Self:
        """Estimate G in two passes. `curvature` returns the h_i of a tile's rows.

        The first pass finds the diagonal. The second draws row i with a chance in proportion to
        h_i Σ_j x_ij² / (G_jj + ridge_j), which is its leverage if G is diagonal, and divides its
        weight by that chance. So a rare level or an outlier is not missed, and a row with no
        curvature is not drawn. If the design's rows are a sample, give the whole join's `diagonal`.
        """
        columns, crossed = design.columns, layout.crossed
        n_numbers, n_core = columns.n_numbers, len(layout.core)
        current_budget().require(
            _ENTRY_BYTES * len(crossed) * n_core,
            f"the solver's matrix for {len(crossed):,} columns",
            "use fewer features or classes",
        )
        _, sums = design.transposed_product(
            lambda tile: (0, curvature(tile)[:, None]), width=1, squares=True
        )
        diagonal_of_rows = sums.sums_of_squares()

        # The leverages are the scores of a linear model in the squared columns.
        draws = min(layout.draws_per_column(design.n_rows), 1e50)  # finite, as 0 × inf is NaN
        rates = np.zeros(columns.size)
        rates[crossed] = draws / (diagonal_of_rows + ridge + 1e-200)[crossed]
        rates_of_squares = rates[:n_numbers].copy()
        rates[1:n_numbers] = 0
        leverages = design.lookup_table(rates[:, None], rates_of_squares)
        position_in_crossed = np.zeros(columns.size, np.int64)
        position_in_crossed[crossed] = np.arange(len(crossed))

        def add_sample(state: tuple[Floats, Floats], tile: Chunk) -> None:
            products, squares = state
            weights = curvature(tile)
            chances = np.minimum(weights * design.scores(tile.rows, leverages)[:, 0], 1)
            rows = systematic_sample(chances, tile.rows.size * _GOLDEN_RATIO % 1)
            weights = weights.take(rows) / chances.take(rows)
            numbers, levels = _materialise(tile, rows, columns, layout)
            positions = position_in_crossed.take(levels)
            add_level_products(products, squares, positions, numbers, weights)
            numbers *= np.sqrt(weights)[:, None]
            products[:n_numbers, :n_numbers] += numbers.T @ numbers

        (products, squares), *other_threads = design.reduce(
            add_sample, lambda: (np.zeros((len(crossed), n_core)), np.zeros(len(crossed)))
        )
        for other_products, other_squares in other_threads:
            products += other_products
            squares += other_squares
        products[:n_numbers, n_numbers:] = products[n_numbers:n_core, :n_numbers].T
        squares[:n_numbers] = products.diagonal()[:n_numbers]

        if diagonal is None:
            diagonal = diagonal_of_rows
        # Where the sample stands for a column, its own diagonal keeps collinear columns collinear.
        diagonal[crossed] = np.where(squares > diagonal[crossed] / 4, squares, diagonal[crossed])
        return cls(layout, products, diagonal)

    @classmethod
    def from_matrix(cls, layout: GramLayout, matrix: csr_array) -> Self:
        """Take the blocks from a Gram matrix that is already known in full."""
        return cls(layout, matrix[layout.crossed][:, layout.core].toarray(), matrix.diagonal())

    @cached_property
    def without_intercept(self) -> "Gram":
        """The same matrix, with the intercept's products with other columns set to 0."""
        crossed = self.crossed.copy()
        crossed[0] = crossed[:, 0] = 0
        return Gram(self.layout, crossed, self.diagonal)

    def quadratic_form(self, vectors: Floats) -> Floats:
        """Return Vᵀ G V, of shape (k, k), for V of shape (n_columns, k)."""
        core, largest = self.layout.core, self.layout.largest
        products = vectors * self.diagonal[:, None]
        products[core] = self.crossed.T @ vectors[self.layout.crossed]
        products[largest] += self.crossed[len(core) :] @ vectors[core]
        return vectors.T @ products

    def inverse(self, ridge: Floats, scale: float = 1) -> InverseHessian:
        """Factorise `scale` · G + diag(`ridge`), and return a function that applies its inverse."""
        core, largest = self.layout.core, self.layout.largest
        diagonal = scale * self.diagonal
        typical = np.median(diagonal[core]) or diagonal.max() or 1
        diagonal += ridge + _DAMPING * (diagonal + typical)

        coupling = self.crossed[len(core) :]  # B
        complement = scale * self.crossed[: len(core)]
        np.fill_diagonal(complement, diagonal[core])
        half = coupling * (scale / np.sqrt(diagonal[largest]))[:, None]  # D^-½ B
        complement -= half.T @ half
        cholesky, damping = None, _DAMPING
        while cholesky is None:
            try:
                cholesky = linalg.cho_factor(complement)
            except linalg.LinAlgError:  # rounding has left it not quite positive definite
                damping *= 100
                complement += np.diag(damping * diagonal[core])

        def solve(gradient: Floats) -> Floats:
            step = gradient / diagonal[:, None]
            remainder = gradient[core] - scale * (coupling.T @ step[largest])
            step[core] = linalg.cho_solve(cholesky, remainder, check_finite=False)
            step[largest] -= coupling @ (scale * step[core]) / diagonal[largest, None]
            return step

        return solve


def _materialise(
    tile: Chunk, rows: Codes, columns: DesignColumns, layout: GramLayout
) -> tuple[Floats, Ints]:
    """Return some rows of the join: their standardised numbers, and the columns of their levels.

    The shapes are (n_rows, n_numbers), and (n_rows, len(layout.categories)).
    """
    numbers = np.zeros((len(rows), columns.n_numbers))
    numbers[:, 0] = columns.fit_intercept
    levels = np.empty((len(rows), len(layout.categories)), np.int64)
    for relation, reached in tile.rows.reach(rows):
        assert reached is not None
        if relation.number_columns:
            indices = list(relation.number_columns)
            standardisation = columns.standardisation.take(indices, axis=1)
            values = standardised(relation.numbers.take(reached, axis=0), standardisation)
            if indices == list(range(indices[0], indices[-1] + 1)):
                numbers[:, indices[0] : indices[-1] + 1] = values  # several times faster
            else:
                numbers[:, indices] = values
        for codes, category in zip(relation.codes.T, relation.categories, strict=True):
            if category in layout.categories:
                position = layout.categories.index(category)
                levels[:, position] = codes[reached] + columns.offsets[category]
    return numbers, levels
