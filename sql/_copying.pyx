"""Split the rows of a binary COPY into columns, with no Python object for any value."""

import numpy as np

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport abs
from libc.string cimport memcpy

cdef extern from "<arpa/inet.h>" nogil:
    uint32_t ntohl(uint32_t)

cdef enum:
    INT4, INT8, FLOAT8, TEXT

CARRIERS = ("int4", "int8", "float8", "text")


cdef inline int32_t _int4(const uint8_t* at) noexcept nogil:
    cdef uint32_t word
    memcpy(&word, at, 4)
    return <int32_t>ntohl(word)


cdef inline int64_t _int8(const uint8_t* at) noexcept nogil:
    return <int64_t>(<uint64_t><uint32_t>_int4(at) << 32 | <uint32_t>_int4(at + 4))


def words(const uint8_t[::1] data, const uint8_t[::1] carriers, Py_ssize_t rows):
    """Return the values and the NULL mask of a block, both of shape (fields, rows).

    Each value is an int64: an integer itself, a float's bits, or a text's offset in `data`.
    `carriers` gives each field's index in CARRIERS. In floats NULL is NaN, and NaN is infinity.
    """
    cdef int64_t[:, ::1] found = np.empty((carriers.shape[0], rows), np.int64)
    cdef uint8_t[:, ::1] nulls = np.zeros((carriers.shape[0], rows), np.uint8)
    cdef Py_ssize_t row, field, length, at = 0
    cdef int64_t word
    cdef double real
    with nogil:
        for row in range(rows):
            at += 2  # the count of fields
            for field in range(carriers.shape[0]):
                length = _int4(&data[at]) if at + 4 <= data.shape[0] else data.shape[0]
                if at + 4 + length > data.shape[0] or (
                    length >= 0 and carriers[field] != TEXT
                    and length != (4 if carriers[field] == INT4 else 8)
                ):
                    raise ValueError("the rows do not have these fields")
                if carriers[field] == TEXT:
                    word = at
                elif length < 0:
                    word, nulls[field, row] = 0, True
                else:
                    word = _int4(&data[at + 4]) if length == 4 else _int8(&data[at + 4])
                if carriers[field] == FLOAT8:
                    memcpy(&real, &word, 8)
                    real = NAN if length < 0 else INFINITY if real != real else real
                    memcpy(&word, &real, 8)
                found[field, row] = word
                at += 4 + max(length, 0)
    return np.asarray(found), np.asarray(nulls).view(np.bool_)


def texts(const uint8_t[::1] data, const int64_t[::1] places, uint8_t null):
    """Return the texts at these offsets end to end, each followed by a zero byte."""
    cdef Py_ssize_t row, length, size = 0
    with nogil:
        for row in range(places.shape[0]):
            size += abs(_int4(&data[places[row]])) + 1
    cdef uint8_t[::1] letters = np.zeros(size, np.uint8)
    cdef Py_ssize_t at = 0
    with nogil:
        for row in range(places.shape[0]):
            length = _int4(&data[places[row]])
            if length < 0:
                letters[at] = null
            else:
                memcpy(&letters[at], &data[places[row]] + 4, length)
            at += abs(length) + 1
    return np.asarray(letters)
