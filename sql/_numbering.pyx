"""Dictionary-encode the integers or texts of packed blocks, with no Python object for each."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy, strlen

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    AHEAD = 32  # texts whose cache misses overlap
    CACHED = 16384  # values that a table can hold before prefetching pays


@cython.final
cdef class Numbering:
    """Gives each distinct value the next number. One instance takes integers or texts, not both.

    Texts are closed by a zero byte each. With `add=False` a new value gets -1 and nothing
    changes, so that is safe on many threads at once.
    """

    cdef readonly Py_ssize_t count
    cdef int32_t[::1] slots  # open addressing: a value's number, or -1
    cdef int64_t[::1] keys  # by number: the integer, or the text's hash
    cdef int64_t[::1] starts  # by number: where the text lies in `letters`
    cdef uint8_t[::1] letters

    def __init__(self, Py_ssize_t expected=0):
        room = max(512, 1 << int(expected).bit_length())
        self.slots = np.full(2 * room, -1, np.int32)
        self.keys = np.empty(room, np.int64)
        self.starts = np.zeros(room + 1, np.int64)
        self.letters = np.empty(1024, np.uint8)

    @property
    def nbytes(self):
        """The memory that the hash table and the values take."""
        return self.slots.nbytes + self.keys.nbytes + self.starts.nbytes + self.letters.nbytes

    def integers(self):
        """Return the distinct integers, in the order of their numbers."""
        return np.array(self.keys[: self.count])

    def texts(self):
        """Return the distinct texts as bytes, in the order of their numbers."""
        return bytes(self.letters[: self.starts[self.count]]).split(b"\0")[:-1]

    def packed(self):
        """Return the distinct texts end to end, and their count + 1 offsets."""
        starts = np.asarray(self.starts)[: self.count + 1]
        return np.asarray(self.letters)[: self.starts[self.count]], starts

    def number_integers(self, const int64_t[::1] values, bint add=True):
        """Return the number of each integer."""
        cdef int32_t[::1] numbers = np.empty(values.shape[0], np.int32)
        cdef Py_ssize_t i
        cdef uint64_t mask
        with nogil:
            for i in range(values.shape[0]):
                # In a large table a look-up misses the cache twice, so both misses start early.
                if self.count > CACHED and i + 32 < values.shape[0]:
                    mask = self.slots.shape[0] - 1
                    prefetch(&self.slots[mix(values[i + 32]) & mask])
                    prefetch(&self.keys[max(0, self.slots[mix(values[i + 16]) & mask])])
                numbers[i] = self.number(values[i], NULL, 0, add)
        return np.asarray(numbers)

    def number_texts(self, const uint8_t[::1] block, Py_ssize_t count, bint add=True):
        """Return the number of each of the `count` texts in a block."""
        cdef int32_t[::1] numbers = np.empty(count, np.int32)
        cdef const char* texts[AHEAD + 1]
        cdef uint64_t hashes[AHEAD]
        cdef Py_ssize_t first = 0, i, size, found
        cdef uint64_t mask
        texts[0] = <const char*>&block[0]
        with nogil:
            while first < count:
                size, mask = min(<Py_ssize_t>AHEAD, count - first), self.slots.shape[0] - 1
                for i in range(size):
                    texts[i + 1] = texts[i] + strlen(texts[i]) + 1
                    hashes[i] = hash_bytes(texts[i], texts[i + 1] - texts[i])
                    prefetch(&self.slots[mix(hashes[i]) & mask])
                if self.count > CACHED:
                    for i in range(size):
                        found = max(0, self.slots[mix(hashes[i]) & mask])
                        prefetch(&self.keys[found])
                        prefetch(&self.starts[found])
                for i in range(size):
                    numbers[first + i] = self.number(
                        hashes[i], texts[i], texts[i + 1] - texts[i], add
                    )
                texts[0] = texts[size]
                first += size
        return np.asarray(numbers)

    cdef inline int32_t number(
        self, int64_t key, const char* text, Py_ssize_t length, bint add
    ) except -2 nogil:
        cdef uint64_t mask = self.slots.shape[0] - 1, slot = mix(key) & mask
        cdef int32_t found
        while self.slots[slot] >= 0:
            found = self.slots[slot]
            if self.keys[found] == key and (length == 0 or self.holds(found, text, length)):
                return found
            slot = (slot + 1) & mask
        if not add:
            return -1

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
        return (
            self.starts[number + 1] - start == length
            and not memcmp(&self.letters[start], text, length)
        )

    cdef int grow(self) except -1:
        self.keys = np.resize(self.keys, 2 * self.count)
        self.starts = np.resize(self.starts, 2 * self.count + 1)
        self.slots = np.full(4 * self.count, -1, np.int32)
        cdef uint64_t mask = self.slots.shape[0] - 1, slot
        cdef Py_ssize_t number
        for number in range(self.count):
            if number + 16 < self.count:
                prefetch(&self.slots[mix(self.keys[number + 16]) & mask])
            slot = mix(self.keys[number]) & mask
            while self.slots[slot] >= 0:
                slot = (slot + 1) & mask
            self.slots[slot] = number
        return 0


cdef inline uint64_t mix(uint64_t word) noexcept nogil:
    word = (word ^ word >> 32) * 0x9E3779B97F4A7C15ULL
    word = (word ^ word >> 32) * 0x9E3779B97F4A7C15ULL
    return word ^ word >> 32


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
        word = word << 8 | <uint8_t>text[i]
    return state ^ word
