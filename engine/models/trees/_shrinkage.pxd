from libc.stdint cimport int64_t


cdef class Shrinkage:
    cdef int lanes
    cdef double step, correlation, variance, threshold
    cdef double[::1] means  # by lane: the node's gradient for each unit of hessian
    cdef double[::1] squares  # by level: its squared residual sum for each row
    cdef double[::1] trust, credit  # by level

    cdef bint estimate(self, const int64_t* cells, int count, const int64_t* total,
                       const double* products) noexcept nogil
    cdef double reliability(self, double rows, double squares) noexcept nogil
