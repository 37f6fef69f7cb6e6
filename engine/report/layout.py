"""Placing some hundreds of vectors on a plane, by exact t-SNE (van der Maaten and Hinton, 2008)."""

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float32]

_PERPLEXITY = 20
_STEPS, _EARLY_STEPS, _EXAGGERATION = 250, 60, 8


def layout(directions: Points) -> Points:
    """Points in the unit square, for rows of length 1."""
    count = len(directions)
    centred = directions - directions.mean(axis=0)
    points = np.zeros((count, 2), np.float32)
    leading = np.linalg.svd(centred, full_matrices=False)[0][:, :2]
    points[:, : leading.shape[1]] = leading * 1e-2
    if count > 3:
        _descend(points, _affinities(2 - 2 * directions @ directions.T))
    points -= (points.max(axis=0) + points.min(axis=0)) / 2
    points /= np.maximum(np.ptp(points, axis=0), 1e-9)
    return points + np.float32(0.5)


def _affinities(distances: Points) -> Points:
    """Each row's bandwidth is found by bisection, so that it sees as many neighbours as another."""
    count = len(distances)
    np.fill_diagonal(distances, 1e4)
    distances -= distances.min(axis=1, keepdims=True)
    entropy, powers = np.log(min(_PERPLEXITY, count / 3)), np.full((count, 1), 4, np.float32)
    for halving in range(9):
        exponents = np.minimum(distances * np.exp(powers), 60)
        shares = np.exp(-exponents)
        totals = shares.sum(axis=1, keepdims=True)
        shares /= totals
        found = np.log(totals) + (shares * exponents).sum(axis=1, keepdims=True)
        powers += np.sign(found - entropy) * 4 / 2**halving
    return np.asarray((shares + shares.T) / (2 * count))


def _descend(points: Points, affinities: Points) -> None:
    count = len(points)
    velocity, ones = np.zeros_like(points), np.ones((count, 1), np.float32)
    nearness, forces = np.empty_like(affinities), np.empty_like(affinities)
    for step in range(_STEPS):
        pull = _EXAGGERATION if step < _EARLY_STEPS else 1
        squares = (points**2).sum(axis=1, keepdims=True)
        left, right = (
            np.hstack([points, squares + 1, ones]),
            np.hstack([-2 * points, ones, squares]),
        )
        np.reciprocal(np.matmul(left, right.T, out=nearness), out=nearness)
        np.multiply(nearness, -1 / (pull * (nearness.sum() - count)), out=forces)
        forces += affinities
        forces *= nearness
        sums = forces @ np.hstack([points, ones])
        velocity = 0.8 * velocity + count * (sums[:, :2] - sums[:, 2:] * points)
        points += velocity
