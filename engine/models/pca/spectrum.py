"""The leading eigenvectors of the features' covariance, which is written out only when small."""

from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.optim.normal_equations import NormalEquations
from joinfit.errors import LimitError, TrainingError

_DENSE = 600  # the covariance of up to this many features is written out
_BYTES_PER_ENTRY = 32  # of a dense covariance, with the decomposition's copies
_BYTES_PER_LOADING = 200  # each also becomes a row of the model's weights
_TOLERANCE = 1e-12
_VALUE_TOLERANCE = 1e-7  # an eigenvalue's error is about the square of its vector's


def leading_eigenvectors(
    system: NormalEquations,
    unknowns: Ints,
    count: int,
    memory_limit: int,
    check_cancelled: Callable[[], None],
) -> tuple[Floats, Floats]:
    """Return the `count` greatest variances over some unknowns, and their axes.

    The variances are in falling order, and the axes have the shape (len(unknowns), count).
    An axis has the sign that makes its largest entry positive.
    """
    size = len(unknowns)
    dense = size <= max(_DENSE, 8 * count)
    needed = _BYTES_PER_LOADING * size * count
    if dense:
        needed += _BYTES_PER_ENTRY * size**2
    if needed > memory_limit:
        raise LimitError(
            f"{count:,} components of {size:,} features need about {needed / 2**20:,.0f} MB:"
            " ask for fewer, or raise memory_limit"
        )

    def multiply(vector: Floats) -> Floats:
        check_cancelled()
        whole = np.zeros(len(system.means))
        whole[unknowns] = vector.ravel()
        return system.centred_dot(whole)[unknowns] / system.rows

    if dense:
        # The drivers that find only some eigenvalues can fail where many are equal, as those of
        # a category's levels of equal counts are.
        values, axes = linalg.eigh(system.covariance(unknowns), driver="evd", overwrite_a=True)
        values, axes = values[-count:], axes[:, -count:]
    else:
        values, axes = _lanczos(multiply, size, count)
    order = np.argsort(-values, kind="stable")
    signs = np.sign(axes[abs(axes).argmax(axis=0), np.arange(count)])
    return values[order].clip(0), (axes * signs)[:, order]


def _lanczos(multiply: Callable[[Floats], Floats], size: int, count: int) -> tuple[Floats, Floats]:
    """Find the leading eigenpairs of a symmetric map by Lanczos iteration.

    The iteration may miss copies of a repeated eigenvalue, which levels of equal counts have. So
    the greatest eigenvalue that remains is found too, and replaces the least one found so far. This
    is repeated until what remains is no greater.
    """
    random = np.random.default_rng(0)

    def leading(
        apply: Callable[[Floats], Floats], count: int, start: Floats, tolerance: float
    ) -> tuple[Floats, Floats]:
        operator = LinearOperator((size, size), apply, dtype=np.float64)
        try:
            values, axes = eigsh(operator, count, which="LA", v0=start, tol=tolerance)
        except ArpackError:
            raise TrainingError("the components did not converge: ask for fewer") from None
        return values, axes

    values, axes = leading(multiply, count, random.normal(size=size), _TOLERANCE)

    def rest(vector: Floats) -> Floats:
        """Apply the map less the pairs in hand. It is shifted, as the tolerance is relative."""
        return np.asarray(multiply(vector) - axes @ (values * (axes.T @ vector)) + shift * vector)

    shift = 1e-3 * values.max()
    while True:
        [value], axis = leading(rest, 1, random.normal(size=size), _VALUE_TOLERANCE)
        least = values.argmin()
        if value - shift <= values[least] + 1e-9 * shift:
            return values, axes
        [value], axis = leading(rest, 1, axis[:, 0], _TOLERANCE)
        values[least], axes[:, least] = value - shift, axis[:, 0]
