from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

# The statistics of a set of rows are an array of integers, in this order.
cdef enum:
    ROWS = 0
    HESSIAN = 1
    GRADIENT = 2  # the first output's; those of any other outputs follow it


cdef struct TreeNode:
    int32_t feature  # the feature that it splits on, or -1 in a leaf
    int32_t threshold  # in a split on a number, the last bin that goes left
    int32_t left  # the left child; the right child is the node after it
    int32_t depth
    int32_t workspace  # valid only while the node is open
    int32_t null_left
    uint64_t seed  # a hash of its path, so its random draws do not depend on the order of work
    double gain


# An instruction to move a node's rows to its children, or to record the leaves that they reach.
cdef struct RoutingStep:
    int32_t node
    int32_t workspace
    int32_t child_workspaces[2]  # both -1 if no child can be split further


cdef class Tree:
    cdef readonly int stat_count, max_depth, min_leaf_rows, batch_size, workspace_count
    cdef readonly int size  # the nodes so far
    cdef const uint8_t[::1] categorical  # (features,)
    cdef const int32_t[::1] offsets  # (features + 1,): where each feature's bins start

    cdef object node_array  # the NumPy array behind `nodes`
    cdef TreeNode[::1] nodes
    cdef int64_t[:, ::1] sums  # (nodes, statistics)
    cdef int32_t[:, ::1] left_bins  # pairs of a node that splits a category and a bin it sends left
    cdef Py_ssize_t left_bin_count

    cdef list open_nodes, free_workspaces
    cdef uint8_t[:, ::1] goes_left  # (workspaces, bins): the best split so far
    cdef int64_t[:, ::1] left_sums  # (workspaces, statistics): the left side of that split

    # The work of the next pass over the rows.
    cdef RoutingStep[::1] steps
    cdef int32_t[:, ::1] pairs  # a node whose rows are to be summed, and its sibling or -1
    cdef readonly int step_count, pair_count
    cdef readonly int64_t rows_to_sum

    cdef int add_node(self, int depth, uint64_t seed) except -1
    cdef void apply_split(self, RoutingStep* step) except *
    cdef void record_left_bins(self, int node) except *
    cdef bint may_split(self, int node) noexcept nogil
