"""A linear predictor's metrics on any query, from the moments of its rows."""

import numpy as np

from joinfit.engine.job import Job
from joinfit.engine.join.covariance import sums
from joinfit.engine.models.linear.design import Design, Formula
from joinfit.engine.scoring.forms.polynomial.form import Polynomial
from joinfit.engine.scoring.metrics.in_database import Choice, Metrics
from joinfit.engine.scoring.metrics.measuring import regression_metrics
from joinfit.engine.scoring.predictor import Predictor
from joinfit.planner.holdout.split import Split


def of_moments(job: Job, predictor: Predictor, choose: Choice, on: str) -> Metrics | None:
    """A linear model's R² and RMSE, from sums that need no list of the join. None for no rows."""
    moments, _ = sums.sums(job, lambda columns, _: (choose(columns), Split()))
    if not (folds := list(moments.folds)):
        return None
    form, count = predictor.form, len(moments.shifts)
    assert isinstance(form, Polynomial)
    slopes, constant = np.zeros(count), np.longdouble(0)
    by_level = [np.zeros(len(levels) + 1) for levels in predictor.levels]  # the last is for unseen
    for terms in form.terms:
        if terms.categories:
            by_level[terms.categories[0]][terms.cells[:, 0]] += terms.weights[:, 0, 0]
            continue
        for monomial, weight in zip(terms.monomials, terms.weights[0, :, 0], strict=True):
            slopes[list(monomial)] += weight
            constant += weight * (-np.longdouble(terms.centres[monomial[0]]) if monomial else 1)
    met = (own[predictor.places(c, moments.levels[c])] for c, own in enumerate(by_level))
    fills = np.append(0, form.fills[1:])
    formula = Formula(float(constant), slopes, fills, np.concatenate([[], *met]))
    labels = Design(moments, folds, standardize=False, intercept=True)
    error = formula.squared_error(moments, folds) / labels.rows
    return regression_metrics(on, labels.count, error, float(labels.deviations[0] ** 2))
