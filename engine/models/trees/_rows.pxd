from libc.stdint cimport int32_t, uint8_t, uint16_t

from joinfit.engine.models.trees._tree cimport Step, Tree

cdef extern from *:
    void __builtin_prefetch(const void*) nogil

cdef enum:
    BLOCK = 256  # rows at a time, so that what is made of them stays in the first cache


cdef inline void prefetch_next(const void* array, Py_ssize_t item, const int32_t* rows,
                               Py_ssize_t count) noexcept nogil:
    """Send for the next block's items. Rows have gaps that defeat the processor's own guess."""
    cdef Py_ssize_t i = BLOCK, stop = min(count, 2 * BLOCK), gap, step
    if count <= BLOCK:
        return
    gap = max(rows[BLOCK] - rows[0], rows[0] - rows[BLOCK]) * item // BLOCK  # bytes
    if gap < 16 and rows[BLOCK] > rows[0]:  # these have hardly any
        return
    step = max(48 // max(gap, 12), 1)  # about one for each cache line
    while i < stop:
        __builtin_prefetch(<const char*>array + rows[i] * item)
        i += step


cdef struct Table
cdef struct Link:
    const Table* table
    const int32_t* rows


cdef struct Table:
    Py_ssize_t size, width, link_count
    Py_ssize_t number  # among the dimensions, or -1
    const uint16_t* by_row  # for histograms
    const uint16_t* by_column  # for routing
    const int32_t* offsets  # of each column's bins in a histogram
    const int32_t* places  # of each feature: its column, or ~ the link that leads to it
    Link* links


cdef class Binned:
    cdef Table table
    cdef object held


cdef class Rows:
    cdef Binned binned
    cdef Py_ssize_t bag
    cdef int32_t[::1] order, leaves
    cdef int32_t[:, :, ::1] runs  # by slot and group (in the bag, out of it): start and stop
    cdef const double[::1] gradients, hessians, classes
    cdef const int32_t[::1] counts, drawn  # the rows that each stands for: all, and in the bag

    cdef void follow(self, Tree tree, Step step, int group, int32_t* spare) noexcept nogil
