"""Place some hundreds of vectors on a plane, by exact t-SNE (van der Maaten and Hinton, 2008).

t-SNE turns the distances between n vectors into affinities P, of shape (n, n), which sum to 1.
Points y in the plane have affinities Q = W / ΣW, where Wᵢⱼ = 1 / (1 + |yᵢ − yⱼ|²). Gradient descent
then minimises KL(P ‖ Q), whose gradient for yᵢ is 4 Σⱼ (Pᵢⱼ − Qᵢⱼ) Wᵢⱼ (yᵢ − yⱼ).
"""

import numpy as np
from numpy.typing import NDArray

Floats32 = NDArray[np.float32]

_PERPLEXITY = 20  # about the number of neighbours that each vector is drawn to
_BISECTIONS = 9
_STEPS = 250
_MOMENTUM = 0.8
# In the first steps P is multiplied, so that clusters form before they are spaced out.
_EARLY_STEPS, _EXAGGERATION = 60, 8


def layout(directions: Floats32) -> Floats32:
    """Return points of shape (n, 2) in the unit square, for unit vectors of shape (n, dim)."""
    count = len(directions)
    centred = directions - directions.mean(axis=0)
    points = np.zeros((count, 2), np.float32)
    principal_components = np.linalg.svd(centred, full_matrices=False)[0][:, :2]
    points[:, : principal_components.shape[1]] = principal_components * 1e-2
    if count > 3:
        squared_distances = 2 - 2 * directions @ directions.T
        _minimise_divergence(points, _affinities(squared_distances))
    points -= (points.max(axis=0) + points.min(axis=0)) / 2
    points /= np.maximum(np.ptp(points, axis=0), 1e-9)
    return points + np.float32(0.5)


def _affinities(distances: Floats32) -> Floats32:
    """Return P, from squared distances, which are overwritten.

    Row i is a Gaussian about vector i. Its precision is found by bisection, so that every row has
    the same entropy.
    """
    count = len(distances)
    np.fill_diagonal(distances, 1e4)  # no vector is its own neighbour
    distances -= distances.min(axis=1, keepdims=True)
    target_entropy = np.log(min(_PERPLEXITY, count / 3))
    log_precisions = np.full((count, 1), 4, np.float32)
    for bisection in range(_BISECTIONS):
        exponents = np.minimum(distances * np.exp(log_precisions), 60)
        probabilities = np.exp(-exponents)
        totals = probabilities.sum(axis=1, keepdims=True)
        probabilities /= totals
        entropy = np.log(totals) + (probabilities * exponents).sum(axis=1, keepdims=True)
        log_precisions += np.sign(entropy - target_entropy) * 4 / 2**bisection
    return np.asarray((probabilities + probabilities.T) / (2 * count))


def _minimise_divergence(points: Floats32, affinities: Floats32) -> None:
    """Move the points in place, by gradient descent with momentum."""
    count = len(points)
    velocity, ones = np.zeros_like(points), np.ones((count, 1), np.float32)
    kernel, forces = np.empty_like(affinities), np.empty_like(affinities)
    for step in range(_STEPS):
        exaggeration = _EXAGGERATION if step < _EARLY_STEPS else 1
        # One matrix product gives 1 + |yᵢ|² + |yⱼ|² − 2 yᵢ·yⱼ, which is 1 / W.
        squares = (points**2).sum(axis=1, keepdims=True)
        left = np.hstack([points, squares + 1, ones])
        right = np.hstack([-2 * points, ones, squares])
        np.reciprocal(np.matmul(left, right.T, out=kernel), out=kernel)
        # The forces are (P − Q / exaggeration) W. The diagonal of W, all ones, is no part of Q.
        np.multiply(kernel, -1 / (exaggeration * (kernel.sum() - count)), out=forces)
        forces += affinities
        forces *= kernel
        sums = forces @ np.hstack([points, ones])
        velocity = _MOMENTUM * velocity + count * (sums[:, :2] - sums[:, 2:] * points)
        points += velocity
