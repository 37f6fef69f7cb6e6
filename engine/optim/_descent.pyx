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
    double[::1] gradient,
    int sweeps,
):
    """Descend on ½θᵀ(G − mmᵀ)θ − bᵀθ + Σ tⱼ|θⱼ|, in place. G − mmᵀ has a unit diagonal.

    G is given in CSR form by `values`, `columns` and `starts`. m is `means`, t is `thresholds`,
    and `gradient` holds the gradient of the smooth terms. The rank-one part of each change in it
    is gathered in `drift`, so that a step touches only one sparse row.
    """
    cdef Py_ssize_t j, k, size = weights.shape[0]
    cdef double drift = 0, updated, step
    with nogil:
        for _ in range(sweeps):
            for j in range(size):
                updated = weights[j] - gradient[j] + means[j] * drift
                if fabs(updated) > thresholds[j]:  # soft thresholding
                    updated -= copysign(thresholds[j], updated)
                else:
                    updated = 0
                step = updated - weights[j]
                if step != 0:
                    weights[j] = updated
                    drift += means[j] * step
                    for k in range(starts[j], starts[j + 1]):
                        gradient[columns[k]] += step * values[k]
        for j in range(size):
            gradient[j] -= means[j] * drift
