"""What the estimators that L-BFGS fits have in common: an iteration limit, and a loss curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.matrix import DesignMatrix
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.optim.lbfgs import Minimum
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.estimator import DataT, Estimator, FitT, option

_CURVE_POINTS = 1000


@dataclass(frozen=True, kw_only=True)
class IterativeEstimator(Estimator[DataT, FitT]):
    """An estimator that finds its weights by minimising an objective step by step."""

    READS_ROWS = True

    max_iterations: int = option("int", 1000, at_least=1)

    def design_matrix(
        self, rows: JoinRows, folds: Sequence[int], width: int, context: FitContext
    ) -> DesignMatrix:
        """Return the design matrix of some folds, for a model that gives a row `width` scores."""
        return DesignMatrix(
            rows,
            folds,
            width=width,
            fit_intercept=self.fit_intercept,
            standardize=self.standardize,
            check_cancelled=context.check_cancelled,
        )

    def describe_convergence(
        self, first: Sequence[Minimum], final: Sequence[Minimum], context: FitContext
    ) -> tuple[dict[str, Any], dict[str, Floats]]:
        """Return the record's parameters and arrays on the solver, with a notice if it fell short.

        A model may be made of several minima, whose objectives add up. The iterations and the
        curve are those of the `first` fit, as a refit starts almost at its end.
        """
        unconverged = [minimum for minimum in (*first, *final) if not minimum.converged]
        if unconverged and unconverged[0].iterations >= self.max_iterations:
            context.notice(
                f"the solver did not converge in max_iterations = {self.max_iterations}: raise"
                " that, or l2_reg"
            )
        elif unconverged:
            context.notice(
                "the solver did not converge, as no step lowers the loss any further: raise"
                " l2_reg, and see that the loss is smooth"
            )
        iterations = max(minimum.iterations for minimum in first)
        steps = np.unique(np.linspace(0, iterations, _CURVE_POINTS).round().astype(int))
        values = sum(np.take(minimum.curve, steps, mode="clip") for minimum in first)
        parameters = {
            "converged": not unconverged,
            "iterations": iterations,
            "objective": sum(minimum.value for minimum in final),
            "loss_step": "iteration",
        }
        return parameters, {"loss_curve": np.column_stack([steps, values])}
