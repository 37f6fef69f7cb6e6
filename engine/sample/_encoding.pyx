"""Gathering one relation's features into a batch."""

from libc.stdint cimport int32_t, int64_t

cdef extern from *:
    void __builtin_prefetch(const void*) nogil

cdef enum:
    AHEAD = 24  # rows; the misses of the cache then overlap


def encode_rows(
    float[:, ::1] numbers_out,
    int64_t[:, ::1] codes_out,
    const int32_t[::1] rows,
    const double[:, ::1] numbers,
    const int32_t[:, ::1] codes,
    const int64_t[::1] number_places,
    const int64_t[::1] code_places,
    const double[::1] means,
    const double[::1] factors,
):
    """NULL becomes the mean, which is 0. A column whose place is -1 is left out."""
    cdef Py_ssize_t i, j
    cdef double value
    with nogil:
        for i in range(rows.shape[0]):
            if i + AHEAD < rows.shape[0]:
                for j in range(0, numbers.shape[1] + 7, 8):
                    __builtin_prefetch(&numbers[rows[i + AHEAD], min(j, numbers.shape[1] - 1)])
                __builtin_prefetch(&codes[rows[i + AHEAD], 0])
            for j in range(number_places.shape[0]):
                if number_places[j] >= 0:
                    value = (numbers[rows[i], j] - means[j]) * factors[j]
                    numbers_out[i, number_places[j]] = value if value == value else 0
            for j in range(code_places.shape[0]):
                if code_places[j] >= 0:
                    codes_out[i, code_places[j]] = codes[rows[i], j]
