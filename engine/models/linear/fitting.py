"""One linear model from one set of moments: tested on the held-out rows, and then refitted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.job import Job
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.models.linear.design import Design, Formula
from joinfit.engine.models.linear.inference import Errors, errors
from joinfit.engine.models.linear.penalty import Problem, Trial, choose_penalty
from joinfit.engine.optim.lasso import lasso
from joinfit.engine.optim.ridge import Ridge, Solution
from joinfit.engine.record import Weight, Weights
from joinfit.engine.scoring.forms.polynomial.form import Polynomial, linear
from joinfit.engine.scoring.predictor import INTERCEPT, Level
from joinfit.engine.training.counting import rows_behind
from joinfit.planner.features.roles import Features


@dataclass(frozen=True)
class Line:
    """A fitted model without its sums, so that many can be held."""

    features: Features
    formula: Formula
    levels: Sequence[Sequence[Level]]  # of each category: those that its rows have
    level_weights: list[Floats]
    errors: Errors | None

    def weights(self) -> Weights:
        numbers = zip(self.features.numbers[1:], self.formula.weights[1:].tolist(), strict=True)
        columns = (feature.column for feature in self.features.categories)
        return Weights.of(
            [Weight(INTERCEPT, None, self.formula.intercept)],
            (Weight(feature.name, None, weight) for feature, weight in numbers),
            *map(Weights.of_feature, columns, self.levels, self.level_weights),
        )

    def form(self) -> Polynomial:
        means, slopes = self.formula.means, self.formula.weights[:, None]
        by_category = [weights[:, None] for weights in self.level_weights]
        return linear(means, means, np.array([self.formula.at(means)]), slopes, by_category)


@dataclass(frozen=True)
class Fit:
    line: Line
    design: Design
    tested: Formula | None  # fitted to the training rows alone, if there are any
    collinear: list[int]


def searches(options: Mapping[str, Any]) -> bool:
    """Whether `l2_reg` is to be chosen. With `l1_reg` alone, the model is the lasso."""
    return options["l2_reg"] is None and not options["l1_reg"]


class Fitter:
    """Fits any moments with one set of options, and one split of the parts."""

    def __init__(self, job: Job, training: list[int], held_out: list[int]) -> None:
        options = job.options
        self._job, self._options, self._check_cancelled = job, options, partial(job.advance, 0)
        self.training = training
        self.final = training + held_out if options["refit"] else training
        self.l2_reg: float = options["l2_reg"] or 0.0
        self.penalty_curve: Floats = np.empty((0, 2))

    def tune(self, samples: Iterable[Moments]) -> None:
        """Choose `l2_reg`, unless the options give it."""
        if searches(self._options):
            trained = (each for each in samples if each.folds.keys() & self.training)
            self.l2_reg, tried = choose_penalty(map(self._problem, trained), self._job)
            self.penalty_curve = np.array(sorted(tried.items())).reshape(-1, 2)

    def fit(self, moments: Moments) -> Fit:
        """`moments` has rows in some part of `final`."""
        training, final = (
            [fold for fold in folds if fold in moments.folds]
            for folds in (self.training, self.final)
        )
        design = self._design(moments, training or final)
        solution = self._solve(design, None)
        formula = design.formula(solution.weights)
        tested = formula if training else None
        if design.folds != final:
            slots, design = design.slots, self._design(moments, final)
            start = solution.weights if np.array_equal(slots, design.slots) else None
            solution = self._solve(design, start)
            formula = design.formula(solution.weights)
        found = None if self.l2_reg else errors(design, solution, formula)
        by_category = design.by_category(formula.level_weights[design.trained])
        line = Line(moments.features, formula, design.levels, by_category, found)
        return Fit(line, design, tested, solution.collinear)

    def _problem(self, moments: Moments) -> Problem:
        def trial(fitted: list[int], tested: list[int]) -> Trial:
            design = self._design(moments, fitted)
            ridge = Ridge(design.system, self._check_cancelled)

            def error(penalty: float) -> float:
                formula = design.formula(ridge.solve(penalty, rough=True).weights)
                return formula.squared_error(moments, tested)

            return Trial(design.system, error)

        fold_rows = {fold: moments.counts[fold] for fold in self.training if fold in moments.folds}
        return Problem(fold_rows, rows_behind(moments, fold_rows), trial)

    def _design(self, moments: Moments, folds: list[int]) -> Design:
        return Design(moments, folds, self._options["standardize"], self._options["fit_intercept"])

    def _solve(self, design: Design, start: Floats | None) -> Solution:
        if l1_reg := self._options["l1_reg"]:
            return lasso(design.system, l1_reg, self.l2_reg, self._check_cancelled, start)
        return Ridge(design.system, self._check_cancelled, start).solve(self.l2_reg)
