"""Compute Uᵀ diag(w) V for two feature blocks, by the cheapest of several routes.

A *feature block* is a matrix of some features (see `join/feature_blocks.py`). U has p columns, V
has q, and w weighs the joined rows.

Either block may be read through an index, as a million sales refer to a hundred *stored rows* of
shops. Expanding such a block to a row for each joined row would cost rows × p × q. It is cheaper to
add up V's weighted rows for each stored row of U first, and to multiply afterwards, which costs
rows × q + stored rows × p × q.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from joinfit.engine.arrays import Floats
from joinfit.engine.join.feature_blocks import (
    DenseBlock,
    FeatureBlock,
    IndexedBlocks,
    MixtureBlock,
    OneHotBlock,
    dense_row_cost,
)
from joinfit.engine.join.node_rows import NodeRows

Matrix = Floats | coo_array

# In the units of a block's `row_cost`.
_SPARSE_ROW_COST = 5
_MIXTURE_SLOWDOWN = 10  # of a product of sparse matrices, against listing pairs of codes


class _Route(NamedTuple):
    cost: float
    compute: Callable[[], Matrix]
    transposed: bool = False


class BlockProducts:
    """Products over one set of weighted rows, which share their partial sums."""

    def __init__(self, rows: int, weights: Floats | None) -> None:
        self._rows = rows
        self._weights = weights
        # A block's weighted rows, added up for each stored row behind an index.
        self._sums_by_index: dict[tuple[IndexedBlocks, FeatureBlock], Floats] = {}

    def product(
        self, u_rows: IndexedBlocks, u: FeatureBlock, v_rows: IndexedBlocks, v: FeatureBlock
    ) -> Matrix:
        """Return the (u.width, v.width) sums, for block `u` of `u_rows` and `v` of `v_rows`."""
        has_index = u_rows.index is not None or v_rows.index is not None
        if isinstance(u, DenseBlock) and isinstance(v, DenseBlock) and not has_index:
            weighted = v.data if self._weights is None else v.data * self._weights[:, None]
            return u.data.T @ weighted
        if u is v and isinstance(u, OneHotBlock):
            counts = np.bincount(u_rows.codes(u), self._weights, u.width)
            seen = np.flatnonzero(counts)
            return coo_array((counts[seen], (seen, seen)), (u.width, u.width), float)
        routes = self._scatter_routes(u_rows, u, v_rows, v, transposed=False)
        routes += self._scatter_routes(v_rows, v, u_rows, u, transposed=True)
        if not isinstance(u, DenseBlock) and not isinstance(v, DenseBlock):
            cost: float = self._rows * _SPARSE_ROW_COST
            if isinstance(u, MixtureBlock) or isinstance(v, MixtureBlock):
                cost *= _MIXTURE_SLOWDOWN * u.row_cost * v.row_cost
            routes.append(_Route(cost, lambda: self._sparse_product(u_rows, u, v_rows, v)))
        best = min(routes, key=lambda route: route.cost)
        return best.compute().T if best.transposed else best.compute()

    def _scatter_routes(
        self,
        u_rows: IndexedBlocks,
        u: FeatureBlock,
        v_rows: IndexedBlocks,
        v: FeatureBlock,
        transposed: bool,
    ) -> list[_Route]:
        """Return the routes that add up `v` for each stored row of `u`, or for each level of it."""
        if isinstance(v, MixtureBlock):
            return []
        routes = []
        index, sums = u_rows.index, self._sums_by_index
        if index is not None:

            def by_stored_row() -> Matrix:
                if (u_rows, v) not in sums:
                    sums[u_rows, v] = v.scatter(index, u_rows.size, self._weights, v_rows.index)
                return u.contract(sums[u_rows, v])

            cost = u_rows.size * u.row_cost * dense_row_cost(v.width)
            if (u_rows, v) not in sums:
                # All the blocks behind this index will share the cost of adding up.
                cost += (self._rows * v.row_cost + u_rows.size * v.width) / len(u_rows.blocks)
            routes.append(_Route(cost, by_stored_row, transposed))
        if isinstance(u, OneHotBlock):

            def by_level() -> Matrix:
                return v.scatter(u_rows.codes(u), u.width, self._weights, v_rows.index)

            row_cost = v.row_cost if index is None else v.row_cost + 1
            routes.append(_Route(self._rows * row_cost + u.width * v.width, by_level, transposed))
        return routes

    def _sparse_product(
        self, u_rows: IndexedBlocks, u: FeatureBlock, v_rows: IndexedBlocks, v: FeatureBlock
    ) -> Matrix:
        weights = np.ones(self._rows) if self._weights is None else self._weights
        if isinstance(u, OneHotBlock) and isinstance(v, OneHotBlock):
            return coo_array((weights, (u_rows.codes(u), v_rows.codes(v))), (u.width, v.width))
        identity = np.arange(self._rows)
        u_index = identity if u_rows.index is None else u_rows.index
        v_index = identity if v_rows.index is None else v_rows.index
        pair_weights = csr_array((weights, (u_index, v_index)), shape=(u_rows.size, v_rows.size))
        return coo_array(u.matrix().T @ (pair_weights @ v.matrix()))


def summed_products(
    rows: NodeRows, weights: Floats | None, u: FeatureBlock, v: FeatureBlock
) -> Floats:
    """Return Uᵀ diag(w) V from the sums of products that PostgreSQL made within each group."""
    assert weights is not None
    assert rows.count is not None
    sums = (weights / rows.count) @ rows.products[u.name, v.name]
    if u is not v:
        return sums.reshape(u.width, v.width)
    upper = np.zeros((u.width, u.width))
    upper[np.triu_indices(u.width)] = sums
    return upper + np.triu(upper, 1).T
