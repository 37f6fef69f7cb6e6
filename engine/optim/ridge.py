"""Solving the ridge equations (A + λI) θ = b in a way that suits their size.

The intercept is not penalised. With λ = 0 and a singular A, θ is the solution of least norm.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array, hstack
from scipy.sparse.linalg import LinearOperator, cg

from joinfit.engine.arrays import Floats
from joinfit.engine.optim.normal_equations import NormalEquations
from joinfit.errors import TrainingError
from joinfit.memory import current_budget

Solve = Callable[[Floats], Floats]

_DIRECT = 400  # levels
_DIRECT_UNPENALISED = 2500
_DIRECT_BYTES = 72  # for each entry: the sums in extended precision, and a decomposition's copies
_DENSE_CORE = 300
_NEGLIGIBLE = 1e-4  # a penalty that weighs less than this share of one row
_TOLERANCE, _ITERATIONS = 1e-12, 20_000
_ROUGH_TOLERANCE, _ROUGH_ITERATIONS = 1e-5, 15
_EPSILON = float(np.finfo(np.float64).eps)
_TRUSTED = 1e4  # times the rounding error: the least that an eigenvalue must be, unless it is 0


@dataclass(frozen=True)
class Solution:
    weights: Floats
    collinear: list[int] = field(default_factory=list)  # numbers that the least norm decides
    # Of a direct solution with no penalty: gives L, of full rank, such that Cov θ = σ² L Lᵀ.
    spread: Callable[[], Floats] | None = None


class Ridge:
    """One system, to be solved for any λ. `check_cancelled` may raise to stop it."""

    def __init__(
        self,
        system: NormalEquations,
        check_cancelled: Callable[[], None],
        start: Floats | None = None,
        direct: int | None = None,
        identities: Callable[[], csr_array] | None = None,
        tolerance: float = _TOLERANCE,
    ) -> None:
        """`identities` gives rows of ±1 over the levels that A is known to take to 0."""
        self._identities, self._tolerance = identities and cache(identities), tolerance
        self._direct_levels = _DIRECT if direct is None else direct
        self._system = system
        self._check_cancelled = check_cancelled
        self._last = start

    def solve(self, penalty: float, rough: bool = False) -> Solution:
        """A `rough` solution is only fit to compare penalties by."""
        self._check_cancelled()
        system = self._system
        weight = penalty * system.rows
        if not system.target.any():
            return Solution(np.zeros(len(system.target)))
        most = max(self._direct_levels, _DIRECT_UNPENALISED * (weight < _NEGLIGIBLE))
        if len(system.free_levels) <= most:
            return self._direct(weight, rough)
        if weight < _NEGLIGIBLE:
            return Solution(self._least_norm(weight))
        return Solution(self._iterative(weight, rough))

    @cached_property
    def _reduced(self) -> tuple[Floats, Floats]:
        """Where a category determines others, only γ = Eᵀθ matters to the loss.

        So γ is solved for, with the penalty γᵀ(EᵀE)⁻¹γ, and then θ = E(EᵀE)⁻¹γ.
        """
        system, free = self._system, self._system.free_levels
        unknowns = system.numbers + len(free)
        current_budget().require(
            _DIRECT_BYTES * unknowns**2,
            f"solving for {unknowns:,} weights exactly",
            "select fewer features, or give an l2_reg above 0 if most are levels",
        )
        inverse, sigma = np.eye(len(free)), system.sigma
        if system.expansion.shape != (len(free), len(free)):
            expansion, sigma = system.expansion[:, free], sigma.of_levels(free)
            if expansion.nnz > len(free):
                inverse = linalg.solve((expansion.T @ expansion).toarray(), inverse, assume_a="pos")
        return sigma.toarray(), inverse

    def _direct(self, weight: float, rough: bool) -> Solution:
        system, free = self._system, self._system.free_levels
        (sums, inverse), first = self._reduced, system.numbers
        penalised = system.penalised[:first]

        def metric(solutions: Floats) -> Floats:
            return np.concatenate(
                [(penalised * solutions[:first].T).T, inverse @ solutions[first:]]
            )

        balanced = sums.astype(np.float64, order="C")
        balanced[np.diag_indices(first)] += weight * penalised
        balanced[first:, first:] += weight * inverse
        target = system.reduced_target[np.append(np.arange(system.numbers), system.numbers + free)]
        scale = 1 / np.sqrt(balanced.diagonal())
        noise = _EPSILON * min(max(64, len(scale), 4 * np.sqrt(system.rows)), 2000)
        balanced *= scale
        balanced *= scale[:, None]
        solve, root, null = _factorised(balanced.T, noise)  # symmetric, and so in LAPACK's order
        reduced = np.zeros_like(target)
        for _ in range(1 if rough else 3):  # refinement, in the precision of the sums
            residual = target - sums @ reduced - weight * metric(reduced)
            reduced += scale * solve(scale * residual.astype(np.float64))
        collinear = np.abs(null[: system.numbers]).max(axis=1, initial=0) > 1e-4
        if null.size:
            null = linalg.orth(null * scale[:, None], rcond=0)

        def least(solutions: Floats) -> Floats:
            """Of all θ that have the loss of each solution, the one of least norm."""
            if null.size:
                along = (null.T @ metric(solutions)).astype(float)
                solutions = solutions - null @ linalg.solve(null.T @ metric(null), along)
            numbers, levels = np.split(solutions, [system.numbers])
            placed = np.zeros((system.expansion.shape[1], *levels.shape[1:]), levels.dtype)
            placed[free] = inverse @ levels
            return np.concatenate([numbers, system.expansion @ placed])

        return Solution(
            least(reduced),
            np.flatnonzero(collinear).tolist(),
            lambda: least(scale[:, None] * root()),
        )

    def _iterative(self, weight: float, rough: bool) -> Floats:
        system = self._system
        eliminated = self._elimination.solver(weight)
        if eliminated and self._elimination.is_whole and self._identities is None:
            self._last = eliminated(system.target)
            if rough or self._solves(self._last, weight):
                return self._last
        ridge = weight * system.penalised
        # Balanced, so that the tolerance means the same for a rare level as for a timestamp.
        scale = 1 / np.sqrt(system.diagonal + ridge)

        def multiply(balanced: Floats) -> Floats:
            weights = scale * balanced
            return scale * (system.dot(weights) + ridge * weights)

        self._last = scale * self._conjugate_gradients(
            multiply,
            scale * system.target,
            rough,
            None if self._last is None else self._last / scale,
            self._preconditioner(weight, scale, eliminated),
        )
        return self._last

    def _solves(self, weights: Floats, weight: float) -> bool:
        """By the test of the conjugate gradients, which hold many more vectors."""
        system = self._system
        residual = system.dot(weights) - system.target
        residual += weight * system.penalised * weights
        scale = (system.diagonal + weight * system.penalised) ** -0.5
        left, whole = (np.linalg.norm(scale * own) for own in (residual, system.target))
        return bool(left <= self._tolerance * whole)

    def _preconditioner(self, weight: float, scale: Floats, solve: Solve | None) -> Solve | None:
        """Only the penalty acts along an identity, so each gets a long step of its own."""
        system = self._system
        rest = None if solve is None else lambda residual: solve(residual / scale) / scale
        if self._identities is None:
            return rest
        rows, levels = self._identities(), slice(system.numbers, None)
        steps = 1 / (weight * np.diff(rows.indptr))

        def apply(residual: Floats) -> Floats:
            result = rest(residual) if rest else residual.copy()
            along = rows @ (residual[levels] / scale[levels])
            result[levels] += rows.T @ (steps * along) / scale[levels]
            return result

        return apply

    @cached_property
    def _elimination(self) -> "_Elimination":
        return _Elimination(self._system)

    def _least_norm(self, weight: float) -> Floats:
        """With no preconditioner, conjugate gradients from 0 never leave the range of A."""
        system = self._system
        weights = self._conjugate_gradients(
            lambda x: system.centred_dot(x) + weight * x, system.centred_target, rough=False
        )
        return system.with_intercept(weights)

    def _conjugate_gradients(
        self,
        multiply: Solve,
        target: Floats,
        rough: bool,
        start: Floats | None = None,
        approximate: Solve | None = None,
    ) -> Floats:
        def operator(apply: Solve) -> LinearOperator:
            return LinearOperator((len(target), len(target)), apply, dtype=np.float64)

        solution, failed = cg(
            operator(multiply),
            target,
            start,
            rtol=_ROUGH_TOLERANCE if rough else self._tolerance,
            maxiter=_ROUGH_ITERATIONS if rough else _ITERATIONS,
            M=operator(approximate) if approximate else None,
            callback=lambda _: self._check_cancelled(),
        )
        if (failed and not rough) or not np.isfinite(solution).all():
            raise ill_conditioned()
        return np.asarray(solution, np.float64)


class _Elimination:
    """A preconditioner that is exact on the numbers, the largest category and the commonest levels.

    A category's own block is diagonal, so the largest is eliminated at little cost. The commoner a
    level, the less the penalty holds it apart from those that it is collinear with.
    """

    def __init__(self, system: NormalEquations) -> None:
        bounds = system.categories
        at = np.diff(bounds).argmax()
        first, stop = bounds[at : at + 2].tolist()
        others = np.r_[:first, stop : bounds[-1]]
        common = others[np.argsort(-system.level_counts[others], kind="stable")[:_DENSE_CORE]]
        cross, among = system.cross_of(common).toarray(), system.between(common, common).toarray()
        self._dense = np.block([[system.sigma.numbers, cross.T], [cross, among]])
        coupling = system.cross_of(slice(first, stop))
        if len(common):
            coupling = csr_array(hstack([coupling, system.between(np.arange(first, stop), common)]))
        filled = coupling.nnz * 3 > (stop - first) * len(self._dense)
        self._coupling = coupling.toarray(order="F") if filled else coupling
        self._system, self.is_whole = system, len(common) == len(others)
        self._core = np.append(np.arange(system.numbers), system.numbers + common)
        self._largest = slice(first, stop)  # among the levels

    def solver(self, weight: float) -> Solve | None:
        """For A with this penalty. The levels that are left out count only by their diagonal."""
        core, largest, cross = self._core, self._largest, self._coupling
        if not len(core):
            return None
        ridge = weight * self._system.penalised[core]
        inverse = 1 / (self._system.diagonal[self._system.numbers :] + weight)
        scale = 1 / np.sqrt(self._dense.diagonal() + ridge)
        dense = self._dense + np.diag(ridge) - cross.T @ (cross * inverse[largest, None])
        dense *= scale * scale[:, None]
        try:
            factor = linalg.cho_factor(dense + 1e-13 * np.eye(len(core)))
        except linalg.LinAlgError:
            raise ill_conditioned() from None

        def solve(target: Floats) -> Floats:
            result, numbers = np.empty(len(target)), self._system.numbers
            np.multiply(target[numbers:], inverse, out=result[numbers:])
            reduced = target[core] - cross.T @ result[numbers:][largest]
            result[core] = scale * linalg.cho_solve(factor, scale * reduced)
            result[numbers:][largest] -= inverse[largest] * (cross @ result[core])
            return result

        return solve


def _factorised(matrix: Floats, noise: float) -> tuple[Solve, Callable[[], Floats], Floats]:
    """For a matrix with a unit diagonal: a solver, a root of its inverse, and its null space.

    Its upper triangle is overwritten.
    """
    norm, diagonal = linalg.norm(matrix, 1, check_finite=False), matrix.diagonal().copy()
    factor, failed = linalg.lapack.dpotrf(matrix, clean=False, overwrite_a=True)
    # The reciprocal condition, times the norm, is at most the least eigenvalue.
    if not failed and linalg.lapack.dpocon(factor, norm)[0] > noise * max(_TRUSTED / norm, 1):
        return (
            lambda b: linalg.cho_solve((factor, False), b, check_finite=False),
            lambda: linalg.solve_triangular(factor, np.eye(len(matrix))),
            np.empty((len(matrix), 0)),
        )
    np.fill_diagonal(matrix, diagonal)
    values, vectors = linalg.eigh(matrix, lower=True)
    kept = values > noise * values[-1]
    if values[kept][0] < _TRUSTED * noise:
        raise ill_conditioned()
    root = vectors[:, kept] / np.sqrt(values[kept])
    return lambda b: root @ (root.T @ b), lambda: root, vectors[:, ~kept]


def ill_conditioned() -> TrainingError:
    return TrainingError(
        "the problem is too ill-conditioned for the weights to be trusted, as some features are"
        " very nearly collinear: raise l2_reg, drop some of them, or centre a column before"
        " taking its powers"
    )
