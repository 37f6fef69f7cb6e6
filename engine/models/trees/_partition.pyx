"""The partition of a chunk's rows among the nodes of a growing tree.

The rows stay normalised. To split them on a feature of a dimension, each row follows its links to
the dimension's row and reads the bin there.
"""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from joinfit.graph.random cimport mix, uniform


cdef class BinnedRelation:
    """A relation whose features are replaced by their bins. `RelationView` describes its arrays."""

    def __init__(self, const uint16_t[:, ::1] by_row, const uint16_t[:, ::1] by_column,
                 const int32_t[::1] offsets, const int32_t[::1] locations, list links,
                 int dimension):
        cdef const int32_t[::1] rows
        cdef BinnedRelation child
        self.arrays = by_row, by_column, offsets, locations, links
        self.view = RelationView(
            by_row.shape[0], by_row.shape[1], len(links), dimension,
            &by_row[0, 0], &by_column[0, 0], &offsets[0], &locations[0],
            <LinkView*>PyMem_Malloc(len(links) * sizeof(LinkView)),
        )
        if not self.view.links:
            raise MemoryError
        for i, (child, rows) in enumerate(links):
            self.view.links[i] = LinkView(&child.view, &rows[0])

    def __dealloc__(self):
        PyMem_Free(self.view.links)


cdef class RowPartition:
    """A chunk's rows, ordered so that those of each open node are contiguous.

    `counts` says how many rows each row stands for, and is None if each stands for one.
    `bag_counts` says how many of those are in the bag. It is None unless counted rows are bagged,
    and the caller fills it before each tree.
    """

    def __init__(self, BinnedRelation root, order, leaves, ranges, counts, bag_counts):
        self.root, self.order, self.leaves, self.ranges = root, order, leaves, ranges
        self.counts, self.bag_counts = counts, bag_counts

    def set_targets(self, gradients, hessians, classes):
        """Set the values of each row that are summed, as `Targets` describes them."""
        self.gradients, self.hessians, self.classes = gradients, hessians, classes

    def start(self, uint64_t seed, double row_fraction):
        """Put all rows in the root, and draw the bag: the rows that the tree is fitted to.

        Rows out of the bag are never summed, but they follow the splits to get their leaves.
        """
        cdef int32_t i, bag_size = 0, size = self.order.shape[0], first_out = size
        cdef int32_t* order = &self.order[0]
        cdef bint in_bag, counted = self.bag_counts is not None
        cdef uint64_t state = mix(seed)
        with nogil:
            if row_fraction == 1:
                bag_size = size
                for i in range(size):
                    order[i] = i
            else:
                for i in range(size):
                    in_bag = self.bag_counts[i] > 0 if counted else uniform(&state) < row_fraction
                    # The row is written at both ends and kept at one, which needs no branch.
                    order[bag_size] = order[first_out - 1] = i
                    bag_size += in_bag
                    first_out -= not in_bag
        self.ranges[0, IN_BAG, START], self.ranges[0, IN_BAG, STOP] = 0, bag_size
        self.ranges[0, OUT_OF_BAG, START], self.ranges[0, OUT_OF_BAG, STOP] = bag_size, size
        self.bag_size = bag_size

    def route(self, Tree tree, int32_t[::1] scratch):
        """Move the rows through the tree's latest splits. `scratch` is as long as the chunk."""
        cdef int i
        with nogil:
            for i in range(tree.step_count):
                self.route_group(tree, tree.steps[i], IN_BAG, &scratch[0])
                self.route_group(tree, tree.steps[i], OUT_OF_BAG, &scratch[0])

    def sum_leaves(self, double[:, ::1] sums):
        """Add the bag's Hessians and gradients by leaf to `sums`, of shape (nodes, 1 + outputs)."""
        cdef Py_ssize_t i, row, leaf, output
        cdef bint unit_hessians = self.hessians is None, one_output = self.classes is None
        cdef bint counted = self.bag_counts is not None
        cdef double bag_share = 1
        with nogil:
            for i in range(self.bag_size):
                # If all rows are in the bag, they are read in their stored order, which is faster.
                row = i if self.bag_size == self.order.shape[0] else self.order[i]
                leaf = self.leaves[row]
                if counted:
                    bag_share = <double>self.bag_counts[row] / self.counts[row]
                sums[leaf, 0] += 1 if unit_hessians else bag_share * self.hessians[row]
                output = 0 if one_output else <int>self.classes[row]
                sums[leaf, 1 + output] += bag_share * self.gradients[row]

    cdef void route_group(self, Tree tree, RoutingStep step, int group,
                          int32_t* scratch) noexcept nogil:
        """Divide a node's rows between its children, or record their leaves if they end here."""
        cdef int32_t start = self.ranges[step.workspace, group, START]
        cdef int32_t stop = self.ranges[step.workspace, group, STOP]
        cdef int32_t feature = tree.nodes[step.node].feature
        cdef int32_t right_child = tree.nodes[step.node].left + 1
        cdef bint children_are_leaves = step.child_workspaces[0] < 0
        cdef const uint8_t* goes_left = &tree.goes_left[step.workspace, 0]
        cdef int32_t* rows = &self.order[start]
        cdef int32_t* leaves = &self.leaves[0]
        cdef int32_t keys[BLOCK]
        cdef const int32_t* reached
        cdef const uint16_t* bins
        cdef Py_ssize_t i, row, is_left, size, done = 0, left_count = 0, count = stop - start
        if feature < 0:
            for i in range(count):
                leaves[rows[i]] = step.node
            return
        while done < count:
            reached, size = rows + done, min(count - done, BLOCK)
            bins = _follow_links(&self.root.view, feature, &reached, count - done, keys)
            if children_are_leaves:
                for i in range(size):
                    leaves[rows[done + i]] = right_child - goes_left[bins[reached[i]]]
            else:
                # The partition is stable, so neighbours that share a key stay together. Each row
                # is written to both sides and kept on one, which needs no branch.
                for i in range(size):
                    row, is_left = rows[done + i], goes_left[bins[reached[i]]]
                    rows[left_count] = scratch[done + i - left_count] = row
                    left_count += is_left
            done += size
        if children_are_leaves:
            return
        memcpy(rows + left_count, scratch, (count - left_count) * sizeof(int32_t))
        self.ranges[step.child_workspaces[0], group, START] = start
        self.ranges[step.child_workspaces[0], group, STOP] = start + left_count
        self.ranges[step.child_workspaces[1], group, START] = start + left_count
        self.ranges[step.child_workspaces[1], group, STOP] = stop


cdef inline const uint16_t* _follow_links(const RelationView* relation, int feature,
                                          const int32_t** rows, Py_ssize_t count,
                                          int32_t* keys) noexcept nogil:
    """Return a feature's column of bins, in whichever relation holds it.

    `rows` is redirected to the rows that its first block reaches in that relation. If that is not
    the root, they are written to `keys`.
    """
    cdef const int32_t* reached = rows[0]
    cdef Py_ssize_t i, location = relation.locations[feature]
    cdef LinkView link
    if location < 0:
        prefetch_next_block(relation.links[~location].rows, sizeof(int32_t), reached, count)
    else:
        prefetch_next_block(
            relation.by_column + location * relation.size, sizeof(uint16_t), reached, count
        )
    while location < 0:
        link = relation.links[~location]
        for i in range(min(count, BLOCK)):
            keys[i] = link.rows[reached[i]]
        relation, reached = link.relation, keys
        location = relation.locations[feature]
    rows[0] = reached
    return relation.by_column + location * relation.size


def add_leaf_values(double[::1] scores, const int32_t[::1] leaves, const double[::1] values):
    """Compute `scores += values[leaves]` without a temporary array."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(scores.shape[0]):
            scores[i] += values[leaves[i]]
