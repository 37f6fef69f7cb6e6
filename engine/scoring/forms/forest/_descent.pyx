"""Rows' descent through a forest, a block of rows and a level of a tree at a time.

A step has no branch that the processor could mistake: every node asks both whether a number is over
its threshold, and whether a code is among its bits. A number's code says whether it is NULL.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t

cdef enum:
    BLOCK = 64  # rows that descend side by side, so that none waits for its last load


cdef struct Node:
    double threshold
    int64_t bits  # where its bits start; or, if it has none, ~ its place in `starts`
    int64_t column  # among the features that are read
    int32_t children[2]  # for no and for yes; a leaf's are itself

cdef struct Cell:
    double number
    int64_t code

cdef Node _node
cdef Cell _cell
NODE = np.asarray(<Node[:1]>&_node).dtype
CELL = np.asarray(<Cell[:1]>&_cell).dtype


cdef bint _is_member(const int32_t* members, Py_ssize_t count, int64_t code) noexcept nogil:
    cdef Py_ssize_t half
    if not count:
        return False
    while count > 1:
        half = count // 2
        members += half * (members[half] <= code)
        count -= half
    return members[0] == code


def descend(const Node[::1] nodes, int32_t splits, const uint8_t[::1] bits,
            const int64_t[::1] starts, const int32_t[::1] members, const int32_t[::1] roots,
            const int32_t[::1] first, const double[:, ::1] values, const double[:, ::1] numbers,
            const int64_t[::1] columns, const int32_t[:, ::1] codes, double[:, ::1] scores):
    """Add each row's leaves to its scores. The `splits` come before the leaves.

    The features that are read are these `columns` of `numbers`, and then the rows of `codes`.
    """
    cdef Cell[:, ::1] cells = np.zeros((columns.shape[0] + codes.shape[0] + 1, BLOCK), CELL)
    cdef const Cell* cell
    cdef const Node* node
    cdef int32_t at[BLOCK]
    cdef Py_ssize_t i, k, tree, count, start = 0
    cdef int32_t least, yes
    cdef int64_t bit
    cdef double x
    with nogil:
        while start < scores.shape[0]:
            count = min(scores.shape[0] - start, BLOCK)
            for k in range(columns.shape[0]):
                for i in range(count):
                    x = numbers[start + i, columns[k]]
                    cells[k, i].number, cells[k, i].code = x, x != x
            for k in range(codes.shape[0]):
                for i in range(count):
                    cells[columns.shape[0] + k, i].code = codes[k, start + i]
            for tree in range(roots.shape[0]):
                least = roots[tree]
                for i in range(count):
                    at[i] = least
                while least < splits:
                    least = splits
                    for i in range(count):
                        node = &nodes[at[i]]
                        cell = &cells[0, 0] + node.column * BLOCK + i
                        if node.bits >= 0:
                            bit = node.bits + cell.code
                            yes = (cell.number > node.threshold) | (bits[bit >> 3] >> (bit & 7) & 1)
                        else:
                            k = starts[~node.bits]
                            yes = _is_member(&members[k], starts[~node.bits + 1] - k, cell.code)
                        at[i] = node.children[yes]
                        least = min(least, at[i])
                for k in range(values.shape[1]):
                    for i in range(count):
                        scores[start + i, first[tree] + k] += values[at[i] - splits, k]
            start += count
