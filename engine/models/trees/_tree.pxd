from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t


cdef struct Node:
    int32_t feature  # -1 in a leaf
    int32_t threshold  # of a number: the last bin that goes left
    int32_t left  # the right child is the next node
    int32_t depth
    int32_t slot
    int32_t null_left
    uint64_t key  # for its random draws: a hash of its path
    double gain


cdef struct Step:  # a node whose rows go to its children, or are labelled with their leaves
    int32_t node
    int32_t slot
    int32_t slots[2]  # the children's, or -1 if both are leaves


cdef class Tree:
    cdef readonly int lanes, max_depth, min_rows, batch, slots, size, step_count, small_count
    cdef readonly uint64_t key
    cdef readonly int64_t small_rows
    cdef object stored
    cdef list open, free
    cdef int32_t[:, ::1] left_bins  # each with a node that splits a category
    cdef Py_ssize_t left_bin_count
    cdef Node[::1] nodes
    cdef int64_t[:, ::1] sums
    cdef const uint8_t[::1] categorical
    cdef const int32_t[::1] offsets
    cdef uint8_t[:, ::1] goes_left  # by slot and bin
    cdef int64_t[:, ::1] left_sums  # by slot
    cdef Step[::1] steps
    cdef int32_t[:, ::1] small  # nodes whose rows are summed next, and their siblings

    cdef int add_node(self, int depth, uint64_t key) except -1
    cdef void divide(self, Step* step) except *
    cdef void note_left_bins(self, int node) except *
    cdef bint may_split(self, int node) noexcept nogil
