"""A tree while it grows, and the order of the work on it.

Open nodes wait on a stack and are taken a batch at a time. So a shallow tree grows a level in
each pass over the rows, and a deep one holds few histograms. An open node has a slot, which
numbers its histogram, its split and its run of rows in each chunk.

A node's sums are integers, in lanes: its rows, its hessian, then a gradient for each output.
"""

import numpy as np

from joinfit.graph.random cimport mix

cdef Node _node
cdef Step _step
_NODE, _STEP = np.asarray(<Node[:1]>&_node).dtype, np.asarray(<Step[:1]>&_step).dtype


cdef class Tree:
    def __init__(self, offsets, categorical, int outputs, int max_depth, int min_rows, int batch):
        self.offsets, self.categorical = offsets, categorical.view(np.uint8)
        self.lanes, self.max_depth, self.min_rows = 2 + outputs, max_depth, min_rows
        widest = 1 << min(max_depth - 1, 30)
        self.batch = min(batch, widest)
        self.slots = min(self.batch * max_depth + 1, widest)
        self.goes_left = np.zeros((self.slots, np.diff(offsets).max(initial=1)), np.uint8)
        self.left_sums = np.zeros((self.slots, self.lanes), np.int64)
        self.steps = np.zeros(self.batch, _STEP)
        self.small = np.zeros((self.batch, 2), np.int32)
        self.nodes = self.stored = np.zeros(128, _NODE)
        self.sums = np.zeros((128, self.lanes), np.int64)
        self.left_bins = np.zeros((128, 2), np.int32)

    def start(self, uint64_t key, int64_t rows):
        """Begin again from a root, whose rows are the first to be summed."""
        self.key, self.size, self.step_count = key, 0, 0
        self.open, self.free = [self.add_node(0, key)], list(range(self.slots - 1, 0, -1))
        self.left_bin_count = 0
        self.small[0, 0], self.small[0, 1] = 0, -1
        self.small_count, self.small_rows = 1, rows

    def advance(self):
        """Give children to the next batch of open nodes. False when none is left."""
        cdef int i
        self.step_count = min(self.batch, len(self.open))
        self.small_count = self.small_rows = 0
        for i in range(self.step_count):
            self.steps[i].node = self.open.pop()
        for i in range(self.step_count):
            self.divide(&self.steps[i])
        for i in range(self.step_count):
            if self.steps[i].slots[0] < 0:
                self.free.append(self.steps[i].slot)
        return self.step_count > 0

    def finish(self):
        """Its nodes, their sums, and the bins that go left at each split of a category."""
        size, left_bins = self.size, self.left_bins[: self.left_bin_count]
        return self.stored[:size].copy(), np.array(self.sums[:size]), np.array(left_bins)

    cdef int add_node(self, int depth, uint64_t key) except -1:
        if self.size == self.nodes.shape[0]:
            self.nodes = self.stored = np.concatenate([self.stored, self.stored])
            self.sums = np.concatenate([self.sums, self.sums])
        self.nodes[self.size] = Node(-1, 0, 0, depth, 0, 0, key, 0)
        self.size += 1
        return self.size - 1

    cdef void divide(self, Step* step) except *:
        cdef Node parent = self.nodes[step.node]
        cdef int lane, left, smaller
        step.slot, step.slots[0], step.slots[1] = parent.slot, -1, -1
        if parent.feature < 0:
            return
        left = self.add_node(parent.depth + 1, mix(parent.key + 1))
        self.add_node(parent.depth + 1, mix(parent.key + 2))
        self.nodes[step.node].left = left
        for lane in range(self.lanes):
            self.sums[left, lane] = self.left_sums[parent.slot, lane]
            self.sums[left + 1, lane] = self.sums[step.node, lane] - self.sums[left, lane]
        if self.categorical[parent.feature]:
            self.note_left_bins(step.node)
        if not (self.may_split(left) or self.may_split(left + 1)):
            return
        # The larger child's histogram is its parent's, less the smaller's.
        smaller = self.sums[left + 1, 0] < self.sums[left, 0]
        step.slots[smaller], step.slots[1 - smaller] = self.free.pop(), parent.slot
        self.nodes[left].slot, self.nodes[left + 1].slot = step.slots[0], step.slots[1]
        self.small[self.small_count, 0] = left + smaller
        self.small[self.small_count, 1] = left + 1 - smaller
        self.small_count += 1
        self.small_rows += self.sums[left + smaller, 0]
        self.open += [left, left + 1]

    cdef void note_left_bins(self, int node) except *:
        cdef int b, feature = self.nodes[node].feature, slot = self.nodes[node].slot
        cdef int bins = self.offsets[feature + 1] - self.offsets[feature]
        while self.left_bin_count + bins > self.left_bins.shape[0]:
            self.left_bins = np.concatenate([self.left_bins, self.left_bins])
        for b in range(bins):
            self.left_bins[self.left_bin_count, 0], self.left_bins[self.left_bin_count, 1] = node, b
            self.left_bin_count += self.goes_left[slot, b]

    cdef bint may_split(self, int node) noexcept nogil:
        return self.nodes[node].depth < self.max_depth and self.sums[node, 0] // 2 >= self.min_rows
