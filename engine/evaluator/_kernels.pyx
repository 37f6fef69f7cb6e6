"""The loops over rows. Every index has been checked by whoever made it."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t


def scatter_rows(
    double[:, ::1] out,
    const int64_t[::1] target,
    const double[::1] weights,
    const double[:, ::1] values,
    const int64_t[::1] source,
):
    """out[target[i]] += weights[i] * values[source[i]]. Weights of None are 1; a source is i."""
    cdef Py_ssize_t i, j, width = out.shape[1]
    cdef bint weighted = weights is not None, indirect = source is not None
    cdef double weight
    cdef double* into
    cdef const double* row
    with nogil:
        for i in range(target.shape[0]):
            weight = weights[i] if weighted else 1
            into = &out[target[i], 0]
            row = &values[source[i] if indirect else i, 0]
            if width == 1:
                into[0] += weight * row[0]
            else:
                for j in range(width):
                    into[j] += weight * row[j]


def scatter_codes(
    double[:, ::1] out,
    const int64_t[::1] target,
    const double[::1] weights,
    const int64_t[::1] codes,
    const int64_t[::1] source,
):
    """out[target[i], codes[source[i]]] += weights[i]"""
    cdef Py_ssize_t i
    cdef bint weighted = weights is not None, indirect = source is not None
    with nogil:
        for i in range(target.shape[0]):
            out[target[i], codes[source[i] if indirect else i]] += weights[i] if weighted else 1


def compact(const int64_t[::1] index, Py_ssize_t size):
    """`index` renumbered over the values below `size` that it holds, and those values in order."""
    cdef int32_t[::1] numbers = np.zeros(size, np.int32)
    cdef int64_t[::1] renumbered = np.empty(index.shape[0], np.int64)
    cdef int64_t[::1] used = np.empty(min(size, index.shape[0]) + 1, np.int64)
    cdef Py_ssize_t i, count = 0
    cdef int32_t held
    with nogil:
        for i in range(index.shape[0]):
            numbers[index[i]] = 1
        for i in range(size):
            held = numbers[i]
            numbers[i] = count
            used[count] = i
            count += held
        for i in range(index.shape[0]):
            renumbered[i] = numbers[index[i]]
    return np.asarray(renumbered), np.asarray(used[:count])


def extend_places(int64_t[::1] places, const int64_t[::1] column, int64_t low, uint64_t extent):
    """Add one more dimension to places in a box. A value outside the box makes its place -1."""
    cdef Py_ssize_t i
    cdef uint64_t offset
    with nogil:
        for i in range(places.shape[0]):
            offset = <uint64_t>column[i] - <uint64_t>low
            if offset < extent and places[i] >= 0:
                places[i] = places[i] * extent + offset
            else:
                places[i] = -1
