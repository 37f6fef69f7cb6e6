"""The weighted sum over rows of one block times another, by the cheapest route."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array

from joinfit.engine.arrays import Floats
from joinfit.engine.join.feature_blocks import (
    DenseBlock,
    FeatureBlock,
    IndexedBlocks,
    MixtureBlock,
    OneHotBlock,
)

Matrix = Floats | coo_array
_SPARSE_WORK = 5  # for each row, in the units of FeatureBlock.work


class Crossing:
    """Products over one set of weighted rows, which share their partial sums."""

    def __init__(self, rows: int, weights: Floats | None) -> None:
        self._rows = rows
        self._weights = weights
        self._partial: dict[tuple[IndexedBlocks, FeatureBlock], Floats] = {}

    def product(
        self, a: IndexedBlocks, u: FeatureBlock, b: IndexedBlocks, v: FeatureBlock
    ) -> Matrix:
        """The sum of weight × uᵀv, for `u` of side `a` and `v` of side `b`."""
        if (
            isinstance(u, DenseBlock)
            and isinstance(v, DenseBlock)
            and a.index is None
            and b.index is None
        ):
            weighted = v.data if self._weights is None else v.data * self._weights[:, None]
            return u.data.T @ weighted
        if u is v and isinstance(u, OneHotBlock):
            return diags_array(
                np.bincount(a.codes(u), self._weights, u.width), dtype=float, format="coo"
            )
        routes = [(cost, route, False) for cost, route in self._routes(a, u, b, v)]
        routes += [(cost, route, True) for cost, route in self._routes(b, v, a, u)]
        if not (isinstance(u, DenseBlock) or isinstance(v, DenseBlock)):
            mixed = isinstance(u, MixtureBlock) or isinstance(v, MixtureBlock)
            cost = self._rows * _SPARSE_WORK * (10 * u.work * v.work if mixed else 1)
            routes.append((cost, lambda: self._sparse(a, u, b, v), False))
        _, route, transposed = min(routes, key=lambda each: each[0])
        return route().T if transposed else route()

    def _routes(
        self, a: IndexedBlocks, u: FeatureBlock, b: IndexedBlocks, v: FeatureBlock
    ) -> list[tuple[float, Callable[[], Matrix]]]:
        """The ways to add `v` up for each of something of `u`'s, with their costs."""
        if isinstance(v, MixtureBlock):
            return []
        routes: list[tuple[float, Callable[[], Matrix]]] = []
        if (index := a.index) is not None:

            def by_key() -> Matrix:
                if (a, v) not in self._partial:
                    self._partial[a, v] = v.scatter(index, a.size, self._weights, b.index)
                return u.contract(self._partial[a, v])

            adding = (self._rows * v.work + a.size * v.width) / len(a.blocks)
            contracting = a.size * u.work * (0.7 + 0.3 * v.width)
            routes.append((contracting + adding * ((a, v) not in self._partial), by_key))
        if isinstance(u, OneHotBlock):

            def by_level() -> Matrix:
                return v.scatter(a.codes(u), u.width, self._weights, b.index)

            routes.append(
                (self._rows * (v.work + (a.index is not None)) + u.width * v.width, by_level)
            )
        return routes

    def _sparse(
        self, a: IndexedBlocks, u: FeatureBlock, b: IndexedBlocks, v: FeatureBlock
    ) -> Matrix:
        weights = np.ones(self._rows) if self._weights is None else self._weights
        if isinstance(u, OneHotBlock) and isinstance(v, OneHotBlock):
            return coo_array((weights, (a.codes(u), b.codes(v))), shape=(u.width, v.width))
        every = np.arange(self._rows)
        places = (every if a.index is None else a.index, every if b.index is None else b.index)
        link = csr_array((weights, places), shape=(a.size, b.size))
        return coo_array(u.matrix().T @ (link @ v.matrix()))
