"""How much of the differences between a category's levels will hold for new rows.

The best of all subsets of K levels gains about 0.64 K noise variances by chance alone, where the
best threshold of a number gains a few. So the levels in a node are taken as random effects. A
one-way analysis of variance of the rows' residuals (gradient - node mean * hessian) estimates ρ,
the share of their variance that lies between levels. Of the observed effect of a level with n
rows, the share b = nρ / (1 + (n - 1)ρ) is then expected to be real.

If a leaf moves the prediction by `step` times the observed effect, new rows gain the share
(2b - step) / (2 - step) of what the training rows gain. That is the gain that a split is given.
"""

import numpy as np

from libc.math cimport exp, log, sqrt

cdef double STANDARD_ERRORS = 2  # by which the variance between levels must exceed chance


cdef class Shrinkage:
    def __init__(self, int levels, int lanes, double step):
        self.lanes, self.step = lanes, step
        self.means = np.empty(lanes)
        self.squares, self.trust, self.credit = np.empty((3, levels))

    cdef bint estimate(self, const int64_t* cells, int count, const int64_t* total,
                       const double* products) noexcept nogil:
        """Fill `trust` and `credit` for `cells` (count, lanes), and say if any level has credit.

        A level's trust is b, or 0 if using it would do harm. Its credit is the factor on its
        residual sum that turns the training gain into the gain for new rows. `total` has the
        node's sums, and `products` its sums of products, as `Histograms` describes them.
        """
        cdef int i, lane, repeated = 0
        cdef const int64_t* cell
        cdef double residual, squares, rows, held, margin, within
        cdef double spread = products[0], between = 0, repeated_between = 0, repeated_rows = 0
        cdef bint useful = False
        for lane in range(2, self.lanes):
            self.means[lane] = <double>total[lane] / total[1]
            spread += self.means[lane] * (self.means[lane] * products[1] - 2 * products[lane])
        for i in range(count):
            cell, squares = cells + i * self.lanes, 0
            for lane in range(2, self.lanes):
                residual = cell[lane] - self.means[lane] * cell[1]
                squares += residual * residual
            self.squares[i] = squares / cell[0]
            between += self.squares[i]
            if cell[0] > 1:  # a single row cannot tell its level's effect from its own noise
                repeated += 1
                repeated_rows += cell[0]
                repeated_between += self.squares[i]
        if not (repeated and between):
            return False

        spread = max(spread, between)
        self.variance = spread / (total[0] - 1)
        within = (spread - between) / (total[0] - count)
        # The logarithm of the ratio of the two mean squares is about normal.
        margin = exp(STANDARD_ERRORS * sqrt(2.0 / repeated + 2.0 / (total[0] - count)))
        self.correlation = min(
            max(repeated_between - repeated * within * margin, 0) / repeated_rows / self.variance, 1
        )
        self.threshold = 2 * log(count) * self.variance

        for i in range(count):
            rows = cells[i * self.lanes]
            self.trust[i] = self.reliability(rows, self.squares[i] * (rows - 1) / rows)
            self.credit[i] = 0
            if 2 * self.trust[i] <= self.step:
                self.trust[i] = 0
                continue
            # Each row is judged by the others of its level, as a new row would be. So a node that
            # has met few of the levels, once each, does not count on them.
            held = self.reliability(rows - 1, self.squares[i] * (rows - 1) / rows)
            if 2 * held > self.step:
                self.credit[i] = sqrt((2 * held - self.step) / (2 - self.step))
                useful = True
        return useful

    cdef double reliability(self, double rows, double squares) noexcept nogil:
        """The share b. A level that stands out from all that chance gives speaks for itself."""
        cdef double pooled
        if not rows:
            return 0
        pooled = rows * self.correlation / (1 + (rows - 1) * self.correlation)
        if squares > self.threshold:
            return max(pooled, 1 - self.threshold / squares)
        return pooled
