"""The loops over rows. Every index has been checked by whoever made it.

Monomial c of a row is its monomial `parents[c]` times its value `factors[c]`.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from joinfit.graph.sorting cimport counting_sort

ctypedef fused index:
    int32_t
    int64_t


def list_powers(
    const double[:, ::1] values,
    const int64_t[::1] rows,
    const double[::1] weights,
    const int32_t[::1] parents,
    const int32_t[::1] factors,
):
    """The monomials of some rows, each times its row's weight. Weights of None are 1."""
    cdef Py_ssize_t i, c, width = parents.shape[0]
    cdef double[:, ::1] out = np.empty((rows.shape[0], width))
    cdef bint weighted = weights is not None
    cdef double* into
    cdef const double* row
    with nogil:
        for i in range(rows.shape[0]):
            into, row = &out[i, 0], &values[rows[i], 0]
            into[0] = weights[rows[i]] if weighted else 1
            for c in range(1, width):
                into[c] = into[parents[c]] * row[factors[c]]
    return np.asarray(out)


def add_powers(
    double[:, ::1] out,
    const int64_t[::1] target,
    const double[:, ::1] values,
    const int64_t[::1] rows,
    const double[::1] weights,
    const int32_t[::1] parents,
    const int32_t[::1] factors,
):
    """out[target[r]] += the weighted monomials of row r, for each of `rows`. None is all."""
    cdef Py_ssize_t i, r, c, width = out.shape[1]
    cdef bint weighted = weights is not None, listed = rows is not None
    cdef Py_ssize_t count = rows.shape[0] if listed else target.shape[0]
    cdef double[::1] scratch = np.empty(width)
    cdef double* powers = &scratch[0]
    cdef double* into
    cdef const double* row
    with nogil:
        for i in range(count):
            r = rows[i] if listed else i
            into, row = &out[target[r], 0], &values[r, 0]
            powers[0] = weights[r] if weighted else 1
            for c in range(1, width):
                powers[c] = powers[parents[c]] * row[factors[c]]
            for c in range(width):
                into[c] += powers[c]


def add_products(
    double[:, ::1] out,
    const int64_t[::1] target,
    const double[:, ::1] left,
    const int64_t[::1] left_rows,
    const double[:, ::1] right,
    const int64_t[::1] right_rows,
    const int64_t[:, ::1] tiles,
):
    """out[target[i]] += the outer products of two rows that `tiles` lists, end to end.

    A tile is the start and stop of its left columns and of its right. The longer runs fastest.
    """
    cdef Py_ssize_t i, t, a, b, slow_size, fast_size
    cdef double scale
    cdef double* into
    cdef const double* slow
    cdef const double* fast
    with nogil:
        for i in range(target.shape[0]):
            into = &out[target[i], 0]
            for t in range(tiles.shape[0]):
                slow, slow_size = &left[left_rows[i], tiles[t, 0]], tiles[t, 1] - tiles[t, 0]
                fast, fast_size = &right[right_rows[i], tiles[t, 2]], tiles[t, 3] - tiles[t, 2]
                if slow_size > fast_size:
                    slow, fast, slow_size, fast_size = fast, slow, fast_size, slow_size
                for a in range(slow_size):
                    scale = slow[a]
                    for b in range(fast_size):
                        into[b] += scale * fast[b]
                    into += fast_size


def sort_by(const int64_t[::1] groups, Py_ssize_t count):
    """The rows in the order of their groups; and where each group starts, and the last ends."""
    cdef int64_t[::1] starts = np.empty(count + 2, np.int64)
    cdef int64_t[::1] order = np.empty(groups.shape[0], np.int64)
    with nogil:
        counting_sort(&groups[0], groups.shape[0], starts, &order[0])
    return np.asarray(order), np.asarray(starts)[: count + 1]


def add_symmetric(
    double[::1] out,
    const index[::1] starts,
    const index[::1] columns,
    const double[::1] values,
    const double[::1] vector,
):
    """out += (H + Hᵀ) vector, in one pass over the compressed rows of H."""
    cdef Py_ssize_t i, k
    cdef double total, own
    with nogil:
        for i in range(starts.shape[0] - 1):
            total, own = 0, vector[i]
            for k in range(starts[i], starts[i + 1]):
                total += values[k] * vector[columns[k]]
                out[columns[k]] += values[k] * own
            out[i] += total
