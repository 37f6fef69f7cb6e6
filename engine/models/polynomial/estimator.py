"""The `polynomial_reg` estimator: ridge regression on every monomial up to a degree."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.polynomial import PolynomialDesign
from joinfit.engine.join.monomials.sums import MonomialSums
from joinfit.engine.models.polynomial.weights import largest_effects, raw_weights, scoring_form
from joinfit.engine.optim.ridge import TOLERANCE, RidgeSolver
from joinfit.engine.record import Weights
from joinfit.engine.scoring.forms.polynomial.form import Polynomial
from joinfit.engine.scoring.metrics.measuring import Measured
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.counting import rows_behind
from joinfit.engine.training.estimator import (
    DataRequest,
    Description,
    Estimator,
    Fits,
    SearchResult,
    option,
)
from joinfit.engine.training.evaluation import metrics_from_squared_error
from joinfit.engine.training.folds import Folds
from joinfit.engine.training.notices import summarise_polynomial
from joinfit.engine.training.penalty_search import RidgeProblem, RidgeTrial, choose_penalty

MAX_DEGREE = 10  # float8 has no digits left for the sums of higher powers

# Up to this many terms with categories are solved for directly. Monomials are too alike for an
# iteration to be quicker.
_DIRECT_TERMS = 4000
_DIRECT_BYTES = 80  # for each entry of the matrix, so that its copies fit in the memory limit
_SEARCH_TOLERANCE = 1e-8  # of the solutions that a penalty is chosen by
_SUMS_THAT_WAKE_BLAS = 2000


@dataclass(frozen=True)
class PolynomialFit:
    """A design with a weight for each of its terms."""

    design: PolynomialDesign
    solution: Floats

    @cached_property
    def form(self) -> Polynomial:
        """The polynomial in the centred numbers."""
        return scoring_form(self.design, self.solution)

    @property
    def predictor(self) -> Predictor:
        """The model as it is scored."""
        return Predictor(self.design.sums.features, self.design.sums.levels, self.form)


@dataclass(frozen=True, kw_only=True)
class PolynomialRegression(Estimator[MonomialSums, PolynomialFit]):
    """Ridge regression on all products of up to `degree` standardised numbers and levels."""

    degree: int = option("int", 2, at_least=1, at_most=MAX_DEGREE)

    def data_request(self, execution: str) -> DataRequest:
        return DataRequest("monomials", label="number", degree=self.degree)

    def wakes_blas(self, data: MonomialSums, folds: Folds) -> bool:
        return data.size > _SUMS_THAT_WAKE_BLAS

    @property
    def searches(self) -> bool:
        return self.l2_reg is None

    def search(
        self, data: MonomialSums, folds: Folds, context: FitContext
    ) -> SearchResult[PolynomialFit]:
        def trial(fitted: list[int], tested: list[int]) -> RidgeTrial:
            design = PolynomialDesign(data, fitted, self.standardize, self.fit_intercept)
            solver = _solver(design, context, _SEARCH_TOLERANCE)

            # Rough solutions will not do: each try would improve them, whatever its penalty.
            def error(l2_reg: float) -> float:
                return design.squared_error(solver.solve(l2_reg).weights, tested)

            return RidgeTrial(design.system, error)

        fold_rows = {fold: data.counts[fold] for fold in folds.training}
        problem = RidgeProblem(fold_rows, rows_behind(data, folds.training), trial)
        l2_reg, _ = choose_penalty([problem], folds)
        return SearchResult(replace(self, l2_reg=l2_reg))

    def fit(self, data: MonomialSums, folds: Folds, context: FitContext) -> PolynomialFit:
        design = PolynomialDesign(data, folds.training, self.standardize, self.fit_intercept)
        return PolynomialFit(design, _solver(design, context).solve(self.l2_reg or 0.0).weights)

    def evaluate(self, fit: PolynomialFit, data: MonomialSums, folds: Folds) -> Measured:
        error = fit.design.squared_error(fit.solution, folds.evaluated)
        return metrics_from_squared_error(error, data, folds)

    def refit(
        self, first: PolynomialFit, data: MonomialSums, folds: Folds, context: FitContext
    ) -> PolynomialFit:
        first.design.release()
        return self.fit(data, folds.for_refit(), context)

    def describe(
        self, fits: Fits[PolynomialFit], data: MonomialSums, folds: Folds, context: FitContext
    ) -> Description:
        fit = fits.final
        names = (feature.name for feature in data.features.numbers[1:])
        deviations = np.sqrt(fit.design.stats.real_variances[1:]).tolist()
        return Description(
            Weights.of(*raw_weights(fit.design, fit.form)),
            parameters={
                "l2_reg": self.l2_reg,
                "deviations": dict(zip(names, deviations, strict=True)),
                "effects": list(map(list, largest_effects(fit.design, fit.solution))),
            },
            columns=summarise_polynomial(fit.design),
        )


def _solver(
    design: PolynomialDesign, context: FitContext, tolerance: float = TOLERANCE
) -> RidgeSolver:
    return RidgeSolver(
        design.system,
        context.check_cancelled,
        direct_levels=min(_DIRECT_TERMS, int(np.sqrt(context.memory.limit / _DIRECT_BYTES))),
        identities=design.identities,
        tolerance=tolerance,
    )
