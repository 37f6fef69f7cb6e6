"""Finding the best split of a node from its histogram.

One criterion serves every model. A set of rows with the summed Hessian H, and the summed gradient
Gₖ for output k, has the score Σₖ Gₖ² / (H + λ), where λ is `l2_reg`. A split's gain is

    score(left) + score(right) - score(node).

That is Newton's gain for boosting, the fall in squared error for a numeric label, and the fall in
Gini impurity for one-hot classes.

The bins of a number are cut in their own order. The levels of a category are first sorted by their
mean gradient, because for one output the best subset is a prefix of that order.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memset

from joinfit.engine.models.trees._histograms cimport GRADIENT_SQUARED, NARROW, WIDE, Histograms
from joinfit.engine.models.trees._shrinkage cimport Shrinkage
from joinfit.engine.models.trees._tree cimport GRADIENT, HESSIAN, ROWS, Tree, TreeNode
from joinfit.graph.random cimport below

cdef double LEAST_GAIN = 1e-18  # as a share of the node's score; anything less is rounding
cdef double TIE_MARGIN = 1e-12  # a split must be better by this share, so the first of equals wins
cdef int MOST_ORDERS = 8  # a category is sorted once for each of this many of the commonest classes


cdef struct RankedLevel:
    double score
    int64_t index  # among the loaded bins


cdef int _compare_levels(const void* a, const void* b) noexcept nogil:
    cdef RankedLevel x = (<RankedLevel*>a)[0], y = (<RankedLevel*>b)[0]
    if x.score != y.score:
        return 1 if x.score > y.score else -1
    # Ties are mirrored about 0, so that the label's sign does not change which are cut apart.
    return 1 if (x.index > y.index) == (x.score > 0) else -1


cdef class Splitter:
    """One thread's search for splits. It works in the histograms' fixed-point units.

    A category with more than `few_levels` levels is judged with `Shrinkage`. `design_effects` has
    the rows per independent label, for each position in a histogram.
    """

    cdef Tree tree
    cdef Histograms histograms
    cdef Shrinkage shrinkage
    cdef int stat_count, tried_features, few_levels
    cdef double l2_reg, min_hessian
    cdef const double[::1] design_effects

    # The node that is being searched.
    cdef int64_t* total  # its statistics
    cdef double best_gain
    cdef int32_t[::1] features  # shuffled as they are drawn
    cdef double[::1] products

    # The feature that is being searched. Only the bins that have rows in the node are loaded.
    cdef int32_t[::1] bins
    cdef int64_t[:, ::1] bin_sums, shrunk_sums  # (loaded bins, statistics)
    cdef RankedLevel[::1] ranked
    cdef int32_t[::1] order  # indices of the loaded bins, in the order in which they move left
    cdef int64_t[::1] left_sums

    def __init__(self, Histograms histograms, int tried_features, double l2_reg, double min_hessian,
                 int few_levels, double step_size, const double[::1] design_effects):
        self.histograms, self.tree = histograms, histograms.tree
        self.stat_count = self.tree.stat_count
        self.tried_features, self.few_levels = tried_features, few_levels
        self.l2_reg, self.min_hessian = l2_reg, min_hessian
        self.design_effects = design_effects
        most_bins = self.tree.goes_left.shape[1]
        self.shrinkage = Shrinkage(most_bins, self.stat_count, step_size)
        self.features = np.empty(self.tree.categorical.shape[0], np.int32)
        self.bins, self.order = np.empty((2, most_bins), np.int32)
        self.bin_sums, self.shrunk_sums = np.empty((2, most_bins + 1, self.stat_count), np.int64)
        self.products = np.empty(self.stat_count)
        self.left_sums = np.empty(self.stat_count, np.int64)
        self.ranked = np.empty(most_bins, "f8, i8")

    def search(self, int first, int stride, int threads):
        """Find the splits of the pairs of siblings numbered `first`, `first + stride`, and so on.

        `threads` is how many threads summed the histograms in the last pass.
        """
        cdef int node, side, pair = first
        with nogil:
            while pair < self.tree.pair_count:
                self.histograms.finish_pair(pair, threads)
                for side in range(2):
                    node = self.tree.pairs[pair, side]
                    if node == 0:
                        self.sum_root()
                    if node >= 0 and self.tree.may_split(node):
                        self.search_node(node)
                pair += stride

    cdef void sum_root(self) noexcept nogil:
        """Take the root's statistics from the bins of the first feature, which hold every row."""
        cdef int i, stat
        memset(&self.tree.sums[0, 0], 0, sizeof(int64_t) * self.stat_count)
        if not self.features.shape[0]:
            return
        for i in range(self.load_bins(0, 0)):
            for stat in range(self.stat_count):
                self.tree.sums[0, stat] += self.bin_sums[i, stat]

    cdef int load_bins(self, int workspace, int feature) noexcept nogil:
        """Copy a feature's non-empty bins to `bins` and `bin_sums`, and return their number."""
        cdef Py_ssize_t b, stat, count = 0, stat_count = self.stat_count
        cdef Py_ssize_t width = self.histograms.entry_width, start = self.tree.offsets[feature]
        cdef Py_ssize_t plane_length = self.histograms.bin_count * width
        cdef const int64_t* histogram = &self.histograms.node_sums[workspace, start * width]
        cdef int64_t* sums = &self.bin_sums[0, 0]
        cdef int32_t* bins = &self.bins[0]
        for b in range(self.tree.offsets[feature + 1] - start):
            bins[count] = b
            count += histogram[b * width] != 0
        for b in range(count):
            if width == NARROW:
                sums[ROWS] = sums[HESSIAN] = histogram[NARROW * bins[b]]
                sums[GRADIENT] = histogram[NARROW * bins[b] + 1]
            else:
                for stat in range(stat_count):  # it is in plane stat // WIDE, at stat % WIDE
                    sums[stat] = histogram[(stat >> 2) * plane_length + WIDE * bins[b] + (stat & 3)]
            sums += stat_count
        return count

    cdef void search_node(self, int index) noexcept nogil:
        """Try a random subset of the features, and more of them if none of those gives a split."""
        cdef TreeNode* node = &self.tree.nodes[index]
        cdef int i, j, feature, count, feature_count = self.features.shape[0]
        cdef uint64_t state = node.seed
        self.total = &self.tree.sums[index, 0]
        if self.total[HESSIAN] <= 0:
            return
        self.best_gain = LEAST_GAIN * self.squared_gradient(self.total) / self.total[HESSIAN]
        for i in range(feature_count):
            self.features[i] = i
        for i in range(feature_count):
            if i >= self.tried_features and node.feature >= 0:
                break
            j = i
            if self.tried_features < feature_count:  # one step of a Fisher-Yates shuffle
                j += below(&state, feature_count - i)
            feature, self.features[j] = self.features[j], self.features[i]
            count = self.load_bins(node.workspace, feature)
            if count < 2:
                continue
            if self.tree.categorical[feature]:
                self.search_category(node, feature, count)
            else:
                self.search_number(node, feature, count)
        if node.feature >= 0:
            node.gain = (
                self.best_gain / self.histograms.hessian_unit * self.histograms.gradient_unit**2
            )

    cdef double squared_gradient(self, const int64_t* sums) noexcept nogil:
        """Return Σₖ Gₖ²."""
        cdef double total = 0
        cdef int stat
        for stat in range(GRADIENT, self.stat_count):
            total += <double>sums[stat] * sums[stat]
        return total

    cdef void search_number(self, TreeNode* node, int feature, int count) noexcept nogil:
        """Try every threshold with NULL on the right, and then with NULL on the left."""
        cdef int null_bin = self.tree.offsets[feature + 1] - self.tree.offsets[feature] - 1
        cdef bint has_null = self.bins[count - 1] == null_bin
        cdef int i, left_count, last, null_left
        cdef uint8_t* goes_left = &self.tree.goes_left[node.workspace, 0]
        for null_left in range(2 if has_null else 1):
            if null_left:
                self.order[0] = count - 1
            for i in range(count - null_left):
                self.order[i + null_left] = i
            left_count = self.best_prefix(&self.bin_sums[0, 0], self.total, count - 1, null_left)
            if not left_count:
                continue
            self.record_split(node, feature, left_count)
            last = self.order[left_count - 1]
            if self.bins[last + 1] == null_bin:
                node.threshold = null_bin - 1
            else:  # midway across the bins that have no rows in this node
                node.threshold = (self.bins[last] + self.bins[last + 1] - 1) // 2
            node.null_left = null_left if has_null else self.left_is_larger(node)
            memset(goes_left, 1, node.threshold + 1)
            goes_left[null_bin] = node.null_left

    cdef void search_category(self, TreeNode* node, int feature, int count) noexcept nogil:
        """Sort the levels by their mean gradient, and try every cut of that order.

        Rare and unreliable levels are not ranked. They go right, as levels that training never
        saw do, so the ranked ones are tried from both ends. If all levels are ranked, the larger
        side is made the right one, so that unseen levels go with most rows.
        """
        cdef int rare_bin = self.tree.offsets[feature + 1] - self.tree.offsets[feature] - 1
        cdef int common_count = count - 1 if self.bins[count - 1] == rare_bin else count
        cdef bint shrink = rare_bin > self.few_levels
        cdef const int64_t* sums = &self.bin_sums[0, 0]
        cdef const int64_t* total = self.total
        cdef int i, stat, descending, left_count, ranked_count
        if shrink:
            if not self.shrink_levels(node.workspace, feature, count):
                return
            sums, total = &self.shrunk_sums[0, 0], &self.shrunk_sums[count, 0]
        for stat in range(GRADIENT, self.stat_count):
            if not self.is_common_output(stat):
                continue
            ranked_count = self.rank_levels(stat, common_count, shrink)
            for descending in range(2 if ranked_count < count else 1):
                for i in range(ranked_count):
                    self.order[i] = self.ranked[ranked_count - 1 - i if descending else i].index
                left_count = self.best_prefix(sums, total, min(ranked_count, count - 1), 0)
                if not left_count:
                    continue
                self.record_split(node, feature, left_count)
                if ranked_count == count and self.left_is_larger(node):
                    for i in range(count - left_count):
                        self.order[i] = self.order[left_count + i]
                    self.record_split(node, feature, count - left_count)

    cdef bint shrink_levels(self, int workspace, int feature, int count) noexcept nogil:
        """Fill `shrunk_sums` with each level's sums as new rows can expect them, then their total.

        Return False if the levels differ by no more than chance explains.
        """
        cdef int i, stat, start = self.tree.offsets[feature]
        cdef double expected, residual
        cdef int64_t* total = &self.shrunk_sums[count, 0]
        for stat in range(self.stat_count):
            if stat != GRADIENT_SQUARED and self.histograms.entry_width == NARROW:
                self.products[stat] = self.total[stat]  # as every Hessian is 1
            else:
                self.products[stat] = self.histograms.node_products[workspace, stat]
                self.products[stat] *= self.histograms.product_unit
        for i in range(count):
            self.shrinkage.design_effects[i] = self.design_effects[start + self.bins[i]]
        if not self.shrinkage.estimate(&self.bin_sums[0, 0], count, self.total, &self.products[0]):
            return False
        memset(total, 0, sizeof(int64_t) * self.stat_count)
        total[ROWS], total[HESSIAN] = self.total[ROWS], self.total[HESSIAN]
        for i in range(count):
            self.shrunk_sums[i, ROWS] = self.bin_sums[i, ROWS]
            self.shrunk_sums[i, HESSIAN] = self.bin_sums[i, HESSIAN]
            for stat in range(GRADIENT, self.stat_count):
                expected = self.shrinkage.means[stat] * self.bin_sums[i, HESSIAN]
                residual = self.bin_sums[i, stat] - expected
                self.shrunk_sums[i, stat] = <int64_t>(
                    expected + self.shrinkage.residual_scales[i] * residual
                )
                total[stat] += self.shrunk_sums[i, stat]
        return True

    cdef int rank_levels(self, int stat, int count, bint shrink) noexcept nogil:
        """Sort the reliable ones of the first `count` levels into `ranked`. Return their number."""
        cdef int i, ranked_count = 0
        cdef double score, mean = <double>self.total[stat] / self.total[HESSIAN]
        for i in range(count):
            if shrink and not self.shrinkage.reliabilities[i]:
                continue
            # The small term keeps a Hessian of 0 from dividing by 0.
            score = self.bin_sums[i, stat] / (self.bin_sums[i, HESSIAN] + 1e-9) - mean
            if shrink:
                score *= self.shrinkage.reliabilities[i]
            # Scores are compared in single precision, so that rounding breaks no ties.
            self.ranked[ranked_count] = RankedLevel(<float>score, i)
            ranked_count += 1
        qsort(&self.ranked[0], ranked_count, sizeof(RankedLevel), _compare_levels)
        return ranked_count

    cdef bint is_common_output(self, int stat) noexcept nogil:
        """Return whether an output is among the node's MOST_ORDERS largest. Ties go by position."""
        cdef int other, larger_outputs = 0
        for other in range(GRADIENT, self.stat_count):
            larger_outputs += self.total[other] + (other < stat) > self.total[stat]
            if larger_outputs == MOST_ORDERS:
                return False
        return True

    cdef int best_prefix(self, const int64_t* sums, const int64_t* total, int longest,
                         int skipped) noexcept nogil:
        """Return how many bins of `order` should go left, or 0 if no prefix beats `best_gain`.

        Prefixes of more than `skipped` and at most `longest` bins are tried. With a = H_left + λ
        and b = H_right + λ, the gain is computed as

            Σₖ (G_left b - G_right a)² / (a b (a + b))  -  Σₖ G² λ / ((H + 2λ) (H + λ)).

        Unlike a difference of scores, this loses no digits when the node's own score is large.
        The second term is the same for all splits.
        """
        cdef int i, stat, left_count = 0, stat_count = self.stat_count
        cdef int64_t rows = 0, hessian = 0, gradient = 0, min_rows = self.tree.min_leaf_rows
        cdef int64_t* left = &self.left_sums[0]  # for the outputs after the first
        cdef const int64_t* entry
        cdef double a, b, difference, numerator, denominator, total_hessian = total[HESSIAN]
        cdef double min_hessian = max(self.min_hessian / self.histograms.hessian_unit, 1)
        cdef double l2 = self.l2_reg / self.histograms.hessian_unit
        cdef double penalty = (
            self.squared_gradient(total) * l2 / ((total_hessian + 2 * l2) * (total_hessian + l2))
        )
        cdef double best = self.best_gain + penalty, tie_factor = 1 + TIE_MARGIN
        memset(left, 0, sizeof(int64_t) * stat_count)
        for i in range(longest):
            entry = sums + self.order[i] * stat_count
            rows += entry[ROWS]
            hessian += entry[HESSIAN]
            gradient += entry[GRADIENT]
            for stat in range(GRADIENT + 1, stat_count):
                left[stat] += entry[stat]
            if total[ROWS] - rows < min_rows or total[HESSIAN] - hessian < min_hessian:
                break
            if rows < min_rows or hessian < min_hessian or i < skipped:
                continue
            a, b = hessian + l2, total[HESSIAN] - hessian + l2
            difference = gradient * b - (total[GRADIENT] - gradient) * a
            numerator, denominator = difference * difference, a * b * (a + b)
            for stat in range(GRADIENT + 1, stat_count):
                difference = left[stat] * b - (total[stat] - left[stat]) * a
                numerator += difference * difference
            if numerator > best * denominator * tie_factor:
                best, left_count = numerator / denominator, i + 1
        if left_count:
            self.best_gain = best - penalty
        return left_count

    cdef void record_split(self, TreeNode* node, int feature, int left_count) noexcept nogil:
        """Make the node's split the one that sends the first `left_count` bins of `order` left."""
        cdef int64_t* sums = &self.tree.left_sums[node.workspace, 0]
        cdef uint8_t* goes_left = &self.tree.goes_left[node.workspace, 0]
        cdef int i, stat
        node.feature, node.null_left = feature, False
        memset(sums, 0, sizeof(int64_t) * self.stat_count)
        memset(goes_left, 0, self.tree.offsets[feature + 1] - self.tree.offsets[feature])
        for i in range(left_count):
            goes_left[self.bins[self.order[i]]] = 1
            for stat in range(self.stat_count):
                sums[stat] += self.bin_sums[self.order[i], stat]

    cdef bint left_is_larger(self, TreeNode* node) noexcept nogil:
        return 2 * self.tree.left_sums[node.workspace, ROWS] > self.total[ROWS]
