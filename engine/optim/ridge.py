"""Solving the ridge equations (A + λI) θ = b in a way that suits their size.

A and b are `NormalEquations`, and λ is `l2_reg` times the rows. The intercept is not penalised.
With λ = 0 and a singular A, θ is the solution of least norm.

A system with few levels is factorised. A larger one is solved by conjugate gradients, whose
preconditioner eliminates the largest category exactly. In this module `penalty` is always λ.

A *level* is the one-hot feature of one value of a category. A matrix is *balanced* when its rows
and columns are scaled to give it a unit diagonal.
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

LinearMap = Callable[[Floats], Floats]

# The most levels that are solved for directly. With no penalty, iterations are far slower.
_DIRECT_LEVELS = 400
_DIRECT_LEVELS_UNPENALISED = 2500
_DIRECT_BYTES = 72  # for each entry: the sums in extended precision, and a decomposition's copies
_DENSE_CORE = 300  # the commonest levels, outside the largest category, that are eliminated too
_NEGLIGIBLE = 1e-4  # a penalty that weighs less than this share of one row counts as none
TOLERANCE, _ITERATIONS = 1e-12, 20_000
_ROUGH_TOLERANCE, _ROUGH_ITERATIONS = 1e-5, 15
_REFINEMENTS = 3  # steps of iterative refinement, in the precision of the sums
_EPSILON = float(np.finfo(np.float64).eps)
_TRUSTED = 1e4  # times the rounding error: the least that an eigenvalue must be, unless it is 0
_COLLINEAR = 1e-4  # an unknown is collinear if a unit null vector has more than this of it


@dataclass(frozen=True)
class RidgeSolution:
    """The weights that solve a system, and what a direct solution learnt about it."""

    weights: Floats  # (unknowns,)
    collinear: list[int] = field(default_factory=list)  # numbers that the least norm decides
    # For a direct solution with no penalty: returns L, (unknowns, rank), with Cov θ = σ² L Lᵀ.
    covariance_root: Callable[[], Floats] | None = None


class RidgeSolver:
    """Solves one system for any penalty. Each iterative solution starts from the one before.

    `check_cancelled` is called between iterations, and may raise an error to stop them.
    """

    def __init__(
        self,
        system: NormalEquations,
        check_cancelled: Callable[[], None],
        start: Floats | None = None,
        direct_levels: int | None = None,
        identities: Callable[[], csr_array] | None = None,
        tolerance: float = TOLERANCE,
    ) -> None:
        """Prepare to solve, with the weights `start` as the first guess of an iteration.

        `direct_levels` replaces the default limit on the levels that are solved for directly.
        `identities` returns known null vectors of A, as sparse rows of ±1 over the levels.
        """
        self._identities = None if identities is None else cache(identities)
        self._tolerance = tolerance
        self._direct_levels = _DIRECT_LEVELS if direct_levels is None else direct_levels
        self._system = system
        self._check_cancelled = check_cancelled
        self._last = start

    def solve(self, l2_reg: float, rough: bool = False) -> RidgeSolution:
        """Solve the system. A `rough` solution is only good enough to compare penalties by."""
        self._check_cancelled()
        system = self._system
        penalty = l2_reg * system.rows
        if not system.target.any():
            return RidgeSolution(np.zeros(len(system.target)))
        direct_levels = self._direct_levels
        if penalty < _NEGLIGIBLE:
            direct_levels = max(direct_levels, _DIRECT_LEVELS_UNPENALISED)
        if len(system.free_levels) <= direct_levels:
            return self._direct(penalty, rough)
        if penalty < _NEGLIGIBLE:
            return RidgeSolution(self._least_norm(penalty))
        return RidgeSolution(self._iterative(penalty, rough))

    @cached_property
    def _reduced(self) -> tuple[Floats, Floats]:
        """Σ as a dense matrix over the numbers and the free levels, and (EᵀE)⁻¹.

        Where a category determines others, only γ = Eᵀθ matters to the loss.
        So γ is solved for, with the penalty γᵀ(EᵀE)⁻¹γ, and then θ = E(EᵀE)⁻¹γ.
        """
        system, free = self._system, self._system.free_levels
        unknowns = system.number_count + len(free)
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

    def _direct(self, penalty: float, rough: bool) -> RidgeSolution:
        """Solve for γ by a dense factorisation, and expand it to θ."""
        system, free = self._system, self._system.free_levels
        (sums, inverse), first_level = self._reduced, system.number_count
        penalised = system.penalised[:first_level]

        def metric(solutions: Floats) -> Floats:
            """Return M γ, where γᵀMγ is the squared norm that is penalised."""
            return np.concatenate(
                [(penalised * solutions[:first_level].T).T, inverse @ solutions[first_level:]]
            )

        balanced = sums.astype(np.float64, order="C")
        balanced[np.diag_indices(first_level)] += penalty * penalised
        balanced[first_level:, first_level:] += penalty * inverse
        target = system.reduced_target[np.append(np.arange(first_level), first_level + free)]
        scale = 1 / np.sqrt(balanced.diagonal())
        # The relative rounding error of the matrix grows with its size and with the rows summed.
        noise = _EPSILON * min(max(64, len(scale), 4 * np.sqrt(system.rows)), 2000)
        balanced *= scale
        balanced *= scale[:, None]
        solve, root, null = _factorised(balanced.T, noise)  # symmetric, and so in LAPACK's order
        reduced = np.zeros_like(target)
        for _ in range(1 if rough else _REFINEMENTS):
            residual = target - sums @ reduced - penalty * metric(reduced)
            reduced += scale * solve(scale * residual.astype(np.float64))
        collinear = np.abs(null[:first_level]).max(axis=1, initial=0) > _COLLINEAR
        if null.size:
            null = linalg.orth(null * scale[:, None], rcond=0)

        def least_norm(solutions: Floats) -> Floats:
            """Return, for each γ, the θ of least norm among those that have the same loss."""
            if null.size:
                along = (null.T @ metric(solutions)).astype(float)
                solutions = solutions - null @ linalg.solve(null.T @ metric(null), along)
            numbers, levels = np.split(solutions, [first_level])
            placed = np.zeros((system.expansion.shape[1], *levels.shape[1:]), levels.dtype)
            placed[free] = inverse @ levels
            return np.concatenate([numbers, system.expansion @ placed])

        return RidgeSolution(
            least_norm(reduced),
            np.flatnonzero(collinear).tolist(),
            lambda: least_norm(scale[:, None] * root()),
        )

    def _iterative(self, penalty: float, rough: bool) -> Floats:
        """Solve by block elimination if that is exact, and else by conjugate gradients."""
        system = self._system
        eliminated = self._elimination.solver(penalty)
        if eliminated and self._elimination.is_exact and self._identities is None:
            self._last = eliminated(system.target)
            if rough or self._solves(self._last, penalty):
                return self._last
        ridge = penalty * system.penalised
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
            self._preconditioner(penalty, scale, eliminated),
        )
        return self._last

    def _solves(self, weights: Floats, penalty: float) -> bool:
        """Apply the stopping test of conjugate gradients, without allocating their vectors."""
        system = self._system
        residual = system.dot(weights) - system.target
        residual += penalty * system.penalised * weights
        scale = (system.diagonal + penalty * system.penalised) ** -0.5
        allowed = self._tolerance * np.linalg.norm(scale * system.target)
        return bool(np.linalg.norm(scale * residual) <= allowed)

    def _preconditioner(
        self, penalty: float, scale: Floats, solve: LinearMap | None
    ) -> LinearMap | None:
        """Return an approximate inverse of the balanced matrix, built on the elimination `solve`.

        Only the penalty acts along an identity, so each one gets a long step of its own.
        """
        system = self._system
        rest = None if solve is None else lambda residual: solve(residual / scale) / scale
        if self._identities is None:
            return rest
        rows, levels = self._identities(), slice(system.number_count, None)
        steps = 1 / (penalty * np.diff(rows.indptr))

        def apply(residual: Floats) -> Floats:
            result = rest(residual) if rest else residual.copy()
            along = rows @ (residual[levels] / scale[levels])
            result[levels] += rows.T @ (steps * along) / scale[levels]
            return result

        return apply

    @cached_property
    def _elimination(self) -> "_BlockElimination":
        return _BlockElimination(self._system)

    def _least_norm(self, penalty: float) -> Floats:
        """Solve a large system that has next to no penalty, for the solution of least norm.

        With no preconditioner, conjugate gradients from 0 never leave the range of A.
        """
        system = self._system
        weights = self._conjugate_gradients(
            lambda x: system.centred_dot(x) + penalty * x, system.centred_target, rough=False
        )
        return system.with_intercept(weights)

    def _conjugate_gradients(
        self,
        multiply: LinearMap,
        target: Floats,
        rough: bool,
        start: Floats | None = None,
        approximate: LinearMap | None = None,
    ) -> Floats:
        def operator(apply: LinearMap) -> LinearOperator:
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


class _BlockElimination:
    """A preconditioner that is exact on the numbers, the largest category and the commonest levels.

    A category's own block is diagonal, so the largest is eliminated at little cost. The numbers and
    the commonest other levels form a dense *core*. Those levels are chosen because the commoner a
    level is, the less the penalty holds it apart from those that it is collinear with.
    """

    def __init__(self, system: NormalEquations) -> None:
        bounds = system.category_starts
        largest = np.diff(bounds).argmax()
        first, stop = bounds[largest : largest + 2].tolist()
        others = np.r_[:first, stop : bounds[-1]]
        common = others[np.argsort(-system.level_counts[others], kind="stable")[:_DENSE_CORE]]
        cross, among = (
            system.levels_by_numbers(common).toarray(),
            system.levels_by_levels(common, common).toarray(),
        )
        self._dense = np.block([[system.sigma.numbers, cross.T], [cross, among]])
        coupling = system.levels_by_numbers(slice(first, stop))
        if len(common):
            coupling = csr_array(
                hstack([coupling, system.levels_by_levels(np.arange(first, stop), common)])
            )
        filled = coupling.nnz * 3 > (stop - first) * len(self._dense)
        self._coupling = coupling.toarray(order="F") if filled else coupling
        self._system = system
        self.is_exact = len(common) == len(others)  # no level is left out
        self._core = np.append(np.arange(system.number_count), system.number_count + common)
        self._largest = slice(first, stop)  # among the levels

    def solver(self, penalty: float) -> LinearMap | None:
        """Return a function that solves (A + λI) θ = b through the core's Schur complement.

        The levels that are left out count only by their diagonal.
        """
        core, largest, cross = self._core, self._largest, self._coupling
        if not len(core):
            return None
        ridge = penalty * self._system.penalised[core]
        inverse = 1 / (self._system.diagonal[self._system.number_count :] + penalty)
        scale = 1 / np.sqrt(self._dense.diagonal() + ridge)
        dense = self._dense + np.diag(ridge) - cross.T @ (cross * inverse[largest, None])
        dense *= scale * scale[:, None]
        try:
            factor = linalg.cho_factor(dense + 1e-13 * np.eye(len(core)))
        except linalg.LinAlgError:
            raise ill_conditioned() from None

        def solve(target: Floats) -> Floats:
            result, numbers = np.empty(len(target)), self._system.number_count
            np.multiply(target[numbers:], inverse, out=result[numbers:])
            reduced = target[core] - cross.T @ result[numbers:][largest]
            result[core] = scale * linalg.cho_solve(factor, scale * reduced)
            result[numbers:][largest] -= inverse[largest] * (cross @ result[core])
            return result

        return solve


def _factorised(matrix: Floats, noise: float) -> tuple[LinearMap, Callable[[], Floats], Floats]:
    """Factorise a symmetric matrix that has a unit diagonal, overwriting its upper triangle.

    Return a solver, a function that gives a root of the (pseudo-)inverse, and the null space.
    Cholesky's method is tried first, and the eigenvectors are found only if it cannot be trusted.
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
    """Return the error for a system whose solution would be mostly rounding."""
    return TrainingError(
        "the problem is too ill-conditioned for the weights to be trusted, as some features are"
        " very nearly collinear: raise l2_reg, drop some of them, or centre a column before"
        " taking its powers"
    )
