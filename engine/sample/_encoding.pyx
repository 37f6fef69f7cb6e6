"""Gather one relation's features into a batch, and standardise its numbers on the way."""

from libc.stdint cimport int32_t, int64_t

cdef extern from *:
    void __builtin_prefetch(const void*) nogil

cdef enum:
    AHEAD = 24  # rows to prefetch ahead, so that the cache misses overlap


def encode_rows(
    float[:, ::1] numbers_out,
    int64_t[:, ::1] codes_out,
    const int32_t[::1] rows,
    const double[:, ::1] numbers,
    const int32_t[:, ::1] codes,
    const int64_t[::1] number_targets,
    const int64_t[::1] code_targets,
    const double[::1] means,
    const double[::1] factors,
):
    """Write (numbers[rows] - means) * factors, and codes[rows], into columns of the outputs.

    The targets say which output column each input column goes to, and -1 leaves it out. NULL
    becomes the mean, which is 0.
    """
    cdef Py_ssize_t i, j
    cdef double value
    with nogil:
        for i in range(rows.shape[0]):
            if i + AHEAD < rows.shape[0]:
                for j in range(0, numbers.shape[1] + 7, 8):
                    __builtin_prefetch(&numbers[rows[i + AHEAD], min(j, numbers.shape[1] - 1)])
                __builtin_prefetch(&codes[rows[i + AHEAD], 0])
            for j in range(number_targets.shape[0]):
                if number_targets[j] >= 0:
                    value = (numbers[rows[i], j] - means[j]) * factors[j]
                    numbers_out[i, number_targets[j]] = value if value == value else 0
            for j in range(code_targets.shape[0]):
                if code_targets[j] >= 0:
                    codes_out[i, code_targets[j]] = codes[rows[i], j]
