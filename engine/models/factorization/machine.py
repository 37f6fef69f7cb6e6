"""The `factorization_machine` estimator.

It can be trained on the join's rows, or on the sums of its monomials, which the option `train_on`
calls relations and aggregates. A *factor* is a column's latent vector, as in `__init__.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.columns import DesignColumns
from joinfit.engine.join.monomials.sums import MonomialSums
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.factorization.objective import MachineObjective, Penalties
from joinfit.engine.models.factorization.search import choose_penalties, is_worth_validating
from joinfit.engine.models.factorization.squared_loss import LossFromRows, LossFromSums, SquaredLoss
from joinfit.engine.models.factorization.start import spectral_start
from joinfit.engine.optim.lbfgs import Minimum
from joinfit.engine.record import Weights
from joinfit.engine.scoring.forms.polynomial.form import factorisation_machine, linear
from joinfit.engine.scoring.metrics.measuring import Measured
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.counting import rows_behind
from joinfit.engine.training.estimator import DataRequest, Description, Fits, SearchResult, option
from joinfit.engine.training.evaluation import metrics_from_squared_error
from joinfit.engine.training.folds import Folds
from joinfit.engine.training.iterative import IterativeEstimator
from joinfit.errors import Error, LimitError, OptionError

MachineData = JoinRows | MonomialSums

_ON_SUMS = "Trained on the degree-2 aggregates"
_ON_ROWS = "Trained on the normalised relations"
_WORK_PER_SUM = 8  # in values of the tables: one sum stands at several places in the matrix
_SOLVER_COPIES = 20  # of the weights, that the solver holds at least
# A preview is a rough fit to a few of the rows, which takes the first, long steps cheaply.
_PREVIEW_ROWS, _PREVIEW_ROWS_PER_WEIGHT = 20_000, 200


class _WarmStart(NamedTuple):
    weights: Floats
    columns: DesignColumns  # that the weights were fitted with
    penalties: Penalties


@dataclass(frozen=True)
class MachineFit:
    """A fitted factorisation machine, with the loss that it minimises."""

    data: MachineData
    loss: SquaredLoss
    penalties: Penalties
    minimum: Minimum

    @cached_property
    def predictor(self) -> Predictor:
        """The model that scores rows."""
        columns = self.loss.columns
        intercept, numbers, levels = columns.unscale(self.minimum.weights)
        form = factorisation_machine(
            columns.means,
            columns.centres,
            intercept[0],
            numbers[:, 0],
            numbers[:, 1:],
            [weights[:, 0] for weights in levels],
            [weights[:, 1:] for weights in levels],
        )
        return Predictor(self.data.features, self.data.levels, form)

    def uncentred_linear_weights(self) -> Weights:
        """Return the intercept and the linear weights that go with pairs of uncentred numbers.

        With centres c, expanding (v_j·v_k)(x_j − c_j)(x_k − c_k) moves −v_j · Σ_{k≠j} c_k v_k into
        the weight of each column j, and Σ_{j<k} c_j c_k (v_j·v_k) into the intercept.
        """
        columns = self.loss.columns
        intercept, numbers, levels = columns.unscale(self.minimum.weights)
        shifts = columns.centres[:, None] * numbers[:, 1:]  # the c_k v_k
        total_shift = shifts.sum(axis=0)
        slopes = numbers[:, 0] - np.einsum("jf,jf->j", numbers[:, 1:], total_shift - shifts)
        pairs_of_centres = (total_shift @ total_shift - np.sum(shifts**2)) / 2
        intercept = intercept[:1] - columns.centres @ numbers[:, 0] + pairs_of_centres
        levels = [weights[:, :1] - weights[:, 1:] @ total_shift[:, None] for weights in levels]
        form = linear(columns.means, np.zeros(len(slopes)), intercept, slopes[:, None], levels)
        return replace(self.predictor, form=form).linear_weights()


@dataclass(frozen=True, kw_only=True)
class FactorizationMachine(IterativeEstimator[MachineData, MachineFit]):
    """A linear model, plus the product of each pair of features times that of their factors."""

    rank: int = option("int", 8, at_least=1, at_most=256)
    factor_l2_reg: float | None = option("float", at_least=0)
    train_on: str = option("text", "auto", choices=("auto", "aggregates", "relations"))
    searched: _WarmStart | None = None  # what `search` leaves for `fit`

    def data_request(self, execution: str) -> DataRequest:
        if self.train_on == "relations":
            if execution == "database":
                raise OptionError(
                    "execution = 'database' gives only aggregates: leave out train_on"
                )
            return DataRequest("rows", label="number", note=f"{_ON_ROWS}, as asked.")
        if self._may_choose_data(execution):
            return DataRequest("monomials", label="number", degree=2, prefers_sums=_prefers_sums)
        return DataRequest("monomials", label="number", degree=2, note=f"{_ON_SUMS}, as asked.")

    def fallback_request(self, error: Error, execution: str) -> DataRequest | None:
        if not (isinstance(error, LimitError) and self._may_choose_data(execution)):
            return None
        note = f"{_ON_ROWS}, as the aggregates would pass a limit."
        return DataRequest("rows", label="number", note=note)

    def wakes_blas(self, data: MachineData, folds: Folds) -> bool:
        return isinstance(data, JoinRows)

    @property
    def searches(self) -> bool:
        return self.l2_reg is None

    def search(
        self, data: MachineData, folds: Folds, context: FitContext
    ) -> SearchResult[MachineFit]:
        *fitted, validation = folds.training
        count = rows_behind(data, folds.training)
        if not fitted or not is_worth_validating(count, _n_columns(data), self.rank):
            return SearchResult(self)
        objective = self._objective(self._loss(data, fitted, context), context)
        fitted_share = 1 - data.counts[validation] / count.listed
        penalties, weights = choose_penalties(
            objective, [validation], count, fitted_share, self.factor_l2_reg, context.seed
        )
        searched = _WarmStart(weights, objective.loss.columns, penalties)
        return SearchResult(replace(self, searched=searched))

    def fit(self, data: MachineData, folds: Folds, context: FitContext) -> MachineFit:
        loss = self._loss(data, folds.training, context)
        objective = self._objective(loss, context)
        if self.searched is None:
            n_rows = rows_behind(data, folds.training).rows
            start, penalties = self._cold_start(objective, n_rows, context)
        else:
            start = loss.columns.restandardise(self.searched.weights, self.searched.columns)
            penalties = self.searched.penalties
        return MachineFit(data, loss, penalties, objective.minimise(start, penalties))

    def evaluate(self, fit: MachineFit, data: MachineData, folds: Folds) -> Measured | None:
        if not isinstance(fit.loss, LossFromSums):
            return None
        squared_error = fit.loss.squared_error(fit.minimum.weights, folds.evaluated)
        return metrics_from_squared_error(squared_error, fit.loss.sums, folds)

    def refit(
        self, first: MachineFit, data: MachineData, folds: Folds, context: FitContext
    ) -> MachineFit:
        loss = self._loss(data, folds.final, context)
        start = loss.columns.restandardise(first.minimum.weights, first.loss.columns)
        minimum = self._objective(loss, context).minimise(start, first.penalties)
        return MachineFit(data, loss, first.penalties, minimum)

    def describe(
        self, fits: Fits[MachineFit], data: MachineData, folds: Folds, context: FitContext
    ) -> Description:
        fit = fits.final
        parameters, arrays = self.describe_convergence([fits.first.minimum], [fit.minimum], context)
        parameters["l2_reg"], parameters["factor_l2_reg"] = fit.penalties
        parameters["trained_on"] = "relations" if isinstance(data, JoinRows) else "aggregates"
        columns = fit.loss.summarise_columns() if isinstance(fit.loss, LossFromSums) else None
        return Description(fit.uncentred_linear_weights(), parameters, arrays, columns=columns)

    def _may_choose_data(self, execution: str) -> bool:
        return self.train_on == "auto" and execution != "database"

    def _loss(self, data: MachineData, folds: Sequence[int], context: FitContext) -> SquaredLoss:
        n_weights = _n_columns(data) * (self.rank + 1)
        needed = 8 * _SOLVER_COPIES * n_weights
        if needed > context.memory.enforced_limit:
            raise LimitError(
                f"fitting {n_weights:,} weights takes {needed / 2**20:,.0f} MB, which is over"
                " memory_limit: raise that, or lower rank"
            )
        if isinstance(data, JoinRows):
            return LossFromRows(self.design_matrix(data, folds, self.rank + 1, context))
        return LossFromSums(
            data, folds, self.fit_intercept, self.standardize, context.check_cancelled
        )

    def _objective(self, loss: SquaredLoss, context: FitContext) -> MachineObjective:
        return MachineObjective(loss, self.rank, self.max_iterations, lambda: context.advance(1))

    def _cold_start(
        self, objective: MachineObjective, n_rows: float, context: FitContext
    ) -> tuple[Floats, Penalties]:
        """Return weights to start from, and the penalties. By default each weighs as one row."""
        preview_rows = _PREVIEW_ROWS_PER_WEIGHT * objective.loss.columns.size * (self.rank + 1)
        thinned = objective.loss.thinned(max(_PREVIEW_ROWS, preview_rows))
        if thinned is not None:
            objective = self._objective(thinned, context)

        linear_penalty = 1 / n_rows if self.l2_reg is None else self.l2_reg
        linear_fit = objective.minimise_linear(linear_penalty)
        rmse = float(np.sqrt(2 * linear_fit.value))
        factor_penalty = self.l2_reg if self.factor_l2_reg is None else self.factor_l2_reg
        if factor_penalty is None:
            # ‖v‖² is in the label's units, and the loss is in their square.
            factor_penalty = rmse / n_rows
        start = spectral_start(objective, linear_fit, context.seed).weights

        if thinned is not None:  # so few rows need penalties that weigh at least as one of them
            one_row = 1 / preview_rows
            firmer = Penalties(max(linear_penalty, one_row), max(factor_penalty, rmse * one_row))
            start = objective.minimise(start, firmer, rough=True).weights
        return start, Penalties(linear_penalty, factor_penalty)


def _prefers_sums(n_sums: float, n_table_values: float) -> tuple[bool, str]:
    """Say whether a step of the solver is cheaper on the sums than on the rows, and why."""
    sizes = f"about {n_sums:,.0f} sums, against {n_table_values:,.0f} values in the tables"
    if n_sums * _WORK_PER_SUM <= n_table_values:
        return True, f"{_ON_SUMS}: {sizes}."
    return False, f"{_ON_ROWS}, as the aggregates would outweigh them: {sizes}."


def _n_columns(data: MachineData) -> int:
    return len(data.features.numbers) + sum(map(len, data.levels))
