from libc.stdint cimport int32_t, int64_t


cdef extern from * nogil:
    void prefetch "__builtin_prefetch" (const void*)


cdef inline int64_t first_at_least(
    const int32_t* values, int64_t at, int64_t stop, int32_t v
) noexcept nogil:
    """A binary search with no branch on the data."""
    cdef int64_t count = stop - at, half
    if count == 0:
        return at
    while count > 1:
        half = count >> 1
        at += half * (values[at + half - 1] < v)
        count -= half
    return at + (values[at] < v)


cdef inline int64_t interval_of(
    const int64_t* sums, int64_t at, int64_t stop, int64_t point
) noexcept nogil:
    """The i from `at` up to `stop` for which sums[i] <= point < sums[i + 1]."""
    cdef int64_t count = stop - at, half
    while count > 1:
        half = count >> 1
        at += half * (sums[at + half] <= point)
        count -= half
    return at
