"""The loops that turn numbers into bins."""

from libc.stdint cimport int32_t, uint16_t

cdef enum:
    BLOCK = 128  # rows that are searched side by side, so that none waits for its last load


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
