"""Fitting a factorisation machine to either source, and choosing its penalties."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from joinfit.engine.arrays import Floats
from joinfit.engine.design.gram import Gram, GramLayout
from joinfit.engine.job import Job
from joinfit.engine.join.monomials.gathering import MonomialSums
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.factorization.sources import Source
from joinfit.engine.optim.lbfgs import Minimum, Preconditioner, minimise, point_at
from joinfit.engine.training.counting import RowCount, rows_behind

_TOLERANCE, _ROUGH_TOLERANCE, _ROUGH_ITERATIONS = 1e-6, 1e-5, 40
_KRYLOV_BLOCKS = 6
_AMPLE_ROWS = 500  # for each weight: with so many, no penalty that is worth trying matters
_ROWS_WORTH = [100 / 3**step for step in range(7)]  # the linear penalties to try
_FEW_CELLS, _HEAVY_CELL = 500, 10  # listed rows, and the rows that each stands for
_PREVIEW_ROWS, _PREVIEW_ROWS_PER_WEIGHT = 20_000, 200


class Penalties(NamedTuple):
    linear: float
    factors: float


class Machine:
    """A source's loss with penalties, as the solver takes it."""

    def __init__(self, job: Job, source: Source) -> None:
        self.job, self.source = job, source
        self._rank: int = job.options["rank"]
        self._penalties = Penalties(0, 0)
        self._last: tuple[Floats, float]

    @cached_property
    def gram(self) -> Gram:
        return self.source.gram(GramLayout.choose(self.source.columns, 10 * (self._rank + 1)))

    def fit(self, start: Floats, penalties: Penalties, rough: bool = False) -> Minimum:
        self._penalties, limit = penalties, self.job.options["max_iterations"]
        start[0, 1:] = 0  # the constant has no factors
        point = point_at(self, start)
        if rough:
            return minimise(
                self, point, _ROUGH_TOLERANCE, min(limit, _ROUGH_ITERATIONS), self.job.advance
            )
        return minimise(self, point, _TOLERANCE, limit, self.job.advance)

    def linear(self, penalty: float) -> Minimum:
        """With no factors."""
        start = np.zeros((self.source.columns.size, 1))
        start[0] = -self.source.loss(start)[1][0]  # the label's mean
        return self.fit(start, Penalties(penalty, 0), rough=True)

    def seeded(self, linear: Minimum) -> tuple[Floats, float]:
        """Weights to start from, and the least penalty that keeps every factor at 0.

        With no factors the loss is at a saddle. They start along its steepest ways down, which are
        eigenvectors of the residuals' products with each pair of features.
        """
        columns, spread = self.source.columns, np.sqrt(2 * linear.value)
        tiny = 1e-6 * np.sqrt(spread) or 1e-6
        used = np.flatnonzero(self.gram.diagonal[1:]) + 1

        def multiply(vectors: Floats) -> Floats:
            weights = np.pad(linear.weights, ((0, 0), (0, vectors.shape[1])))
            weights[used, 1:] = tiny * vectors
            return self.source.loss(weights)[1][used, 1:] / tiny

        start = np.pad(linear.weights, ((0, 0), (0, self._rank)))
        if len(used) < 2:
            return start, 0
        random = np.random.default_rng(self.job.options["seed"])
        values, vectors = _lowest(multiply, random.normal(size=(len(used), self._rank)))
        factors = start[:, 1:]
        factors[used, : len(values)] = vectors
        # Some noise, as a symmetry of the data must not be one of the start.
        factors[used] += random.normal(size=(len(used), self._rank)) * 0.03 / np.sqrt(len(used))
        sizes = self.gram.quadratic_form(factors).diagonal() + self.gram.diagonal @ factors**2
        factors *= np.sqrt(0.2 * spread / np.sqrt(self._rank) / sizes)
        return start, max(
            float(np.max(-values / (columns.penalty_scales[used, 0] @ vectors**2))), 0
        )

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        value, gradient = self.source.loss(weights)
        pull = self.source.columns.penalty_scales * weights
        pull[:, 0] *= self._penalties.linear
        pull[:, 1:] *= self._penalties.factors
        self._last = weights, value
        return value + float(np.vdot(pull, weights)) / 2, gradient + pull

    def preconditioner(self) -> Preconditioner:
        """The Hessian of the factors V is about G ⊗ VᵀGV, where G is that of a linear model."""
        (weights, value), penalised = self._last, self.source.columns.penalty_scales[:, 0]
        gram, (linear, factors) = self.gram.without_intercept, self._penalties
        sizes, axes = np.linalg.eigh(gram.quadratic_form(weights[:, 1:]))
        least = 0.05 * np.sqrt(2 * max(value, 0))  # the residuals bend the loss too
        first = self.gram.inverse(linear * penalised)
        others = [gram.inverse(factors * penalised, max(size, 0) + least) for size in sizes]

        def solve(gradient: Floats) -> Floats:
            turned = gradient[:, 1:] @ axes
            for k, inverse in enumerate(others):
                turned[:, k : k + 1] = inverse(turned[:, k : k + 1])
            return np.hstack([first(gradient[:, :1]), turned @ axes.T])

        return Preconditioner(solve, 10, is_complete=False)


def _lowest(multiply: Callable[[Floats], Floats], start: Floats) -> tuple[Floats, Floats]:
    """Roughly the lowest eigenpairs of a symmetric map, from a block Krylov space."""
    size, count = start.shape
    if size <= count * _KRYLOV_BLOCKS:
        blocks = np.array_split(np.eye(size), -(-size // count), axis=1)
        images = list(map(multiply, blocks))
    else:
        blocks, images = [], []
        for _ in range(_KRYLOV_BLOCKS):
            block: NDArray[np.floating] = images[-1] if images else start
            for _ in range(2):  # once may leave only rounding, which is not orthogonal
                for known in blocks:
                    block = block - known @ (known.T @ block)
                block = linalg.qr(block, mode="economic", check_finite=False)[0]
            blocks.append(np.asarray(block, np.float64))
            images.append(multiply(blocks[-1]))
    basis = np.hstack(blocks)
    values, vectors = np.linalg.eigh(basis.T @ np.hstack(images))
    return values[:count], basis @ vectors[:, :count]


def first_fit(
    job: Job, source: Source, folds: Sequence[int], data: JoinRows | MonomialSums
) -> tuple[Minimum, Penalties]:
    """The fit to `parts`, with the penalties that are given or else chosen."""
    options, behind = job.options, rows_behind(data, folds)
    count = behind.rows
    linear = options["l2_reg"]
    factors = linear if options["factor_l2_reg"] is None else options["factor_l2_reg"]
    size = source.columns.size * (options["rank"] + 1)
    can_validate = len(folds) > 1 and not _is_few_heavy_cells(behind, source.columns.size)
    if linear is None and can_validate and count < _AMPLE_ROWS * size:
        rough = Machine(job, source.standardised_on(folds[:-1]))
        # A penalty stands for a prior, which counts for less the more rows there are.
        share = 1 - data.counts[folds[-1]] / behind.listed
        given = None if factors is None else factors / share
        # Counts may cut rows with the same features apart by their label. A fold then disagrees
        # with the others, and would favour the largest linear penalty, so only one is offered.
        rows_worth = [3.0] if behind.repeats and behind.are_counts else _ROWS_WORTH
        candidates = [worth / (count * share) for worth in rows_worth]
        start, chosen = _validated(rough, folds[-1:], candidates, given)
        start = source.columns.restandardise(start, rough.source.columns)
        penalties = Penalties(chosen.linear * share, chosen.factors * share)
        return Machine(job, source).fit(start, penalties), penalties

    few = source.preview(max(_PREVIEW_ROWS, _PREVIEW_ROWS_PER_WEIGHT * size))
    rough, linear = Machine(job, few or source), 1 / count if linear is None else linear
    straight = rough.linear(linear)
    spread = float(np.sqrt(2 * straight.value))
    penalties = Penalties(linear, spread / count if factors is None else factors)
    start, _ = rough.seeded(straight)
    if few is None:
        return rough.fit(start, penalties), penalties
    least = 1 / (_PREVIEW_ROWS_PER_WEIGHT * size)
    firmer = Penalties(max(linear, least), max(penalties.factors, spread * least))
    start = rough.fit(start, firmer, rough=True).weights
    return Machine(job, source).fit(start, penalties), penalties


def _is_few_heavy_cells(count: RowCount, columns: int) -> bool:
    """Whether the rows are a small GROUP BY, one third of which cannot judge a fit to the rest."""
    return count.is_aggregated(columns) and count.listed < min(_FEW_CELLS, count.rows / _HEAVY_CELL)


def refit(job: Job, source: Source, before: Source, fit: Minimum, penalties: Penalties) -> Minimum:
    return Machine(job, source).fit(
        source.columns.restandardise(fit.weights, before.columns), penalties
    )


def _validated(
    machine: Machine, folds: Sequence[int], candidates: list[float], factors: float | None
) -> tuple[Floats, Penalties]:
    """The penalties that predict `parts` best: the linear one first, and then the factors'."""

    def error(fit: Minimum) -> float:
        return machine.source.error(fit.weights, folds)

    penalty, linear = _descend(candidates, machine.linear, error)
    start, largest = machine.seeded(linear)
    if factors is not None:
        return start, Penalties(penalty, factors)

    def fit(factors: float) -> Minimum:
        if factors >= largest:
            return replace(linear, weights=start * (np.arange(start.shape[1]) == 0))
        return machine.fit(start, Penalties(penalty, factors), rough=True)

    steps = np.cumsum([-1, 1.5, *[0.5] * 3, *[1] * 3, *[2] * 8])
    factors, best = _descend((largest / 2**steps).tolist(), fit, error)
    start[:, 0] = 0
    return best.weights + start / 10, Penalties(penalty, factors)  # more rows may wake a factor


def _descend(
    penalties: Iterable[float], fit: Callable[[float], Minimum], error: Callable[[Minimum], float]
) -> tuple[float, Minimum]:
    """Down a falling list, until two in a row are no better."""
    best, misses = None, 0
    for penalty in penalties:
        found = fit(penalty)
        tried = error(found), penalty, found
        best, misses = (tried, 0) if best is None or tried[0] < best[0] else (best, misses + 1)
        if misses == 2:
            break
    assert best is not None
    return best[1:]
