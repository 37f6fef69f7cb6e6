"""A predictor as a record's parameters and arrays.

A record may come from a file or from another role, so what is read is forced to its type, and
every index is checked before a kernel follows it.
"""

import json
from dataclasses import fields
from math import prod
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.record import Record
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.scoring.forest import LEAF, Forest
from joinfit.engine.scoring.polynomial import Polynomial, Terms, linear
from joinfit.engine.scoring.predictor import Level, LinkName, Predictor
from joinfit.errors import RegistryError, TrainingError
from joinfit.planner.features import Features

Arrays = dict[str, NDArray[Any]]

_PREFIX = "predictor."
_FOREST_TYPES = {field.name: "i4" for field in fields(Forest)} | {
    "base": "f8",
    "threshold": "f8",
    "default_left": "?",
    "starts": "i8",
    "values": "f8",
}


def encode(predictor: Predictor) -> tuple[dict[str, Any], Arrays]:
    form = predictor.form
    if isinstance(form, Forest):
        shape: dict[str, Any] = {"form": "forest"}
        arrays = {name: np.asarray(getattr(form, name), to) for name, to in _FOREST_TYPES.items()}
        sound = [form.base, form.values[form.feature == LEAF]]
    else:
        shape, arrays = _flat(form)
        sound = [arrays["reals"]]
    if not all(np.isfinite(array).all() for array in sound):
        raise TrainingError("the fit gave NaN or infinity: rescale the columns, or raise l2_reg")
    # A million levels would slow every look at the parameters.
    arrays["levels"] = np.frombuffer(json.dumps(predictor.levels).encode(), np.uint8)
    classes = predictor.classes and {
        "names": list(predictor.classes.names),
        "positive": int(predictor.classes.positive),
        "threshold": float(predictor.classes.threshold),
    }
    parameters = {
        "features": predictor.features.stored(),
        "predictor": shape | {"link": predictor.link, "classes": classes},
    }
    return parameters, {_PREFIX + name: array for name, array in arrays.items()}


def has_predictor(record: Record) -> bool:
    return "predictor" in record.parameters or record.model_type == "linear_reg"


def decode(record: Record) -> Predictor:
    try:
        return _decode(record)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        raise RegistryError(
            f"model {record.name!r} is damaged, or was made by a newer joinfit"
        ) from None


def _decode(record: Record) -> Predictor:
    features = Features.of(record.parameters["features"])
    numbers, categories = features.numbers, features.categories
    for feature in (*features.read, *features.coded):
        _require(
            type(feature.column) is str and {type(feature.element), type(feature.length)} == {int}
        )
    if "predictor" not in record.parameters:
        return _from_weights(record, features)
    shape = record.parameters["predictor"]
    arrays = {name.removeprefix(_PREFIX): array for name, array in record.arrays.items()}
    levels = json.loads(arrays["levels"].tobytes())
    _require(len(levels) == len(categories))
    _require(all({*map(type, own)} <= {str, type(None)} for own in levels))
    _require(shape["form"] in ("forest", "polynomial"))
    read = _forest if shape["form"] == "forest" else _polynomial
    form = read(shape, arrays, len(numbers), np.array([len(own) for own in levels], np.int64))
    _require(shape["link"] in get_args(LinkName))
    if classes := shape["classes"]:
        names = tuple(map(str, classes["names"]))
        classes = Classes(names, int(classes["positive"]), float(classes["threshold"]))
        _require(len(names) == max(form.width, 2) and 0 <= classes.positive < len(names))
    return Predictor(features, levels, form, shape["link"], classes)


def _flat(polynomial: Polynomial) -> tuple[dict[str, Any], Arrays]:
    """All the terms in two arrays, since the registry reads each array by itself."""
    shapes, integers, reals = [], [np.zeros(0)], [polynomial.fills]
    for terms in polynomial.terms:
        degree = max(map(len, terms.monomials), default=0)
        padded = [factor for m in terms.monomials for factor in (*m, *[0] * (degree - len(m)))]
        integers += [terms.cells.ravel(), np.array(padded)]
        reals += [terms.centres, terms.weights.ravel()]
        shapes.append(
            {
                "categories": list(map(int, terms.categories)),
                "weights": list(terms.weights.shape),
                "degree": degree,
                "first": int(terms.first),
            }
        )
    shape = {"outputs": int(polynomial.outputs), "squared": polynomial.squared, "terms": shapes}
    return {"form": "polynomial", **shape}, {
        "integers": np.concatenate(integers).astype(np.int32),
        "reals": np.concatenate(reals).astype(np.float64, copy=False),
    }


def _polynomial(
    shape: dict[str, Any], arrays: Arrays, slots: int, levels: NDArray[np.int64]
) -> Polynomial:
    rest = {"integers": arrays["integers"].astype("i4"), "reals": arrays["reals"].astype("f8")}
    _require(np.isfinite(rest["reals"]).all())

    def take(name: str, *sizes: int) -> NDArray[Any]:
        taken, rest[name] = np.split(rest[name], [prod(sizes)])
        return taken.reshape(sizes)

    fills, outputs, terms = take("reals", slots), int(shape["outputs"]), []
    for own in shape["terms"]:
        categories, first = tuple(map(int, own["categories"])), int(own["first"])
        count, monomials, width = map(int, own["weights"])
        cells = take("integers", count, len(categories))
        factors = take("integers", monomials, int(own["degree"]))
        _require(_within(np.array(categories), len(levels)) and 0 <= first <= outputs - width)
        _require(_within(cells, levels[list(categories)]) and _within(factors + slots, 2 * slots))
        unpadded = tuple(tuple(filter(None, monomial)) for monomial in factors.tolist())
        centres, weights = take("reals", slots), take("reals", count, monomials, width)
        terms.append(Terms(categories, cells, unpadded, weights, centres, first))
    return Polynomial(fills, tuple(terms), outputs, bool(shape["squared"]))


def _forest(_: dict[str, Any], arrays: Arrays, slots: int, levels: NDArray[np.int64]) -> Forest:
    forest = Forest(**{name: arrays[name].astype(to) for name, to in _FOREST_TYPES.items()})
    nodes, width = forest.values.shape
    by_node = forest.feature, forest.threshold, forest.left, forest.right, forest.default_left
    _require(all(array.shape == (nodes,) for array in (*by_node, forest.starts[1:])))
    _require(forest.first.shape == forest.roots.shape and _within(forest.roots, nodes))
    _require(_within(forest.first, forest.width - width + 1))
    _require(_within(forest.feature + len(levels), slots + len(levels)))
    splits = np.flatnonzero(forest.feature != LEAF)
    for children in (forest.left[splits], forest.right[splits]):
        _require(_within(children - splits - 1, nodes - splits - 1))
    parents = np.bincount(np.concatenate([forest.roots, forest.left[splits], forest.right[splits]]))
    _require(parents.max(initial=0) <= 1)
    _require(forest.starts[0] == 0 and forest.starts[-1] == len(forest.members))
    limits = np.append(levels, 0).take(np.where(forest.feature < 0, ~forest.feature, -1))
    _require(_within(forest.members, limits.repeat(np.diff(forest.starts))))
    return forest


def _from_weights(record: Record, features: Features) -> Predictor:
    """The first linear_reg records have only weights: the intercept, the numbers, the levels."""
    slots = len(features.numbers)
    known: dict[str, dict[Level, float]] = {f.column: {} for f in features.categories}
    for column, level, weight in record.weights[slots:]:
        known[column][level] = weight
    weights = np.array([[row.weight] for row in record.weights[:slots]])
    form = linear(
        np.array([0, *record.parameters["means"]], float),
        np.zeros(slots),
        weights[0],
        weights,
        [np.array(list(own.values())).reshape(-1, 1) for own in known.values()],
    )
    return Predictor(features, [list(own) for own in known.values()], form)


def _within(indices: NDArray[Any], limit: Any) -> bool:
    return bool(((indices >= 0) & (indices < limit)).all())


def _require(condition: object) -> None:
    if not condition:
        raise ValueError
