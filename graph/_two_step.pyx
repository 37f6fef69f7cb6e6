"""The kernels of a `TwoStepGraph`, whose docstring explains the arrays."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t

from joinfit.graph.random cimport uniform
from joinfit.graph.search cimport first_at_least, interval_of

cpdef enum:
    BLOCK = 32  # the columns that `add_products` takes at a time


@cython.final
cdef class Stepper:
    """Follows the edges of a `TwoStepGraph`. Each thread needs its own, for scratch space."""

    def __init__(self, graph):
        self.key_starts, self.members = graph.key_starts, graph.members
        self.lower_sums, self.upper_sums = graph.lower_sums, graph.upper_sums
        self.offsets, self.entries, self.keys = graph.offsets, graph.entries, graph.keys
        self.reach = graph.reach
        self.holds_out = graph.held is not None
        if self.holds_out:
            self.held_offsets, self.held_targets = graph.held.indptr, graph.held.indices
        self.found = np.empty(graph.size + 1, np.int32)
        self.found_rows = np.empty(graph.size, np.int64)
        self.tally = np.zeros(graph.size, np.int64)
        self.last_marked = np.zeros(len(graph.key_starts), np.int32)
        self.marked_before = np.empty(len(graph.members), np.int32)

    def row(self, int32_t u):
        """Return the neighbours of `u`, in no order."""
        with nogil:
            self.find_neighbours(u)
        return np.array(self.found[: self.found_count])

    def degrees(self, const int64_t[::1] vertices):
        """Return the number of distinct neighbours of each of `vertices`."""
        cdef int64_t[::1] out = np.empty(vertices.shape[0], np.int64)
        cdef Py_ssize_t i
        with nogil:
            for i in range(vertices.shape[0]):
                out[i] = self.find_neighbours(vertices[i])
        return np.asarray(out)

    def rows_of(self, const int32_t[:, ::1] pairs, bint any_will_do):
        """Return how many rows of the join give each pair. `any_will_do` stops at the first."""
        cdef int64_t[::1] out = np.empty(pairs.shape[0], np.int64)
        cdef Py_ssize_t i
        with nogil:
            for i in range(pairs.shape[0]):
                out[i] = self.shared_rows(pairs[i, 0], pairs[i, 1], any_will_do)
        return np.asarray(out)

    def add_products(self, const float[:, ::1] rows, const float[::1] scales, float[:, ::1] out,
                     Py_ssize_t start, Py_ssize_t stop):
        """Add the scaled adjacency matrix times `rows`, in blocks `start` to `stop` of columns.

        A running sum goes up each key's members and another down, so a key costs its size and
        not its size squared. Held-out edges are not taken off.
        """
        cdef Py_ssize_t block, key, at, first, width
        cdef float running[BLOCK]
        cdef int32_t v
        cdef float lower, upper
        with nogil:
            for block in range(start, stop):
                first = block * BLOCK
                width = min(<Py_ssize_t>BLOCK, rows.shape[1] - first)
                for key in range(self.key_starts.shape[0] - 1):
                    clear(running)
                    for at in range(self.key_starts[key], self.key_starts[key + 1]):
                        v = self.members[at]
                        lower = scales[v] * (self.lower_sums[at + 1] - self.lower_sums[at])
                        upper = scales[v] * (self.upper_sums[at + 1] - self.upper_sums[at])
                        pass_on(running, &rows[v, first], &out[v, first], upper, lower, width)
                    clear(running)
                    for at in range(self.key_starts[key + 1] - 1, self.key_starts[key] - 1, -1):
                        v = self.members[at]
                        lower = scales[v] * (self.lower_sums[at + 1] - self.lower_sums[at])
                        upper = scales[v] * (self.upper_sums[at + 1] - self.upper_sums[at])
                        pass_on(running, &rows[v, first], &out[v, first], lower, upper, width)

    cdef int32_t neighbour(self, int32_t u, uint64_t* state) noexcept nogil:
        """Draw one of the join's rows that hold `u`, which must exist, and return its other end."""
        cdef int64_t first = self.offsets[u], stop = self.offsets[u + 1]
        cdef int64_t point, slot, own, start, end, below, upper, at
        cdef const int64_t* lowers = &self.lower_sums[0]
        cdef const int64_t* uppers = &self.upper_sums[0]
        while True:
            point = <int64_t>(uniform(state) * (self.reach[stop] - self.reach[first]))
            slot = interval_of(&self.reach[0], first, stop, self.reach[first] + point)
            point -= self.reach[slot] - self.reach[first]
            own = self.entries[slot]
            start, end = self.key_starts[self.keys[slot]], self.key_starts[self.keys[slot] + 1]
            upper = uppers[own + 1] - uppers[own]
            below = upper * (lowers[own] - lowers[start])
            if point < below:
                at = interval_of(lowers, start, own, lowers[start] + point // upper)
            else:
                point = (point - below) // (lowers[own + 1] - lowers[own])
                at = interval_of(uppers, own + 1, end, uppers[own + 1] + point)
            if not self.is_held(u, self.members[at]):
                return self.members[at]

    cdef int64_t shared_rows(self, int32_t u, int32_t v, bint any_will_do) noexcept nogil:
        """Count the rows of the join that pair `u` with `v`, by intersecting their keys."""
        if u == v or self.is_held(u, v):
            return 0
        if self.offsets[u + 1] - self.offsets[u] > self.offsets[v + 1] - self.offsets[v]:
            u, v = v, u
        cdef int64_t i = self.offsets[u], i_stop = self.offsets[u + 1]
        cdef int64_t j = self.offsets[v], j_stop = self.offsets[v + 1], rows = 0
        cdef const int32_t* keys = &self.keys[0]
        cdef bint searching = j_stop - j > 12 * (i_stop - i)
        cdef int32_t mine, theirs
        while i < i_stop and j < j_stop:
            mine = keys[i]
            if searching:
                j = first_at_least(keys, j, j_stop, mine)
                if j == j_stop:
                    break
            theirs = keys[j]
            if mine == theirs:
                rows += self.pair_rows(self.entries[i], self.entries[j])
                if rows and any_will_do:
                    break
            i += mine <= theirs
            j += mine >= theirs
        return rows

    cdef Py_ssize_t find_neighbours(self, int32_t u) noexcept nogil:
        """Put the neighbours of `u` in `found` and `found_rows`, and return their number."""
        cdef int64_t slot, own, at, mine
        cdef const int64_t* lowers = &self.lower_sums[0]
        cdef const int64_t* uppers = &self.upper_sums[0]
        self.found_count = 0
        for slot in range(self.offsets[u], self.offsets[u + 1]):
            own = self.entries[slot]
            mine = uppers[own + 1] - uppers[own]
            for at in range(self.key_starts[self.keys[slot]], own):
                self.count(self.members[at], mine * (lowers[at + 1] - lowers[at]))
            mine = lowers[own + 1] - lowers[own]
            for at in range(own + 1, self.key_starts[self.keys[slot] + 1]):
                self.count(self.members[at], mine * (uppers[at + 1] - uppers[at]))
        return self.close_row(u)

    cdef Py_ssize_t find_marked(self, int32_t u) noexcept nogil:
        """Find the neighbours of `u` among the marked vertices, and mark it too."""
        cdef int64_t slot
        cdef int32_t own, other
        self.found_count = 0
        for slot in range(self.offsets[u], self.offsets[u + 1]):
            own, other = self.entries[slot], self.last_marked[self.keys[slot]]
            self.marked_before[own], self.last_marked[self.keys[slot]] = other, own + 1
            while other:
                self.count(self.members[other - 1], self.pair_rows(own, other - 1))
                other = self.marked_before[other - 1]
        return self.close_row(u)

    cdef void unmark(self, int32_t u) noexcept nogil:
        cdef int64_t slot
        for slot in range(self.offsets[u], self.offsets[u + 1]):
            self.last_marked[self.keys[slot]] = 0

    cdef inline int64_t pair_rows(self, int64_t one, int64_t other) noexcept nogil:
        cdef int64_t low = min(one, other), high = max(one, other)
        return ((self.lower_sums[low + 1] - self.lower_sums[low])
                * (self.upper_sums[high + 1] - self.upper_sums[high]))

    cdef inline bint is_held(self, int32_t u, int32_t v) noexcept nogil:
        if not self.holds_out:
            return False
        cdef int64_t stop = self.held_offsets[u + 1]
        cdef int64_t at = first_at_least(&self.held_targets[0], self.held_offsets[u], stop, v)
        return at < stop and self.held_targets[at] == v

    cdef inline void count(self, int32_t v, int64_t rows) noexcept nogil:
        self.found[self.found_count] = v
        self.found_count += (self.tally[v] == 0) & (rows > 0)
        self.tally[v] += rows

    cdef Py_ssize_t close_row(self, int32_t u) noexcept nogil:
        """Move the tallies to `found_rows`, drop held-out neighbours, and count the rest."""
        cdef Py_ssize_t i, kept = 0
        cdef int32_t v
        for i in range(self.found_count):
            v = self.found[i]
            self.found[kept], self.found_rows[kept] = v, self.tally[v]
            self.tally[v] = 0
            kept += not self.is_held(u, v)
        self.found_count = kept
        return kept


cdef inline void clear(float* running) noexcept nogil:
    cdef int i
    for i in range(BLOCK):
        running[i] = 0


cdef inline void pass_on(float* running, const float* row, float* out, float taken, float given,
                         Py_ssize_t width) noexcept nogil:
    """Add `taken` × the running sum to `out`, and then `given` × `row` to the running sum."""
    cdef Py_ssize_t i
    for i in range(width):
        out[i] += taken * running[i]
        running[i] += given * row[i]
