from libc.stdint cimport int32_t, int64_t

ctypedef fused key:
    int32_t
    int64_t


cdef inline void counting_sort(
    const key* keys, Py_ssize_t count, int64_t[::1] starts, key* order
) noexcept nogil:
    """The keys' positions in stable order, and where each key starts.

    `starts` has a place for each key, one for where the last ends, and one to spare.
    """
    cdef Py_ssize_t i
    starts[:] = 0
    for i in range(count):
        starts[keys[i] + 2] += 1
    for i in range(2, starts.shape[0]):
        starts[i] += starts[i - 1]
    for i in range(count):
        order[starts[keys[i] + 1]] = i
        starts[keys[i] + 1] += 1
