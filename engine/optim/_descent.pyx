"""Coordinate descent for the lasso, on a sparse Gram matrix."""

from libc.math cimport copysign, fabs
from libc.stdint cimport int64_t


def sweep(
    const double[::1] values,
    const int64_t[::1] columns,
    const int64_t[::1] starts,
    const double[::1] means,
    const double[::1] thresholds,
    double[::1] weights,
    double[::1] slopes,
    int sweeps,
):
    """Descend on ½θᵀ(G − mmᵀ)θ − bᵀθ + Σ tⱼ|θⱼ|, in place. G − mmᵀ has a unit diagonal.

    G is in CSR form, and `slopes` holds the gradient of the smooth terms. The rank-one part of
    each change in it is gathered in `drift`, so that a step touches only one sparse row.
    """
    cdef Py_ssize_t j, k, size = weights.shape[0]
    cdef double drift = 0, free, step
    with nogil:
        for _ in range(sweeps):
            for j in range(size):
                free = weights[j] - slopes[j] + means[j] * drift
                free = free - copysign(thresholds[j], free) if fabs(free) > thresholds[j] else 0
                step = free - weights[j]
                if step != 0:
                    weights[j] = free
                    drift += means[j] * step
                    for k in range(starts[j], starts[j + 1]):
                        slopes[columns[k]] += step * values[k]
        for j in range(size):
            slopes[j] -= means[j] * drift
