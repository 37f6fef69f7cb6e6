"""Rows' descent through a forest, a block of rows and a level of a tree at a time."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t

cdef enum:
    BLOCK = 64  # rows that descend side by side, so that none waits for its last load
    MASKED = 63  # a node whose members are all below this has them as bits


cdef struct Node:
    double threshold
    uint64_t mask
    int32_t column  # among the numbers, or ~ among the codes
    int32_t children[2]  # a leaf's are itself
    int32_t default  # the child that a NULL takes, or a level that is not a member

cdef Node _node
NODE = np.asarray(<Node[:1]>&_node).dtype
MASKED_LEVELS = MASKED


cdef inline bint _is_member(const int32_t* members, Py_ssize_t count, int32_t code) noexcept nogil:
    cdef Py_ssize_t half
    if not count or code < 0:
        return False
    while count > 1:
        half = count // 2
        members += half * (members[half] <= code)
        count -= half
    return members[0] == code


def descend(const Node[::1] nodes, const int32_t[::1] roots, const int32_t[::1] first,
            const int64_t[::1] starts, const int32_t[::1] members, const double[:, ::1] values,
            const double[:, ::1] numbers, const int32_t[:, ::1] codes, double[:, ::1] scores):
    """Add each row's leaves to its scores. `numbers` has at least one column."""
    cdef int32_t at[BLOCK]
    cdef Py_ssize_t i, k, tree, count, start = 0
    cdef int32_t code, side, child, moved
    cdef const Node* node
    cdef double x
    with nogil:
        while start < scores.shape[0]:
            count = min(scores.shape[0] - start, BLOCK)
            for tree in range(roots.shape[0]):
                for i in range(count):
                    at[i] = roots[tree]
                moved = True
                while moved:
                    moved = False
                    for i in range(count):
                        node = &nodes[at[i]]
                        if node.column >= 0:
                            x = numbers[start + i, node.column]
                            side = (x > node.threshold) | ((x != x) & node.default)
                        else:
                            code = codes[start + i, ~node.column]
                            if node.mask:
                                side = (node.mask >> min(<uint64_t>code, <uint64_t>MASKED)) & 1
                            else:
                                k = starts[at[i]]
                                side = _is_member(&members[k], starts[at[i] + 1] - k, code)
                            side ^= node.default
                        child = node.children[side]
                        moved |= child ^ at[i]
                        at[i] = child
                for k in range(values.shape[1]):
                    for i in range(count):
                        scores[start + i, first[tree] + k] += values[at[i], k]
            start += count
