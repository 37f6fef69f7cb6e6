"""Fitting a linear model by any loss. A subclass only states the problem that is to be solved."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from joinfit.engine.design.matrix import DesignMatrix
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.glm.objectives import LabelCoding
from joinfit.engine.models.glm.solver import is_factorised, solve
from joinfit.engine.optim.lbfgs import Minimum
from joinfit.engine.optim.losses import Loss
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.scoring.forms.polynomial.form import linear
from joinfit.engine.scoring.predictor import LinkName, Predictor
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.counting import rows_behind
from joinfit.engine.training.estimator import Description, Fits
from joinfit.engine.training.folds import Folds
from joinfit.engine.training.iterative import IterativeEstimator

_SEPARATED = 1e-7  # a mean loss so small means that the classes are separable
_THREADED_BLAS = 50_000  # entries of the design, from which BLAS starts its threads


@dataclass(frozen=True)
class LinearProblem:
    """What the solver is to minimise, and how the resulting scores become predictions."""

    loss: Loss
    link: LinkName
    codings: Sequence[LabelCoding]  # each is fitted by itself, such as one class against the rest
    classes: Classes | None = None
    initial_intercept: float = 0
    link_scale: float = 1  # what a score is multiplied by before the link function
    loss_unit: float = 1  # the size of the loss, if that grows with the label's units

    @property
    def width(self) -> int:
        """The number of scores that one fit gives a row."""
        return self.codings[0].width


@dataclass(frozen=True)
class GlmFit:
    """The solution of a `LinearProblem`."""

    problem: LinearProblem
    design: DesignMatrix
    penalty: float
    minima: list[Minimum]  # one for each coding

    @cached_property
    def predictor(self) -> Predictor:
        """The model that scores rows."""
        return self.scaled_predictor(self.problem.link_scale)

    def scaled_predictor(self, scale: float) -> Predictor:
        """Return a predictor whose weights are the solver's, times `scale`."""
        columns, rows = self.design.columns, self.design.join_rows
        weights = scale * np.hstack([minimum.weights for minimum in self.minima])
        form = linear(columns.means, columns.centres, *columns.unscale(weights))
        return Predictor(rows.features, rows.levels, form, self.problem.link, self.problem.classes)


@dataclass(frozen=True, kw_only=True)
class GlmEstimator(IterativeEstimator[JoinRows, GlmFit]):
    """A linear model that minimises a mean loss plus a ridge penalty."""

    @abstractmethod
    def problem(self, rows: JoinRows, folds: list[int], context: FitContext) -> LinearProblem:
        """State the problem for the rows of these folds, after checking their labels."""

    def wakes_blas(self, data: JoinRows, folds: Folds) -> bool:
        n_columns = len(data.features.numbers) + sum(map(len, data.levels))
        return data.rows(folds.training) * max(n_columns, 10) > _THREADED_BLAS

    def fit(self, data: JoinRows, folds: Folds, context: FitContext) -> GlmFit:
        problem = self.problem(data, folds.training, context)
        design = self.design_matrix(data, folds.training, problem.width, context)
        return self._solve(problem, design, [None] * len(problem.codings), context)

    def refit(self, first: GlmFit, data: JoinRows, folds: Folds, context: FitContext) -> GlmFit:
        problem = self.problem(data, folds.final, context)
        design = first.design.standardised_on(folds.final)
        warm_starts = []
        for minimum in first.minima:
            weights = design.columns.restandardise(minimum.weights, first.design.columns)
            warm_starts.append(replace(minimum, weights=weights))
        return self._solve(problem, design, warm_starts, context)

    def describe(
        self, fits: Fits[GlmFit], data: JoinRows, folds: Folds, context: FitContext
    ) -> Description:
        fit, classes = fits.final, fits.final.problem.classes
        is_separated = any(0 <= minimum.value < _SEPARATED for minimum in fit.minima)
        if classes is not None and fit.penalty == 0 and is_separated:
            context.notice(
                "the classes are separable, so with l2_reg = 0 the size of the weights is arbitrary"
            )
        parameters, arrays = self.describe_convergence(fits.first.minima, fit.minima, context)
        weights = fit.scaled_predictor(1).linear_weights()
        if classes is not None and len(classes) > 2:
            per_class = len(weights) // len(classes)
            parameters["weight_runs"] = [[name, per_class] for name in classes.names]
        names = [feature.name for feature in data.features.numbers[1:]]
        deviations = np.sqrt(fit.design.columns.variances[1:]).tolist()
        parameters["l2_reg"] = fit.penalty
        parameters["scales"] = dict(zip(names, deviations, strict=True))
        is_exact = is_factorised(fit.design, fit.problem.loss)
        return Description(weights, parameters, arrays, ignores_sample=is_exact)

    def _solve(
        self,
        problem: LinearProblem,
        design: DesignMatrix,
        warm_starts: Sequence[Minimum | None],
        context: FitContext,
    ) -> GlmFit:
        penalty = _default_penalty(problem, design) if self.l2_reg is None else float(self.l2_reg)
        cold_start = np.zeros((design.columns.size, problem.width))
        if self.fit_intercept:
            cold_start[0] = problem.initial_intercept
        minima = [
            solve(
                design,
                problem.loss,
                coding,
                penalty,
                cold_start=cold_start,
                warm_start=warm_start,
                max_iterations=self.max_iterations,
                on_step=lambda: context.advance(1),
            )
            for coding, warm_start in zip(problem.codings, warm_starts, strict=True)
        ]
        return GlmFit(problem, design, penalty, minima)


def _default_penalty(problem: LinearProblem, design: DesignMatrix) -> float:
    """Return a penalty that weighs as much as one row of the whole query.

    The rows outside the design must not influence the fit. So each is taken to stand for as many
    rows as one of the design's does on average.
    """
    rows = design.join_rows
    count = rows_behind(rows, design.folds)
    return problem.loss_unit / (count.rows / count.listed * rows.rows(rows.counts))
