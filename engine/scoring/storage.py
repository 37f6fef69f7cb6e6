"""Turn a predictor into a record's parameters and arrays, and back.

A *record* is a trained model as the registry stores it. A *form* is the predictor's polynomial or
forest.

A category may have millions of levels. If the record's weights list just those levels, as a linear
model's do, the predictor refers to that run of weights and stores no second copy.

A record may come from a file or from another role, so nothing in it is trusted. This module checks
the features, levels and classes, and each form checks its own arrays.
"""

from itertools import groupby
from operator import attrgetter
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.record import Record, Weights
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.scoring.forms.forest.form import Forest
from joinfit.engine.scoring.forms.polynomial.form import Polynomial
from joinfit.engine.scoring.forms.protocol import Form, RecordContext, StoredForm
from joinfit.engine.scoring.forms.validation import require
from joinfit.engine.scoring.predictor import LinkName, Predictor
from joinfit.engine.texts import Texts
from joinfit.errors import RegistryError, TrainingError
from joinfit.planner.features.roles import Features, LabelKind

FORMS: tuple[type[Form], ...] = (Polynomial, Forest)

_ARRAY_PREFIX = "predictor."
_FEATURE_KINDS = ("number", "boolean", "instant", "duration", "array", "text")


def has_predictor(record: Record) -> bool:
    """Return whether the record is of a table model. A graph model has no predictor."""
    return "predictor" in record.parameters


def encode(
    predictor: Predictor, weights: Weights
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return the parameters and arrays that hold the predictor, in a record with these weights."""
    form, classes = predictor.form, predictor.classes
    if not form.is_finite():
        raise TrainingError("the fit gave NaN or infinity: rescale the columns, or raise l2_reg")

    # Each category's levels are a start and a count among the weights, or else are next in `texts`.
    locations: list[list[int | None]] = []
    level_weights: list[Floats | None] = []
    other_levels = []
    for levels in predictor.packed_levels:
        if span := weights.span_of(levels):
            locations.append([span[0], len(levels)])
            level_weights.append(weights.values[slice(*span)])
        else:
            locations.append([None, len(levels)])
            level_weights.append(None)
            other_levels.append(levels)

    stored = form.encode(_context(predictor.features, predictor.packed_levels, level_weights))
    parameters = {
        "form": form.name,
        **stored.parameters,
        "levels": locations,
        "link": predictor.link,
        "classes": None if classes is None else _encode_classes(classes),
    }
    arrays = stored.arrays | {"texts": Texts.joined(other_levels).packed}
    return (
        {"features": predictor.features.stored(), "predictor": parameters},
        {_ARRAY_PREFIX + name: array for name, array in arrays.items()},
    )


def decode(record: Record) -> Predictor:
    """Return a record's predictor, or raise RegistryError if anything in it is out of place."""
    try:
        return _decode(record)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        raise RegistryError(
            f"model {record.name!r} is damaged, or was made by a newer joinfit"
        ) from None


def _decode(record: Record) -> Predictor:
    features = Features.of(record.parameters["features"])
    _check_features(features)
    parameters = record.parameters["predictor"]
    arrays = {name.removeprefix(_ARRAY_PREFIX): array for name, array in record.arrays.items()}
    levels, level_weights = _decode_levels(
        parameters["levels"], arrays["texts"], Weights.of(record.weights)
    )
    require(len(levels) == len(features.categories))

    form_type = {form.name: form for form in FORMS}[parameters["form"]]
    context = _context(features, levels, level_weights)
    form = form_type.decode(StoredForm(parameters, arrays), context)
    classes = None if parameters["classes"] is None else _decode_classes(parameters["classes"])
    predictor = Predictor(features, levels, form, parameters["link"], classes)
    _check_outputs(predictor, record)
    return predictor


def _context(
    features: Features, levels: list[Texts], level_weights: list[Floats | None]
) -> RecordContext:
    level_counts = np.array(list(map(len, levels)), np.int64)
    return RecordContext(len(features.numbers), level_counts, level_weights)


def _encode_classes(classes: Classes) -> dict[str, Any]:
    return {
        "names": list(classes.names),
        "positive": int(classes.positive),
        "threshold": float(classes.threshold),
    }


def _decode_classes(stored: dict[str, Any]) -> Classes:
    names = tuple(map(str, stored["names"]))
    classes = Classes(names, int(stored["positive"]), float(stored["threshold"]))
    require(len(set(names)) == len(names))
    require(0 <= classes.positive < len(names) and 0 <= classes.threshold <= 1)
    return classes


def _decode_levels(
    locations: list[Any], packed: NDArray[Any], weights: Weights
) -> tuple[list[Texts], list[Floats | None]]:
    """Return each category's levels, and their weights if they are listed among the record's."""
    texts, texts_read = Texts.checked([packed.tobytes()]), 0
    levels: list[Texts] = []
    level_weights: list[Floats | None] = []
    for start, count in locations:
        if start is None:
            levels.append(texts[texts_read : texts_read + count])
            level_weights.append(None)
            texts_read += count
        else:
            levels.append(weights.categories[start : start + count])
            level_weights.append(weights.values[start : start + count])
        require(len(levels[-1]) == count)
    return levels, level_weights


def _check_features(features: Features) -> None:
    require(features.numbers and features.target in get_args(LabelKind))
    for feature in (*features.read, *features.coded):
        require(type(feature.column) is type(feature.type_name) is str)
        require(type(feature.element) is type(feature.length) is int)
        require(feature.kind in _FEATURE_KINDS and type(feature.settings) is dict)
    label, *numbers = features.read
    require(not any(feature.element or feature.length for feature in (label, *features.coded)))
    # An array's elements are all there, side by side and in order.
    for (_, kind, length), run in groupby(numbers, attrgetter("column", "kind", "length")):
        elements = [feature.element for feature in run]
        if kind == "array":
            require(length == len(elements) and elements == list(range(1, length + 1)))
        else:
            require(not length and not any(elements))


def _check_outputs(predictor: Predictor, record: Record) -> None:
    """Require the link, the classes and the outputs' names to suit the form's scores."""
    width, link = predictor.form.width, predictor.link
    require(link in get_args(LinkName))
    if predictor.classes is None:
        names = record.parameters.get("outputs", ["prediction"])
        require(isinstance(names, list) and len(names) == len(set(map(str, names))) == width)
        require(link in ("identity", "exp"))
    elif predictor.is_clustering:
        require(predictor.classes == Classes.numbered(width) and link == "margin")
    else:
        require(len(predictor.classes) == max(width, 2))
    if runs := record.parameters.get("weight_runs"):
        require(all(type(count) is int and count >= 0 for _, count in runs))
        require(sum(count for _, count in runs) == len(record.weights))
