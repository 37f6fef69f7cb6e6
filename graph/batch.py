"""The batch of subgraphs that a sampler yields, and that a loss is computed on.

A *pair* is two vertices that the loss scores: a sampled edge, or a sampled non-edge, which is
called a *negative*.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from joinfit.graph import _kernels


class Bags(NamedTuple):
    """Lists of row numbers, end to end: bag i is `members[offsets[i] : offsets[i + 1]]`."""

    offsets: Tensor  # int64
    members: Tensor  # int32

    @classmethod
    def of(cls, offsets: NDArray[Any], members: NDArray[Any]) -> Self:
        """Wrap two NumPy arrays, converting them only if their types are not the kernels'."""
        return cls(
            torch.from_numpy(offsets.astype(np.int64, copy=False)),
            torch.from_numpy(members.astype(np.int32, copy=False)),
        )


class Batch(NamedTuple):
    """Several sampled subgraphs, merged into n distinct vertices and m pairs of them.

    A loss usually needs only `pairs` and `weights`. `partners` and `pair_of` list the same pairs by
    vertex, for computing the gradient.
    """

    vertices: Tensor  # (n,) numbers in the graph
    draws: Tensor  # (n,) how many of the subgraphs hold each vertex; 0 if only negatives do
    pairs: Tensor  # (m, 2) positions in `vertices`
    weights: Tensor  # (m,) above zero for an edge, and below zero for a non-edge
    partners: Bags  # for each vertex, the other end of each pair that it is in
    pair_of: Tensor  # (2m,) for each of `partners.members`, its row in `pairs`

    @classmethod
    def of(
        cls,
        vertices: NDArray[np.int32],
        draws: NDArray[np.int32],
        pairs: NDArray[np.int32],
        weights: NDArray[np.float32],
    ) -> Self:
        """Make a batch from a sampler's arrays, and list its pairs by vertex."""
        # Listing pairs by vertex lets each row of a gradient have one writer, on any device.
        offsets, partners, pair_of = _kernels.list_partners(pairs.ravel(), len(vertices))
        return cls(
            torch.from_numpy(vertices),
            torch.from_numpy(draws),
            torch.from_numpy(pairs),
            torch.from_numpy(weights),
            Bags.of(offsets, partners),
            torch.from_numpy(pair_of),
        )
