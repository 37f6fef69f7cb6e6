"""Draw a weighted row of an entry in constant expected time, with Chen and Asau's guide table.

This is inversion sampling: a uniform u picks the first row whose cumulative share is over u. For an
entry of n rows, the guide says where to start looking for a u in each n-th of the unit interval.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t


def guide_table(const int64_t[::1] starts, const double[::1] weights):
    """Return each row's cumulative share of its entry's weight, and the guide."""
    cdef double[::1] shares = np.empty(weights.shape[0])
    cdef int32_t[::1] guide = np.empty(weights.shape[0], np.int32)
    cdef Py_ssize_t entry, i, row, start, stop
    cdef double total
    with nogil:
        for entry in range(starts.shape[0] - 1):
            start, stop, total = starts[entry], starts[entry + 1], 0
            for i in range(start, stop):
                total += weights[i]
                shares[i] = total
            for i in range(start, stop):
                shares[i] /= total
            row = start
            for i in range(start, stop):
                while shares[row] * (stop - start) < i - start:
                    row += 1
                guide[i] = row
    return np.asarray(shares), np.asarray(guide)


def draw_rows(
    const int32_t[::1] entries,
    const double[::1] uniforms,
    const int64_t[::1] starts,
    const double[::1] shares,
    const int32_t[::1] guide,
):
    """Return a row of each of `entries`. If the tables are None, its rows are equally likely."""
    cdef int32_t[::1] rows = np.empty(entries.shape[0], np.int32)
    cdef Py_ssize_t i, row, start
    with nogil:
        for i in range(entries.shape[0]):
            start = starts[entries[i]]
            rows[i] = start + <int64_t>(uniforms[i] * (starts[entries[i] + 1] - start))
        if guide is not None:
            # In loops of their own, the misses of the cache overlap.
            for i in range(entries.shape[0]):
                rows[i] = guide[rows[i]]
            for i in range(entries.shape[0]):
                row = rows[i]
                while shares[row] <= uniforms[i]:
                    row += 1
                rows[i] = row
    return np.asarray(rows)
