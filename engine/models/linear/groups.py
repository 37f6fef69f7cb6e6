"""A linear model for each group of rows, and one predictor that holds them all."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.evaluator.moments import Moments
from joinfit.engine.job import Job
from joinfit.engine.models.linear.design import Formula
from joinfit.engine.models.linear.diagnostics import of_numbers
from joinfit.engine.models.linear.fitting import Fit, Fitter
from joinfit.engine.models.linear.subset import columns_of, of_columns
from joinfit.engine.normalised.relation import Codes
from joinfit.engine.scoring.polynomial import Polynomial, Terms, linear
from joinfit.engine.scoring.predictor import Level, Predictor
from joinfit.errors import TrainingError

if TYPE_CHECKING:
    from joinfit.engine.higher.grouped import Grouped

OTHERS = "(other groups)"
_TUNED = 24  # groups, drawn at random, on which the penalty is chosen


class Groups(NamedTuple):
    """The first fit is of the numbers over all the rows, and serves a group that has no model."""

    predictor: Predictor
    names: list[Level]
    fits: list[Fit]
    squared_error: float


def fit_groups(job: Job, grouped: "Grouped", fitter: Fitter, tested: list[int]) -> Groups:
    columns = columns_of(grouped.features, job.options["features"])
    with job.stage("solve", len(grouped)), one_blas_thread(len(grouped) > 100):
        drawn = np.random.default_rng(job.options["seed"]).permutation(len(grouped))[:_TUNED]
        fitter.tune(of_columns(grouped[group][1], columns) for group in drawn.tolist())
        pooled = fitter.fit(of_columns(grouped.pooled, columns))
        assert pooled.tested is not None
        names: list[Level] = [OTHERS]
        fits, fitted, error = [pooled], [], 0.0
        for group, (levels, sums) in enumerate(grouped):
            moments, own = of_columns(sums, columns), None
            if moments.parts.keys() & fitter.final:
                names.append(
                    levels[0] if len(levels) == 1 else json.dumps(levels, ensure_ascii=False)
                )
                fits.append(_fit(fitter, moments, names[-1]))
                fitted.append(group)
                own = fits[-1].tested
            formula = own or replace(pooled.tested, level_weights=np.zeros(moments.offsets[-1]))
            error += formula.squared_error(moments, moments.parts.keys() & tested)
            job.advance()
    for notice in of_numbers(pooled.design, pooled.collinear):
        job.notice(notice)
    predictor = _predictor(
        grouped, grouped.cells[fitted].astype(np.int32), pooled.formula, fits[1:]
    )
    return Groups(predictor, names, fits, error)


def _fit(fitter: Fitter, moments: Moments, name: Level) -> Fit:
    try:
        return fitter.fit(moments)
    except TrainingError as error:
        raise TrainingError(f"in group {name!r}, {error}") from None


def _predictor(grouped: "Grouped", cells: Codes, pooled: Formula, fits: Sequence[Fit]) -> Predictor:
    """The pooled model, and in each group's cell what its own model adds to that."""
    features, centres = fits[0].design.moments.features, pooled.means
    count, slots = len(features.categories), range(1, len(centres))
    groups = tuple(range(count, count + len(grouped.group_levels)))
    base = linear(centres, centres, np.array([pooled.at(centres)]), pooled.weights[:, None], [])

    # A NULL is filled with the pooled mean, so a term on its being NULL moves it to the group's.
    monomials = ((), *((slot,) for slot in slots), *((~slot,) for slot in slots))
    differences = [
        [
            own.at(centres) - pooled.at(centres),
            *(own.weights - pooled.weights)[1:],
            *(own.weights * (own.means - centres))[1:],
        ]
        for own in (fit.formula for fit in fits)
    ]
    terms = [
        *base.terms,
        Terms(groups, cells, monomials, np.array(differences)[..., None], centres),
    ]

    levels = [fit.design.levels for fit in fits]
    weights = [
        fit.design.by_category(fit.formula.level_weights[fit.design.trained]) for fit in fits
    ]
    known: list[dict[Level, int]] = [{} for _ in range(count)]
    for category, places in enumerate(known):
        codes = [places.setdefault(level, len(places)) for own in levels for level in own[category]]
        repeated = cells.repeat([len(own[category]) for own in levels], axis=0)
        pairs = np.column_stack([codes, repeated]).astype(np.int32)
        values = np.concatenate([own[category] for own in weights])[:, None, None]
        terms.append(Terms((category, *groups), pairs, ((),), values, centres))
    return Predictor(
        replace(features, categories=features.categories + grouped.features.groups, groups=()),
        [*map(list, known), *grouped.group_levels],
        Polynomial(centres, tuple(terms)),
    )
