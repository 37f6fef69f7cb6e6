"""Choosing the factors that a factorisation machine starts from.

The *factors* V have a row for each column, which is that column's latent vector.

At the best linear model, with V = 0, the objective is at a saddle point. Near it, the loss changes
by ½ trace(Vᵀ M V), where M_jk is the mean of residual · x_j x_k for j ≠ k, and M_jj = 0. So the
steepest ways down are M's lowest eigenvectors, and the factors start along those.
"""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from joinfit.engine.arrays import Floats
from joinfit.engine.models.factorization.objective import MachineObjective
from joinfit.engine.optim.lbfgs import Minimum

_KRYLOV_BLOCKS = 6
_NOISE = 0.03  # the length of the random vector that is added to each eigenvector
_INITIAL_SIZE = 0.2  # about the size of the pairs' first predictions, as a share of the RMSE


class SpectralStart(NamedTuple):
    """Weights to start from, and the least penalty on the factors that keeps them all at 0."""

    weights: Floats
    max_penalty: float


def spectral_start(objective: MachineObjective, linear: Minimum, seed: int) -> SpectralStart:
    """Add factors to the weights of a `linear` fit."""
    rank, gram = objective.rank, objective.gram
    rmse = np.sqrt(2 * linear.value)
    epsilon = 1e-6 * np.sqrt(rmse) or 1e-6
    used = np.flatnonzero(gram.diagonal[1:]) + 1  # the columns that are not 0 in every row

    def times_m(vectors: Floats) -> Floats:
        """Multiply by M, which is never formed: at tiny factors V, the gradient by them is M V."""
        weights = np.pad(linear.weights, ((0, 0), (0, vectors.shape[1])))
        weights[used, 1:] = epsilon * vectors
        _, gradient = objective.loss.evaluate(weights)
        return gradient[used, 1:] / epsilon

    start = np.pad(linear.weights, ((0, 0), (0, rank)))
    if len(used) < 2:  # there is no pair
        return SpectralStart(start, 0)
    random = np.random.default_rng(seed)
    eigenvalues, eigenvectors = _lowest_eigenpairs(times_m, random.normal(size=(len(used), rank)))
    factors = start[:, 1:]
    factors[used, : len(eigenvalues)] = eigenvectors
    # Without noise, a symmetry of the data would be one of the start, and no step would break it.
    factors[used] += random.normal(size=(len(used), rank)) * _NOISE / np.sqrt(len(used))
    sizes = gram.quadratic_form(factors).diagonal() + gram.diagonal @ factors**2
    factors *= np.sqrt(_INITIAL_SIZE * rmse / np.sqrt(rank) / sizes)

    unit_penalties = objective.loss.columns.penalty_scales[used, 0] @ eigenvectors**2
    return SpectralStart(start, max(float(np.max(-eigenvalues / unit_penalties)), 0))


def _lowest_eigenpairs(
    multiply: Callable[[Floats], Floats], start: Floats
) -> tuple[Floats, Floats]:
    """Roughly find a symmetric map's lowest eigenpairs, one for each column of `start`.

    This is the Rayleigh-Ritz method on a block Krylov space, so it takes a fixed, small number of
    products. Each of those is a pass over the data.
    """
    size, count = start.shape
    if size <= count * _KRYLOV_BLOCKS:  # the whole space is no larger
        blocks = np.array_split(np.eye(size), ceil(size / count), axis=1)
        products = [multiply(block) for block in blocks]
    else:
        blocks, products = [], []
        for _ in range(_KRYLOV_BLOCKS):
            block: NDArray[np.floating] = products[-1] if products else start
            for _ in range(2):  # one round may leave only rounding error, which is not orthogonal
                for earlier in blocks:
                    block = block - earlier @ (earlier.T @ block)
                block = linalg.qr(block, mode="economic", check_finite=False)[0]
            blocks.append(np.asarray(block, np.float64))
            products.append(multiply(blocks[-1]))
    basis = np.hstack(blocks)
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ np.hstack(products))
    return eigenvalues[:count], basis @ eigenvectors[:, :count]
