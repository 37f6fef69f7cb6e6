"""A fitted table model as plain data, whichever estimator fitted it.

A predictor works in two steps. Its *form*, a polynomial or a forest, turns a row's features into
scores. Its *link* turns the scores into a prediction: a number, or a class and the probabilities of
all classes.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, Literal

import numpy as np
import scipy  # which loads `special` when it is first used

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable, Link
from joinfit.engine.record import Record, Weight, Weights
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.scoring.forms.protocol import Form, RowScorer
from joinfit.engine.texts import Texts
from joinfit.planner.features.roles import Features

INTERCEPT = "(intercept)"
# Exponents are clipped to ± this, because PostgreSQL raises an error on overflow and on underflow.
EXP_LIMIT = 700

# What the scores mean. A classifier that has a single score has it for its positive class.
LinkName = Literal[
    "identity",  # the prediction
    "exp",  # the logarithm of the prediction
    "logistic",  # the log-odds
    "softmax",  # the logarithms of the probabilities, up to a constant
    "probability",  # the probabilities
    "margin",  # the highest wins, or a single one if it is above 0; there are no probabilities
]
Level = str | None  # one value of a category, as text; None is NULL


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that is needed to score rows. Scores always have the shape (rows, `form.width`)."""

    features: Features
    levels: Sequence[Sequence[Level]]  # by category: the levels that training saw
    form: Form
    link: LinkName = "identity"
    classes: Classes | None = None

    @property
    def inputs(self) -> Features:
        """The features that scoring reads: neither the label nor the sample weight."""
        return Features(self.features.numbers, self.features.categories, "none")

    @property
    def has_additive_score(self) -> bool:
        """Whether the model has one score, which is a sum with a term for each feature."""
        return self.form.width == 1 and self.form.as_additive() is not None

    @property
    def is_linear(self) -> bool:
        """Whether the model is a linear regression: its prediction is its additive score."""
        return self.link == "identity" and self.has_additive_score

    @property
    def is_clustering(self) -> bool:
        """Whether its classes are cluster numbers, and not the values of a label."""
        return self.classes is not None and self.features.target == "none"

    @property
    def has_probabilities(self) -> bool:
        """Whether the model gives a probability for each class."""
        return self.classes is not None and self.link != "margin"

    @cached_property
    def packed_levels(self) -> list[Texts]:
        """`levels`, with each category's in one buffer."""
        return list(map(Texts.of, self.levels))

    def level_positions(self, category: int, levels: Sequence[Level]) -> Codes:
        """Return the position of each of these levels among the predictor's, or -1 if unseen."""
        wanted = Texts.of(levels)
        return self.packed_levels[category].places(wanted.packed, len(wanted))

    def scorer(self, levels: Sequence[Sequence[Level]] | None = None) -> RowScorer:
        """Return a function from rows to their scores, which any thread may call.

        The rows' codes are positions in `levels` if those are given, and else in the predictor's.
        """
        score = self.form.scorer()
        recode = self.recoder(self.levels if levels is None else levels)
        return lambda rows: score(recode(rows))

    def recoder(self, levels: Sequence[Sequence[Level]]) -> Callable[[FeatureTable], FeatureTable]:
        """Return a function that recodes rows from positions in `levels` to the predictor's."""
        if levels is self.levels or levels == self.levels:
            return lambda rows: rows
        return _recoder([self.level_positions(*pair) for pair in enumerate(levels)])

    def response(self, scores: Floats) -> Floats:
        """Return a regression's predictions, in the shape of the scores."""
        return np.exp(scores.clip(-EXP_LIMIT, EXP_LIMIT)) if self.link == "exp" else scores

    def probabilities(self, scores: Floats) -> Floats:
        """Return a classifier's probabilities, of shape (rows, classes)."""
        assert self.classes is not None
        if self.link == "softmax":
            return scipy.special.softmax(scores, axis=1)
        if scores.shape[1] > 1:
            return scores
        if self.link == "logistic":
            negative, positive = scipy.special.expit(-scores), scipy.special.expit(scores)
        else:
            negative, positive = 1 - scores, scores
        return np.hstack([negative, positive] if self.classes.positive else [positive, negative])

    def decide(self, scores: Floats) -> Ints:
        """Return the position of each row's predicted class among `classes`."""
        assert self.classes is not None
        if len(self.classes) != 2:
            return scores.argmax(axis=1)  # type: ignore[no-any-return]
        positive = self.classes.positive
        return np.where(self.evidence(scores) > self.cutoff, positive, 1 - positive)

    def evidence(self, scores: Floats) -> Floats:
        """Return the number that decides between two classes: the positive wins above `cutoff`.

        It is the positive class's log-odds, probability or margin, according to the link.
        """
        assert self.classes is not None
        if scores.shape[1] == 1:
            return scores[:, 0]
        positive, negative = scores[:, self.classes.positive], scores[:, 1 - self.classes.positive]
        return positive if self.link == "probability" else positive - negative

    @property
    def cutoff(self) -> float:
        """The threshold in the units of `evidence`.

        Deciding before any exp is taken lets NumPy and PostgreSQL break a tie in the same way.
        """
        assert self.classes is not None
        if self.link in ("logistic", "softmax"):
            return float(scipy.special.logit(self.classes.threshold))
        return self.classes.threshold if self.link == "probability" else 0.0

    def linear_weights(self) -> Weights:
        """Return the weights of a form that `linear` made, in the columns' own units.

        Each output in turn has its intercept, the numbers' slopes, and the levels' weights.
        """
        form = self.form.as_additive()
        assert form is not None
        numbers, *categories = form.terms
        constant, slopes = numbers.weights[0, 0], numbers.weights[0, 1:]
        intercepts = constant - numbers.centres[1:].astype(np.longdouble) @ slopes
        by_output = np.vstack([intercepts.astype(float), slopes]).T.tolist()
        names = [INTERCEPT, *(feature.name for feature in self.features.numbers[1:])]
        columns = [feature.column for feature in self.features.categories]
        runs: list[Iterable[Weight]] = []
        for output, values in enumerate(by_output):
            runs.append(map(Weight, names, repeat(None), values))
            level_weights = (terms.weights[:, 0, output] for terms in categories)
            runs += map(Weights.of_feature, columns, self.packed_levels, level_weights)
        return Weights.of(*runs)

    def record(self, **fields: Any) -> Record:
        """Return a record of these fields, with the predictor among its parameters and arrays."""
        from joinfit.engine.scoring.storage import encode  # which imports this module

        record = Record(**fields)
        parameters, arrays = encode(self, Weights.of(record.weights))
        return replace(
            record, parameters=record.parameters | parameters, arrays=record.arrays | arrays
        )


def _recoder(new_codes: list[Codes]) -> Callable[[FeatureTable], FeatureTable]:
    """Return a function that replaces each code c of a category by `new_codes[category][c]`.

    A dimension table is recoded once, so chunks that shared it still share it afterwards.
    """
    recoded: dict[FeatureTable, FeatureTable] = {}
    lock = threading.RLock()

    def recode_once(table: FeatureTable) -> FeatureTable:
        with lock:
            if table not in recoded:
                recoded[table] = recode(table)
            return recoded[table]

    def recode(table: FeatureTable) -> FeatureTable:
        codes = np.empty_like(table.codes)
        for column, category in enumerate(table.categories):
            codes[:, column] = new_codes[category].take(table.codes[:, column])
        links = tuple(Link(recode_once(dimension), rows) for dimension, rows in table.links)
        return replace(table, codes=codes, links=links)

    return recode
