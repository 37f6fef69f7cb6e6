"""The loops over a relation's rows. Every index has been checked by whoever made it."""

cimport cython
import numpy as np

from libc.stdint cimport int32_t, int64_t

cdef extern from *:
    """
    static inline void add_scaled(double *__restrict into, double by, const double *__restrict row,
                                  Py_ssize_t width) {
        for (Py_ssize_t k = 0; k < width; k++) into[k] += by * row[k];
    }
    """
    void add_scaled(double* into, double by, const double* row, Py_ssize_t width) noexcept nogil


@cython.final
cdef class Rows:
    """A relation as a linear map, from a table of weights to its rows' scores.

    A number multiplies the table's row at its slot. A category and a link each look a row up:
    `lookups` has their columns of indices, each with the table's row for the index 0.
    """

    cdef const double[:, ::1] numbers
    cdef object slots
    cdef list lookups

    def __init__(self, numbers, slots, lookups):
        self.numbers = numbers
        self.slots = np.array(slots, np.intp)
        self.lookups = list(lookups)

    def forward(self, standard, const double[:, ::1] table, squares, double[:, ::1] out):
        """Add the scores to `out`. The numbers' squares, by `squares`, add to its first column."""
        cdef Py_ssize_t i, first, width = out.shape[1], count = out.shape[0]
        cdef const int32_t[:] index
        if self.numbers.shape[1]:
            self.forward_numbers(standard, np.asarray(table)[self.slots], squares, out)
        for index, first in self.lookups:
            with nogil:
                if width == 1:
                    for i in range(count):
                        out[i, 0] += table[first + index[i], 0]
                else:
                    for i in range(count):
                        add_scaled(&out[i, 0], 1, &table[first + index[i], 0], width)

    def backward(self, standard, double[:, ::1] table, squares, const double[:, ::1] slopes):
        """The transpose of `forward`: add to `table` and `squares`."""
        cdef Py_ssize_t i, first, width = slopes.shape[1], count = slopes.shape[0]
        cdef const int32_t[:] index
        if self.numbers.shape[1]:
            np.asarray(table)[self.slots] += self.backward_numbers(standard, squares, slopes)
        for index, first in self.lookups:
            with nogil:
                if width == 1:
                    for i in range(count):
                        table[first + index[i], 0] += slopes[i, 0]
                else:
                    for i in range(count):
                        add_scaled(&table[first + index[i], 0], 1, &slopes[i, 0], width)

    cdef forward_numbers(self, standard, weights, squares, double[:, ::1] out):
        cdef Py_ssize_t i, j, k, own = self.numbers.shape[1], width = out.shape[1]
        cdef const double[:, ::1] how = standard.take(self.slots, axis=1)
        cdef bint squared = squares is not None, long_rows = own >= width
        cdef const double[:, ::1] by = np.ascontiguousarray(weights.T) if long_rows else weights
        cdef const double[::1] by_square = squares[self.slots] if squared else None
        cdef double[::1] z = np.empty(own)
        with nogil:
            for i in range(out.shape[0]):
                standardise(&self.numbers[i, 0], &how[0, 0], own, &z[0])
                if long_rows:
                    for k in range(width):
                        out[i, k] += dot(&z[0], &by[k, 0], own)
                else:
                    for j in range(own):
                        add_scaled(&out[i, 0], z[j], &by[j, 0], width)
                if squared:
                    square(&z[0], own)
                    out[i, 0] += dot(&z[0], &by_square[0], own)

    cdef backward_numbers(self, standard, squares, const double[:, ::1] slopes):
        cdef Py_ssize_t i, j, k, own = self.numbers.shape[1], width = slopes.shape[1]
        cdef const double[:, ::1] how = standard.take(self.slots, axis=1)
        cdef bint squared = squares is not None, long_rows = own >= width
        cdef double[:, ::1] sums = np.zeros((width, own) if long_rows else (own, width))
        cdef double[::1] z = np.empty(own), of_squares = np.zeros(own)
        with nogil:
            for i in range(slopes.shape[0]):
                standardise(&self.numbers[i, 0], &how[0, 0], own, &z[0])
                if long_rows:
                    for k in range(width):
                        add_scaled(&sums[k, 0], slopes[i, k], &z[0], own)
                else:
                    for j in range(own):
                        add_scaled(&sums[j, 0], z[j], &slopes[i, 0], width)
                if squared:
                    square(&z[0], own)
                    add_scaled(&of_squares[0], slopes[i, 0], &z[0], own)
        if squared:
            squares[self.slots] += np.asarray(of_squares)
        return np.asarray(sums).T if long_rows else np.asarray(sums)


cdef inline void standardise(
    const double* row, const double* how, Py_ssize_t own, double* z
) noexcept nogil:
    """`how` has the numbers' centres, then their factors, then what each NULL comes out as."""
    cdef Py_ssize_t j
    cdef double value, fill
    for j in range(own):
        value, fill = (row[j] - how[j]) * how[own + j], how[2 * own + j]
        z[j] = value if value == value else fill


cdef inline void square(double* z, Py_ssize_t own) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(own):
        z[j] *= z[j]


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef double s0 = 0, s1 = 0, s2 = 0, s3 = 0
    cdef Py_ssize_t j = 0
    while j + 4 <= count:
        s0 += a[j] * b[j]
        s1 += a[j + 1] * b[j + 1]
        s2 += a[j + 2] * b[j + 2]
        s3 += a[j + 3] * b[j + 3]
        j += 4
    while j < count:
        s0 += a[j] * b[j]
        j += 1
    return (s0 + s2) + (s1 + s3)


def standardised(const double[:, ::1] numbers, const double[:, ::1] how):
    cdef double[:, ::1] out = np.empty((numbers.shape[0], numbers.shape[1]))
    cdef Py_ssize_t i
    with nogil:
        for i in range(numbers.shape[0]):
            standardise(&numbers[i, 0], &how[0, 0], numbers.shape[1], &out[i, 0])
    return np.asarray(out)


def column_moments(const double[:, ::1] numbers, const double[::1] weights):
    """Of each column but for its NULLs: the weight, the mean, and the squares about the mean.

    The mean of a constant column is exact.
    """
    cdef Py_ssize_t i, j, own = numbers.shape[1], count = numbers.shape[0]
    cdef double[:, ::1] out = np.zeros((3, own))
    cdef double[::1] shifts = np.zeros(own)
    cdef double value, weight
    with nogil:
        for j in range(own):
            for i in range(count):
                if weights[i] > 0 and numbers[i, j] == numbers[i, j]:
                    shifts[j] = numbers[i, j]
                    break
        for i in range(count):
            weight = weights[i]
            for j in range(own):
                value = numbers[i, j] - shifts[j]
                if value == value:
                    out[0, j] += weight
                    out[1, j] += weight * value
        for j in range(own):
            out[1, j] = shifts[j] + out[1, j] / out[0, j] if out[0, j] > 0 else 0
        for i in range(count):
            weight = weights[i]
            for j in range(own):
                value = numbers[i, j] - out[1, j]
                if value == value:
                    out[2, j] += weight * value * value
    return np.asarray(out)


def systematic_sample(const double[::1] chances, double start):
    """The rows at which the running sum of `chances` (each at most 1) passes a whole number."""
    cdef int32_t[::1] rows = np.empty(chances.shape[0] + 1, np.int32)
    cdef Py_ssize_t i, count = 0
    with nogil:
        for i in range(chances.shape[0]):
            start += chances[i]
            if start >= 1:
                start -= 1
                rows[count] = i
                count += 1
    return np.asarray(rows[:count])


def cross_levels(
    double[:, ::1] sums,
    double[::1] totals,
    const int64_t[:, ::1] places,
    const double[:, ::1] numbers,
    const double[::1] weights,
):
    """Add each row's weighted features to the row of `sums` at each of its levels' `places`.

    The columns are the numbers, then those levels whose places are among them.
    """
    cdef Py_ssize_t i, a, b, place
    with nogil:
        for i in range(places.shape[0]):
            for a in range(places.shape[1]):
                place = places[i, a]
                totals[place] += weights[i]
                add_scaled(&sums[place, 0], weights[i], &numbers[i, 0], numbers.shape[1])
                for b in range(places.shape[1]):
                    if places[i, b] < sums.shape[1]:
                        sums[place, places[i, b]] += weights[i]
