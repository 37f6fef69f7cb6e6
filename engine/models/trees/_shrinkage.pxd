from libc.stdint cimport int64_t


cdef class Shrinkage:
    cdef int stat_count
    cdef double step_size
    cdef double variance  # of the node's residuals
    cdef double correlation  # ρ, the share of that variance that lies between levels
    cdef double outlier_threshold  # about the largest of `level_squares` that chance gives
    cdef double[::1] means  # (statistics,): for each output, the node's Σ gradient / Σ Hessian
    cdef double[::1] design_effects  # (levels,): the caller fills it before `estimate`
    cdef double[::1] label_counts  # (levels,): n, the number of independent labels
    cdef double[::1] level_squares  # (levels,): n (mean residual)², summed over the outputs
    cdef double[::1] reliabilities, residual_scales  # (levels,): the results of `estimate`

    cdef bint estimate(self, const int64_t* level_sums, int level_count, const int64_t* total,
                       const double* products) noexcept nogil
    cdef double reliability(self, double labels, double square) noexcept nogil
