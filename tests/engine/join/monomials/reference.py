"""The terms of a polynomial, written out for each row of the materialised join."""

import json
from collections import Counter
from itertools import combinations, combinations_with_replacement

import numpy as np
from scipy import sparse

from joinfit.engine.job import Job
from joinfit.engine.trainer import TrainingRequest
from joinfit.engine.training.data_options import feature_chooser


def job_of(session, query, **options):
    """A job whose label is y, and its choice of features."""
    training = TrainingRequest.check(
        query, {"model_type": "polynomial_reg", "label": "y"} | options
    )
    job = Job(session, training.query, training.options, load_record=None)
    return job, feature_chooser(job, "number", cut_into_folds=job.options["l2_reg"] is None)


def weighted(join, column):
    """The rows that weigh something, without the column of weights; and those, with a mean of 1."""
    if column is None:
        return join, np.ones(len(join.label))
    join = join.where(join.numbers[column] != 0)
    weights = join.numbers.pop(column)
    return join, weights / weights.mean() if len(weights) else weights


class Expansion:
    """Every distinct monomial of the standardised numbers and the levels of some training rows.

    A term is a sorted tuple of numbers' names, and one of (category, level) pairs.
    """

    def __init__(self, join, degree, weights=None, standardize=True, fit_intercept=True):
        self.degree = degree
        self.weights = np.ones(len(join.label)) if weights is None else weights
        self.fills, self.centres, self.scales = {}, {}, {}
        for name, values in list(join.numbers.items())[1:]:
            known = ~np.isnan(values)
            if not known.any():
                continue
            first = values[known][0]
            fill = first + np.average(values[known] - first, weights=self.weights[known])
            spread = np.sqrt(np.average(np.nan_to_num(values - fill) ** 2, weights=self.weights))
            centred = standardize and fit_intercept
            if spread or (fill and not centred):
                self.fills[name], self.centres[name] = fill, fill * centred
                self.scales[name] = spread if standardize and spread else 1
        self.cells = {
            subset: list(dict.fromkeys(self._cells(join, subset)))
            for size in range(degree + 1)
            for subset in combinations(sorted(join.categories), size)
        }

    def matrix(self, join, raw=False):
        """The terms, and a column for each. `raw` numbers are in their own units."""
        columns = {}
        for name, fill in self.fills.items():
            values = np.nan_to_num(join.numbers[name], nan=fill)
            columns[name] = values if raw else (values - self.centres[name]) / self.scales[name]
        terms, blocks, size = [], [], len(join.label)
        for subset, cells in self.cells.items():
            places = dict(zip(cells, range(len(cells)), strict=True))
            codes = np.array([places.get(cell, -1) for cell in self._cells(join, subset)])
            rows = np.flatnonzero(codes >= 0)
            for degree in range(self.degree - len(subset) + 1):
                for names in combinations_with_replacement(sorted(columns), degree):
                    values = np.prod([np.ones(size), *(columns[n] for n in names)], axis=0)
                    entries = (values[rows], (rows, codes[rows]))
                    blocks.append(sparse.csc_array(entries, shape=(size, len(cells))))
                    terms += [(names, tuple(zip(subset, cell, strict=True))) for cell in cells]
        return terms, sparse.hstack(blocks, format="csc")

    @staticmethod
    def _cells(join, subset):
        columns = [join.categories[name] for name in subset]
        return list(zip(*columns, strict=True)) if subset else [()] * len(join.label)


def terms_of(design):
    """Its unknowns, named as an Expansion names them."""
    features = design.sums.features
    numbers = [feature.name for feature in features.numbers]
    pairs = zip(features.categories, design.sums.levels, strict=True)
    levels = [(feature.column, level) for feature, own in pairs for level in own]
    return [
        (
            tuple(sorted(numbers[f] for f in factors if 0 < f < len(numbers))),
            tuple(sorted(levels[f - len(numbers)] for f in factors if f >= len(numbers))),
        )
        for factors in design.factors.tolist()
    ]


def reported(model):
    """Its weights by term, for columns with plain names."""
    categories = {feature.column for feature in model.predictor.features.categories}
    found = {}
    for feature, category, weight in model.weights():
        powers = Counter()
        for factor in feature.split("*") if feature != "(intercept)" else []:
            name, _, power = factor.partition("^")
            powers[name] = int(power or 1)
        own = [name for name in powers if name in categories]
        levels = json.loads(category) if len(own) > 1 else [category] * len(own)
        numbers = sorted(name for name in powers.elements() if name not in categories)
        found[tuple(numbers), tuple(sorted(zip(own, levels, strict=True)))] = weight
    assert len(found) == len(model.weights())
    return found
