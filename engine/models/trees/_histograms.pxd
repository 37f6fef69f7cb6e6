from libc.stdint cimport int64_t

from joinfit.engine.models.trees._tree cimport Tree


cdef class Histograms:
    cdef Tree tree
    cdef list dimensions
    cdef readonly double gradient_unit, hessian_unit
    cdef int cell, planes  # a bin's lanes lie in planes, `cell` of them in each
    cdef Py_ssize_t bins, span, key_room
    cdef const int64_t[::1] runs
    cdef int64_t[::1] keyed  # for each dimension: where its keys' cells start, or -1
    cdef size_t[::1] tables
    cdef int64_t[:, ::1] partial  # each thread's, all zeros between passes
    cdef int64_t[:, ::1] kept  # by slot
    cdef bint with_products
    cdef double product_unit
    cdef int64_t[:, :, ::1] partial_products  # by thread, small node and lane
    cdef int64_t[:, ::1] products  # by slot and lane

    cdef void collect(self, int small, int threads) noexcept nogil
    cdef void collect_products(self, int small, int threads) noexcept nogil
