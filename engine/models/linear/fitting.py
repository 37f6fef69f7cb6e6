"""The results of linear fits: one solved design, and the regressions that a fit holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.covariance import CovarianceDesign, LinearFormula
from joinfit.engine.models.linear.standard_errors import StandardErrors, classical_errors
from joinfit.engine.optim.ridge import RidgeSolution
from joinfit.engine.record import Weight, Weights
from joinfit.engine.scoring.forms.polynomial.form import Polynomial, linear
from joinfit.engine.scoring.predictor import INTERCEPT, Level, Predictor
from joinfit.planner.features.roles import Features


@dataclass(frozen=True)
class Regression:
    """A fitted linear model without the sums that it came from, so that many can be held."""

    features: Features
    formula: LinearFormula
    levels: Sequence[Sequence[Level]]  # by category: the levels that its rows have
    level_weights: list[Floats]  # likewise
    errors: StandardErrors | None

    def weights(self) -> Weights:
        """Return the intercept, the numbers' weights in order, and then each category's."""
        numbers = zip(self.features.numbers[1:], self.formula.slopes[1:].tolist(), strict=True)
        columns = (feature.column for feature in self.features.categories)
        return Weights.of(
            [Weight(INTERCEPT, None, self.formula.intercept)],
            (Weight(feature.name, None, slope) for feature, slope in numbers),
            *map(Weights.of_feature, columns, self.levels, self.level_weights),
        )

    def form(self) -> Polynomial:
        """Return the model in the form that is scored, centred on the means."""
        means, slopes = self.formula.means, self.formula.slopes[:, None]
        by_category = [weights[:, None] for weights in self.level_weights]
        return linear(means, means, np.array([self.formula.at(means)]), slopes, by_category)


@dataclass(frozen=True)
class SolvedDesign:
    """A design with the solution of its normal equations."""

    design: CovarianceDesign
    solution: RidgeSolution
    has_l2_reg: bool

    @cached_property
    def formula(self) -> LinearFormula:
        """The weights in the columns' own units."""
        return self.design.formula(self.solution.weights)

    @cached_property
    def regression(self) -> Regression:
        """The model with its levels' names, and its standard errors if it has no penalty."""
        design, formula = self.design, self.formula
        errors = None if self.has_l2_reg else classical_errors(design, self.solution, formula)
        level_weights = design.by_category(formula.level_weights[design.seen_levels])
        return Regression(design.moments.features, formula, design.levels, level_weights, errors)


@dataclass(frozen=True)
class LinearFit:
    """A linear model of all the rows."""

    solved: SolvedDesign
    # Set if the rows are not independent: the errors that replace those of `regressions`, and the
    # reason if there are none.
    clustered_errors: Sequence[StandardErrors | None] | None = None
    no_errors_because: str | None = None

    @property
    def regressions(self) -> list[Regression]:
        """The model of all the rows, followed by that of each group if there are groups."""
        return [self.solved.regression]

    @property
    def group_names(self) -> Sequence[Level]:
        """The name of each regression after the first."""
        return ()

    @property
    def errors(self) -> Sequence[StandardErrors | None]:
        """The standard errors of each regression."""
        if self.clustered_errors is not None:
            return self.clustered_errors
        return [regression.errors for regression in self.regressions]

    @property
    def predictor(self) -> Predictor:
        """The model as it is scored."""
        regression = self.solved.regression
        return Predictor(regression.features, regression.levels, regression.form())
