"""Make initial vectors that are random, or that come from a stored model. See also `spectral`."""

from typing import NamedTuple

import numpy as np

from joinfit.graph.adjacency import Adjacency, Float32Array, Int32Array
from joinfit.graph.links import row_lengths

SPECTRAL_LENGTH = 2.5  # two equal vectors of this length have a logit of about 6
_SPREAD_ROUNDS = 8


class Known(NamedTuple):
    """The vectors that a warm start takes from a stored model, and their rows in the new table."""

    rows: Int32Array
    vectors: Float32Array


def random_start(size: int, dim: int, deviation: float, seed: int) -> Float32Array:
    """Return independent normal numbers of shape (size, dim)."""
    start = np.random.default_rng([seed, 3]).standard_normal((size, dim), np.float32)
    start *= deviation
    return start


def spread(graph: Adjacency, start: Float32Array, known: Int32Array) -> None:
    """Give the vertices that are not `known` a start near their neighbours, in place.

    In each round, a vertex next to ones that have a vector takes the direction of their sum, at the
    median length of the known vectors. A vertex that no round reaches keeps its row of `start`.
    """
    graph = graph.undirected
    length = np.median(row_lengths(start)[known])
    placed = np.zeros(graph.size, bool)
    placed[known] = True
    multiply = graph.multiplier()
    for _ in range(_SPREAD_ROUNDS):
        if placed.all():
            return
        sums = multiply(start * placed[:, None])
        reached = ~placed & sums.any(axis=1)
        if not reached.any():
            return
        start[reached] = sums[reached] * (length / row_lengths(sums[reached]))[:, None]
        placed |= reached
