"""What a fitted table model is, whatever fitted it: plain data, and never SQL."""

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
from joinfit.engine.scoring.forms.forest import descent
from joinfit.engine.scoring.forms.forest.form import Forest
from joinfit.engine.scoring.forms.polynomial import shares
from joinfit.engine.scoring.forms.polynomial.form import Polynomial
from joinfit.engine.texts import Texts
from joinfit.planner.features.roles import Features

INTERCEPT = "(intercept)"
# exp is taken of no more than this, in either sign. PostgreSQL raises an error on an overflow, and
# on an underflow too.
EXP_LIMIT = 700

# What the scores are. A classifier with a single score has it for its positive class.
LinkName = Literal[
    "identity",  # the prediction
    "exp",  # its logarithm
    "logistic",  # the log-odds
    "softmax",  # the logarithms of the probabilities, but for a constant
    "probability",  # the probabilities
    "margin",  # the highest wins, or a single one that is above 0; there are no probabilities
]
Level = str | None


@dataclass(frozen=True, eq=False)
class Predictor:
    features: Features
    levels: Sequence[Sequence[Level]]  # of each category
    form: Polynomial | Forest
    link: LinkName = "identity"
    classes: Classes | None = None

    @property
    def inputs(self) -> Features:
        """What scoring reads: no label and no weight."""
        return Features(self.features.numbers, self.features.categories, "none")

    @property
    def is_linear(self) -> bool:
        """Whether it predicts a sum of shares, each of one feature."""
        return self.link == "identity" and self.form.additive

    @property
    def is_clustering(self) -> bool:
        """Whether its classes are cluster numbers, and not the values of a label."""
        return self.classes is not None and self.features.target == "none"

    @property
    def has_probabilities(self) -> bool:
        """Whether it gives a probability for each class."""
        return self.classes is not None and self.link != "margin"

    def scorer(
        self, levels: Sequence[Sequence[Level]] | None = None
    ) -> Callable[[FeatureTable], Floats]:
        """A function from rows to their scores, a column for each, that any thread may call.

        Rows' codes are places in `levels`, if those are given, and otherwise in its own.
        """
        form = self.form
        score = shares.scorer(form) if isinstance(form, Polynomial) else descent.scorer(form)
        recode = self.recoder(self.levels if levels is None else levels)
        return lambda rows: score(recode(rows))

    def recoder(self, levels: Sequence[Sequence[Level]]) -> Callable[[FeatureTable], FeatureTable]:
        """From rows whose codes are places in `levels`, to rows whose codes are its own."""
        if levels is self.levels or levels == self.levels:
            return lambda rows: rows
        return _recoder([self.places(category, own) for category, own in enumerate(levels)])

    def places(self, category: int, levels: Sequence[Level]) -> Codes:
        """Of some levels among its own. An unseen one's is -1."""
        asked = Texts.of(levels)
        return self._texts[category].places(asked.packed, len(asked))

    def response(self, scores: Floats) -> Floats:
        """A regression's predictions."""
        return np.exp(scores.clip(-EXP_LIMIT, EXP_LIMIT)) if self.link == "exp" else scores

    def probabilities(self, scores: Floats) -> Floats:
        """A column for each class."""
        assert self.classes is not None
        if self.link == "softmax":
            return scipy.special.softmax(scores, axis=1)
        if scores.shape[1] > 1:
            return scores
        pair = [1 - scores, scores]
        if self.link == "logistic":
            pair = [scipy.special.expit(-scores), scipy.special.expit(scores)]
        return np.hstack(pair[:: 1 if self.classes.positive else -1])

    def decide(self, scores: Floats) -> Ints:
        """The places of the predicted classes."""
        assert self.classes is not None
        if len(self.classes) != 2:
            return scores.argmax(axis=1)  # type: ignore[no-any-return]
        positive = self.classes.positive
        return np.where(self.evidence(scores) > self.cut, positive, 1 - positive)

    def evidence(self, scores: Floats) -> Floats:
        """Of two classes: what is held against `cut`. It rises with the positive's probability."""
        assert self.classes is not None
        if scores.shape[1] == 1:
            return scores[:, 0]
        own, other = scores[:, self.classes.positive], scores[:, 1 - self.classes.positive]
        return own if self.link == "probability" else own - other

    @property
    def cut(self) -> float:
        """The threshold in the units of `evidence`, so that no exp rounds a tie two ways."""
        assert self.classes is not None
        if self.link in ("logistic", "softmax"):
            return float(scipy.special.logit(self.classes.threshold))
        return self.classes.threshold if self.link == "probability" else 0.0

    def linear_weights(self) -> Weights:
        """Of a form that `linear` made, in the columns' own units: a run for each output."""
        assert isinstance(self.form, Polynomial)
        numbers, *categories = self.form.terms
        constant, slopes = numbers.weights[0, 0], numbers.weights[0, 1:]
        intercepts = constant - numbers.centres[1:].astype(np.longdouble) @ slopes
        names = [INTERCEPT, *(feature.name for feature in self.features.numbers[1:])]
        runs: list[Iterable[Weight]] = []
        for output, own in enumerate(np.vstack([intercepts.astype(float), slopes]).T.tolist()):
            runs.append(map(Weight, names, repeat(None), own))
            columns = (feature.column for feature in self.features.categories)
            by_level = (terms.weights[:, 0, output] for terms in categories)
            runs += map(Weights.of_feature, columns, self._texts, by_level)
        return Weights.of(*runs)

    def record(self, **fields: Any) -> Record:
        """A record of these fields, with the predictor among its parameters and arrays."""
        from joinfit.engine.scoring.storage import encode

        record = Record(**fields)
        parameters, arrays = encode(self, Weights.of(record.weights))
        return replace(
            record, parameters=record.parameters | parameters, arrays=record.arrays | arrays
        )

    @cached_property
    def _texts(self) -> list[Texts]:
        return list(map(Texts.of, self.levels))


def flat(numbers: Floats, codes: Codes) -> FeatureTable:
    """Rows with all their features their own. Each argument has a row for each feature."""
    slots, categories = tuple(range(1, len(numbers) + 1)), tuple(range(len(codes)))
    return FeatureTable(numbers.shape[1], slots, numbers.T.copy(), categories, codes.T.copy())


def _recoder(places: list[Codes]) -> Callable[[FeatureTable], FeatureTable]:
    """Gives rows other codes. Relations that rows share are still shared afterwards."""
    kept: dict[FeatureTable, FeatureTable] = {}
    lock = threading.RLock()

    def shared(relation: FeatureTable) -> FeatureTable:
        with lock:
            if relation not in kept:
                kept[relation] = recode(relation)
            return kept[relation]

    def recode(relation: FeatureTable) -> FeatureTable:
        codes = np.empty_like(relation.codes)
        for column, category in enumerate(relation.categories):
            codes[:, column] = places[category].take(relation.codes[:, column])
        links = tuple(Link(shared(below), rows) for below, rows in relation.links)
        return replace(relation, codes=codes, links=links)

    return recode
