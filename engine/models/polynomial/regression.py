"""The `polynomial_reg` model type."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.fitted.table_model import PenalisedModel
from joinfit.engine.job import Job
from joinfit.engine.join.monomials import sums as monomial_sums
from joinfit.engine.join.planning import FeatureChooser
from joinfit.engine.models.linear.penalty import Problem, Trial, choose_penalty
from joinfit.engine.models.polynomial.design import Design
from joinfit.engine.models.polynomial.formula import effects, polynomial, weights
from joinfit.engine.optim.ridge import Ridge
from joinfit.engine.options import Option
from joinfit.engine.record import Record, Weights
from joinfit.engine.scoring.metrics.measuring import regression_metrics
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training import duplicates, table
from joinfit.engine.training.counting import rows_behind
from joinfit.engine.training.notices import of_constants, of_copies, of_levels
from joinfit.engine.training.verdicts import report_giveaways

MAX_DEGREE = 10  # float8 has no digits left for the sums of higher powers

_DIRECT = 4000  # terms with categories: monomials are too alike for an iteration to be quicker
_TO_COMPARE = 1e-8  # the tolerance of the solutions that a penalty is chosen by
_SMALL = 2000  # sums


class PolynomialRegression(PenalisedModel):
    """Ridge regression on every monomial up to a degree."""

    OPTIONS = (*table.TABLE_OPTIONS, Option("degree", "int", 2, at_least=1, at_most=MAX_DEGREE))

    @classmethod
    def train(cls, job: Job) -> Record:
        sums, plan = monomial_sums.sums(job, *_asked(job))
        options = job.options
        with job.stage("solve"), one_blas_thread(sums.size > _SMALL):
            training, held_out = table.training_folds(job, sums)
            design_of = partial(
                Design, sums, standardize=options["standardize"], intercept=options["fit_intercept"]
            )
            penalty = options["l2_reg"]
            if penalty is None:
                penalty = _chosen_penalty(job, sums, training, design_of)

            design = design_of(training)
            solution = _ridge(job, design).solve(penalty).weights
            tested = held_out or training
            spread = sums.spread(tested)
            metrics = regression_metrics(
                table.measured_on(held_out),
                sums.count(tested),
                design.squared_error(solution, tested) / spread.rows,
                float(spread.real_variances[0]),
            )
            if held_out and options["refit"]:
                training = training + held_out
                design = design_of(training)
                solution = _ridge(job, design).solve(penalty).weights
            form = polynomial(design, solution)

        for notice in _notices(design):
            job.notice(notice)
        report_giveaways(job, sums, metrics)
        names = (feature.name for feature in sums.features.numbers[1:])
        deviations = dict(
            zip(names, np.sqrt(design.spread.real_variances[1:]).tolist(), strict=True)
        )
        return Predictor(sums.features, sums.levels, form).record(
            parameters={
                "l2_reg": penalty,
                "deviations": deviations,
                "effects": list(map(list, effects(design, solution))),
            },
            weights=Weights.of(*weights(design, form)),
            metrics=metrics,
            counts=table.counted(job, sums, training, held_out),
            plan=plan,
        )

    @classmethod
    def explain(cls, job: Job) -> str:
        return monomial_sums.estimate(job, *_asked(job)).plan


def _asked(job: Job) -> tuple[FeatureChooser, monomial_sums.MonomialRequest]:
    folds = job.options["l2_reg"] is None
    return table.choice(job, "number", folds), monomial_sums.MonomialRequest(job.options["degree"])


def _ridge(job: Job, design: Design, **settings: Any) -> Ridge:
    # A direct solution holds about five dense matrices.
    direct = min(_DIRECT, int(np.sqrt(job.memory_limit / 80)))
    check_cancelled = partial(job.advance, 0)
    return Ridge(
        design.system, check_cancelled, direct=direct, identities=design.identities, **settings
    )


def _chosen_penalty(
    job: Job,
    sums: monomial_sums.MonomialSums,
    folds: list[int],
    design_of: Callable[[list[int]], Design],
) -> float:
    def trial(fitted: list[int], tested: list[int]) -> Trial:
        design = design_of(fitted)
        ridge = _ridge(job, design, tolerance=_TO_COMPARE)

        # Rough solutions will not do: on monomials each try improves them, whatever its penalty.
        def error(penalty: float) -> float:
            return design.squared_error(ridge.solve(penalty).weights, tested)

        return Trial(design.system, error)

    problem = Problem({fold: sums.counts[fold] for fold in folds}, rows_behind(sums, folds), trial)
    return choose_penalty([problem], job)[0]


def _notices(design: Design) -> Iterator[str]:
    sums = design.sums
    yield from of_constants(sums.features, design.spread.constant, design.spread.all_null)
    rows = sums.count(sums.counts)
    yield from of_levels(sums.features, sums.levels, rows)
    yield from of_copies(duplicates.find(sums.features, _fingerprints(design), rows))


def _fingerprints(design: Design) -> duplicates.Fingerprints:
    """Multiply the normal equations of the terms of degree 1 by a random vector."""
    spread, offsets = design.spread, np.cumsum([len(design.scales), *map(len, design.sums.levels)])
    linear = np.flatnonzero(np.count_nonzero(design.factors, axis=1) == 1)
    columns = design.factors[linear].max(axis=1)
    factors = np.ones(offsets[-1])
    deviations = np.sqrt(np.where(spread.constant, np.inf, spread.variances))
    factors[: offsets[0]] = design.scales / deviations  # to unit variance, or 0 for a constant
    noise, prints = np.zeros(len(design.factors)), np.zeros(offsets[-1])
    noise[linear] = (np.random.default_rng(0).random(len(linear)) - 0.5) * factors[columns]
    prints[columns] = design.system.dot(noise)[linear] * factors[columns]
    numbers, *levels = np.split(prints, offsets[:-1])
    return duplicates.Fingerprints(numbers, levels)
