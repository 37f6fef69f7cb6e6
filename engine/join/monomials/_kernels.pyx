"""The inner loops of the monomial sink. They do not check their indices.

Monomial c of a row is its monomial `parents[c]` times its value in column `factors[c]`. Monomial 0
is the row's weight, which is 1 if `weights` is None. See `Powers` in `basis.py`.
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
    """Return the weighted monomials of some rows, as a (len(rows), len(parents)) array."""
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
    """Add the weighted monomials of each row r in `rows` to out[target[r]]. None is all rows."""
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
    """For each i, add tiles of left[left_rows[i]] ⊗ right[right_rows[i]] to out[target[i]].

    A tile is the start and stop of its left columns and of its right. The tiles are written end to
    end, each with its longer side running fastest.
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
    """Return the order that sorts rows by group, and the count + 1 bounds of the groups in it."""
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
    """Add (H + Hᵀ) @ vector to `out`, in one pass over H, which is given in CSR form."""
    cdef Py_ssize_t i, k
    cdef double total, element
    with nogil:
        for i in range(starts.shape[0] - 1):
            total, element = 0, vector[i]
            for k in range(starts[i], starts[i + 1]):
                total += values[k] * vector[columns[k]]
                out[columns[k]] += values[k] * element
            out[i] += total
