"""The best split of a node, from its histogram.

One criterion serves every model: the sum over outputs of G² / (H + l2). It is Newton's gain for
boosting, the fall in squared error for a label, and the fall in Gini impurity for one-hot classes.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memset

from joinfit.engine.models.trees._histograms cimport Histograms
from joinfit.engine.models.trees._shrinkage cimport Shrinkage
from joinfit.engine.models.trees._tree cimport Node, Tree
from joinfit.graph.random cimport below

cdef double ROUNDING = 1e-18  # a gain below this share of the node's own score is noise
cdef int MOST_ORDERS = 8  # of a category's levels: one for each of the node's commonest classes


cdef struct Ranked:
    double score
    int64_t cell


cdef int _by_score(const void* a, const void* b) noexcept nogil:
    cdef Ranked x = (<Ranked*>a)[0], y = (<Ranked*>b)[0]
    if x.score != y.score:
        return 1 if x.score > y.score else -1
    # Ties are mirrored about 0, so that the label's sign does not change which are cut apart.
    return 1 if (x.cell > y.cell) == (x.score > 0) else -1


cdef class Splitter:
    """One thread's search. Its work is in the histograms' integer units."""

    cdef Tree tree
    cdef Histograms histograms
    cdef Shrinkage shrinkage
    cdef int lanes, tried, few_levels
    cdef double l2, min_hessian, best
    cdef int64_t* total
    cdef int32_t[::1] features, bins, order
    cdef int64_t[:, ::1] cells  # of the feature in hand: those that have rows
    cdef int64_t[:, ::1] shrunk
    cdef int64_t[::1] left
    cdef double[::1] products
    cdef Ranked[::1] ranked

    def __init__(self, Histograms histograms, int tried, double l2, double min_hessian,
                 int few_levels, double step):
        self.histograms, self.tree, self.lanes = histograms, histograms.tree, histograms.tree.lanes
        self.tried, self.l2, self.min_hessian = tried, l2, min_hessian
        most = self.tree.goes_left.shape[1]
        self.few_levels, self.shrinkage = few_levels, Shrinkage(most, self.lanes, step)
        self.features = np.empty(self.tree.categorical.shape[0], np.int32)
        self.bins, self.order = np.empty((2, most), np.int32)
        self.cells, self.shrunk = np.empty((2, most + 1, self.lanes), np.int64)
        self.products = np.empty(self.lanes)
        self.left = np.empty(self.lanes, np.int64)
        self.ranked = np.empty(most, "f8, i8")

    def search(self, int first, int step, int threads):
        """Find the splits of every `step`th small node, and of its sibling."""
        cdef int node, side, small = first
        with nogil:
            while small < self.tree.small_count:
                self.histograms.collect(small, threads)
                for side in range(2):
                    node = self.tree.small[small, side]
                    if node == 0:
                        self.sum_root()
                    if node >= 0 and self.tree.may_split(node):
                        self.split(node)
                small += step

    cdef void sum_root(self) noexcept nogil:
        cdef int i, lane
        memset(&self.tree.sums[0, 0], 0, 8 * self.lanes)
        for i in range(self.load(0, 0) if self.features.shape[0] else 0):
            for lane in range(self.lanes):
                self.tree.sums[0, lane] += self.cells[i, lane]

    cdef int load(self, int slot, int feature) noexcept nogil:
        """Bring a feature's bins that have rows into `cells`, and count them."""
        cdef Py_ssize_t b, lane, count = 0, lanes = self.lanes, cell = self.histograms.cell
        cdef Py_ssize_t start = self.tree.offsets[feature], plane = self.histograms.bins * cell
        cdef const int64_t* sums = &self.histograms.kept[slot, start * cell]
        cdef int64_t* into = &self.cells[0, 0]
        cdef int32_t* bins = &self.bins[0]
        for b in range(self.tree.offsets[feature + 1] - start):
            bins[count] = b
            count += sums[b * cell] != 0
        for b in range(count):
            if cell == 2:
                into[0] = into[1] = sums[2 * bins[b]]
                into[2] = sums[2 * bins[b] + 1]
            else:
                for lane in range(lanes):
                    into[lane] = sums[(lane >> 2) * plane + 4 * bins[b] + (lane & 3)]
            into += lanes
        return count

    cdef void split(self, int number) noexcept nogil:
        cdef Node* node = &self.tree.nodes[number]
        cdef int i, j, feature, count, features = self.features.shape[0]
        cdef uint64_t state = node.key
        self.total = &self.tree.sums[number, 0]
        if self.total[1] <= 0:
            return
        self.best = ROUNDING * self.squares(self.total) / self.total[1]
        for i in range(features):
            self.features[i] = i
        for i in range(features):
            if i >= self.tried and node.feature >= 0:  # the draw goes on until a split is found
                break
            j = i + below(&state, features - i) if self.tried < features else i
            feature, self.features[j] = self.features[j], self.features[i]
            count = self.load(node.slot, feature)
            if count > 1 and self.tree.categorical[feature]:
                self.split_levels(node, feature, count)
            elif count > 1:
                self.split_number(node, feature, count)
        if node.feature >= 0:
            node.gain = self.best / self.histograms.hessian_unit * self.histograms.gradient_unit**2

    cdef double squares(self, const int64_t* sums) noexcept nogil:
        cdef double total = 0
        cdef int lane
        for lane in range(2, self.lanes):
            total += <double>sums[lane] * sums[lane]
        return total

    cdef void split_number(self, Node* node, int feature, int count) noexcept nogil:
        cdef int null = self.tree.offsets[feature + 1] - self.tree.offsets[feature] - 1
        cdef bint has_null = self.bins[count - 1] == null
        cdef int i, taken, last, null_left
        cdef uint8_t* goes_left = &self.tree.goes_left[node.slot, 0]
        for null_left in range(1 + has_null):
            self.order[0] = count - 1
            for i in range(count - null_left):
                self.order[i + null_left] = i
            taken = self.scan(&self.cells[0, 0], self.total, count - 1, null_left)
            if not taken:
                continue
            self.accept(node, feature, taken)
            last = self.order[taken - 1]
            if self.bins[last + 1] == null:
                node.threshold = null - 1
            else:  # midway across the bins that have no rows here
                node.threshold = (self.bins[last] + self.bins[last + 1] - 1) // 2
            node.null_left = null_left if has_null else self.left_is_larger(node)
            memset(goes_left, 1, node.threshold + 1)
            goes_left[null] = node.null_left

    cdef void split_levels(self, Node* node, int feature, int count) noexcept nogil:
        """Rank the levels by their mean gradient. Those not ranked go right, as unseen ones do."""
        cdef int rare = self.tree.offsets[feature + 1] - self.tree.offsets[feature] - 1
        cdef bint shrink = rare > self.few_levels
        cdef const int64_t* cells = &self.cells[0, 0]
        cdef const int64_t* total = self.total
        cdef int i, lane, end, taken, ranked
        if shrink:
            if not self.shrink_levels(node.slot, count):
                return
            cells, total = &self.shrunk[0, 0], &self.shrunk[count, 0]
        for lane in range(2, self.lanes):
            if not self.is_common(lane):
                continue
            ranked = self.rank_levels(lane, count - (self.bins[count - 1] == rare), shrink)
            for end in range(1 + (ranked < count)):
                for i in range(ranked):
                    self.order[i] = self.ranked[ranked - 1 - i if end else i].cell
                taken = self.scan(cells, total, min(ranked, count - 1), 0)
                if not taken:
                    continue
                self.accept(node, feature, taken)
                if ranked == count and self.left_is_larger(node):
                    for i in range(count - taken):
                        self.order[i] = self.order[taken + i]
                    self.accept(node, feature, count - taken)

    cdef bint shrink_levels(self, int slot, int count) noexcept nogil:
        """Fill `shrunk` with the cells as new rows are expected to be, and then with their total.

        Gives False if the levels differ no more than chance explains.
        """
        cdef int i, lane
        cdef double expected
        cdef int64_t* total = &self.shrunk[count, 0]
        for lane in range(self.lanes):
            self.products[lane] = self.histograms.products[slot, lane]
            self.products[lane] *= self.histograms.product_unit
            if lane and self.histograms.cell == 2:  # every hessian is 1
                self.products[lane] = self.total[lane]
        if not self.shrinkage.estimate(&self.cells[0, 0], count, self.total, &self.products[0]):
            return False
        memset(total, 0, 8 * self.lanes)
        total[0], total[1] = self.total[0], self.total[1]
        for i in range(count):
            self.shrunk[i, 0], self.shrunk[i, 1] = self.cells[i, 0], self.cells[i, 1]
            for lane in range(2, self.lanes):
                expected = self.shrinkage.means[lane] * self.cells[i, 1]
                self.shrunk[i, lane] = <int64_t>(
                    expected + self.shrinkage.credit[i] * (self.cells[i, lane] - expected)
                )
                total[lane] += self.shrunk[i, lane]
        return True

    cdef int rank_levels(self, int lane, int count, bint shrink) noexcept nogil:
        """Sort the first `count` cells into `ranked`, less those not trusted, and count them."""
        cdef int i, ranked = 0
        cdef double score, mean = <double>self.total[lane] / self.total[1]
        for i in range(count):
            if shrink and not self.shrinkage.trust[i]:
                continue
            score = self.cells[i, lane] / (self.cells[i, 1] + 1e-9) - mean
            if shrink:
                score *= self.shrinkage.trust[i]
            self.ranked[ranked] = Ranked(<float>score, i)  # so that rounding breaks no ties
            ranked += 1
        qsort(&self.ranked[0], ranked, sizeof(Ranked), _by_score)
        return ranked

    cdef bint is_common(self, int lane) noexcept nogil:
        cdef int other, ahead = 0
        for other in range(2, self.lanes):
            ahead += self.total[other] + (other < lane) > self.total[lane]
            if ahead == MOST_ORDERS:
                return False
        return True

    cdef int scan(self, const int64_t* cells, const int64_t* total, int count,
                  int skipped) noexcept nogil:
        """How many of the cells in `order` should go left to beat the best gain: 0 if none."""
        cdef int i, lane, taken = 0, lanes = self.lanes
        cdef int64_t rows = 0, hessian = 0, gradient = 0, fewest = self.tree.min_rows
        cdef int64_t* left = &self.left[0]
        cdef const int64_t* cell
        cdef double a, b, gap, spread, scale, whole = total[1]
        cdef double least = max(self.min_hessian / self.histograms.hessian_unit, 1)
        cdef double l2 = self.l2 / self.histograms.hessian_unit
        # The gain is written as a squared gap between means, which loses no digits, less this.
        cdef double cost = self.squares(total) * l2 / ((whole + 2 * l2) * (whole + l2))
        cdef double best = self.best + cost
        memset(left, 0, 8 * lanes)
        for i in range(count):
            cell = cells + self.order[i] * lanes
            rows, hessian, gradient = rows + cell[0], hessian + cell[1], gradient + cell[2]
            for lane in range(3, lanes):
                left[lane] += cell[lane]
            if total[0] - rows < fewest or total[1] - hessian < least:
                break
            if rows < fewest or hessian < least or i < skipped:
                continue
            a, b = hessian + l2, total[1] - hessian + l2
            gap = gradient * b - (total[2] - gradient) * a
            spread, scale = gap * gap, a * b * (a + b)
            for lane in range(3, lanes):
                gap = left[lane] * b - (total[lane] - left[lane]) * a
                spread += gap * gap
            if spread > best * scale * (1 + 1e-12):  # the first of equals wins
                best, taken = spread / scale, i + 1
        if taken:
            self.best = best - cost
        return taken

    cdef void accept(self, Node* node, int feature, int taken) noexcept nogil:
        cdef int64_t* sums = &self.tree.left_sums[node.slot, 0]
        cdef uint8_t* goes_left = &self.tree.goes_left[node.slot, 0]
        cdef int i, lane
        node.feature, node.null_left = feature, False
        memset(sums, 0, 8 * self.lanes)
        memset(goes_left, 0, self.tree.offsets[feature + 1] - self.tree.offsets[feature])
        for i in range(taken):
            goes_left[self.bins[self.order[i]]] = 1
            for lane in range(self.lanes):
                sums[lane] += self.cells[self.order[i], lane]

    cdef bint left_is_larger(self, Node* node) noexcept nogil:
        return 2 * self.tree.left_sums[node.slot, 0] > self.total[0]
