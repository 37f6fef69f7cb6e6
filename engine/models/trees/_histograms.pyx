"""Gradient histograms of a join, summed relation by relation.

A node's histogram has an entry for each bin b of each feature f. The entry holds the statistics
s(r) = (rows, Hessian, gradients), summed over the node's rows r that fall in that bin.

The sum is factorised. If f belongs to a dimension that row r joins by the key k(r), then

    histogram[f, b] = Σ message[k] over the dimension's rows k with bin(f, k) = b,
    message[k]      = Σ s(r) over the node's rows r with k(r) = k.

So a row costs one addition for each join, instead of one for each feature. A dimension passes its
message on to the dimensions below it in the same way. If a dimension has few keys, its message is
a dense array. Otherwise only neighbouring rows with equal keys are merged.

All sums are fixed-point integers. Their addition is exact, so the result does not depend on how
threads share the rows, and subtracting a child's histogram from its parent's gives the sibling's.

If there is one output and every Hessian is 1, an entry is narrow: (rows, gradient). Otherwise it
is wide, and holds four statistics. A histogram with more statistics has several planes, each of
which holds the next four for every bin.

To judge a category of many levels, `Shrinkage` also needs the variance of a node's rows. For that
each node sums the products gradient², Hessian², and gradient * Hessian for each output. With
narrow entries only the first is summed, because the node's statistics give the others.
"""

import numpy as np

from libc.math cimport frexp, ldexp
from libc.stdint cimport int32_t, uint16_t
from libc.string cimport memcpy, memset

from joinfit.engine.models.trees._partition cimport (
    BLOCK, IN_BAG, START, STOP, BinnedRelation, LinkView, RelationView, RowPartition,
    __builtin_prefetch, prefetch_next_block,
)
from joinfit.engine.models.trees._tree cimport GRADIENT

# Two 64-bit integers that are added by one vector instruction.
cdef extern from *:
    """
    typedef int64_t int64x2 __attribute__((vector_size(16), aligned(8), may_alias));
    #define pack(a, b) ((int64x2){a, b})
    #define first_of(v) ((v)[0])
    #define second_of(v) ((v)[1])
    """
    ctypedef long long int64x2
    int64x2 pack(int64_t, int64_t) nogil
    int64_t first_of(int64x2) nogil
    int64_t second_of(int64x2) nogil

cdef enum:
    PREFETCH_ROWS = 16  # how far ahead the bins of a row are prefetched
    COLUMNS = 8  # columns are taken this many at a time, so that their histograms stay in L1 cache
    SUM_BITS = 61  # no sum exceeds 2**SUM_BITS, which leaves room for differences of sums
    LEAST_EXPONENT = -1000  # of a unit, so that its reciprocal is finite

ctypedef struct NarrowEntry:
    int64x2 low

ctypedef struct WideEntry:
    int64x2 low, high

ctypedef fused Entry:
    NarrowEntry
    WideEntry


cdef class Histograms:
    """The histograms of a tree's open nodes.

    A pass calls `plan_messages`, then `add_chunk` for each chunk on any thread, and then
    `finish_pair` for each pair of siblings. In `dimensions`, children come before their parents.
    `key_runs` estimates, for each dimension, the runs of equal keys among the root's rows.
    """

    def __init__(self, Tree tree, list dimensions, key_runs, bint narrow, int threads,
                 Py_ssize_t message_bytes, bint with_products):
        cdef BinnedRelation dimension
        self.tree, self.dimensions, self.key_runs = tree, dimensions, key_runs
        self.entry_width = NARROW if narrow else WIDE
        self.plane_count = 1 if narrow else (tree.stat_count + WIDE - 1) // WIDE
        self.bin_count = max(tree.offsets[tree.offsets.shape[0] - 1], 1)
        self.views = np.array([<size_t>&dimension.view for dimension in dimensions], np.uintp)
        self.message_starts = np.full(len(dimensions), -1, np.int64)

        integers_per_bin = self.entry_width * self.plane_count
        keys = sum([dimension.view.size for dimension in dimensions])
        self.message_capacity = min(
            message_bytes // (sizeof(int64_t) * integers_per_bin), keys * tree.batch_size
        )
        entries = tree.batch_size * self.bin_count + self.message_capacity
        self.thread_sums = np.zeros((threads, entries * integers_per_bin), np.int64)
        self.node_sums = np.zeros(
            (tree.workspace_count, self.bin_count * integers_per_bin), np.int64
        )
        self.with_products = with_products
        self.thread_products = np.zeros((threads, tree.batch_size, tree.stat_count), np.int64)
        self.node_products = np.zeros((tree.workspace_count, tree.stat_count), np.int64)

    def choose_units(self, double largest_gradient, double largest_hessian, double rows):
        """Choose the finest fixed-point units in which no sum over the rows can overflow."""
        self.gradient_unit = _unit(largest_gradient * rows)
        self.hessian_unit = 1 if self.entry_width == NARROW else _unit(largest_hessian * rows)
        # In those units a row's values are at most 2**SUM_BITS / rows, and so are their products
        # once they are divided by this.
        self.product_unit = ldexp(1, SUM_BITS) / rows

    def plan_messages(self):
        """Give a dense message to each dimension whose keys the next pass will meet repeatedly."""
        cdef Py_ssize_t d, keys, nodes = self.tree.pair_count
        self.plane_size = self.bin_count
        for d in range(self.views.shape[0]):
            keys = (<RelationView*>self.views[d]).size
            self.message_starts[d] = -1
            if 2 * keys * nodes < min(self.tree.rows_to_sum, self.key_runs[d]):
                if (self.plane_size - self.bin_count + keys) * nodes <= self.message_capacity:
                    self.message_starts[d] = self.plane_size
                    self.plane_size += keys

    def add_chunk(self, int thread, RowPartition partition):
        """Add a chunk's rows to this thread's sums, for the smaller node of each pair."""
        cdef int pair, plane, workspace
        cdef Py_ssize_t plane_length = self.plane_size * self.entry_width
        cdef int64_t* sums
        cdef int64_t* products
        with nogil:
            for pair in range(self.tree.pair_count):
                workspace = self.tree.nodes[self.tree.pairs[pair, 0]].workspace
                for plane in range(self.plane_count):
                    sums = &self.thread_sums[
                        thread, (pair * self.plane_count + plane) * plane_length
                    ]
                    products = NULL
                    if self.with_products and plane == 0:
                        products = &self.thread_products[thread, pair, 0]
                    if self.entry_width == NARROW:
                        _add_node(self, partition, workspace, plane, <NarrowEntry*>sums, products)
                    else:
                        _add_node(self, partition, workspace, plane, <WideEntry*>sums, products)

    cdef void finish_pair(self, int pair, int threads) noexcept nogil:
        """Complete the histograms of two siblings, and clear the threads' sums for the next pass.

        The smaller node's histogram is the total of the threads' sums. The larger node's workspace
        holds the parent's histogram, from which that total is subtracted.
        """
        cdef int smaller = self.tree.pairs[pair, 0], larger = self.tree.pairs[pair, 1]
        cdef Py_ssize_t i, plane, thread, plane_length = self.plane_size * self.entry_width
        cdef Py_ssize_t length = self.bin_count * self.entry_width  # without the messages
        cdef int64_t* total
        cdef int64_t* other
        for plane in range(self.plane_count):
            total = &self.thread_sums[0, (pair * self.plane_count + plane) * plane_length]
            for thread in range(1, threads):
                other = total + thread * self.thread_sums.shape[1]
                for i in range(plane_length):
                    total[i] += other[i]
                    other[i] = 0
            if self.entry_width == NARROW:
                _deliver_messages(self, <NarrowEntry*>total)
            else:
                _deliver_messages(self, <WideEntry*>total)
            other = &self.node_sums[self.tree.nodes[smaller].workspace, plane * length]
            memcpy(other, total, sizeof(int64_t) * length)
            if larger >= 0:
                other = &self.node_sums[self.tree.nodes[larger].workspace, plane * length]
                for i in range(length):
                    other[i] -= total[i]
            memset(total, 0, sizeof(int64_t) * plane_length)
        if self.with_products:
            self.finish_products(pair, threads)

    cdef void finish_products(self, int pair, int threads) noexcept nogil:
        cdef int i, thread, smaller = self.tree.pairs[pair, 0], larger = self.tree.pairs[pair, 1]
        cdef int64_t total
        for i in range(self.tree.stat_count):
            total = 0
            for thread in range(threads):
                total += self.thread_products[thread, pair, i]
                self.thread_products[thread, pair, i] = 0
            self.node_products[self.tree.nodes[smaller].workspace, i] = total
            if larger >= 0:
                self.node_products[self.tree.nodes[larger].workspace, i] -= total


cdef double _unit(double largest_sum) noexcept:
    """Return the smallest power of two in which `largest_sum` takes at most SUM_BITS bits."""
    cdef int exponent
    frexp(largest_sum, &exponent)
    return ldexp(1, max(exponent - SUM_BITS, LEAST_EXPONENT))


cdef inline void _add(Entry* total, Entry entry) noexcept nogil:
    total.low += entry.low
    if Entry is WideEntry:
        total.high += entry.high


cdef void _add_node(Histograms self, RowPartition partition, int workspace, int plane, Entry* sums,
                    int64_t* products) noexcept nogil:
    """Add a node's rows in one chunk to one plane, and to `products` unless that is NULL."""
    cdef Entry entries[BLOCK]
    cdef Py_ssize_t start = partition.ranges[workspace, IN_BAG, START]
    cdef Py_ssize_t stop = partition.ranges[workspace, IN_BAG, STOP]
    cdef Py_ssize_t i, count, stat
    cdef double gradient_scale = 1 / self.gradient_unit, hessian_scale = 1 / self.hessian_unit
    cdef double product_scale = 1 / self.product_unit
    cdef const double* gradients = &partition.gradients[0]
    cdef const double* hessians = NULL
    cdef const double* classes = NULL
    cdef const int32_t* counts = NULL
    cdef const int32_t* bag_counts = NULL
    cdef const int32_t* rows
    cdef int64_t g, h, n = 1, is_first = plane == 0
    cdef double gradient, hessian, bag_share, scale
    cdef const RelationView* root = &partition.root.view
    # Narrow entries are made in the same loop that adds them to the first columns.
    cdef Py_ssize_t columns_done = min(root.width, COLUMNS) if Entry is NarrowEntry else 0
    if partition.hessians is not None:
        hessians = &partition.hessians[0]
    if partition.classes is not None:
        classes = &partition.classes[0]
    if partition.counts is not None:
        counts = &partition.counts[0]
    if partition.bag_counts is not None:
        bag_counts = &partition.bag_counts[0]

    while start < stop:
        rows, count = &partition.order[start], min(stop - start, BLOCK)
        prefetch_next_block(gradients, sizeof(double), rows, stop - start)
        if root.width <= 2 * COLUMNS:  # for wider rows, the prefetch in _add_columns is enough
            prefetch_next_block(root.by_row, sizeof(uint16_t) * root.width, rows, stop - start)
        if hessians:
            prefetch_next_block(hessians, sizeof(double), rows, stop - start)
        for i in range(root.link_count):
            prefetch_next_block(root.links[i].rows, sizeof(int32_t), rows, stop - start)

        if Entry is NarrowEntry:
            _add_columns(
                root, 0, columns_done, rows, entries, count, sums, gradients, gradient_scale
            )
            if products:
                products[GRADIENT_SQUARED] += <int64_t>(
                    _squared_gradients(entries, count) * product_scale
                )
        else:
            for i in range(count):
                gradient = gradients[rows[i]] * gradient_scale
                hessian = (hessians[rows[i]] if hessians else 1) * hessian_scale
                if bag_counts:
                    n = bag_counts[rows[i]]
                    bag_share = <double>n / counts[rows[i]]
                    gradient, hessian = gradient * bag_share, hessian * bag_share
                elif counts:
                    n = counts[rows[i]]
                g, h = <int64_t>gradient, <int64_t>hessian
                if products:
                    # The row stands for n equal rows, each with gradient g / n and Hessian h / n.
                    scale = product_scale / n if counts else product_scale
                    stat = GRADIENT + (<Py_ssize_t>classes[rows[i]] if classes else 0)
                    products[GRADIENT_SQUARED] += <int64_t>(gradient * gradient * scale)
                    products[HESSIAN_SQUARED] += <int64_t>(hessian * hessian * scale)
                    products[stat] += <int64_t>(gradient * hessian * scale)
                if classes:
                    # The gradient goes to its class's output, if that is in this plane, and the
                    # count and Hessian go to the first plane. Masks avoid unpredictable branches.
                    stat = GRADIENT + <Py_ssize_t>classes[rows[i]] - WIDE * plane
                    entries[i].low = pack(
                        is_first * n + g * (stat == 0), is_first * h + g * (stat == 1)
                    )
                    entries[i].high = pack(g * (stat == 2), g * (stat == 3))
                else:
                    entries[i].low, entries[i].high = pack(n, h), pack(g, 0)
        _add_to_subtree(root, rows, entries, count, sums, &self.message_starts[0], columns_done)
        start += count


cdef inline double _squared_gradients(NarrowEntry* entries, Py_ssize_t count) noexcept nogil:
    cdef double gradient, total = 0
    cdef Py_ssize_t i
    for i in range(count):
        gradient = second_of(entries[i].low)
        total += gradient * gradient
    return total


cdef void _deliver_messages(Histograms self, Entry* sums) noexcept nogil:
    """Add each dense message to its dimension's bins, and pass it on to the dimensions below."""
    cdef Entry entries[BLOCK]
    cdef int32_t rows[BLOCK]
    cdef Py_ssize_t d, key, count
    cdef const RelationView* dimension
    cdef int64x2 bits
    for d in reversed(range(self.views.shape[0])):  # parents before their children
        if self.message_starts[d] < 0:
            continue
        dimension, count = <RelationView*>self.views[d], 0
        for key in range(dimension.size):
            rows[count], entries[count] = key, sums[self.message_starts[d] + key]
            bits = entries[count].low
            if Entry is WideEntry:
                bits |= entries[count].high
            count += (first_of(bits) | second_of(bits)) != 0  # an empty entry is overwritten
            if count == BLOCK or (count and key == dimension.size - 1):
                _add_to_subtree(dimension, rows, entries, count, sums, &self.message_starts[0], 0)
                count = 0


cdef void _add_to_subtree(const RelationView* relation, const int32_t* rows, Entry* entries,
                          Py_ssize_t count, Entry* sums, const int64_t* message_starts,
                          Py_ssize_t column) noexcept nogil:
    """Add each entry to its row's bins from `column` on, and send it to the relations below."""
    cdef Entry merged[BLOCK]
    cdef int32_t keys[BLOCK]
    cdef Py_ssize_t i, j, run_count, width = relation.width
    cdef Entry* message
    cdef LinkView link
    while column + COLUMNS <= width:
        _add_columns(relation, column, COLUMNS, rows, entries, count, sums, NULL, 0)
        column += COLUMNS
    if column < width:
        _add_columns(relation, column, width - column, rows, entries, count, sums, NULL, 0)
    for j in range(relation.link_count):
        link = relation.links[j]
        if link.relation.dimension >= 0 and message_starts[link.relation.dimension] >= 0:
            message = sums + message_starts[link.relation.dimension]
            for i in range(count):
                _add(message + link.rows[rows[i]], entries[i])
        else:
            run_count = _merge_runs(link.rows, rows, entries, count, keys, merged)
            _add_to_subtree(link.relation, keys, &merged[0], run_count, sums, message_starts, 0)


cdef inline void _add_columns(const RelationView* relation, Py_ssize_t first, Py_ssize_t columns,
                              const int32_t* rows, Entry* entries, Py_ssize_t count, Entry* sums,
                              const double* gradients, double gradient_scale) noexcept nogil:
    """Add each entry to its row's bins in up to COLUMNS columns, starting at column `first`.

    Given `gradients`, it first makes the narrow entries from them. That costs nothing here,
    because the loop spends its time waiting for memory.
    """
    cdef Entry* histograms[COLUMNS]
    cdef Py_ssize_t i, j, width = relation.width
    cdef const uint16_t* by_row = relation.by_row + first
    cdef const uint16_t* bins
    cdef Entry entry
    cdef Py_ssize_t prefetch_stop = count - PREFETCH_ROWS if columns else 0
    for j in range(COLUMNS):
        histograms[j] = sums + (relation.offsets[first + j] if j < columns else 0)
    for i in range(count):
        if i < prefetch_stop:
            __builtin_prefetch(by_row + rows[i + PREFETCH_ROWS] * width + columns - 1)
        if Entry is NarrowEntry and gradients:
            entries[i].low = pack(1, <int64_t>(gradients[rows[i]] * gradient_scale))
        bins, entry = by_row + rows[i] * width, entries[i]
        for j in range(COLUMNS):  # a constant bound lets the compiler unroll the loop
            if j < columns:
                _add(histograms[j] + bins[j], entry)


cdef inline Py_ssize_t _merge_runs(const int32_t* link, const int32_t* rows, Entry* entries,
                                   Py_ssize_t count, int32_t* keys, Entry* merged) noexcept nogil:
    """Sum each run of rows with equal keys into `keys` and `merged`, and return how many there are.

    The sums are taken as differences of a running total, which needs no branch.
    """
    cdef Py_ssize_t i, run = 0
    cdef int32_t key, previous_key = link[rows[0]]
    cdef Entry total = entries[0]
    keys[0], merged[0] = previous_key, total
    for i in range(1, count):
        key = link[rows[i]]
        run += key != previous_key
        _add(&total, entries[i])
        keys[run], merged[run], previous_key = key, total, key
    for i in range(run, 0, -1):
        merged[i].low -= merged[i - 1].low
        if Entry is WideEntry:
            merged[i].high -= merged[i - 1].high
    return run + 1
