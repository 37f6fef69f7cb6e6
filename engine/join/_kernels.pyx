"""The inner loops of the scan and of the covariance sink. They do not check their indices."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t


def scatter_rows(
    double[:, ::1] out,
    const int64_t[::1] target,
    const double[::1] weights,
    const double[:, ::1] values,
    const int64_t[::1] source,
):
    """For each i, do out[target[i]] += weights[i] * values[source[i]].

    If `weights` is None each is 1, and if `source` is None it is i. Only as many columns of
    `values` are used as `out` has.
    """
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
    """For each i, do out[target[i], codes[source[i]]] += weights[i]. None is as above."""
    cdef Py_ssize_t i
    cdef bint weighted = weights is not None, indirect = source is not None
    with nogil:
        for i in range(target.shape[0]):
            out[target[i], codes[source[i] if indirect else i]] += weights[i] if weighted else 1


def compact(const int64_t[::1] index, Py_ssize_t size):
    """Return the rank of each element of `index` among its distinct values, and those in order.

    The values must be from 0 to `size` - 1. For example, [7, 2, 7] gives [1, 0, 1] and [2, 7].
    """
    cdef int32_t[::1] numbers = np.zeros(size, np.int32)
    cdef int64_t[::1] renumbered = np.empty(index.shape[0], np.int64)
    cdef int64_t[::1] used = np.empty(min(size, index.shape[0]) + 1, np.int64)
    cdef Py_ssize_t i, count = 0
    cdef int32_t is_used
    with nogil:
        for i in range(index.shape[0]):
            numbers[index[i]] = 1
        for i in range(size):
            is_used = numbers[i]
            numbers[i] = count
            used[count] = i
            count += is_used
        for i in range(index.shape[0]):
            renumbered[i] = numbers[index[i]]
    return np.asarray(renumbered), np.asarray(used[:count])


def extend_offsets(int64_t[::1] offsets, const int64_t[::1] column, int64_t low, uint64_t extent):
    """Add a dimension to row-major offsets in a box. A value outside the box gives -1."""
    cdef Py_ssize_t i
    cdef uint64_t offset
    with nogil:
        for i in range(offsets.shape[0]):
            offset = <uint64_t>column[i] - <uint64_t>low
            if offset < extent and offsets[i] >= 0:
                offsets[i] = offsets[i] * extent + offset
            else:
                offsets[i] = -1


def nonzero_entries(const double[:, :] dense, const int64_t[::1] rows, const int64_t[::1] columns):
    """Return rows[i], columns[j] and dense[i, j] as three arrays, for each entry that is not 0."""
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


def count_entries(int64_t[::1] counts, const int32_t[::1] row_indices, const int32_t[::1] rows):
    """For each i, do counts[row_indices[rows[i]]] += 1."""
    cdef Py_ssize_t i
    for i in range(rows.shape[0]):
        if row_indices[rows[i]] < 0:
            raise IndexError("a level that no row has")
        counts[row_indices[rows[i]]] += 1


def place_entries(
    int64_t[::1] next_free,
    int32_t[::1] indices,
    double[::1] data,
    const int32_t[::1] row_indices,
    const int32_t[::1] column_indices,
    const int32_t[::1] rows,
    const int32_t[::1] columns,
    const double[::1] values,
):
    """Write entries into the arrays of a CSR matrix, each at the next free offset of its row."""
    cdef Py_ssize_t i, at
    for i in range(rows.shape[0]):
        if column_indices[columns[i]] < 0:
            raise IndexError("a level that no row has")
        at = next_free[row_indices[rows[i]]]
        next_free[row_indices[rows[i]]] += 1
        indices[at], data[at] = column_indices[columns[i]], values[i]
