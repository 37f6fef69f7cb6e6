"""Binned relations, and the way of a chunk's rows down a growing tree."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from joinfit.graph.random cimport mix, uniform


cdef class Binned:
    """A relation with bins in place of its features."""

    def __init__(self, const uint16_t[:, ::1] by_row, const uint16_t[:, ::1] by_column,
                 const int32_t[::1] offsets, const int32_t[::1] places, list links, int number):
        cdef const int32_t[::1] rows
        cdef Binned below
        self.held = by_row, by_column, offsets, places, links
        self.table = Table(
            by_row.shape[0], by_row.shape[1], len(links), number,
            &by_row[0, 0], &by_column[0, 0], &offsets[0], &places[0],
            <Link*>PyMem_Malloc(len(links) * sizeof(Link)),
        )
        if not self.table.links:
            raise MemoryError
        for i, (below, rows) in enumerate(links):
            self.table.links[i] = Link(&below.table, &rows[0])

    def __dealloc__(self):
        PyMem_Free(self.table.links)


cdef class Rows:
    """A chunk's rows, ordered so that each open node's are one run."""

    def __init__(self, Binned binned, order, leaves, runs, counts, drawn):
        """`counts` is None if each row stands for one. `drawn` is None unless they are bagged."""
        self.binned, self.order, self.leaves, self.runs = binned, order, leaves, runs
        self.counts, self.drawn = counts, drawn

    def aim(self, gradients, hessians, classes):
        """Say what is summed. With `classes`, a row's gradient is in its class's output only."""
        self.gradients, self.hessians, self.classes = gradients, hessians, classes

    def start(self, uint64_t key, double fraction):
        """Draw the bag: the rows that are summed. The others only follow the splits."""
        cdef int32_t i, bag = 0, size = self.order.shape[0], other = size
        cdef int32_t* order = &self.order[0]
        cdef bint drawn, counted = self.drawn is not None
        cdef uint64_t state = mix(key)
        with nogil:
            if fraction == 1:
                bag = size
                for i in range(size):
                    order[i] = i
            else:
                for i in range(size):
                    drawn = self.drawn[i] > 0 if counted else uniform(&state) < fraction
                    order[bag] = order[other - 1] = i
                    bag += drawn
                    other -= not drawn
        self.runs[0, 0, 0], self.runs[0, 0, 1] = 0, bag
        self.runs[0, 1, 0], self.runs[0, 1, 1] = bag, size
        self.bag = bag

    def route(self, Tree tree, int32_t[::1] spare):
        """Take the tree's latest steps. `spare` is scratch space, as long as the chunk."""
        cdef int i, group
        with nogil:
            for i in range(tree.step_count):
                for group in range(2):
                    self.follow(tree, tree.steps[i], group, &spare[0])

    def sum_leaves(self, double[:, ::1] sums):
        """Add the bag's hessians, and then its gradients, to the row of `sums` of each's leaf."""
        cdef Py_ssize_t i, row, leaf, output
        cdef bint unit = self.hessians is None, single = self.classes is None
        cdef bint counted = self.drawn is not None
        cdef double share = 1
        with nogil:
            for i in range(self.bag):
                row = i if self.bag == self.order.shape[0] else self.order[i]
                leaf = self.leaves[row]
                if counted:
                    share = <double>self.drawn[row] / self.counts[row]
                sums[leaf, 0] += 1 if unit else share * self.hessians[row]
                output = 0 if single else <int>self.classes[row]
                sums[leaf, 1 + output] += share * self.gradients[row]

    cdef void follow(self, Tree tree, Step step, int group, int32_t* spare) noexcept nogil:
        cdef int32_t start = self.runs[step.slot, group, 0], stop = self.runs[step.slot, group, 1]
        cdef int32_t feature = tree.nodes[step.node].feature
        cdef int32_t right = tree.nodes[step.node].left + 1
        cdef const uint8_t* goes_left = &tree.goes_left[step.slot, 0]
        cdef int32_t* rows = &self.order[start]
        cdef int32_t* leaves = &self.leaves[0]
        cdef int32_t keys[BLOCK]
        cdef const int32_t* at
        cdef const uint16_t* bins
        cdef Py_ssize_t i, row, side, size, done = 0, lefts = 0, count = stop - start
        if feature < 0:
            for i in range(count):
                leaves[rows[i]] = step.node
            return
        while done < count:
            at, size = rows + done, min(count - done, BLOCK)
            bins = _column(&self.binned.table, feature, &at, count - done, keys)
            if step.slots[0] < 0:
                for i in range(size):
                    leaves[rows[done + i]] = right - goes_left[bins[at[i]]]
            else:
                for i in range(size):  # stable, so rows that share a key stay together
                    row, side = rows[done + i], goes_left[bins[at[i]]]
                    rows[lefts] = spare[done + i - lefts] = row
                    lefts += side
            done += size
        if step.slots[0] < 0:
            return
        memcpy(rows + lefts, spare, (count - lefts) * sizeof(int32_t))
        self.runs[step.slots[0], group, 0], self.runs[step.slots[1], group, 1] = start, stop
        self.runs[step.slots[0], group, 1] = self.runs[step.slots[1], group, 0] = start + lefts


cdef inline const uint16_t* _column(const Table* table, int feature, const int32_t** rows,
                                    Py_ssize_t count, int32_t* keys) noexcept nogil:
    """A feature's bins. The first block of `rows` becomes their rows in its relation."""
    cdef const int32_t* at = rows[0]
    cdef Py_ssize_t i
    cdef Link link
    if table.places[feature] < 0:
        prefetch_next(table.links[~table.places[feature]].rows, 4, at, count)
    else:
        prefetch_next(table.by_column + table.places[feature] * table.size, 2, at, count)
    while table.places[feature] < 0:
        link = table.links[~table.places[feature]]
        for i in range(min(count, BLOCK)):
            keys[i] = link.rows[at[i]]
        table, at = link.table, keys
    rows[0] = at
    return table.by_column + table.places[feature] * table.size


def add_leaves(double[::1] scores, const int32_t[::1] leaves, const double[::1] values):
    """scores += values[leaves]"""
    cdef Py_ssize_t i
    with nogil:
        for i in range(scores.shape[0]):
            scores[i] += values[leaves[i]]
