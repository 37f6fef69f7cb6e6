from libc.stdint cimport int32_t, uint8_t, uint16_t

from joinfit.engine.models.trees._tree cimport RoutingStep, Tree

cdef extern from *:
    void __builtin_prefetch(const void*) nogil

cdef enum:
    BLOCK = 256  # rows are taken this many at a time, so that temporary arrays stay in L1 cache

cdef enum:  # the two groups of a node's rows
    IN_BAG = 0
    OUT_OF_BAG = 1

cdef enum:  # the two ends of a range of rows
    START = 0
    STOP = 1


cdef inline void prefetch_next_block(const void* array, Py_ssize_t item_bytes, const int32_t* rows,
                                     Py_ssize_t count) noexcept nogil:
    """Prefetch `array` at the block of `rows` after the first, if there is one.

    A node's rows have irregular gaps between them, which defeat the hardware prefetcher.
    """
    cdef Py_ssize_t i = BLOCK, stop = min(count, 2 * BLOCK), gap_bytes, step
    if count <= BLOCK:
        return
    gap_bytes = max(rows[BLOCK] - rows[0], rows[0] - rows[BLOCK]) * item_bytes // BLOCK
    if gap_bytes < 16 and rows[BLOCK] > rows[0]:  # dense enough for the hardware
        return
    step = max(48 // max(gap_bytes, 12), 1)  # about one prefetch for each cache line
    while i < stop:
        __builtin_prefetch(<const char*>array + rows[i] * item_bytes)
        i += step


# The arrays of a `BinnedRelation` as pointers, which can be followed without the GIL.
cdef struct RelationView


cdef struct LinkView:
    const RelationView* relation
    const int32_t* rows  # for each row of the parent, the row that it joins in `relation`


cdef struct RelationView:
    Py_ssize_t size, width, link_count
    Py_ssize_t dimension  # its index among the dimensions that all chunks share, or -1
    const uint16_t* by_row  # the bins as (size, width), for building histograms
    const uint16_t* by_column  # the bins as (width, size), for routing rows by one feature
    const int32_t* offsets  # (width,): where each column's bins start in a histogram
    const int32_t* locations  # (features,): the feature's column, or ~i if link i leads to it
    LinkView* links


cdef class BinnedRelation:
    cdef RelationView view
    cdef object arrays  # keeps alive what `view` points to


cdef class RowPartition:
    cdef BinnedRelation root
    cdef int32_t[::1] order  # the chunk's rows, grouped by node
    cdef int32_t[:, :, ::1] ranges  # (workspaces, IN_BAG or OUT_OF_BAG, START or STOP) in `order`
    cdef Py_ssize_t bag_size
    cdef int32_t[::1] leaves  # the leaf that each row has reached
    cdef const double[::1] gradients, hessians, classes
    cdef const int32_t[::1] counts, bag_counts

    cdef void route_group(self, Tree tree, RoutingStep step, int group,
                          int32_t* scratch) noexcept nogil
