"""Draws subgraphs and their negatives, without the GIL.

Subgraph i of a seed has a random stream of its own, so it is the same whichever thread draws it.
"""

import numpy as np

cimport cython
from libc.math cimport log1p
from libc.stdint cimport int32_t, int64_t, uint64_t

from joinfit.graph._two_step cimport Stepper
from joinfit.graph.random cimport below, mix, uniform
from joinfit.graph.search cimport first_at_least, prefetch

# A step of a walk waits for memory, so this many walks take their steps in turn.
cdef enum:
    LANES = 16


cpdef enum Method:
    SKIPGRAM_WALK
    INDUCED_WALK
    P_SAMPLING
    UNIFORM_EDGE
    GIVEN


cdef struct Choice:
    float keep
    int32_t other


cdef struct Place:
    int32_t in_batch  # the vertex's number in the batch, or -1
    int32_t in_set  # its position in the set that is being built, or -1


@cython.final
cdef class Alias:
    """Walker's alias table, which draws `first + i` in proportion to `weights[i]` in O(1)."""

    cdef Choice[::1] choices
    cdef int32_t first
    cdef object arguments

    def __init__(self, weights, int32_t first=0):
        self.arguments = weights, first
        self.first = first
        self.choices = np.empty(len(weights), [("keep", np.float32), ("other", np.int32)])
        scaled = weights / np.mean(weights)
        cdef double[::1] mass = scaled
        cdef int64_t[::1] light = np.flatnonzero(scaled < 1), heavy = np.flatnonzero(scaled >= 1)
        cdef Py_ssize_t i, giver = 0
        for i in range(mass.shape[0]):
            self.choices[i] = Choice(1, i)
        for i in range(light.shape[0] if heavy.shape[0] else 0):
            self.top_up(mass, light[i], heavy[giver])
            while mass[heavy[giver]] < 1 and giver + 1 < heavy.shape[0]:
                self.top_up(mass, heavy[giver], heavy[giver + 1])
                giver += 1

    def __reduce__(self):
        return Alias, self.arguments

    cdef inline void top_up(self, double[::1] mass, int64_t taker, int64_t giver) noexcept:
        self.choices[taker] = Choice(mass[taker], giver)
        mass[giver] -= 1 - mass[taker]

    cdef inline int32_t draw(self, uint64_t* state) noexcept nogil:
        cdef double point = uniform(state) * self.choices.shape[0]
        cdef int32_t i = <int32_t>point
        cdef Choice choice = self.choices[i]
        # With no branch to wait for, the next draws can already be fetched.
        return self.first + i + (point - i >= choice.keep) * (choice.other - i)


@cython.final
cdef class Drawer:
    """Draws a sampler's batches on one thread.

    Its scratch arrays have an entry for each vertex. They are allocated once, and a draw resets
    only the entries that it used. "The members" are the vertices of the subgraph being drawn.
    """

    # The graph: its rows, or else a stepper and the weight of each row of its join.
    cdef Stepper stepper
    cdef double unit
    cdef const int64_t[::1] indptr, degrees
    cdef const int32_t[::1] indices
    cdef const double[::1] weights, cumulative
    cdef bint weighted, directed
    cdef int32_t size, split

    # The sampler.
    cdef Method method
    cdef Alias starts, noise, far_noise
    cdef int length, window, negative_samples
    cdef double probability, back, outward, edge_weight
    cdef bint second_order, induced_negatives, check_negatives

    # The batch so far.
    cdef uint64_t state
    cdef uint64_t[LANES] states
    cdef int[LANES] lengths
    cdef int32_t[:, ::1] walks
    cdef Place[::1] places
    cdef int32_t[::1] vertices, draws, members, ends
    cdef float[::1] pair_weights
    cdef Py_ssize_t vertex_count, member_count, pair_count

    def __init__(self, graph, Method method, *, Alias starts=None, int length=0, int window=0,
                 double probability=1, double p=1, double q=1, double edge_weight=1):
        if hasattr(graph, "key_starts"):
            self.stepper, self.unit = Stepper(graph), graph.unit
        else:
            self.indptr, self.indices = graph.indptr, graph.indices
            self.weights, self.cumulative = graph.weights, graph.cumulative_weights
            self.weighted = graph.weights is not None
        self.degrees = graph.degrees
        self.size, self.split, self.directed = graph.size, graph.split, graph.directed
        self.method, self.starts, self.length, self.window = method, starts, length, window
        self.probability, self.edge_weight = probability, edge_weight
        self.back, self.outward, self.second_order = 1 / p, 1 / q, p != 1 or q != 1
        self.places = np.full(self.size, -1, [("in_batch", np.int32), ("in_set", np.int32)])
        self.vertices = np.empty(self.size, np.int32)
        self.draws = np.empty(self.size, np.int32)
        self.members = np.empty(self.size, np.int32)
        self.walks = np.empty((LANES, length if self.is_walk() else 0), np.int32)
        self.ends = np.empty(2048, np.int32)
        self.pair_weights = np.empty(1024, np.float32)

    def add_negatives(self, int samples, bint check, Alias noise=None, Alias far_noise=None):
        """Add negatives to each subgraph from now on.

        Partners come from `noise`, or from `far_noise` for the first side of a bipartite graph.
        With no `noise`, negatives are pairs of the subgraph's own vertices.
        """
        self.negative_samples, self.check_negatives = samples, check
        self.noise, self.far_noise, self.induced_negatives = noise, far_noise, noise is None

    def draw(self, uint64_t seed, uint64_t first, Py_ssize_t count, given=None):
        """Draw `count` subgraphs from number `first` on, and return the arrays of a `Batch`.

        With the method GIVEN, `given` holds each subgraph's edges, and only negatives are drawn.
        """
        cdef const int32_t[:, ::1] edges
        cdef Py_ssize_t i, j, start, lane
        with nogil:
            for i in range(count):
                lane = i % LANES
                if lane == 0:
                    self.begin_lanes(mix(seed) + first + i, min(LANES, count - i))
                self.state, start = self.states[lane], self.pair_count
                if self.method == GIVEN:
                    with gil:
                        edges = given[i]
                    for j in range(edges.shape[0]):
                        self.add_edge(edges[j, 0], edges[j, 1], self.edge_weight)
                elif self.method == P_SAMPLING:
                    self.keep_vertices()
                    self.induce()
                elif self.method == UNIFORM_EDGE:
                    self.draw_edges()
                elif self.method == INDUCED_WALK:
                    for j in range(self.lengths[lane]):
                        self.add_member(self.walks[lane, j])
                    self.induce()
                else:
                    self.pair_window(&self.walks[lane, 0], self.lengths[lane])
                self.finish_subgraph(start)
            for i in range(self.vertex_count):
                self.places[self.vertices[i]].in_batch = -1
        return self.hand_over()

    cdef inline bint is_walk(self) noexcept nogil:
        return self.method == SKIPGRAM_WALK or self.method == INDUCED_WALK

    cdef void begin_lanes(self, uint64_t first, int count) noexcept nogil:
        """Seed the next `count` subgraphs, and take their walks together."""
        cdef int lane
        for lane in range(count):
            self.states[lane] = mix(first + lane)
        if self.is_walk():
            self.take_walks(count)

    cdef tuple hand_over(self):
        """Return copies of the arrays of the batch, and empty it."""
        cdef Py_ssize_t n = self.vertex_count, m = self.pair_count
        self.vertex_count = self.pair_count = 0
        vertices, draws = np.empty(n, np.int32), np.empty(n, np.int32)
        pairs, weights = np.empty((m, 2), np.int32), np.empty(m, np.float32)
        cdef int32_t[::1] to_vertices = vertices, to_draws = draws, to_ends = pairs.ravel()
        cdef float[::1] to_weights = weights
        with nogil:  # once: each return to the GIL waits for the other sampling threads
            to_vertices[:], to_draws[:] = self.vertices[:n], self.draws[:n]
            to_ends[:], to_weights[:] = self.ends[: 2 * m], self.pair_weights[:m]
        return vertices, draws, pairs, weights

    # Edges. These add pairs of global numbers, and `finish_subgraph` makes them local.

    cdef void keep_vertices(self) noexcept nogil:
        """Keep each vertex with the sampler's probability, by skipping geometric gaps."""
        cdef double vertex = -1, scale = 1 / log1p(-self.probability)
        while True:
            vertex += 1 + <int64_t>min(log1p(-uniform(&self.state)) * scale, self.size)
            if vertex >= self.size:
                return
            self.add_member(<int32_t>vertex)

    cdef int induce(self) except -1 nogil:
        """Add the graph's edges among the members, and empty the set."""
        cdef Py_ssize_t i, j
        cdef int64_t at, start, stop
        cdef int32_t u, v
        if self.stepper is not None:
            return self.induce_by_keys()
        for i in range(self.member_count):
            u = self.members[i]
            start = self.indptr[u] if self.directed else self.lower_bound(u, u)
            stop = self.indptr[u + 1]
            if stop - start <= 16 * self.member_count:
                for at in range(start, stop):
                    if self.places[self.indices[at]].in_set >= 0:
                        self.add_induced(u, at)
                continue
            for j in range(self.member_count):  # a hub: search its row, and do not read it all
                v = self.members[j]
                at = self.lower_bound(u, v)
                if start <= at < stop and self.indices[at] == v:
                    self.add_induced(u, at)
        self.clear_members()
        return 0

    cdef int induce_by_keys(self) except -1 nogil:
        cdef Py_ssize_t i, j
        cdef int32_t u, v
        cdef double weight = self.edge_weight * self.unit
        for i in range(self.member_count):
            u = self.members[i]
            for j in range(self.stepper.find_marked(u)):
                v = self.stepper.found[j]
                self.add_edge(min(u, v), max(u, v), weight * self.stepper.found_rows[j])
        for i in range(self.member_count):
            self.stepper.unmark(self.members[i])
        self.clear_members()
        return 0

    cdef inline int add_induced(self, int32_t u, int64_t at) except -1 nogil:
        return self.add_edge(u, self.indices[at], self.edge_weight * self.weight(at))

    cdef inline double weight(self, int64_t at) noexcept nogil:
        return self.weights[at] if self.weighted else 1

    cdef int draw_edges(self) except -1 nogil:
        cdef int32_t u
        for _ in range(self.length):
            u = self.starts.draw(&self.state)
            self.add_edge(u, self.neighbour(u, &self.state), self.edge_weight)
        return 0

    cdef void take_walks(self, int count) noexcept nogil:
        """Fill `walks` and their `lengths`, which a dead end cuts short."""
        cdef int i, lane
        cdef int32_t u
        for lane in range(count):
            self.walks[lane, 0] = self.starts.draw(&self.states[lane])
            self.lengths[lane] = 1
        for i in range(1, self.length):
            for lane in range(count):
                u = self.walks[lane, self.lengths[lane] - 1]
                if self.directed and self.indptr[u] == self.indptr[u + 1]:
                    continue
                if self.second_order and i > 1:
                    u = self.biased_neighbour(self.walks[lane, i - 2], u, &self.states[lane])
                else:
                    u = self.neighbour(u, &self.states[lane])
                self.walks[lane, i], self.lengths[lane] = u, i + 1
                prefetch(&self.places[u])
                if self.stepper is None:
                    prefetch(&self.indptr[u])

    cdef int pair_window(self, const int32_t* walk, int length) except -1 nogil:
        cdef int i, j
        for i in range(length):
            for j in range(i + 1, min(length, i + self.window + 1)):
                self.add_edge(walk[i], walk[j], self.edge_weight)
        return 0

    cdef inline int32_t neighbour(self, int32_t u, uint64_t* state) noexcept nogil:
        if self.stepper is not None:
            return self.stepper.neighbour(u, state)
        cdef int64_t low = self.indptr[u], high = self.indptr[u + 1] - 1, middle
        if not self.weighted:
            return self.indices[low + below(state, high - low + 1)]
        cdef double point = uniform(state) * self.cumulative[high]
        while low < high:
            middle = (low + high) >> 1
            if self.cumulative[middle] > point:
                high = middle
            else:
                low = middle + 1
        return self.indices[low]

    cdef int32_t biased_neighbour(self, int32_t previous, int32_t u, uint64_t* state) noexcept nogil:
        """node2vec's step, by rejection. An extreme p or q falls back on one pass over the row."""
        cdef double ceiling = max(self.back, self.outward, 1.0), total = 0, mass
        cdef bint listed = self.stepper is None
        cdef int64_t at
        cdef int32_t v = 0, other
        for _ in range(8 + self.degrees[u]):
            v = self.neighbour(u, state)
            if uniform(state) * ceiling < self.bias(previous, v):
                return v
        for at in range(self.degrees[u] if listed else self.stepper.find_neighbours(u)):
            if listed:
                other, mass = self.indices[self.indptr[u] + at], self.weight(self.indptr[u] + at)
            else:
                other, mass = self.stepper.found[at], self.stepper.found_rows[at]
            mass *= self.bias(previous, other)
            total += mass
            if uniform(state) * total < mass:
                v = other
        return v

    cdef inline double bias(self, int32_t previous, int32_t v) noexcept nogil:
        if v == previous:
            return self.back
        return 1 if self.has_edge(previous, v) else self.outward

    # Negatives.

    cdef int finish_subgraph(self, Py_ssize_t start) except -1 nogil:
        """Find the vertices of the edges from `start` on, add negatives, and number all locally."""
        cdef Py_ssize_t i, edges = self.pair_count - start
        for i in range(2 * start, 2 * self.pair_count):
            self.add_member(self.ends[i])
        for i in range(self.member_count):
            self.draws[self.local(self.members[i])] += 1
        if self.induced_negatives:
            self.add_induced_negatives(edges * self.negative_samples)
        else:
            self.add_unigram_negatives()
        self.clear_members()
        for i in range(2 * start, 2 * self.pair_count):
            self.ends[i] = self.local(self.ends[i])
        return 0

    cdef int add_unigram_negatives(self) except -1 nogil:
        """A pair that is an edge is dropped, not drawn again, so a complete graph ends too."""
        cdef Py_ssize_t i, count = self.member_count * self.negative_samples
        cdef int32_t u, v
        self.reserve(count)
        # All are drawn before any is looked at, so that their waits for memory overlap.
        cdef int32_t* drawn = &self.ends[2 * self.pair_count]
        cdef int32_t* end = drawn
        for i in range(self.member_count):
            u = self.members[i]
            for _ in range(self.negative_samples):
                if u < self.split:
                    v = self.far_noise.draw(&self.state)
                else:
                    v = self.noise.draw(&self.state)
                prefetch(&self.places[v])
                end[0], end[1] = u, v
                end += 2
        for i in range(count):
            u, v = drawn[2 * i], drawn[2 * i + 1]
            if not (self.check_negatives and self.has_edge(u, v)):
                self.add_edge(u, v, -1)
        return 0

    cdef int add_induced_negatives(self, Py_ssize_t count) except -1 nogil:
        """`count` absent pairs, by rejection. The tries are limited, as there may be none."""
        cdef Py_ssize_t stop = self.pair_count + count, tries = 32 * count
        cdef int32_t u, v
        while tries and self.pair_count < stop:
            tries -= 1
            u = self.members[below(&self.state, self.member_count)]
            v = self.members[below(&self.state, self.member_count)]
            if not self.has_edge(u, v):
                self.add_edge(u, v, -1)
        return 0

    # Book-keeping.

    cdef inline int add_edge(self, int32_t u, int32_t v, float weight) except -1 nogil:
        """Add a pair, unless it is one that could not be an edge of this graph."""
        if u == v or (self.split and (u < self.split) == (v < self.split)):
            return 0
        self.reserve(1)
        self.ends[2 * self.pair_count] = u
        self.ends[2 * self.pair_count + 1] = v
        self.pair_weights[self.pair_count] = weight
        self.pair_count += 1
        return 0

    cdef inline int reserve(self, Py_ssize_t pairs) except -1 nogil:
        if self.pair_count + pairs > self.pair_weights.shape[0]:
            with gil:
                self.grow(2 * (self.pair_count + pairs))
        return 0

    cdef int grow(self, Py_ssize_t pairs) except -1:
        self.ends = np.resize(self.ends, 2 * pairs)
        self.pair_weights = np.resize(self.pair_weights, pairs)
        return 0

    cdef inline int32_t local(self, int32_t v) noexcept nogil:
        """Return the position of vertex `v` in the batch, adding it if it is new."""
        if self.places[v].in_batch < 0:
            self.places[v].in_batch = self.vertex_count
            self.vertices[self.vertex_count] = v
            self.draws[self.vertex_count] = 0
            self.vertex_count += 1
        return self.places[v].in_batch

    cdef inline void add_member(self, int32_t v) noexcept nogil:
        if self.places[v].in_set < 0:
            self.places[v].in_set = self.member_count
            self.members[self.member_count] = v
            self.member_count += 1

    cdef inline void clear_members(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.member_count):
            self.places[self.members[i]].in_set = -1
        self.member_count = 0

    cdef inline bint has_edge(self, int32_t u, int32_t v) noexcept nogil:
        if self.stepper is not None:
            return self.stepper.shared_rows(u, v, True) > 0
        cdef int64_t at = self.lower_bound(u, v)
        return at < self.indptr[u + 1] and self.indices[at] == v

    cdef inline int64_t lower_bound(self, int32_t u, int32_t v) noexcept nogil:
        return first_at_least(&self.indices[0], self.indptr[u], self.indptr[u + 1], v)


def has_edges(const int64_t[::1] indptr, const int32_t[::1] indices, const int32_t[:, ::1] pairs):
    """Return whether each row of `pairs` is an edge of a CSR graph with sorted rows."""
    cdef unsigned char[::1] found = np.empty(pairs.shape[0], np.uint8)
    cdef Py_ssize_t i
    cdef int64_t at, stop
    with nogil:
        for i in range(pairs.shape[0]):
            stop = indptr[pairs[i, 0] + 1]
            at = first_at_least(&indices[0], indptr[pairs[i, 0]], stop, pairs[i, 1])
            found[i] = at < stop and indices[at] == pairs[i, 1]
    return np.asarray(found).view(bool)


def cumulate_rows(const int64_t[::1] indptr, const double[::1] weights):
    """Return running sums that start again in each row, so that no row loses precision."""
    cdef double[::1] sums = np.array(weights)
    cdef Py_ssize_t row, at
    with nogil:
        for row in range(indptr.shape[0] - 1):
            for at in range(indptr[row] + 1, indptr[row + 1]):
                sums[at] += sums[at - 1]
    return np.asarray(sums)
