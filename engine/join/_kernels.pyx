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


def nonzero_entries(const double[:, :] dense, const int64_t[::1] rows, const int64_t[::1] columns):
    """Each entry's element of `rows` and of `columns`, and its value."""
    cdef Py_ssize_t i, j, count = 0
    with nogil:
        for i in range(dense.shape[0]):
            for j in range(dense.shape[1]):
                count += dense[i, j] != 0
    cdef int32_t[::1] first = np.empty(count, np.int32), second = np.empty(count, np.int32)
    cdef double[::1] values = np.empty(count)
    count = 0
    with nogil:
        for i in range(dense.shape[0]):
            for j in range(dense.shape[1]):
                if dense[i, j] != 0:
                    first[count], second[count], values[count] = rows[i], columns[j], dense[i, j]
                    count += 1
    return np.asarray(first), np.asarray(second), np.asarray(values)


def count_entries(int64_t[::1] counts, const int32_t[::1] places, const int32_t[::1] rows):
    """counts[places[rows[i]]] += 1"""
    cdef Py_ssize_t i
    for i in range(rows.shape[0]):
        if places[rows[i]] < 0:
            raise IndexError("a level that no row has")
        counts[places[rows[i]]] += 1


def place_entries(
    int64_t[::1] free,
    int32_t[::1] indices,
    double[::1] data,
    const int32_t[::1] of_rows,
    const int32_t[::1] of_columns,
    const int32_t[::1] rows,
    const int32_t[::1] columns,
    const double[::1] values,
):
    """Into a CSR matrix, each at the next `free` place of its row."""
    cdef Py_ssize_t i, at
    for i in range(rows.shape[0]):
        if of_columns[columns[i]] < 0:
            raise IndexError("a level that no row has")
        at = free[of_rows[rows[i]]]
        free[of_rows[rows[i]]] += 1
        indices[at], data[at] = of_columns[columns[i]], values[i]
