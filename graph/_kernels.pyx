"""The CPU kernels. Each fills rows `start` to `stop` of its output, so threads can share a call."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from joinfit.graph.random cimport mix
from joinfit.graph.search cimport prefetch
from joinfit.graph.sorting cimport counting_sort

cdef enum:
    AHEAD = 24  # bags that are on their way from memory


cdef extern from "simd.h" nogil:
    void simd_take_rows(const float*, int64_t, const int32_t*, int64_t, float*)
    void simd_sum_rows(const float*, int64_t, const int64_t*, const int32_t*, const float*,
                       int64_t, float*)
    void simd_pair_dots(const float*, int64_t, const int32_t*, int64_t, float*)
    void simd_apply_rows(float*, int64_t, const int32_t*, int64_t, const float*, float*, float)


def take_rows(const float[:, ::1] table, const int32_t[::1] rows, float[:, ::1] out,
              Py_ssize_t start, Py_ssize_t stop):
    """Set out[i] to table[rows[i]]."""
    check_range(rows[start:stop], table.shape[0])
    with nogil:
        simd_take_rows(&table[0, 0], table.shape[1], &rows[start], stop - start, &out[start, 0])


def sum_rows(const float[:, ::1] table, const int64_t[::1] offsets, const int32_t[::1] members,
             const float[::1] weights, float[:, ::1] out, Py_ssize_t start, Py_ssize_t stop):
    """Set out[i] to the sum of weights[j] × table[members[j]] over the positions j of bag i."""
    cdef const float* scales = NULL if weights is None else &weights[0]
    check_range(members[offsets[start] : offsets[stop]], table.shape[0])
    with nogil:
        simd_sum_rows(&table[0, 0], table.shape[1], &offsets[start], &members[0], scales,
                      stop - start, &out[start, 0])


def pair_dots(const float[:, ::1] vectors, const int32_t[::1] ends, float[::1] out,
              Py_ssize_t start, Py_ssize_t stop):
    """Set out[i] to the dot product of the vectors of ends[2i] and ends[2i + 1]."""
    check_range(ends[2 * start : 2 * stop], vectors.shape[0])
    with nogil:
        simd_pair_dots(&vectors[0, 0], vectors.shape[1], &ends[2 * start], stop - start,
                       &out[start])


def apply_rows(float[:, ::1] table, const int32_t[::1] rows, const float[:, ::1] gradients,
               float[::1] squares, float rate, Py_ssize_t start, Py_ssize_t stop):
    """Take the step that `ops.apply_rows` describes."""
    cdef float* sums = NULL if squares is None else &squares[0]
    check_range(rows[start:stop], table.shape[0])
    with nogil:
        simd_apply_rows(&table[0, 0], table.shape[1], &rows[start], stop - start,
                        &gradients[start, 0], sums, rate)


def group(const int32_t[::1] keys, Py_ssize_t size, const int32_t[::1] values=None):
    """Sort `values` by their `keys`, which are below `size`, and return CSR offsets and values.

    The values default to the positions 0, 1, 2 and so on.
    """
    cdef int64_t[::1] offsets = np.empty(size + 2, np.int64)
    cdef int32_t[::1] order = np.empty(keys.shape[0], np.int32)
    cdef Py_ssize_t i
    with nogil:
        check_range(keys, size)
        counting_sort(&keys[0], keys.shape[0], offsets, &order[0])
        for i in range(0 if values is None else keys.shape[0]):
            order[i] = values[order[i]]
    return np.asarray(offsets)[: size + 1], np.asarray(order)


def list_partners(const int32_t[::1] ends, Py_ssize_t size):
    """List each pair under both of its ends, which are below `size`.

    Return the CSR offsets, and for each entry the other end and the number of the pair.
    """
    cdef Py_ssize_t i, count = ends.shape[0]
    cdef int64_t[::1] offsets = np.empty(size + 2, np.int64)
    cdef int32_t[::1] partners = np.empty(count, np.int32), order = np.empty(count, np.int32)
    with nogil:
        check_range(ends, size)
        counting_sort(&ends[0], count, offsets, &order[0])
        for i in range(count):
            partners[i], order[i] = ends[order[i] ^ 1], order[i] >> 1
    return np.asarray(offsets)[: size + 1], np.asarray(partners), np.asarray(order)


def select_bags(const int64_t[::1] offsets, const int32_t[::1] members, Py_ssize_t size,
                const int32_t[::1] chosen):
    """Take the `chosen` bags, whose members are below `size`, and renumber their members.

    Return the distinct members, the offsets of the chosen bags, and two arrays with an entry for
    each member of each bag: its position among the distinct ones, and that of its bag in `chosen`.
    """
    cdef Py_ssize_t i, at, count = 0, bags = chosen.shape[0]
    cdef int64_t[::1] starts = np.empty(bags + 1, np.int64), firsts = np.empty(bags, np.int64)
    with nogil:
        check_range(chosen, offsets.shape[0] - 1)
        starts[0] = 0
        for i in range(bags):
            if i + AHEAD < bags:
                prefetch(&offsets[chosen[i + AHEAD]])
            firsts[i] = offsets[chosen[i]]
            starts[i + 1] = starts[i] + offsets[chosen[i] + 1] - firsts[i]
    cdef Py_ssize_t total = starts[bags], most = min(total, size)
    cdef int32_t[::1] distinct = np.empty(most, np.int32)
    cdef int32_t[::1] places = np.empty(total, np.int32), holders = np.empty(total, np.int32)
    cdef int32_t[::1] slots = np.empty(2 << int(most).bit_length(), np.int32)
    cdef uint64_t mask = slots.shape[0] - 1, slot
    cdef bint hashed = size > slots.shape[0]
    with nogil:
        slots[:] = -1
        for i in range(bags):
            if i + AHEAD < bags:
                prefetch(&members[firsts[i + AHEAD]])
            for at in range(starts[i], starts[i + 1]):
                places[at], holders[at] = members[firsts[i] + at - starts[i]], i
        for i in range(total):
            slot = mix(places[i]) & mask if hashed else places[i]
            while slots[slot] >= 0 and distinct[slots[slot]] != places[i]:
                slot = (slot + 1) & mask
            if slots[slot] < 0:
                slots[slot], distinct[count] = count, places[i]
                count += 1
            places[i] = slots[slot]
    return np.asarray(distinct)[:count], np.asarray(starts), np.asarray(places), np.asarray(holders)


def pack(unsigned char[::1] buffer, const int64_t[:, ::1] parts):
    """Fill `buffer` with parts of (address, bytes, room). Spare room is zeroed."""
    cdef Py_ssize_t i, at = 0
    with nogil:
        for i in range(parts.shape[0]):
            memcpy(&buffer[at], <const void*>parts[i, 0], parts[i, 1])
            memset(&buffer[at + parts[i, 1]], 0, parts[i, 2] - parts[i, 1])
            at += parts[i, 2]


cpdef int check_range(const int32_t[::1] indices, Py_ssize_t size) except -1 nogil:
    """Raise IndexError unless every index is from 0 to `size` - 1.

    Users' modules reach these kernels, and a stray index must not become a stray write.
    """
    cdef unsigned int limit = size, outside = 0
    cdef Py_ssize_t i
    for i in range(indices.shape[0]):
        outside |= <unsigned int>indices[i] >= limit
    if outside:
        with gil:
            raise IndexError(f"a row number is outside 0 to {size - 1}")
    return 0
