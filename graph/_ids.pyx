"""Numbering the ids in packed blocks, with no Python object for each."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcmp, memcpy, strlen

from joinfit.graph.random cimport mix


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void*)


@cython.final
cdef class Numbering:
    """Gives each distinct id the next number. One instance takes integers or texts, not both."""

    cdef readonly Py_ssize_t count
    cdef int32_t[::1] slots  # open addressing: an id's number, or -1
    cdef int64_t[::1] keys  # by number: the integer, or the text's hash
    cdef int64_t[::1] starts  # by number: where the text lies in `letters`
    cdef char[::1] letters

    def __init__(self):
        self.slots = np.full(1024, -1, np.int32)
        self.keys = np.empty(512, np.int64)
        self.starts = np.zeros(513, np.int64)
        self.letters = np.empty(1024, np.int8)

    @property
    def nbytes(self):
        return self.slots.nbytes + self.keys.nbytes + self.starts.nbytes + self.letters.nbytes

    def integers(self):
        return np.array(self.keys[: self.count])

    def texts(self):
        return bytes(self.letters[: self.starts[self.count]]).decode().split("\0")[:-1]

    def add_integers(self, const int64_t[::1] ids):
        cdef int32_t[::1] numbers = np.empty(ids.shape[0], np.int32)
        cdef Py_ssize_t i
        with nogil:
            for i in range(ids.shape[0]):
                if i + 32 < ids.shape[0]:  # a look-up misses the cache twice, so both start early
                    prefetch(&self.slots[self.home(ids[i + 32])])
                    prefetch(&self.keys[max(0, self.slots[self.home(ids[i + 16])])])
                numbers[i] = self.number(ids[i], NULL, 0)
        return np.asarray(numbers)

    def add_texts(self, bytes block, Py_ssize_t count):
        """Number `count` texts with a zero byte between them."""
        cdef int32_t[::1] numbers = np.empty(count, np.int32)
        cdef const char* text = block
        cdef Py_ssize_t i, length
        with nogil:
            for i in range(count):
                length = strlen(text) + 1
                numbers[i] = self.number(hash_bytes(text, length), text, length)
                text += length
        return np.asarray(numbers)

    cdef inline uint64_t home(self, int64_t key) noexcept nogil:
        return mix(key) & (self.slots.shape[0] - 1)

    cdef inline int32_t number(self, int64_t key, const char* text, Py_ssize_t length) except -1 nogil:
        cdef uint64_t mask = self.slots.shape[0] - 1, slot = self.home(key)
        cdef int32_t found
        while self.slots[slot] >= 0:
            found = self.slots[slot]
            if self.keys[found] == key and (length == 0 or self.holds(found, text, length)):
                return found
            slot = (slot + 1) & mask

        cdef int64_t start = self.starts[self.count]
        if start + length > self.letters.shape[0]:
            with gil:
                self.letters = np.resize(self.letters, 2 * (start + length))
        if length:
            memcpy(&self.letters[start], text, length)
        self.slots[slot] = self.count
        self.keys[self.count] = key
        self.count += 1
        self.starts[self.count] = start + length
        if self.count == self.keys.shape[0]:
            with gil:
                self.grow()
        return self.count - 1

    cdef inline bint holds(self, int32_t number, const char* text, Py_ssize_t length) noexcept nogil:
        cdef int64_t start = self.starts[number]
        return self.starts[number + 1] - start == length and not memcmp(&self.letters[start], text, length)

    cdef int grow(self) except -1:
        self.keys = np.resize(self.keys, 2 * self.count)
        self.starts = np.resize(self.starts, 2 * self.count + 1)
        self.slots = np.full(4 * self.count, -1, np.int32)
        cdef uint64_t mask = self.slots.shape[0] - 1, slot
        cdef Py_ssize_t number
        for number in range(self.count):
            slot = self.home(self.keys[number])
            while self.slots[slot] >= 0:
                slot = (slot + 1) & mask
            self.slots[slot] = number
        return 0


cdef inline uint64_t hash_bytes(const char* text, Py_ssize_t length) noexcept nogil:
    cdef uint64_t state = 0, word
    cdef Py_ssize_t i
    while length >= 8:
        memcpy(&word, text, 8)
        state = mix(state ^ word)
        text += 8
        length -= 8
    word = 0
    for i in range(length):
        word = word << 8 | <unsigned char>text[i]
    return state ^ word
