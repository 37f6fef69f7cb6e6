"""The `factorization_machine` model type."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.blas import one_blas_thread
from joinfit.engine.design.columns import DesignColumns
from joinfit.engine.design.matrix import DesignMatrix
from joinfit.engine.job import Job
from joinfit.engine.join.monomials import sums as monomial_sums
from joinfit.engine.join.planning import FeatureChooser
from joinfit.engine.join.reading import ScanContext
from joinfit.engine.join.rows import read
from joinfit.engine.join.rows.factoring import FactorisedJoin, explained, factored, read_factors
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.factorization.fitting import first_fit, refit
from joinfit.engine.models.factorization.sources import Aggregates, Relations, Source
from joinfit.engine.models.glm import diagnostics
from joinfit.engine.models.glm.models import SOLVER_OPTIONS, Solved
from joinfit.engine.options import Option
from joinfit.engine.record import Record, Weights
from joinfit.engine.scoring.forms.polynomial.form import Polynomial, factorisation_machine, linear
from joinfit.engine.scoring.metrics.measuring import Measured, measure, regression_metrics
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training import table
from joinfit.engine.training.verdicts import report_giveaways
from joinfit.errors import LimitError, OptionError
from joinfit.planner.tree.factorise import JoinTree

_DEGREE_2 = monomial_sums.MonomialRequest(2)
_WORK_PER_SUM = 8  # in values of the tables: a sum stands at several places in Σ
_RELATIONS = "Trained on the normalised relations"
_PAST_A_LIMIT = f"{_RELATIONS}, as the aggregates would pass a limit."
_COPIES = 20  # of the weights, that the solver holds at least

Rows = JoinRows | monomial_sums.MonomialSums


class FactorizationMachine(Solved):
    """A linear model, plus the product of each pair of features times that of their factors."""

    OPTIONS = (
        *SOLVER_OPTIONS,
        Option("rank", "int", 8, at_least=1, at_most=256),
        Option("factor_l2_reg", "float", at_least=0),
        Option("train_on", "text", "auto", choices=("auto", "aggregates", "relations")),
    )

    @classmethod
    def explain(cls, job: Job) -> str:
        aggregated, reason = _asked(job)

        def plan(size: monomial_sums.Size, trees: list[JoinTree], setting: ScanContext) -> str:
            summed, why = (True, reason) if aggregated else _weighed(size)
            return f"{why}\n\n{size.plan if summed else explained(trees, setting)}"

        try:
            if aggregated is not False:
                return monomial_sums.sized(job, _choice(job), _DEGREE_2, plan)
        except LimitError:
            if aggregated:
                raise
            reason = _PAST_A_LIMIT
        return f"{reason}\n\n{read.explain(job, _choice(job))}"

    @classmethod
    def train(cls, job: Job) -> Record:
        aggregated, reason = _asked(job)

        def instead(
            size: monomial_sums.Size, trees: list[JoinTree], setting: ScanContext
        ) -> FactorisedJoin | None:
            nonlocal reason
            worth_it, reason = _weighed(size)
            return None if worth_it else factored(job, trees, setting)

        found = None
        try:
            if aggregated is not False:
                unless = None if aggregated else instead
                found = monomial_sums.sums_unless(job, _choice(job), _DEGREE_2, unless)
            if isinstance(found, tuple):
                sums, plan = found
                return _train(job, sums, partial(Aggregates, job, sums), f"{reason}\n\n{plan}")
        except LimitError:
            if aggregated:
                raise
            found, reason = None, _PAST_A_LIMIT
        with read.blocks_of(job, found or read_factors(job, _choice(job))) as blocks:

            def relations(folds: list[int]) -> Source:
                return Relations(
                    DesignMatrix(
                        blocks,
                        folds,
                        width=job.options["rank"] + 1,
                        fit_intercept=job.options["fit_intercept"],
                        standardize=job.options["standardize"],
                        check_cancelled=lambda: job.advance(0),
                    )
                )

            return _train(job, blocks, relations, f"{reason}\n\n{blocks.plan}")

    @property
    def factor_l2_reg(self) -> float:
        """The penalty on the factors that was given, or chosen."""
        return float(self.record.parameters["factor_l2_reg"])

    def factors(self) -> Floats:
        """A row for each of `weights()` after the intercept, in the columns' own units."""
        assert isinstance(self.predictor.form, Polynomial)
        numbers, *categories, _ = self.predictor.form.terms
        return np.vstack([numbers.weights[0, 1:], *(t.weights[:, 0] for t in categories)])[:, 1:]


def _choice(job: Job) -> FeatureChooser:
    return table.choice(job, "number", folds=job.options["l2_reg"] is None)


def _asked(job: Job) -> tuple[bool | None, str]:
    """Whether the options ask to train on the aggregates, if they say, and a sentence on it."""
    if job.options["train_on"] == "relations":
        if job.options["execution"] == "database":
            raise OptionError("execution = 'database' gives only aggregates: leave out train_on")
        return False, f"{_RELATIONS}, as asked."
    if job.options["train_on"] == "aggregates" or job.options["execution"] == "database":
        return True, "Trained on the degree-2 aggregates, as asked."
    return None, ""


def _weighed(size: monomial_sums.Size) -> tuple[bool, str]:
    sizes = f"about {size.entries:,.0f} sums, against {size.table_values:,.0f} values in the tables"
    if size.entries * _WORK_PER_SUM <= size.table_values:
        return True, f"Trained on the degree-2 aggregates: {sizes}."
    return False, f"{_RELATIONS}, as the aggregates would outweigh them: {sizes}."


def _train(job: Job, rows: Rows, source_of: Callable[[list[int]], Source], plan: str) -> Record:
    training, held_out = table.training_folds(job, rows)
    _check_size(job, rows)
    with one_blas_thread(isinstance(rows, JoinRows)):
        with job.stage("solve"):
            source = source_of(training)
            first, penalties = first_fit(job, source, training, rows)
        with job.stage("evaluate"):
            on = table.measured_on(held_out)
            measured = _measure(rows, source, first.weights, held_out or training, on)
        fit = first
        if held_out and job.options["refit"]:
            with job.stage("refit"):
                training, before = training + held_out, source
                source = source.standardised_on(training)
                fit = refit(job, source, before, first, penalties)

    counts = table.counted(job, rows, training, held_out)
    if isinstance(rows, JoinRows):
        counts |= table.sampled(job, rows)
    for notice in diagnostics.column_notices(rows.features, source.columns, *source.fingerprints()):
        job.notice(notice)
    report_giveaways(job, rows, measured.metrics)
    parameters, curve = diagnostics.convergence(job, [first], [fit])
    own: dict[str, Any] = {
        "l2_reg": penalties.linear,
        "factor_l2_reg": penalties.factors,
        "trained_on": "relations" if isinstance(rows, JoinRows) else "aggregates",
    }
    predictor = _predictor(rows, source.columns, fit.weights)
    return predictor.record(
        parameters=parameters | own,
        weights=_linear_weights(predictor, source.columns, fit.weights),
        metrics=measured.metrics,
        arrays=measured.curves | curve,
        counts=counts,
        plan=plan,
    )


def _check_size(job: Job, rows: Rows) -> None:
    weights = (len(rows.features.numbers) + sum(map(len, rows.levels))) * (job.options["rank"] + 1)
    if (needed := 8 * _COPIES * weights) > max(job.memory_limit, 64 << 20):
        raise LimitError(
            f"fitting {weights:,} weights takes {needed / 2**20:,.0f} MB, which is over"
            " memory_limit: raise that, or lower rank"
        )


def _measure(rows: Rows, source: Source, weights: Floats, folds: list[int], on: str) -> Measured:
    if isinstance(rows, JoinRows):
        return measure(_predictor(rows, source.columns, weights), rows, folds, on)
    variance = float(rows.spread(folds).real_variances[0])
    error = source.error(weights, folds)
    return Measured(regression_metrics(on, rows.count(folds), error, variance), {})


def _predictor(rows: Rows, columns: DesignColumns, weights: Floats) -> Predictor:
    constant, numbers, levels = columns.unscale(weights)
    form = factorisation_machine(
        columns.means,
        columns.centres,
        constant[0],
        numbers[:, 0],
        numbers[:, 1:],
        [own[:, 0] for own in levels],
        [own[:, 1:] for own in levels],
    )
    return Predictor(rows.features, rows.levels, form)


def _linear_weights(predictor: Predictor, columns: DesignColumns, weights: Floats) -> Weights:
    """The intercept and the linear weights that go with pairs of uncentred numbers."""
    constant, numbers, levels = columns.unscale(weights)
    shifts = columns.centres[:, None] * numbers[:, 1:]
    shift = shifts.sum(axis=0)
    slopes = numbers[:, 0] - np.einsum("jf,jf->j", numbers[:, 1:], shift - shifts)
    intercept = (
        constant[:1] - columns.centres @ numbers[:, 0] + (shift @ shift - np.sum(shifts**2)) / 2
    )
    by_level = [own[:, :1] - own[:, 1:] @ shift[:, None] for own in levels]
    form = linear(columns.means, np.zeros(columns.n_numbers), intercept, slopes[:, None], by_level)
    return replace(predictor, form=form).linear_weights()
