"""Where the vectors begin."""

from typing import NamedTuple

import numpy as np

from joinfit.graph.adjacency import Adjacency, Floats, Ints
from joinfit.graph.links import row_lengths

SPECTRAL_LENGTH = 2.5  # two equal vectors of this length have a logit of about 6
_SPREAD_ROUNDS = 8


class Known(NamedTuple):
    """Vectors from a stored model, and the rows that they are now."""

    rows: Ints
    vectors: Floats


def random_start(size: int, dim: int, deviation: float, seed: int) -> Floats:
    start = np.random.default_rng([seed, 3]).standard_normal((size, dim), np.float32)
    start *= deviation
    return start


def spread(graph: Adjacency, start: Floats, known: Ints) -> None:
    """Point each other vertex the way of its nearest known neighbours, at their usual length."""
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
