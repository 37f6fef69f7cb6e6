"""Send rows down a forest's trees: a block of rows at a time, one step for all of them in turn.

A step has no branch that the processor could mispredict. Every node asks both whether a number is
over its threshold and whether a code's bit is set, and takes yes from either. A split on a category
has an infinite threshold. A number's code is 1 if it is NULL, so its bit gives the default way.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t

cdef enum:
    BLOCK = 64  # rows that add_leaves side by side, so that their loads from memory overlap


cdef struct Node:
    double threshold
    int64_t bits  # where its bits start in `bits`; if it has none, ~ its index in `starts`
    int64_t column  # among the features that are read
    int32_t children[2]  # for no and for yes; a leaf's are itself

cdef struct Value:
    double number
    int64_t code

cdef Node _node
cdef Value _value
NODE = np.asarray(<Node[:1]>&_node).dtype
VALUE = np.asarray(<Value[:1]>&_value).dtype


cdef bint _is_member(const int32_t* members, Py_ssize_t count, int64_t code) noexcept nogil:
    """Search the sorted members by bisection, without branching."""
    cdef Py_ssize_t half
    if not count:
        return False
    while count > 1:
        half = count // 2
        members += half * (members[half] <= code)
        count -= half
    return members[0] == code


def add_leaves(const Node[::1] nodes, int32_t splits, const uint8_t[::1] bits,
            const int64_t[::1] starts, const int32_t[::1] members, const int32_t[::1] roots,
            const int32_t[::1] first, const double[:, ::1] values, const double[:, ::1] numbers,
            const int64_t[::1] columns, const int32_t[:, ::1] codes, double[:, ::1] scores):
    """Add the leaves that each row reaches to `scores`, of shape (rows, outputs).

    The first `splits` nodes are splits, and the rest are leaves, whose rows are in `values`. The
    features that nodes read are these `columns` of `numbers`, which is (rows, numbers), and then
    the rows of `codes`, which is (categories, rows).
    """
    cdef Value[:, ::1] block = np.zeros((columns.shape[0] + codes.shape[0] + 1, BLOCK), VALUE)
    cdef const Value* value
    cdef const Node* node
    cdef int32_t current[BLOCK]
    cdef Py_ssize_t i, k, tree, count, start = 0
    cdef int32_t lowest, yes
    cdef int64_t bit
    cdef double x
    with nogil:
        while start < scores.shape[0]:
            count = min(scores.shape[0] - start, BLOCK)
            for k in range(columns.shape[0]):
                for i in range(count):
                    x = numbers[start + i, columns[k]]
                    block[k, i].number, block[k, i].code = x, x != x
            for k in range(codes.shape[0]):
                for i in range(count):
                    block[columns.shape[0] + k, i].code = codes[k, start + i]
            for tree in range(roots.shape[0]):
                lowest = roots[tree]
                for i in range(count):
                    current[i] = lowest
                while lowest < splits:  # until every row is at a leaf
                    lowest = splits
                    for i in range(count):
                        node = &nodes[current[i]]
                        value = &block[0, 0] + node.column * BLOCK + i
                        if node.bits >= 0:
                            bit = node.bits + value.code
                            yes = bits[bit >> 3] >> (bit & 7) & 1
                            yes |= value.number > node.threshold
                        else:
                            k = starts[~node.bits]
                            yes = _is_member(&members[k], starts[~node.bits + 1] - k, value.code)
                        current[i] = node.children[yes]
                        lowest = min(lowest, current[i])
                for k in range(values.shape[1]):
                    for i in range(count):
                        scores[start + i, first[tree] + k] += values[current[i] - splits, k]
            start += count
