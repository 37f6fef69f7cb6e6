"""The factorisation machine's loop over rows, which turns their scores into a loss and slopes."""


def loss_and_slopes(double[:, ::1] scores, const double[::1] labels, const double[::1] weights):
    """Return half the weighted sum of squared errors, and overwrite each score with its slope.

    `scores` has shape (n_rows, 1 + rank). A row's error is e = s_0 + ½ Σ_{k>0} s_k² − y, so the
    slope of e²/2 is e by s_0, and e s_k by s_k. `weights` may be None, for all ones.
    """
    cdef Py_ssize_t i, k, width = scores.shape[1]
    cdef bint weighted = weights is not None
    cdef double total = 0, squares, error, slope
    cdef double* row
    with nogil:
        for i in range(scores.shape[0]):
            row, squares = &scores[i, 0], 0
            for k in range(1, width):
                squares += row[k] * row[k]
            error = row[0] + squares / 2 - labels[i]
            slope = error * weights[i] if weighted else error
            total += slope * error
            row[0] = slope
            for k in range(1, width):
                row[k] *= slope
    return total / 2
