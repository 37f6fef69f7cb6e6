"""The loops of the design matrix over one relation's rows.

They release the GIL, and check no index: the code that made an array of indices has checked it.
A NULL is NaN, which `x != x` tests for. A `standardisation` has shape (3, n_numbers): the numbers'
centres, their inverse scales, and the value that a NULL takes once it is standardised.
"""

cimport cython
import numpy as np

from libc.stdint cimport int32_t, int64_t

cdef extern from *:
    """
    /* This is C because Cython has no `restrict`, which lets the compiler vectorise the loop. */
    static inline void add_scaled(double *__restrict into, double by, const double *__restrict row,
                                  Py_ssize_t width) {
        for (Py_ssize_t k = 0; k < width; k++) into[k] += by * row[k];
    }
    """
    void add_scaled(double* into, double by, const double* row, Py_ssize_t width) noexcept nogil


@cython.final
cdef class RelationMap:
    """A relation as a linear map, from a lookup table to the scores of its rows.

        scores[i] += Σ_j z[i, j] · table[columns[j]]  +  Σ table[first + indices[i]]

    Here z is `numbers`, standardised. The second sum is over the pairs (indices, first) in
    `lookups`, of which there is one for each category and one for each link to a dimension.
    """

    cdef const double[:, ::1] numbers
    cdef object columns
    cdef list lookups

    def __init__(self, numbers, columns, lookups):
        self.numbers = numbers
        self.columns = np.array(columns, np.intp)
        self.lookups = list(lookups)

    def forward(self, standardisation, const double[:, ::1] table, squares, double[:, ::1] scores):
        """Add the rows' scores to `scores`, which has shape (n_rows, width).

        Unless `squares` is None, Σ_j z[i, j]² · squares[columns[j]] is added to the first score.
        """
        cdef Py_ssize_t i, first, width = scores.shape[1], n_rows = scores.shape[0]
        cdef const int32_t[:] indices
        if self.numbers.shape[1]:
            self.forward_numbers(standardisation, np.asarray(table)[self.columns], squares, scores)
        for indices, first in self.lookups:
            with nogil:
                if width == 1:
                    for i in range(n_rows):
                        scores[i, 0] += table[first + indices[i], 0]
                else:
                    for i in range(n_rows):
                        add_scaled(&scores[i, 0], 1, &table[first + indices[i], 0], width)

    def backward(self, standardisation, double[:, ::1] table, squares, const double[:, ::1] slopes):
        """Apply the transpose of `forward` to `slopes`, and add that to `table` and `squares`."""
        cdef Py_ssize_t i, first, width = slopes.shape[1], n_rows = slopes.shape[0]
        cdef const int32_t[:] indices
        if self.numbers.shape[1]:
            sums = self.backward_numbers(standardisation, squares, slopes)
            np.asarray(table)[self.columns] += sums
        for indices, first in self.lookups:
            with nogil:
                if width == 1:
                    for i in range(n_rows):
                        table[first + indices[i], 0] += slopes[i, 0]
                else:
                    for i in range(n_rows):
                        add_scaled(&table[first + indices[i], 0], 1, &slopes[i, 0], width)

    # In both loops over numbers, the innermost loop runs along the longer of a row's numbers and
    # its scores, so that it vectorises well. The weights are laid out to suit.

    cdef forward_numbers(self, standardisation, weights, squares, double[:, ::1] scores):
        cdef Py_ssize_t i, j, k, n_numbers = self.numbers.shape[1], width = scores.shape[1]
        cdef const double[:, ::1] scaling = standardisation.take(self.columns, axis=1)
        cdef bint with_squares = squares is not None, along_numbers = n_numbers >= width
        cdef const double[:, ::1] w = np.ascontiguousarray(weights.T) if along_numbers else weights
        cdef const double[::1] square_weights = squares[self.columns] if with_squares else None
        cdef double[::1] z = np.empty(n_numbers)
        with nogil:
            for i in range(scores.shape[0]):
                standardise(&self.numbers[i, 0], &scaling[0, 0], n_numbers, &z[0])
                if along_numbers:
                    for k in range(width):
                        scores[i, k] += dot(&z[0], &w[k, 0], n_numbers)
                else:
                    for j in range(n_numbers):
                        add_scaled(&scores[i, 0], z[j], &w[j, 0], width)
                if with_squares:
                    square(&z[0], n_numbers)
                    scores[i, 0] += dot(&z[0], &square_weights[0], n_numbers)

    cdef backward_numbers(self, standardisation, squares, const double[:, ::1] slopes):
        cdef Py_ssize_t i, j, k, n_numbers = self.numbers.shape[1], width = slopes.shape[1]
        cdef const double[:, ::1] scaling = standardisation.take(self.columns, axis=1)
        cdef bint with_squares = squares is not None, along_numbers = n_numbers >= width
        shape = (width, n_numbers) if along_numbers else (n_numbers, width)
        cdef double[:, ::1] sums = np.zeros(shape)
        cdef double[::1] z = np.empty(n_numbers), square_sums = np.zeros(n_numbers)
        with nogil:
            for i in range(slopes.shape[0]):
                standardise(&self.numbers[i, 0], &scaling[0, 0], n_numbers, &z[0])
                if along_numbers:
                    for k in range(width):
                        add_scaled(&sums[k, 0], slopes[i, k], &z[0], n_numbers)
                else:
                    for j in range(n_numbers):
                        add_scaled(&sums[j, 0], z[j], &slopes[i, 0], width)
                if with_squares:
                    square(&z[0], n_numbers)
                    add_scaled(&square_sums[0], slopes[i, 0], &z[0], n_numbers)
        if with_squares:
            squares[self.columns] += np.asarray(square_sums)
        return np.asarray(sums).T if along_numbers else np.asarray(sums)


cdef inline void standardise(
    const double* row, const double* standardisation, Py_ssize_t n_numbers, double* z
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double value, if_null
    for j in range(n_numbers):
        value = (row[j] - standardisation[j]) * standardisation[n_numbers + j]
        if_null = standardisation[2 * n_numbers + j]  # read first, so that there is no branch
        z[j] = value if value == value else if_null


cdef inline void square(double* z, Py_ssize_t n_numbers) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n_numbers):
        z[j] *= z[j]


cdef inline double dot(const double* a, const double* b, Py_ssize_t length) noexcept nogil:
    """Keep four sums, as the compiler may not reorder the additions of a single one."""
    cdef double s0 = 0, s1 = 0, s2 = 0, s3 = 0
    cdef Py_ssize_t j = 0
    while j + 4 <= length:
        s0 += a[j] * b[j]
        s1 += a[j + 1] * b[j + 1]
        s2 += a[j + 2] * b[j + 2]
        s3 += a[j + 3] * b[j + 3]
        j += 4
    while j < length:
        s0 += a[j] * b[j]
        j += 1
    return (s0 + s2) + (s1 + s3)


def standardised(const double[:, ::1] numbers, const double[:, ::1] standardisation):
    """Return a standardised copy of `numbers`, with its NULLs filled in."""
    cdef double[:, ::1] z = np.empty((numbers.shape[0], numbers.shape[1]))
    cdef Py_ssize_t i
    with nogil:
        for i in range(numbers.shape[0]):
            standardise(&numbers[i, 0], &standardisation[0, 0], numbers.shape[1], &z[i, 0])
    return np.asarray(z)


def column_moments(const double[:, ::1] numbers, const double[::1] weights):
    """Return each column's total weight, its mean, and its sum of squares about that mean.

    The result has shape (3, n_numbers), and leaves NULLs out. A column is summed about its first
    value, so the mean of a constant column is exact.
    """
    cdef Py_ssize_t i, j, n_numbers = numbers.shape[1], n_rows = numbers.shape[0]
    cdef double[:, ::1] moments = np.zeros((3, n_numbers))
    cdef double[::1] shifts = np.zeros(n_numbers)
    cdef double value, weight
    with nogil:
        for j in range(n_numbers):
            for i in range(n_rows):
                if weights[i] > 0 and numbers[i, j] == numbers[i, j]:
                    shifts[j] = numbers[i, j]
                    break
        for i in range(n_rows):
            weight = weights[i]
            for j in range(n_numbers):
                value = numbers[i, j] - shifts[j]
                if value == value:
                    moments[0, j] += weight
                    moments[1, j] += weight * value
        for j in range(n_numbers):
            moments[1, j] = shifts[j] + moments[1, j] / moments[0, j] if moments[0, j] > 0 else 0
        for i in range(n_rows):
            weight = weights[i]
            for j in range(n_numbers):
                value = numbers[i, j] - moments[1, j]
                if value == value:
                    moments[2, j] += weight * value * value
    return np.asarray(moments)


def systematic_sample(const double[::1] chances, double start):
    """Return the rows at which `start` plus the running sum of `chances` passes a whole number.

    Each chance is at most 1. For a uniform `start` in [0, 1), it is the row's chance to be drawn.
    """
    cdef int32_t[::1] rows = np.empty(chances.shape[0] + 1, np.int32)
    cdef Py_ssize_t i, n_drawn = 0
    cdef double running = start
    with nogil:
        for i in range(chances.shape[0]):
            running += chances[i]
            if running >= 1:
                running -= 1
                rows[n_drawn] = i
                n_drawn += 1
    return np.asarray(rows[:n_drawn])


def add_level_products(
    double[:, ::1] products,
    double[::1] squares,
    const int64_t[:, ::1] positions,
    const double[:, ::1] numbers,
    const double[::1] weights,
):
    """Add the weighted products of some rows' level indicators with the columns of the core.

    `products` has shape (n_crossed, n_core), and its first columns are the numbers. `squares` has
    shape (n_crossed,), and gets each indicator's product with itself. `positions` has shape
    (n_rows, n_categories), and says where each of a row's levels is among the crossed columns.
    """
    cdef Py_ssize_t i, a, b, level
    with nogil:
        for i in range(positions.shape[0]):
            for a in range(positions.shape[1]):
                level = positions[i, a]
                squares[level] += weights[i]
                add_scaled(&products[level, 0], weights[i], &numbers[i, 0], numbers.shape[1])
                for b in range(positions.shape[1]):
                    if positions[i, b] < products.shape[1]:  # that level is in the core
                        products[level, positions[i, b]] += weights[i]
