"""Estimating how much of the differences between a category's levels will hold for new rows.

The best of all subsets of K levels gains about 0.64 K noise variances by chance alone, where the
best threshold of a number gains a few. So the levels in a node are treated as random effects. A
one-way analysis of variance of the rows' residuals (gradient - node mean * Hessian) estimates the
intraclass correlation ρ, which is the share of their variance that lies between levels. A level
with n independent labels then has the reliability

    b = nρ / (1 + (n - 1)ρ),

which is the share of its observed effect that is expected to be real. A join may repeat a label, so
n is the level's rows divided by its design effect, which `design_effects.py` measures.

If a leaf moves the prediction by s times the observed effect, where s is the step size, then new
rows gain the share (2b - s) / (2 - s) of what the training rows gain. A split on the category
competes with other splits by that reduced gain.
"""

import numpy as np

from libc.math cimport exp, log, rint, sqrt

from joinfit.engine.models.trees._histograms cimport GRADIENT_SQUARED, HESSIAN_SQUARED
from joinfit.engine.models.trees._tree cimport GRADIENT, HESSIAN, ROWS

# The variance between levels counts only so far as it exceeds chance by this many standard errors.
cdef double STANDARD_ERRORS = 2


cdef class Shrinkage:
    """The random-effects estimate for one category in one node. Its arrays are reused."""

    def __init__(self, int most_levels, int stat_count, double step_size):
        self.stat_count, self.step_size = stat_count, step_size
        self.means = np.empty(stat_count)
        self.design_effects, self.label_counts = np.empty((2, most_levels))
        self.level_squares, self.reliabilities, self.residual_scales = np.empty((3, most_levels))

    cdef bint estimate(self, const int64_t* level_sums, int level_count, const int64_t* total,
                       const double* products) noexcept nogil:
        """Fill `reliabilities` and `residual_scales`, and return whether any level is of use.

        `level_sums` has the shape (level_count, statistics). `total` holds the node's statistics,
        and `products` its sums of products, as `Histograms` describes them.

        A level's reliability is b, or 0 if using the level would do harm. Its residual scale is
        the factor on its residuals that turns the training gain into the gain for new rows.
        """
        cdef int i, stat, repeated_levels = 0
        cdef const int64_t* level
        cdef double residual, square, labels, mean, margin, within_variance, excess, left_out
        cdef double total_squares = products[GRADIENT_SQUARED], between_squares = 0
        cdef double repeated_squares = 0, repeated_labels = 0, all_labels = 0
        cdef double copies, all_copies = 0
        cdef bint useful = False

        # Σ (g - mean h)² = Σ g² + mean (mean Σ h² - 2 Σ g h)
        for stat in range(GRADIENT, self.stat_count):
            mean = <double>total[stat] / total[HESSIAN]
            self.means[stat] = mean
            total_squares += mean * (mean * products[HESSIAN_SQUARED] - 2 * products[stat])
        for i in range(level_count):
            level, square = level_sums + i * self.stat_count, 0
            for stat in range(GRADIENT, self.stat_count):
                residual = level[stat] - self.means[stat] * level[HESSIAN]
                square += residual * residual
            square /= level[ROWS]
            between_squares += square
            labels, copies = level[ROWS], 1
            if self.design_effects[i] > 1:
                labels = max(rint(level[ROWS] / self.design_effects[i]), 1)
                copies = level[ROWS] / labels
                square /= copies
            self.label_counts[i], self.level_squares[i] = labels, square
            all_labels += labels
            all_copies += copies
            if labels > 1:  # a single label cannot tell its level's effect from its noise
                repeated_levels += 1
                repeated_labels += labels
                repeated_squares += self.level_squares[i]
        if not (repeated_levels and between_squares):
            return False

        total_squares = max(total_squares, between_squares)
        # A level's mean takes up the variance of as many rows as one of its labels has copies.
        self.variance = total_squares / (total[ROWS] - all_copies / level_count)
        within_variance = (total_squares - between_squares) / (total[ROWS] - all_copies)
        # The logarithm of the F ratio is about normal, with the variance 2 / df₁ + 2 / df₂.
        margin = exp(
            STANDARD_ERRORS * sqrt(2.0 / repeated_levels + 2.0 / (all_labels - level_count))
        )
        excess = max(repeated_squares - repeated_levels * within_variance * margin, 0)
        self.correlation = min(excess / repeated_labels / self.variance, 1)
        # The largest of K squared normal deviates is about 2 log K.
        self.outlier_threshold = 2 * log(level_count) * self.variance

        for i in range(level_count):
            labels = self.label_counts[i]
            square = self.level_squares[i] * (labels - 1) / labels
            self.reliabilities[i] = self.reliability(labels, square)
            self.residual_scales[i] = 0
            if 2 * self.reliabilities[i] <= self.step_size:
                self.reliabilities[i] = 0
                continue
            # Each label is judged by the others of its level, as a new one would be. So a node that
            # has met few of the levels, once each, does not count on them.
            left_out = self.reliability(labels - 1, square)
            if 2 * left_out > self.step_size:
                self.residual_scales[i] = sqrt(
                    (2 * left_out - self.step_size) / (2 - self.step_size)
                )
                useful = True
        return useful

    cdef double reliability(self, double labels, double square) noexcept nogil:
        """Return b for one level. A level beyond all that chance gives is believed on its own."""
        cdef double pooled
        if not labels:
            return 0
        pooled = labels * self.correlation / (1 + (labels - 1) * self.correlation)
        if square > self.outlier_threshold:
            return max(pooled, 1 - self.outlier_threshold / square)
        return pooled
