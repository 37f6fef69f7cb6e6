"""A linear model for each group of rows, and one predictor that holds them all."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.evaluator.moments import Moments
from joinfit.engine.job import Job
from joinfit.engine.models.linear.design import Design
from joinfit.engine.models.linear.diagnostics import of_numbers
from joinfit.engine.models.linear.fitting import Fit, Fitter, Line
from joinfit.engine.models.linear.subset import columns_of, of_columns
from joinfit.engine.normalised.relation import Codes
from joinfit.engine.scoring.polynomial import Terms
from joinfit.engine.scoring.predictor import Level, Predictor
from joinfit.errors import TrainingError

if TYPE_CHECKING:
    from joinfit.engine.higher.grouped import Grouped

OTHERS = "(other groups)"
_TUNED = 24  # groups, drawn at random, on which the penalty is chosen


class Groups(NamedTuple):
    """The first line is of the numbers over all the rows, and serves a group that has none."""

    predictor: Predictor
    pooled: Design
    names: list[Level]
    lines: list[Line]
    squared_error: float


def fit_groups(job: Job, grouped: "Grouped", fitter: Fitter, tested: list[int]) -> Groups:
    columns = columns_of(grouped.features, job.options["features"])
    with job.stage("solve", len(grouped)), one_blas_thread(len(grouped) > 100):
        drawn = np.random.default_rng(job.options["seed"]).permutation(len(grouped))[:_TUNED]
        fitter.tune(of_columns(grouped[group][1], columns) for group in drawn.tolist())
        pooled = fitter.fit(of_columns(grouped.pooled, columns))
        assert pooled.tested is not None
        names: list[Level] = [OTHERS]
        lines, fitted, error = [pooled.line], [], 0.0
        for group, (levels, sums) in enumerate(grouped):
            moments = of_columns(sums, columns)
            formula = replace(pooled.tested, level_weights=np.zeros(moments.offsets[-1]))
            if moments.parts.keys() & fitter.final:
                name = levels[0] if len(levels) == 1 else json.dumps(levels, ensure_ascii=False)
                fit = _fit(fitter, moments, name)
                names.append(name)
                lines.append(fit.line)
                fitted.append(group)
                formula = fit.tested or formula
            error += formula.squared_error(moments, moments.parts.keys() & tested)
            job.advance()
    for notice in of_numbers(pooled.design, pooled.collinear):
        job.notice(notice)
    cells = grouped.cells[fitted].astype(np.int32)
    predictor = _predictor(grouped, cells, pooled.line, lines[1:])
    return Groups(predictor, pooled.design, names, lines, error)


def _fit(fitter: Fitter, moments: Moments, name: Level) -> Fit:
    try:
        return fitter.fit(moments)
    except TrainingError as error:
        raise TrainingError(f"in group {name!r}, {error}") from None


def _predictor(grouped: "Grouped", cells: Codes, pooled: Line, lines: Sequence[Line]) -> Predictor:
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
