"""A linear model for each group of rows, and one predictor that holds them all."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.job import Job
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.monomials.grouped import GroupedMoments
from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.models.linear.design import Design, Formula
from joinfit.engine.models.linear.diagnostics import notices
from joinfit.engine.models.linear.fitting import Fitter, Line
from joinfit.engine.models.linear.stacked import LEAST_PENALTY, fit_stacked
from joinfit.engine.models.linear.subset import columns_of, of_columns
from joinfit.engine.scoring.forms.polynomial.form import Terms
from joinfit.engine.scoring.predictor import Level, Predictor
from joinfit.errors import TrainingError

OTHERS = "(other groups)"
_TUNED = 24  # groups, drawn at random, on which the penalty is chosen


class Groups(NamedTuple):
    """The first line is of the numbers over all the rows, and serves a group that has none."""

    predictor: Predictor
    pooled: Design
    names: list[Level]
    lines: list[Line]
    squared_error: float


def fit_groups(job: Job, grouped: GroupedMoments, fitter: Fitter, tested: list[int]) -> Groups:
    columns = columns_of(grouped.features, job.options["features"])
    with job.stage("solve", len(grouped)), one_blas_thread(len(grouped) > 100):
        drawn = np.random.default_rng(job.options["seed"]).permutation(len(grouped))[:_TUNED]
        fitter.tune(of_columns(grouped[group][1], columns) for group in drawn.tolist())
        pooled = fitter.fit(of_columns(grouped.pooled, columns))
        assert pooled.tested is not None
        found: dict[int, tuple[Line | None, float]] = {}
        options = job.options
        plain = options["standardize"] and options["fit_intercept"] and not options["l1_reg"]
        if plain and columns is None and fitter.l2_reg >= LEAST_PENALTY:
            folds, check_cancelled = (
                (fitter.training, fitter.final, tested),
                partial(job.advance, 0),
            )
            for group, line, error in fit_stacked(grouped, fitter.l2_reg, *folds, check_cancelled):
                found[group] = line, error
                job.advance()
        for group in sorted({*range(len(grouped))} - found.keys()):
            moments = of_columns(grouped[group][1], columns)
            try:
                found[group] = _fit(fitter, moments, tested, pooled.tested)
            except TrainingError as fault:
                raise TrainingError(
                    f"in group {group_name(grouped.names(group))!r}, {fault}"
                ) from None
            job.advance()
    for notice in notices(pooled.design, pooled.collinear):
        job.notice(notice)
    lines = {group: own for group, (own, _) in sorted(found.items()) if own is not None}
    cells = grouped.cells[list(lines)].astype(np.int32)
    return Groups(
        _predictor(grouped, cells, pooled.line, list(lines.values())),
        pooled.design,
        [OTHERS, *(group_name(grouped.names(group)) for group in lines)],
        [pooled.line, *lines.values()],
        sum(error for _, error in found.values()),
    )


def _fit(
    fitter: Fitter, moments: Moments, tested: list[int], pooled: Formula
) -> tuple[Line | None, float]:
    """A group's model and its squared error. With no training rows, it is tested as unseen."""
    line, formula = None, replace(pooled, level_weights=np.zeros(moments.offsets[-1]))
    if moments.folds.keys() & fitter.final:
        fit = fitter.fit(moments)
        line, formula = fit.line, fit.tested or formula
    return line, formula.squared_error(moments, moments.folds.keys() & tested)


def group_name(levels: Sequence[Level]) -> Level:
    """Name a group by its level, or by a JSON array of its levels in several columns."""
    return levels[0] if len(levels) == 1 else json.dumps(levels, ensure_ascii=False)


def _predictor(
    grouped: GroupedMoments, cells: Codes, pooled: Line, lines: Sequence[Line]
) -> Predictor:
    """The pooled model, and in each group's cell what its own model adds to that."""
    features, base, form = lines[0].features, pooled.formula, pooled.form()
    centres, count = base.means, len(features.categories)
    groups, slots = tuple(range(count, count + cells.shape[1])), range(1, len(centres))

    # A NULL is filled with the pooled mean, so a term on its being NULL moves it to the group's.
    monomials = ((), *((slot,) for slot in slots), *((~slot,) for slot in slots))
    differences = [
        [
            own.at(centres) - base.at(centres),
            *(own.weights - base.weights)[1:],
            *(own.weights * (own.means - centres))[1:],
        ]
        for own in (line.formula for line in lines)
    ]
    terms = [Terms(groups, cells, monomials, np.array(differences)[..., None], centres)]

    known: list[dict[Level, int]] = [{} for _ in range(count)]
    for category, places in enumerate(known):
        levels = [line.levels[category] for line in lines]
        codes = [places.setdefault(level, len(places)) for own in levels for level in own]
        pairs = np.column_stack([codes, cells.repeat(list(map(len, levels)), axis=0)])
        weights = np.concatenate([line.level_weights[category] for line in lines])[:, None, None]
        terms.append(Terms((category, *groups), pairs.astype(np.int32), ((),), weights, centres))
    return Predictor(
        replace(features, categories=features.categories + grouped.features.groups),
        [*map(list, known), *grouped.group_levels],
        replace(form, terms=(*form.terms, *terms)),
    )
