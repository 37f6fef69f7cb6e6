"""The loop that sums numbers by class. Every index has been checked by whoever made it."""

import numpy as np

from libc.stdint cimport int64_t


def tally(
    double[:, ::1] shifts,
    const double[:, ::1] numbers,
    const int64_t[::1] rows,
    const int64_t[::1] labels,
    const double[::1] weights,
):
    """By class and column: the weight of the `rows` that are not NaN, their sum and their squares.

    A class is summed about a value of its own, as it may be narrow and far from the others. So a
    shift that is NaN becomes the first value that is met. Weights of None are 1.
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
