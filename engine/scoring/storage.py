"""A predictor as a record's parameters and arrays.

Levels, and their numbers, that are also a run of the record's weights are kept only there.

A record may come from a file or from another role, so what is read is forced to its type, and
every index is checked before a kernel follows it.
"""

from collections.abc import Sequence
from dataclasses import fields
from itertools import groupby
from math import prod
from operator import attrgetter
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.record import Record, Weights
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.scoring.forms.forest.form import LEAF, Forest
from joinfit.engine.scoring.forms.polynomial.form import Polynomial, Terms
from joinfit.engine.scoring.predictor import LinkName, Predictor
from joinfit.engine.texts import Texts
from joinfit.errors import RegistryError, TrainingError
from joinfit.planner.features.roles import Features, LabelKind

Arrays = dict[str, NDArray[Any]]
Listed = Sequence[Floats | None]  # of each category: its levels' values among the weights

_PREFIX = "predictor."
_KINDS = ("number", "boolean", "instant", "duration", "array", "text")
_FOREST_TYPES = {field.name: "i4" for field in fields(Forest)} | {
    "base": "f8",
    "threshold": "f8",
    "default_left": "?",
    "starts": "i8",
    "values": "f8",
}


def encode(predictor: Predictor, weights: Weights) -> tuple[dict[str, Any], Arrays]:
    form, levels = predictor.form, list(map(Texts.of, predictor.levels))
    spans = list(map(weights.span_of, levels))
    if isinstance(form, Forest):
        shape: dict[str, Any] = {"form": "forest"}
        arrays = {name: np.asarray(getattr(form, name), to) for name, to in _FOREST_TYPES.items()}
        sound = [form.base, form.values[form.feature == LEAF]]
    else:
        shape, arrays = _flat(form, [span and weights.values[slice(*span)] for span in spans])
        sound = [arrays["reals"], *(terms.weights for terms in form.terms)]
    if not all(np.isfinite(array).all() for array in sound):
        raise TrainingError("the fit gave NaN or infinity: rescale the columns, or raise l2_reg")
    shape["levels"] = [
        [span and span[0], len(own)] for span, own in zip(spans, levels, strict=True)
    ]
    unlisted = [own for span, own in zip(spans, levels, strict=True) if not span]
    arrays["texts"] = Texts.joined(unlisted).packed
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
    return "predictor" in record.parameters


def decode(record: Record) -> Predictor:
    try:
        return _decode(record)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        raise RegistryError(
            f"model {record.name!r} is damaged, or was made by a newer joinfit"
        ) from None


def _decode(record: Record) -> Predictor:
    features = Features.of(record.parameters["features"])
    numbers, categories = features.numbers, features.categories
    _check_features(features)
    shape = record.parameters["predictor"]
    arrays = {name.removeprefix(_PREFIX): array for name, array in record.arrays.items()}
    levels, listed = _levels(shape, arrays, Weights.of(record.weights))
    _require(len(levels) == len(categories))
    _require(shape["form"] in ("forest", "polynomial"))
    slots, sizes = len(numbers), np.array(list(map(len, levels)), np.int64)
    form = (
        _forest(arrays, slots, sizes)
        if shape["form"] == "forest"
        else _polynomial(shape, arrays, slots, sizes, listed)
    )
    _require(shape["link"] in get_args(LinkName))
    classes = None
    if (stored := shape["classes"]) is not None:
        names = tuple(map(str, stored["names"]))
        classes = Classes(names, int(stored["positive"]), float(stored["threshold"]))
        if features.target == "none":
            _require(classes == Classes.numbered(form.width) and shape["link"] == "margin")
        else:
            _require(len(names) == max(form.width, 2) and 0 <= classes.positive < len(names))
        _require(len(set(names)) == len(names) and 0 <= classes.threshold <= 1)
    else:
        outputs = record.parameters.get("outputs", ["prediction"])
        _require(isinstance(outputs, list) and len(set(map(str, outputs))) == form.width)
        _require(len(outputs) == form.width and shape["link"] in ("identity", "exp"))
    if runs := record.parameters.get("weight_runs"):
        _require(all(type(count) is int and count >= 0 for _, count in runs))
        _require(sum(count for _, count in runs) == len(record.weights))
    return Predictor(features, levels, form, shape["link"], classes)


def _check_features(features: Features) -> None:
    _require(features.numbers and features.target in get_args(LabelKind))
    for feature in (*features.read, *features.coded):
        _require(type(feature.column) is type(feature.type_name) is str and feature.kind in _KINDS)
        _require(type(feature.element) is type(feature.length) is int)
        _require(type(feature.settings) is dict)
    label, *numbers = features.read
    _require(not any(feature.element or feature.length for feature in (label, *features.coded)))
    # An array's elements are all there, side by side and in order.
    for (_, kind, length), run in groupby(numbers, attrgetter("column", "kind", "length")):
        elements = [feature.element for feature in run]
        if kind == "array":
            _require(length == len(elements) and elements == list(range(1, length + 1)))
        else:
            _require(not length and not any(elements))


def _levels(shape: dict[str, Any], arrays: Arrays, weights: Weights) -> tuple[list[Texts], Listed]:
    texts, done = Texts.checked([arrays["texts"].tobytes()]), 0
    levels, listed = [], list[Floats | None]()
    for start, count in shape["levels"]:
        if start is None:
            levels.append(texts[done : done + count])
            listed.append(None)
            done += count
        else:
            levels.append(weights.categories[start : start + count])
            listed.append(weights.values[start : start + count])
        _require(len(levels[-1]) == count)
    return levels, listed


def _is_listed(terms: Terms, listed: Listed) -> bool:
    """Whether they are just a weight for each level in turn, which the record's weights have."""
    values = listed[terms.categories[0]] if len(terms.categories) == 1 else None
    return (
        values is not None
        and np.array_equal(terms.weights, values[:, None, None])
        and np.array_equal(terms.cells[:, 0], np.arange(len(values)))
    )


def _flat(polynomial: Polynomial, listed: Listed) -> tuple[dict[str, Any], Arrays]:
    """All the terms in two arrays, since the registry reads each array by itself."""
    shapes, integers, reals = [], [np.zeros(0)], [polynomial.fills]
    for terms in polynomial.terms:
        degree = max(map(len, terms.monomials), default=0)
        padded = [factor for m in terms.monomials for factor in (*m, *[0] * (degree - len(m)))]
        own = slice(0 if (is_listed := _is_listed(terms, listed)) else None)
        integers += [terms.cells[own].ravel(), np.array(padded)]
        reals += [terms.centres, terms.weights[own].ravel()]
        shapes.append(
            {
                "categories": list(map(int, terms.categories)),
                "weights": list(terms.weights.shape),
                "degree": degree,
                "first": int(terms.first),
                "listed": is_listed,
            }
        )
    shape = {"outputs": int(polynomial.outputs), "squared": polynomial.squared, "terms": shapes}
    return {"form": "polynomial", **shape}, {
        "integers": np.concatenate(integers).astype(np.int32),
        "reals": np.concatenate(reals).astype(np.float64, copy=False),
    }


def _polynomial(
    shape: dict[str, Any], arrays: Arrays, slots: int, levels: Ints, listed: Listed
) -> Polynomial:
    rest = {"integers": arrays["integers"].astype("i4"), "reals": arrays["reals"].astype("f8")}
    _require(np.isfinite(rest["reals"]).all())

    def take(name: str, *sizes: int) -> NDArray[Any]:
        taken, rest[name] = np.split(rest[name], [prod(sizes)])
        return taken.reshape(sizes)

    fills, outputs, terms = take("reals", slots), int(shape["outputs"]), []
    # A size that no array has to back could ask for any amount of memory.
    _require(1 <= outputs <= arrays["reals"].size)
    listed_cells = sum(int(own["weights"][0]) for own in shape["terms"] if own.get("listed"))
    _require(listed_cells <= 2 * outputs * int(levels.sum()))
    for own in shape["terms"]:
        categories, first = tuple(map(int, own["categories"])), int(own["first"])
        count, monomials, width = map(int, own["weights"])
        _require(count >= 0 and monomials >= 0 and width >= 1)
        _require((categories or count == 1) and (int(own["degree"]) > 0 or monomials <= 1))
        is_listed = own.get("listed", False)
        cells = take("integers", 0 if is_listed else count, len(categories))
        factors = take("integers", monomials, int(own["degree"]))
        _require(_within(np.array(categories), len(levels)) and 0 <= first <= outputs - width)
        _require(_within(cells, levels[list(categories)]) and _within(factors + slots, 2 * slots))
        unpadded = tuple(tuple(filter(None, monomial)) for monomial in factors.tolist())
        centres, weights = take("reals", slots), take("reals", len(cells), monomials, width)
        if is_listed:
            [values] = (listed[category] for category in categories)
            _require(values is not None and (count, monomials, width) == (len(values), 1, 1))
            cells, weights = (
                np.arange(count, dtype="i4")[:, None],
                np.asarray(values)[:, None, None],
            )
        terms.append(Terms(categories, cells, unpadded, weights, centres, first))
    return Polynomial(fills, tuple(terms), outputs, bool(shape["squared"]))


def _forest(arrays: Arrays, slots: int, levels: Ints) -> Forest:
    forest = Forest(**{name: arrays[name].astype(to) for name, to in _FOREST_TYPES.items()})
    nodes, width = forest.values.shape
    _require(width >= 1 and forest.base.ndim == forest.roots.ndim == forest.members.ndim == 1)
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


def _within(indices: NDArray[Any], limit: Any) -> bool:
    return bool(((indices >= 0) & (indices < limit)).all())


def _require(condition: object) -> None:
    if not condition:
        raise ValueError
