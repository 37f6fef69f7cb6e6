"""The loops that turn numbers into bins."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint16_t

cdef enum:
    BLOCK = 128  # rows that are searched side by side, so that none waits for its last load
    JUMP = 4  # times as many rows as the next value has
    FEWEST_NEIGHBOURS = 8  # values, by whose range a gap is judged


def widen_ranges(const double[:, ::1] numbers, double[::1] lowest, double[::1] highest):
    """Stretch each column's range over its numbers, NaN aside."""
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(numbers.shape[0]):
            for j in range(numbers.shape[1]):
                if numbers[i, j] < lowest[j]:
                    lowest[j] = numbers[i, j]
                if numbers[i, j] > highest[j]:
                    highest[j] = numbers[i, j]


def last_of_each_bin(const double[::1] values, int most):
    """Cut sorted values into about `most` equal shares. Gives where each ends, but the last."""
    cdef int64_t[::1] ends = _run_ends(values)
    cdef Py_ssize_t i, runs = ends.shape[0] - 1, cuts = 0, share, before = 0
    cdef double mass, total = values.shape[0], heaviest = 0, reached = 0
    with nogil:
        for i in range(runs):
            heaviest = max(heaviest, ends[i + 1] - ends[i])
        # A value that fills a bin by itself counts as one bin, which leaves more for the rest.
        for _ in range(20 if runs > most else 0):
            if heaviest <= 1.01 * (total / most):
                break
            heaviest, total = total / most, 0
            for i in range(runs):
                total += min(ends[i + 1] - ends[i], heaviest)
        for i in range(runs):
            mass = min(ends[i + 1] - ends[i], heaviest)
            reached += mass
            share = <Py_ssize_t>((reached - mass / 2) * (most / total)) if runs > most else i
            if i and share != before:
                ends[cuts] = ends[i]
                cuts += 1
            before = share
    return np.asarray(ends[:cuts])


def breaks(const double[::1] values, int most):
    """Where sorted values change abruptly, as they do around a code such as -99999.

    Gives the last place before each break, and its strength, for two kinds. At a gap, the next
    value is further off than a bin on one side is wide. At a jump, one of the two values is
    several times as common as the other.
    """
    cdef int64_t[::1] ends = _run_ends(values)
    cdef Py_ssize_t i, runs = ends.shape[0] - 1, reach = max(runs // most, FEWEST_NEIGHBOURS)
    cdef double here, after, gap, width
    gaps, jumps = [], []
    for i in range(1, runs):
        here, after = ends[i] - ends[i - 1], ends[i + 1] - ends[i]
        if max(here, after) >= JUMP * min(here, after):
            jumps.append((ends[i], (here - after) * (here - after) / (here + after)))
        # Halves cannot overflow.
        gap, width = values[ends[i + 1]] / 2 - values[ends[i]] / 2, INFINITY
        if i > reach:
            width = values[ends[i]] / 2 - values[ends[i - reach]] / 2
        if i + reach < runs:
            width = min(width, values[ends[i + 1 + reach]] / 2 - values[ends[i + 1]] / 2)
        if gap > 1.001 * width:  # on a grid of values, rounding must not decide
            gaps.append((ends[i], gap / width))
    return gaps, jumps


cdef int64_t[::1] _run_ends(const double[::1] values):
    """-1, and then the last place of each run of equal values."""
    cdef int64_t[::1] ends = np.empty(values.shape[0] + 1, np.int64)
    cdef Py_ssize_t i, runs = 0
    with nogil:
        ends[0] = -1
        for i in range(values.shape[0]):
            ends[runs + 1] = i
            runs += i + 1 == values.shape[0] or values[i] != values[i + 1]
    return ends[: runs + 1]


def bin_numbers(const double[:, ::1] numbers, const double[::1] edges, const int32_t[::1] starts,
                const int32_t[::1] counts, uint16_t[:, ::1] out):
    """Count the edges below each number, among its column's. NaN is above them all."""
    cdef double x[BLOCK]
    cdef int32_t found[BLOCK]
    cdef Py_ssize_t i, j, size, first = 0
    cdef int32_t left, half
    cdef const double* own
    with nogil:
        while first < numbers.shape[0]:
            size = min(numbers.shape[0] - first, BLOCK)
            for j in range(numbers.shape[1]):
                own, left = &edges[starts[j]], counts[j]
                for i in range(size):
                    x[i], found[i] = numbers[first + i, j], 0
                while left > 1:
                    half = left // 2
                    for i in range(size):
                        found[i] += half & -<int32_t>(own[found[i] + half - 1] < x[i])
                    left -= half
                for i in range(size):
                    out[first + i, j] = found[i] if x[i] == x[i] else counts[j]
            first += size
