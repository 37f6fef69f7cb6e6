"""Compute initial vectors from the leading eigenvectors of the normalised adjacency matrix.

That matrix is N = S A S, of shape (V, V). A holds the edge weights, and S is diagonal with
(strength + τ)^-½ for each vertex, where its strength is the total weight of its edges, and τ is a
small share of the mean strength.
"""

from collections.abc import Callable

import numpy as np

from joinfit.graph.adjacency import Adjacency, Float32Array, Graph
from joinfit.graph.links import row_lengths

ROUNDS = 4
_DEGREE = 4  # of the Chebyshev filter in each round; even, and low enough for float32
_EXTRA_EIGENVECTORS = 32  # eigenvectors beyond those wanted, which speed the others' convergence
_REGULARISER = 0.15  # of the mean degree, added to each, or dangling trees would lead the spectrum


def spectral_start(
    graph: Adjacency, dim: int, seed: int, advance: Callable[[int], None] = lambda rounds: None
) -> Float32Array:
    """Return initial vectors of shape (V, dim), in O(V + E) time and memory.

    Column j is N's jth eigenvector, scaled by its eigenvalue to the power 1.5. Each row is then
    scaled to length 1, except that a vertex with no edge gets zeros.
    """
    graph = graph.undirected
    values, vectors = leading_eigenpairs(graph, dim + _EXTRA_EIGENVECTORS, seed, advance)
    kept = min(dim, len(values))
    # The first eigenvector says little but degree, so it must not outweigh the rest.
    weights = np.clip(values[:kept], 0, max(values[1], values[0] / 2)) ** 1.5
    start = np.zeros((graph.size, dim), np.float32)
    np.multiply(vectors[:, :kept], weights, out=start[:, :kept])
    start[graph.degrees == 0] = 0
    start /= row_lengths(start)[:, None]
    return start


def spectral_bytes(graph: Adjacency, dim: int) -> int:
    """Estimate the peak memory of `spectral_start`."""
    entries = 2 * graph.edge_count if isinstance(graph, Graph) else 0
    return 16 * graph.size * (dim + _EXTRA_EIGENVECTORS) + 12 * entries


def leading_eigenpairs(
    graph: Adjacency, count: int, seed: int, advance: Callable[[int], None] = lambda rounds: None
) -> tuple[Float32Array, Float32Array]:
    """Approximate N's `count` largest eigenvalues, in falling order, and their eigenvectors.

    This is Chebyshev-filtered subspace iteration on a random basis of shape (V, count). Each round
    multiplies the basis by a polynomial in N that is small on the unwanted part of the spectrum,
    and then takes the best eigenvectors within its span.
    """
    multiply = _normalised_adjacency(graph)
    if graph.size <= 3 * count:
        values, basis = np.linalg.eigh(multiply(np.eye(graph.size, dtype=np.float32)))
        advance(ROUNDS)
        return values[::-1][:count], basis[:, ::-1][:, :count]

    basis = np.random.default_rng(seed).random((graph.size, count), np.float32)
    basis -= 0.5
    low, high = -1.0, 0.0  # the part of the spectrum to damp
    for _ in range(ROUNDS):
        centre, radius = (low + high) / 2, (high - low) / 2
        previous = None
        for _ in range(_DEGREE):
            following = multiply(basis)
            following -= centre * basis
            # Chebyshev's recurrence: T₁(x) = x, and then Tₖ₊₁(x) = 2x Tₖ(x) − Tₖ₋₁(x).
            following *= (1 if previous is None else 2) / radius
            if previous is not None:
                following -= previous
            previous, basis = basis, following
            advance(0)
        del previous, following
        values, basis = _ritz_pairs(basis, multiply)
        # No eigenvalue of a matrix without negative entries lies below minus the largest.
        low, high = -1.05 * float(values[0]), max(float(values[-1]), 0.0)
        advance(1)
    return values, basis


def _ritz_pairs(
    basis: Float32Array, multiply: Callable[[Float32Array], Float32Array]
) -> tuple[Float32Array, Float32Array]:
    """Return the best eigenpairs within the span of `basis`, by the Rayleigh-Ritz method."""
    gram = (basis.T @ basis).astype(np.float64)
    scales = np.diag(gram) ** -0.5
    lengths, axes = np.linalg.eigh(gram * np.outer(scales, scales))
    whiten = scales[:, None] * axes / np.sqrt(np.maximum(lengths, 1e-6 * lengths[-1]))
    basis = basis @ whiten.astype(np.float32)
    values, rotation = np.linalg.eigh(basis.T @ multiply(basis))
    return values[::-1], basis @ np.ascontiguousarray(rotation[:, ::-1])


def _normalised_adjacency(graph: Adjacency) -> Callable[[Float32Array], Float32Array]:
    scales = ((graph.strengths + _REGULARISER * graph.strengths.mean()) ** -0.5).astype(np.float32)
    return graph.multiplier(scales)
