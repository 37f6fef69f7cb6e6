cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t


@cython.final
cdef class Stepper:
    cdef const int64_t[::1] key_starts, lower_sums, upper_sums, offsets, reach, held_offsets
    cdef const int32_t[::1] members, entries, keys, held_targets
    cdef bint holds_out

    # A row of the adjacency matrix: `found[i]` shares `found_rows[i]` rows with the vertex.
    cdef int32_t[::1] found
    cdef int64_t[::1] found_rows, tally
    cdef Py_ssize_t found_count
    cdef int32_t[::1] last_marked, marked_before  # a list for each key; entries count from 1

    cdef int32_t neighbour(self, int32_t u, uint64_t* state) noexcept nogil
    cdef int64_t shared_rows(self, int32_t u, int32_t v, bint any_will_do) noexcept nogil
    cdef Py_ssize_t find_neighbours(self, int32_t u) noexcept nogil
    cdef Py_ssize_t find_marked(self, int32_t u) noexcept nogil
    cdef void unmark(self, int32_t u) noexcept nogil

    cdef inline int64_t pair_rows(self, int64_t one, int64_t other) noexcept nogil
    cdef inline bint is_held(self, int32_t u, int32_t v) noexcept nogil
    cdef inline void count(self, int32_t v, int64_t rows) noexcept nogil
    cdef Py_ssize_t close_row(self, int32_t u) noexcept nogil
