from libc.stdint cimport int64_t

from joinfit.engine.models.trees._tree cimport Tree

cdef enum:  # the integers in one entry of a histogram
    NARROW = 2
    WIDE = 4

cdef enum:  # the order of a node's sums of products
    GRADIENT_SQUARED = 0
    HESSIAN_SQUARED = 1
    # From GRADIENT on, there is the sum of gradient * Hessian for each output.


cdef class Histograms:
    cdef Tree tree
    cdef readonly double gradient_unit, hessian_unit  # what the integer 1 stands for
    cdef int entry_width  # NARROW or WIDE
    cdef int plane_count
    cdef Py_ssize_t bin_count  # of all features together

    cdef list dimensions  # keeps alive what `views` points to
    cdef size_t[::1] views  # the address of each dimension's RelationView
    cdef const int64_t[::1] key_runs

    # In a pass, each plane of each summed node has an entry for every bin, and then the messages.
    cdef Py_ssize_t plane_size, message_capacity  # in entries
    cdef int64_t[::1] message_starts  # where each dimension's message starts in a plane, or -1
    cdef int64_t[:, ::1] thread_sums  # (threads, pairs * planes * plane_size * entry_width)
    cdef int64_t[:, ::1] node_sums  # (workspaces, planes * bins * entry_width)

    cdef bint with_products
    cdef double product_unit
    cdef int64_t[:, :, ::1] thread_products  # (threads, pairs, statistics)
    cdef int64_t[:, ::1] node_products  # (workspaces, statistics)

    cdef void finish_pair(self, int pair, int threads) noexcept nogil
    cdef void finish_products(self, int pair, int threads) noexcept nogil
