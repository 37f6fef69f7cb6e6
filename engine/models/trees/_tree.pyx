"""The nodes of a tree while it grows, and the schedule of the work on them.

A node is open from when its split is searched for until that split is applied. Open nodes wait on
a stack and are taken a batch at a time. A shallow tree therefore grows by a whole depth in each
pass over the rows, and a deep tree never holds many histograms at once.

Each open node borrows a workspace. That is an index into the arrays that hold its histogram, its
best split, and its range of rows in each chunk.
"""

import numpy as np

from joinfit.graph.random cimport mix

cdef enum:
    INITIAL_CAPACITY = 128  # of the arrays that double as the tree grows

# Cython gives the NumPy type of a struct only through a view of one.
cdef TreeNode _node
cdef RoutingStep _step
_NODE_DTYPE = np.asarray(<TreeNode[:1]>&_node).dtype
_STEP_DTYPE = np.asarray(<RoutingStep[:1]>&_step).dtype


cdef class Tree:
    """The tree that is being grown. One object is reused for all the trees of an ensemble."""

    def __init__(self, offsets, categorical, int outputs, int max_depth, int min_leaf_rows,
                 int batch_size):
        self.offsets, self.categorical = offsets, categorical.view(np.uint8)
        self.stat_count = GRADIENT + outputs
        self.max_depth, self.min_leaf_rows = max_depth, min_leaf_rows
        most_open = 1 << min(max_depth - 1, 30)
        self.batch_size = min(batch_size, most_open)
        self.workspace_count = min(self.batch_size * max_depth + 1, most_open)
        most_bins = np.diff(offsets).max(initial=1)
        self.goes_left = np.zeros((self.workspace_count, most_bins), np.uint8)
        self.left_sums = np.zeros((self.workspace_count, self.stat_count), np.int64)
        self.steps = np.zeros(self.batch_size, _STEP_DTYPE)
        self.pairs = np.zeros((self.batch_size, 2), np.int32)
        self.nodes = self.node_array = np.zeros(INITIAL_CAPACITY, _NODE_DTYPE)
        self.sums = np.zeros((INITIAL_CAPACITY, self.stat_count), np.int64)
        self.left_bins = np.zeros((INITIAL_CAPACITY, 2), np.int32)

    def start(self, uint64_t seed, int64_t rows):
        """Begin a new tree, and schedule the summing of its root, which has workspace 0."""
        self.size = self.step_count = self.left_bin_count = 0
        self.open_nodes = [self.add_node(0, seed)]
        self.free_workspaces = list(range(self.workspace_count - 1, 0, -1))
        self.pairs[0, 0], self.pairs[0, 1] = 0, -1
        self.pair_count, self.rows_to_sum = 1, rows

    def advance(self):
        """Apply the splits of the next batch of open nodes. Return False if none was left."""
        cdef int i
        self.step_count = min(self.batch_size, len(self.open_nodes))
        self.pair_count = self.rows_to_sum = 0
        for i in range(self.step_count):
            self.steps[i].node = self.open_nodes.pop()
        for i in range(self.step_count):
            self.apply_split(&self.steps[i])
        # Workspaces are freed last, because the coming pass still routes rows by their splits.
        for i in range(self.step_count):
            if self.steps[i].child_workspaces[0] < 0:
                self.free_workspaces.append(self.steps[i].workspace)
        return self.step_count > 0

    def finish(self):
        """Return copies of the nodes, their statistics, and the bins that categories send left."""
        size, left_bins = self.size, self.left_bins[: self.left_bin_count]
        return self.node_array[:size].copy(), np.array(self.sums[:size]), np.array(left_bins)

    cdef int add_node(self, int depth, uint64_t seed) except -1:
        if self.size == self.nodes.shape[0]:
            self.nodes = self.node_array = np.concatenate([self.node_array, self.node_array])
            self.sums = np.concatenate([self.sums, self.sums])
        self.nodes[self.size] = TreeNode(
            feature=-1, threshold=0, left=0, depth=depth, workspace=0, null_left=0, seed=seed,
            gain=0,
        )
        self.size += 1
        return self.size - 1

    cdef void apply_split(self, RoutingStep* step) except *:
        """Create the children of the step's node, and open them if either can be split."""
        cdef TreeNode parent = self.nodes[step.node]
        cdef int stat, left, right, smaller, larger
        step.workspace = parent.workspace
        step.child_workspaces[0] = step.child_workspaces[1] = -1
        if parent.feature < 0:
            return
        left = self.add_node(parent.depth + 1, mix(parent.seed + 1))
        right = self.add_node(parent.depth + 1, mix(parent.seed + 2))
        self.nodes[step.node].left = left
        for stat in range(self.stat_count):
            self.sums[left, stat] = self.left_sums[parent.workspace, stat]
            self.sums[right, stat] = self.sums[step.node, stat] - self.sums[left, stat]
        if self.categorical[parent.feature]:
            self.record_left_bins(step.node)
        if not (self.may_split(left) or self.may_split(right)):
            return

        # Histogram subtraction: only the smaller child's rows are summed. The larger child takes
        # over the parent's histogram, from which the smaller child's is then subtracted.
        if self.sums[right, ROWS] < self.sums[left, ROWS]:
            smaller, larger = right, left
        else:
            smaller, larger = left, right
        self.nodes[smaller].workspace = self.free_workspaces.pop()
        self.nodes[larger].workspace = parent.workspace
        step.child_workspaces[0] = self.nodes[left].workspace
        step.child_workspaces[1] = self.nodes[right].workspace
        self.pairs[self.pair_count, 0], self.pairs[self.pair_count, 1] = smaller, larger
        self.pair_count += 1
        self.rows_to_sum += self.sums[smaller, ROWS]
        self.open_nodes += [left, right]

    cdef void record_left_bins(self, int node) except *:
        """Copy a split on a category out of the node's workspace, which will be reused."""
        cdef int b, feature = self.nodes[node].feature, workspace = self.nodes[node].workspace
        cdef int bin_count = self.offsets[feature + 1] - self.offsets[feature]
        while self.left_bin_count + bin_count > self.left_bins.shape[0]:
            self.left_bins = np.concatenate([self.left_bins, self.left_bins])
        for b in range(bin_count):
            # Every bin is written, and the next one overwrites it unless it goes left.
            self.left_bins[self.left_bin_count, 0], self.left_bins[self.left_bin_count, 1] = node, b
            self.left_bin_count += self.goes_left[workspace, b]

    cdef bint may_split(self, int node) noexcept nogil:
        return (
            self.nodes[node].depth < self.max_depth
            and self.sums[node, ROWS] // 2 >= self.min_leaf_rows
        )
