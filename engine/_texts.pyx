"""Kernels for `texts.Texts`. `letters` holds texts end to end, each followed by a zero byte."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset, strcmp

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    FEW = 24  # up to this many texts are sorted by insertion

cdef struct Item:
    uint64_t word  # the text's next bytes, the first of them highest
    int64_t place

cdef struct Packed:
    const uint8_t* letters
    const int64_t* starts


def starts_of(const uint8_t[::1] letters, Py_ssize_t count):
    """Return the offset of each of the first `count` texts, and then the end of the last."""
    cdef int64_t[::1] starts = np.zeros(count + 1, np.int64)
    cdef Py_ssize_t i, found = 1
    with nogil:
        for i in range(letters.shape[0]):
            if found > count:
                break
            starts[found] = i + 1
            found += letters[i] == 0
    return np.asarray(starts)


def take(const uint8_t[::1] letters, const int64_t[::1] starts, const int64_t[::1] places):
    """Return the letters and the offsets of the texts at the given positions."""
    cdef Py_ssize_t i, count = places.shape[0]
    cdef int64_t[::1] new = np.zeros(count + 1, np.int64)
    for i in range(count):
        if not 0 <= places[i] < starts.shape[0] - 1:
            raise IndexError(places[i])
        new[i + 1] = new[i] + starts[places[i] + 1] - starts[places[i]]
    cdef uint8_t[::1] taken = np.empty(new[count], np.uint8)
    with nogil:
        for i in range(count):
            if i + 16 < count:
                prefetch(&letters[starts[places[i + 16]]])
            memcpy(&taken[new[i]], &letters[starts[places[i]]], new[i + 1] - new[i])
    return np.asarray(taken), np.asarray(new)


def rises(const uint8_t[::1] letters, const int64_t[::1] starts):
    """Return whether the texts are strictly increasing in the order of their bytes."""
    cdef Py_ssize_t i
    for i in range(1, starts.shape[0] - 1):
        if strcmp(<const char*>&letters[starts[i - 1]], <const char*>&letters[starts[i]]) >= 0:
            return False
    return True


def order(const uint8_t[::1] letters, const int64_t[::1] starts):
    """Return the positions that sort the texts by their bytes."""
    cdef Py_ssize_t i, count = starts.shape[0] - 1
    cdef int64_t[:, :, ::1] room = np.empty((2, count + 1, 2), np.int64)
    cdef Item* items = <Item*>&room[0, 0, 0]
    with nogil:
        for i in range(count):
            items[i].place = i
        sort(Packed(&letters[0], &starts[0]), items, <Item*>&room[1, 0, 0], count, 0)
    return np.array(room[0, :count, 1])


cdef void sort(
    Packed texts, Item* items, Item* spare, Py_ssize_t count, Py_ssize_t depth
) noexcept nogil:
    """Sort texts that share their first `depth` bytes, by a most-significant-digit radix sort.

    It loops on the largest bucket and recurses on the others, so the stack stays shallow.
    """
    cdef int32_t sizes[256]
    cdef int32_t ends[256]
    cdef Py_ssize_t i, end
    cdef int shift, byte, largest
    cdef uint64_t differing
    while count > 1:
        if depth % 8 == 0:
            for i in range(count):
                items[i].word = word_at(texts, items[i].place, depth)
        if count <= FEW:
            insert(texts, items, count, depth - depth % 8)
            return
        differing = 0
        for i in range(count):
            differing |= items[i].word ^ items[0].word
        if differing == 0:
            if items[0].word & 255 == 0:  # they have ended
                return
            depth += 8 - depth % 8
            continue
        while differing >> (56 - 8 * (depth % 8)) == 0:
            depth += 1
        shift = 56 - 8 * (depth % 8)
        depth += 1

        memset(sizes, 0, sizeof(sizes))
        for i in range(count):
            sizes[items[i].word >> shift & 255] += 1
        end, largest = 0, 1
        for byte in range(256):
            ends[byte] = end
            end += sizes[byte]
            if byte and sizes[byte] > sizes[largest]:
                largest = byte
        for i in range(count):
            byte = items[i].word >> shift & 255
            spare[ends[byte]] = items[i]
            ends[byte] += 1
        memcpy(items, spare, count * sizeof(Item))
        for byte in range(1, 256):
            if byte != largest and sizes[byte] > 1:
                sort(texts, items + ends[byte] - sizes[byte], spare, sizes[byte], depth)
        items, count = items + ends[largest] - sizes[largest], sizes[largest]


cdef inline uint64_t word_at(Packed texts, int64_t place, Py_ssize_t depth) noexcept nogil:
    cdef int64_t i, start = texts.starts[place] + depth, left = texts.starts[place + 1] - start
    cdef uint64_t word = 0
    for i in range(min(left, 8)):
        word |= <uint64_t>texts.letters[start + i] << (56 - 8 * i)
    return word


cdef inline void insert(Packed texts, Item* items, Py_ssize_t count, Py_ssize_t depth) noexcept nogil:
    cdef const char* letters = <const char*>texts.letters + depth
    cdef Py_ssize_t i, j
    cdef Item item
    for i in range(1, count):
        item, j = items[i], i
        while j and (
            items[j - 1].word > item.word
            or items[j - 1].word == item.word and strcmp(
                letters + texts.starts[items[j - 1].place], letters + texts.starts[item.place]
            ) > 0
        ):
            items[j] = items[j - 1]
            j -= 1
        items[j] = item
