"""The loops of `binning`: choosing where to cut sorted values, and finding each number's bin.

A cut is given as the position of the last value before it. Equal values are never cut apart.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint16_t

cdef enum:
    BLOCK = 128  # this many binary searches run side by side, which hides the latency of memory
    JUMP_RATIO = 4  # at a jump, a value is at least this many times as common as its neighbour
    FEWEST_NEIGHBOURS = 8  # a gap is compared with the range of at least this many distinct values
    CAPPING_ROUNDS = 20


def widen_ranges(const double[:, ::1] numbers, double[::1] lowest, double[::1] highest):
    """Widen each column's range so that it covers the column's numbers. NaN is ignored."""
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(numbers.shape[0]):
            for j in range(numbers.shape[1]):
                if numbers[i, j] < lowest[j]:
                    lowest[j] = numbers[i, j]
                if numbers[i, j] > highest[j]:
                    highest[j] = numbers[i, j]


def quantile_cuts(const double[::1] values, int max_bins):
    """Return the cuts that divide sorted values into at most `max_bins` bins of about equal size.

    If there are no more distinct values than that, each gets a bin of its own.
    """
    cdef int64_t[::1] ends = _run_ends(values)
    cdef Py_ssize_t i, distinct = ends.shape[0] - 1, cut_count = 0, current_bin, previous_bin = 0
    cdef double mass, total = values.shape[0], cap = 0, cumulative = 0
    with nogil:
        for i in range(distinct):
            cap = max(cap, ends[i + 1] - ends[i])
        # A very common value can fill only one bin. So its mass is capped at that of one bin,
        # which leaves more bins for the rest. That lowers the mass of a bin, so it is repeated.
        if distinct > max_bins:
            for _ in range(CAPPING_ROUNDS):
                if cap <= 1.01 * (total / max_bins):
                    break
                cap, total = total / max_bins, 0
                for i in range(distinct):
                    total += min(ends[i + 1] - ends[i], cap)
        for i in range(distinct):
            mass = min(ends[i + 1] - ends[i], cap)
            cumulative += mass
            if distinct > max_bins:
                current_bin = <Py_ssize_t>((cumulative - mass / 2) * (max_bins / total))
            else:
                current_bin = i
            if i and current_bin != previous_bin:
                ends[cut_count] = ends[i]  # this overwrites only ends that have been read
                cut_count += 1
            previous_bin = current_bin
    return np.asarray(ends[:cut_count])


def find_breaks(const double[::1] values, int max_bins):
    """Find where sorted values change abruptly, as they do around a code such as -99999.

    Return the gaps and the jumps, each as a list of (cut, strength). At a gap, the next value is
    further away than a bin on one side is wide. At a jump, one of the two values is several times
    as common as the other, and the strength is the chi-squared statistic of their counts.
    """
    cdef int64_t[::1] ends = _run_ends(values)
    cdef Py_ssize_t i, distinct = ends.shape[0] - 1
    cdef Py_ssize_t neighbours = max(distinct // max_bins, FEWEST_NEIGHBOURS)
    cdef double before, after, gap, width
    gaps, jumps = [], []
    for i in range(1, distinct):
        before, after = ends[i] - ends[i - 1], ends[i + 1] - ends[i]
        if max(before, after) >= JUMP_RATIO * min(before, after):
            jumps.append((ends[i], (before - after) * (before - after) / (before + after)))
        # The values are halved so that their differences cannot overflow.
        gap, width = values[ends[i + 1]] / 2 - values[ends[i]] / 2, INFINITY
        if i > neighbours:
            width = values[ends[i]] / 2 - values[ends[i - neighbours]] / 2
        if i + neighbours < distinct:
            width = min(width, values[ends[i + 1 + neighbours]] / 2 - values[ends[i + 1]] / 2)
        if gap > 1.001 * width:  # on a regular grid of values, rounding must not decide
            gaps.append((ends[i], gap / width))
    return gaps, jumps


cdef int64_t[::1] _run_ends(const double[::1] values):
    """Return -1, followed by the last position of each run of equal values."""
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
    """Write the bin of each of `numbers`, of shape (rows, columns), to the first columns of `out`.

    Column j has the edges `edges[starts[j] : starts[j] + counts[j]]`. A number's bin is how many
    of them are below it, and the bin of NaN is `counts[j]`.
    """
    cdef double x[BLOCK]
    cdef int32_t bins[BLOCK]
    cdef Py_ssize_t i, j, size, first = 0
    cdef int32_t remaining, half
    cdef const double* column_edges
    with nogil:
        while first < numbers.shape[0]:
            size = min(numbers.shape[0] - first, BLOCK)
            for j in range(numbers.shape[1]):
                column_edges, remaining = &edges[starts[j]], counts[j]
                for i in range(size):
                    x[i], bins[i] = numbers[first + i, j], 0
                while remaining > 1:
                    half = remaining // 2
                    for i in range(size):  # adds `half` if the edge is below x, with no branch
                        bins[i] += half & -<int32_t>(column_edges[bins[i] + half - 1] < x[i])
                    remaining -= half
                for i in range(size):
                    out[first + i, j] = bins[i] if x[i] == x[i] else counts[j]
            first += size
