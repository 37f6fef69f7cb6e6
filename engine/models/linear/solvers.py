"""Solving the ridge equations (A + λI) θ = b in a way that suits their size.

The intercept is not penalised. With λ = 0 and a singular A, θ is the solution of least norm.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from joinfit.engine.evaluator.blocks import Floats, Ints
from joinfit.errors import TrainingError

Solve = Callable[[Floats], Floats]

_DIRECT = 400  # unknowns
_DIRECT_UNPENALISED = 2500
_DENSE_CORE = 300
_ITERATIONS = 20_000
_EPSILON = float(np.finfo(np.float64).eps)
_TRUSTED = 1e4  # times the rounding error: the least that an eigenvalue must be, unless it is 0


@dataclass(frozen=True)
class System:
    matrix: csr_array
    target: Floats
    intercept: bool  # it is the first unknown
    categories: Ints  # where each one's levels start, and where the last end
    expansion: csr_array  # gives all the unknowns' features from those that nothing determines
    rows: float

    @cached_property
    def penalised(self) -> Floats:
        return (np.arange(len(self.target)) >= self.intercept).astype(float)

    @cached_property
    def free(self) -> Ints:
        return np.unique(self.expansion.indices).astype(np.int64)


@dataclass(frozen=True)
class Solution:
    weights: Floats
    collinear: Ints  # unknowns whose weights only the least norm decides


class Ridge:
    """One system, to be solved for any λ."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._last: Floats | None = None

    def solve(self, penalty: float, tolerance: float = 1e-13) -> Solution:
        system = self._system
        negligible = penalty * system.rows < 1e-4
        if not system.target.any():
            return Solution(np.zeros(len(system.target)), np.empty(0, np.int64))
        if len(system.free) <= (_DIRECT_UNPENALISED if negligible else _DIRECT):
            return self._direct(penalty)
        weights = self._least_norm(penalty) if negligible else self._iterative(penalty, tolerance)
        return Solution(weights, np.empty(0, np.int64))

    @cached_property
    def _reduced(self) -> tuple[Floats, Floats, Floats]:
        """Where a category determines others, only γ = Eᵀθ matters to the loss.

        So γ is solved for, with the penalty γᵀ(EᵀE)⁻¹γ, and then θ = E(EᵀE)⁻¹γ.
        """
        system, free = self._system, self._system.free
        expansion = system.expansion[:, free]
        identity = np.eye(len(free))
        whole = len(free) == len(system.target)
        inverse = identity if whole else linalg.solve((expansion.T @ expansion).toarray(), identity)
        return system.matrix[free][:, free].toarray(), inverse * system.penalised[free], inverse

    def _direct(self, penalty: float) -> Solution:
        system = self._system
        moments, metric, inverse = self._reduced
        matrix, target = moments + penalty * metric, system.target[system.free]
        scale = 1 / np.sqrt(matrix.diagonal().astype(np.float64))
        balanced = matrix.astype(np.float64) * scale * scale[:, None]
        noise = _EPSILON * min(max(64, len(scale), 4 * np.sqrt(system.rows)), 2000)
        solve, null = _factorised(balanced, noise)
        reduced = np.zeros_like(target)
        for _ in range(3):  # refinement, in the precision that the system was formed in
            reduced += scale * solve(scale * (target - matrix @ reduced).astype(np.float64))
        collinear = system.free[np.abs(null).max(axis=1, initial=0) > 1e-4]
        if null.size:
            null = linalg.orth(null * scale[:, None], rcond=0)
            reduced -= null @ linalg.solve(
                null.T @ metric @ null, null.T @ (metric @ reduced).astype(float)
            )
        return Solution(system.expansion[:, system.free] @ (inverse @ reduced), collinear)

    def _iterative(self, penalty: float, tolerance: float) -> Floats:
        system = self._system
        matrix = csr_array(system.matrix + diags_array(penalty * system.penalised))
        # Balanced, so that the tolerance means the same for a rare level as for a timestamp.
        scale = 1 / np.sqrt(matrix.diagonal())
        matrix = csr_array(diags_array(scale) @ matrix @ diags_array(scale))
        approximate = _preconditioner(matrix, system.categories)
        start = None if self._last is None else self._last / scale
        self._last = scale * _conjugate_gradients(
            matrix.dot, scale * system.target, tolerance, start, approximate
        )
        return self._last

    def _least_norm(self, penalty: float) -> Floats:
        """With no preconditioner, conjugate gradients from 0 never leave the range of A."""
        system, lead = self._system, int(self._system.intercept)
        matrix = csr_array(system.matrix[lead:, lead:])
        means = system.matrix[[0]].toarray()[0, lead:] * lead
        weights = _conjugate_gradients(
            lambda x: matrix @ x - means * (means @ x) + penalty * x,
            system.target[lead:] - means * system.target[0],
            1e-12,
        )
        return np.append([system.target[0] - means @ weights] * lead, weights)


def _factorised(matrix: Floats, noise: float) -> tuple[Solve, Floats]:
    """A solver for a matrix with a unit diagonal, and a basis of its null space."""
    factor, failed = linalg.lapack.dpotrf(matrix)
    if not failed and linalg.lapack.dpocon(factor, linalg.norm(matrix, 1))[0] > _TRUSTED * noise:
        return lambda b: linalg.cho_solve((factor, False), b), np.empty((len(matrix), 0))
    values, vectors = linalg.eigh(matrix)
    kept = values > noise * values[-1]
    if values[kept][0] < _TRUSTED * noise:
        raise _ill_conditioned()
    basis = vectors[:, kept]
    return lambda b: basis @ (basis.T @ b / values[kept]), vectors[:, ~kept]


def _preconditioner(matrix: csr_array, categories: Ints) -> Solve:
    """Exact on the numbers, the small categories and the largest; the identity on the rest.

    A category's own block is diagonal, so the largest is eliminated at little cost.
    """
    spans = sorted(map(np.arange, categories[:-1], categories[1:]), key=len)
    largest = spans.pop() if spans else np.empty(0, np.int64)
    core = np.arange(categories[0])
    for span in spans:
        if len(core) + len(span) <= categories[0] + _DENSE_CORE:
            core = np.append(core, span)
    if not len(core):
        return lambda residual: residual
    coupling = csr_array(matrix[largest][:, core])
    dense = coupling.nnz * 8 > len(largest) * len(core)
    cross = coupling.toarray() if dense else coupling
    schur = matrix[core][:, core].toarray() - cross.T @ cross
    try:
        factor = linalg.cho_factor(schur + 1e-13 * np.eye(len(core)))
    except linalg.LinAlgError:
        raise _ill_conditioned() from None

    def apply(residual: Floats) -> Floats:
        result = residual.copy()
        result[core] = linalg.cho_solve(factor, residual[core] - cross.T @ residual[largest])
        result[largest] -= cross @ result[core]
        return result

    return apply


def _conjugate_gradients(
    multiply: Solve,
    target: Floats,
    tolerance: float,
    start: Floats | None = None,
    approximate: Solve | None = None,
) -> Floats:
    def operator(apply: Solve) -> LinearOperator:
        return LinearOperator((len(target), len(target)), apply, dtype=np.float64)

    preconditioner = operator(approximate) if approximate else None
    solution, failed = cg(
        operator(multiply), target, start, rtol=tolerance, maxiter=_ITERATIONS, M=preconditioner
    )
    if failed or not np.isfinite(solution).all():
        raise _ill_conditioned()
    return np.asarray(solution, np.float64)


def _ill_conditioned() -> TrainingError:
    return TrainingError(
        "the problem is too ill-conditioned for the weights to be trusted, as some features are"
        " very nearly collinear: raise l2_reg, drop some of them, or centre a column before"
        " taking its powers"
    )
