"""The factorisation machine's own loop over rows."""


def to_slopes(double[:, ::1] shares, const double[::1] labels, const double[::1] weights):
    """A row's prediction is its first share, plus half the squares of the others.

    Replace each share with the slope by it of half the squared error, and return the sum of those.
    """
    cdef Py_ssize_t i, k, width = shares.shape[1]
    cdef bint weighted = weights is not None
    cdef double total = 0, squares, error, slope
    cdef double* row
    with nogil:
        for i in range(shares.shape[0]):
            row, squares = &shares[i, 0], 0
            for k in range(1, width):
                squares += row[k] * row[k]
            error = row[0] + squares / 2 - labels[i]
            slope = error * weights[i] if weighted else error
            total += slope * error
            row[0] = slope
            for k in range(1, width):
                row[k] *= slope
    return total / 2
