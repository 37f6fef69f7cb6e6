"""The loop of naive Bayes that sums numbers by class. It checks no index, as its caller has."""

import numpy as np

from libc.stdint cimport int64_t


def sum_by_class(
    double[:, ::1] shifts,
    const double[:, ::1] numbers,
    const int64_t[::1] rows,
    const int64_t[::1] labels,
    const double[::1] weights,
):
    """Return the weight, the sum and the sum of squares of `numbers[rows]` − `shifts[labels]`.

    The result has shape (3, n_classes, n_numbers), and leaves out NULLs, which are NaN. `labels`
    and `weights` have an entry for each of `rows`, and `weights` may be None, for all ones.

    Each class has its own shift, as it may be narrow and far from the others. A shift that is NaN
    is set, in place, to the first value that is met.
    """
    cdef double[:, :, ::1] sums = np.zeros((3, shifts.shape[0], shifts.shape[1]))
    cdef Py_ssize_t i, j, label
    cdef bint weighted = weights is not None
    cdef double weight, value
    with nogil:
        for i in range(rows.shape[0]):
            label, weight = labels[i], weights[i] if weighted else 1
            for j in range(shifts.shape[1]):
                value = numbers[rows[i], j]
                if value != value:
                    continue
                if shifts[label, j] != shifts[label, j]:
                    shifts[label, j] = value
                value -= shifts[label, j]
                sums[0, label, j] += weight
                sums[1, label, j] += weight * value
                sums[2, label, j] += weight * (value * value)
    return np.asarray(sums)
