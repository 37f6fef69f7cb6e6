"""Gradient histograms of a join, summed relation by relation.

Rows that reach the same row of a dimension are added up before its features are read: as
neighbours, or else in a cell for each of its keys. All sums are fixed-point integers. They are
exact, so threads may share the rows in any way, and a sibling comes by subtraction.

To judge a category of many levels, a node also needs the spread of its rows. Its `products` have
the lanes Σ gradient², Σ hessian², and then Σ gradient * hessian for each output. With narrow
cells only the first is summed, since the node's own sums give the others.
"""

import numpy as np

from libc.math cimport frexp, ldexp
from libc.stdint cimport int32_t, uint16_t
from libc.string cimport memcpy, memset

from joinfit.engine.models.trees._rows cimport (
    BLOCK, Binned, Link, Rows, Table, __builtin_prefetch, prefetch_next,
)

cdef extern from *:
    """
    typedef int64_t pair __attribute__((vector_size(16), aligned(8), may_alias));
    #define pair_of(a, b) ((pair){a, b})
    #define first_of(p) ((p)[0])
    #define second_of(p) ((p)[1])
    """
    ctypedef long long pair
    pair pair_of(int64_t, int64_t) nogil
    int64_t first_of(pair) nogil
    int64_t second_of(pair) nogil

cdef enum:
    AHEAD = 16  # rows whose bins are on their way from memory
    COLUMNS = 8  # at a time, so that their histograms stay in the first cache

ctypedef struct Narrow:  # rows and one gradient, where every hessian is 1
    pair a

ctypedef struct Wide:
    pair a, b

ctypedef fused Cell:
    Narrow
    Wide


cdef class Histograms:
    """`dimensions` come children first. `runs` counts the root's runs of equal keys into each."""

    def __init__(self, Tree tree, list dimensions, runs, bint narrow, int threads,
                 Py_ssize_t key_bytes, bint with_products):
        cdef Binned each
        self.tree, self.dimensions, self.runs = tree, dimensions, runs
        self.cell = 2 if narrow else 4
        self.planes = 1 if narrow else (tree.lanes + 3) // 4
        self.bins = max(tree.offsets[tree.offsets.shape[0] - 1], 1)
        self.tables = np.array([<size_t>&each.table for each in dimensions], np.uintp)
        self.keyed = np.full(len(dimensions), -1, np.int64)
        words = self.cell * self.planes
        keys = sum([each.table.size for each in dimensions])
        self.key_room = min(key_bytes // (8 * words), keys * tree.batch)
        cells = tree.batch * self.bins + self.key_room
        self.partial = np.zeros((threads, cells * words), np.int64)
        self.kept = np.zeros((tree.slots, self.bins * words), np.int64)
        self.with_products = with_products
        self.partial_products = np.zeros((threads, tree.batch, tree.lanes), np.int64)
        self.products = np.zeros((tree.slots, tree.lanes), np.int64)

    def scale(self, double gradients, double hessians, double rows):
        """Choose the units, from bounds on the absolute values of so many rows."""
        self.gradient_unit = _unit(gradients * rows)
        self.hessian_unit = 1 if self.cell == 2 else _unit(hessians * rows)
        self.product_unit = ldexp(1, 61) / rows  # as no row's integers are greater

    def plan(self):
        """Give cells to the keys of each dimension that has far fewer of them than visits."""
        cdef Py_ssize_t d, size, nodes = self.tree.small_count
        self.span = self.bins
        for d in range(self.tables.shape[0]):
            size, self.keyed[d] = (<Table*>self.tables[d]).size, -1
            if 2 * size * nodes < min(self.tree.small_rows, self.runs[d]):
                if (self.span - self.bins + size) * nodes <= self.key_room:
                    self.keyed[d] = self.span
                    self.span += size

    def add(self, int thread, Rows rows):
        """Add a chunk's rows in each of the tree's small nodes."""
        cdef int i, plane, slot
        cdef int64_t* into
        cdef int64_t* products
        with nogil:
            for i in range(self.tree.small_count):
                slot = self.tree.nodes[self.tree.small[i, 0]].slot
                for plane in range(self.planes):
                    into = &self.partial[thread, (i * self.planes + plane) * self.span * self.cell]
                    products = NULL
                    if self.with_products and plane == 0:
                        products = &self.partial_products[thread, i, 0]
                    if self.cell == 2:
                        _add_run(self, rows, slot, plane, <Narrow*>into, products)
                    else:
                        _add_run(self, rows, slot, plane, <Wide*>into, products)

    cdef void collect(self, int small, int threads) noexcept nogil:
        """Finish the histograms of a small node and its sibling."""
        cdef int node = self.tree.small[small, 0], sibling = self.tree.small[small, 1]
        cdef Py_ssize_t i, plane, thread, span = self.span * self.cell
        cdef Py_ssize_t words = self.bins * self.cell
        cdef int64_t* total
        cdef int64_t* other
        for plane in range(self.planes):
            total = &self.partial[0, (small * self.planes + plane) * span]
            for thread in range(1, threads):
                other = total + thread * self.partial.shape[1]
                for i in range(span):
                    total[i] += other[i]
                    other[i] = 0
            if self.cell == 2:
                _empty_keys(self, <Narrow*>total)
            else:
                _empty_keys(self, <Wide*>total)
            memcpy(&self.kept[self.tree.nodes[node].slot, plane * words], total, 8 * words)
            if sibling >= 0:
                other = &self.kept[self.tree.nodes[sibling].slot, plane * words]
                for i in range(words):
                    other[i] -= total[i]
            memset(total, 0, 8 * span)
        if self.with_products:
            self.collect_products(small, threads)

    cdef void collect_products(self, int small, int threads) noexcept nogil:
        cdef int lane, thread, node = self.tree.small[small, 0], sibling = self.tree.small[small, 1]
        cdef int64_t total
        for lane in range(self.tree.lanes):
            total = 0
            for thread in range(threads):
                total += self.partial_products[thread, small, lane]
                self.partial_products[thread, small, lane] = 0
            self.products[self.tree.nodes[node].slot, lane] = total
            if sibling >= 0:
                self.products[self.tree.nodes[sibling].slot, lane] -= total


cdef double _unit(double bound) noexcept:
    cdef int exponent
    frexp(bound, &exponent)
    return ldexp(1, max(exponent - 61, -1000))


cdef inline void _add(Cell* into, Cell cell) noexcept nogil:
    into.a += cell.a
    if Cell is Wide:
        into.b += cell.b


cdef void _add_run(Histograms self, Rows rows, int slot, int plane, Cell* into,
                   int64_t* products) noexcept nogil:
    cdef Cell cells[BLOCK]
    cdef Py_ssize_t i, count, lane, start = rows.runs[slot, 0, 0], stop = rows.runs[slot, 0, 1]
    cdef double per_gradient = 1 / self.gradient_unit, per_hessian = 1 / self.hessian_unit
    cdef const double* gradients = &rows.gradients[0]
    cdef const double* hessians = NULL if rows.hessians is None else <double*>&rows.hessians[0]
    cdef const double* classes = NULL if rows.classes is None else <double*>&rows.classes[0]
    cdef const int32_t* counts = NULL if rows.counts is None else <int32_t*>&rows.counts[0]
    cdef const int32_t* drawn = NULL if rows.drawn is None else <int32_t*>&rows.drawn[0]
    cdef const int32_t* own
    cdef int64_t g, h, n = 1, first = plane == 0
    cdef double gradient, hessian, share, per_product = 1 / self.product_unit
    cdef const Table* table = &rows.binned.table
    cdef Py_ssize_t begun = min(table.width, COLUMNS) if Cell is Narrow else 0
    while start < stop:
        own, count = &rows.order[start], min(stop - start, BLOCK)
        prefetch_next(gradients, 8, own, stop - start)
        if table.width <= 2 * COLUMNS:  # a wider row takes long enough to send for the next ones
            prefetch_next(table.by_row, 2 * table.width, own, stop - start)
        if hessians:
            prefetch_next(hessians, 8, own, stop - start)
        for i in range(table.link_count):
            prefetch_next(table.links[i].rows, 4, own, stop - start)
        if Cell is Narrow:
            _add_columns(table, 0, begun, own, cells, count, into, gradients, per_gradient)
            if products:
                products[0] += <int64_t>(_squared_gradients(cells, count) * per_product)
        else:
            for i in range(count):
                gradient = gradients[own[i]] * per_gradient
                hessian = (hessians[own[i]] if hessians else 1) * per_hessian
                if drawn:
                    n = drawn[own[i]]
                    share = <double>n / counts[own[i]]
                    gradient, hessian = gradient * share, hessian * share
                elif counts:
                    n = counts[own[i]]
                g, h = <int64_t>gradient, <int64_t>hessian
                if products:  # those of n equal rows, whose sums are g and h
                    share = per_product / n if counts else per_product
                    lane = 2 + <Py_ssize_t>classes[own[i]] if classes else 2
                    products[0] += <int64_t>(gradient * gradient * share)
                    products[1] += <int64_t>(hessian * hessian * share)
                    products[lane] += <int64_t>(gradient * hessian * share)
                if classes:
                    lane = 2 + <Py_ssize_t>classes[own[i]] - 4 * plane
                    cells[i].a = pair_of(first * n + g * (lane == 0), first * h + g * (lane == 1))
                    cells[i].b = pair_of(g * (lane == 2), g * (lane == 3))
                else:
                    cells[i].a, cells[i].b = pair_of(n, h), pair_of(g, 0)
        _spread(table, own, cells, count, into, &self.keyed[0], begun)
        start += count


cdef inline double _squared_gradients(Narrow* cells, Py_ssize_t count) noexcept nogil:
    cdef double gradient, total = 0
    cdef Py_ssize_t i
    for i in range(count):
        gradient = second_of(cells[i].a)
        total += gradient * gradient
    return total


cdef void _empty_keys(Histograms self, Cell* into) noexcept nogil:
    """Pass what each key has gathered to its row's features, and on down its links."""
    cdef Cell cells[BLOCK]
    cdef int32_t rows[BLOCK]
    cdef Py_ssize_t d, key, count
    cdef const Table* table
    cdef pair held
    for d in reversed(range(self.tables.shape[0])):
        if self.keyed[d] < 0:
            continue
        table, count = <Table*>self.tables[d], 0
        for key in range(table.size):
            rows[count], cells[count] = key, into[self.keyed[d] + key]
            held = cells[count].a
            if Cell is Wide:
                held |= cells[count].b
            count += (first_of(held) | second_of(held)) != 0
            if count == BLOCK or (count and key == table.size - 1):
                _spread(table, rows, cells, count, into, &self.keyed[0], 0)
                count = 0


cdef void _spread(const Table* table, const int32_t* rows, Cell* cells, Py_ssize_t count,
                  Cell* into, const int64_t* keyed, Py_ssize_t first) noexcept nogil:
    """Add each cell to the bins of its row, from column `first` on, and in the relations below."""
    cdef Cell merged[BLOCK]
    cdef int32_t keys[BLOCK]
    cdef Py_ssize_t i, j, width = table.width
    cdef Cell* by_key
    cdef Link link
    while first + COLUMNS <= width:
        _add_columns(table, first, COLUMNS, rows, cells, count, into, NULL, 0)
        first += COLUMNS
    if first < width:
        _add_columns(table, first, width - first, rows, cells, count, into, NULL, 0)
    for j in range(table.link_count):
        link = table.links[j]
        if link.table.number >= 0 and keyed[link.table.number] >= 0:
            by_key = into + keyed[link.table.number]
            for i in range(count):
                _add(by_key + link.rows[rows[i]], cells[i])
        else:
            i = _merge(link.rows, rows, cells, count, keys, merged)
            _spread(link.table, keys, &merged[0], i, into, keyed, 0)


cdef inline void _add_columns(const Table* table, Py_ssize_t first, Py_ssize_t columns,
                              const int32_t* rows, Cell* cells, Py_ssize_t count, Cell* into,
                              const double* gradients, double per_gradient) noexcept nogil:
    """With `gradients` it also makes the narrow cells, in time that the additions spend waiting."""
    cdef Cell* histograms[COLUMNS]
    cdef Py_ssize_t i, j, width = table.width
    cdef const uint16_t* by_row = table.by_row + first
    cdef const uint16_t* bins
    cdef Cell cell
    cdef Py_ssize_t ahead = count - AHEAD if columns else 0
    for j in range(COLUMNS):
        histograms[j] = into + (table.offsets[first + j] if j < columns else 0)
    for i in range(count):
        if i < ahead:
            __builtin_prefetch(by_row + rows[i + AHEAD] * width + columns - 1)
        if Cell is Narrow and gradients:
            cells[i].a = pair_of(1, <int64_t>(gradients[rows[i]] * per_gradient))
        bins, cell = by_row + rows[i] * width, cells[i]
        for j in range(COLUMNS):  # with a fixed bound, the compiler unrolls it
            if j < columns:
                _add(histograms[j] + bins[j], cell)


cdef inline Py_ssize_t _merge(const int32_t* link, const int32_t* rows, Cell* cells,
                              Py_ssize_t count, int32_t* keys, Cell* merged) noexcept nogil:
    """Add up neighbours with one key, as differences of a running total: it needs no branch."""
    cdef Py_ssize_t i, last = 0
    cdef int32_t key, before = link[rows[0]]
    cdef Cell total = cells[0]
    keys[0], merged[0] = before, total
    for i in range(1, count):
        key = link[rows[i]]
        last += key != before
        _add(&total, cells[i])
        keys[last], merged[last], before = key, total, key
    for i in range(last, 0, -1):
        merged[i].a -= merged[i - 1].a
        if Cell is Wide:
            merged[i].b -= merged[i - 1].b
    return last + 1
