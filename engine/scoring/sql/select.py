"""A predictor as one SELECT, which needs nothing of joinfit's to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from joinfit.engine.scoring.forms.forest import sql as forest
from joinfit.engine.scoring.forms.forest.form import Forest
from joinfit.engine.scoring.forms.polynomial import sql as polynomial
from joinfit.engine.scoring.predictor import EXP_LIMIT, Predictor
from joinfit.engine.scoring.sql.expressions import constant, total
from joinfit.engine.scoring.sql.layers import Inputs, Layers, over
from joinfit.errors import OptionError
from joinfit.planner.features.roles import Features
from joinfit.planner.features.values import INTEGERS, NUMBERS, TIMES
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier, literal
from joinfit.sql.statement import Binary

# A model up to this size is written out in full, which runs ten times as fast as a loop. But JIT,
# which one SELECT cannot turn off, takes about 2 ms over each unit, and the planner some memory.
_WRITTEN_WITH_JIT, _WRITTEN_WITHOUT_JIT = 8000, 100_000
_SHORT = 600  # JIT repays its time on a model up to this size
_LONGEST_NAME = 63  # bytes
_NAMED_BY_VALUE = (*NUMBERS, *TIMES, "bool", "bytea")  # others are named by their text
_USUAL_TYPES = {
    "number": "numeric",
    "boolean": "bool",
    "instant": "timestamp",
    "duration": "interval",
    "array": "_float8",
    "text": "varchar",
}


@dataclass(frozen=True)
class Select:
    sql: str
    columns: list[str]
    reals: list[str]  # those that hold predicted numbers
    short: bool
    parameters: Sequence[Binary]


def select(
    predictor: Predictor,
    source: str,
    columns: Sequence[Column],
    ids: Sequence[str],
    outputs: Sequence[str],
    *,
    jit: bool,
    extras: Mapping[str, str] | None = None,
    parameterised: bool = False,
) -> Select:
    """The ids, then a regression's `outputs` or a classifier's columns, and then `extras`.

    `source` is a relation or a sub-select, with these `columns`.
    """
    layers = over(source, columns, predictor, ids)
    parameters: list[Binary] = []
    inputs = Inputs(predictor, columns, parameters if parameterised else None)
    scores = scored(predictor, inputs, layers, jit=jit)
    if predictor.classes is not None:
        results = _class_columns(predictor, layers, scores)
    else:
        scores = [_exp(score) if predictor.link == "exp" else score for score in scores]
        results = dict(zip(outputs, scores, strict=True))
    reals = list(results)[predictor.classes is not None :]
    results |= extras or {}
    if clash := results.keys() & ids:
        raise OptionError(f'the id column "{clash.pop()}" has the name of a result: rename it')
    items = dict(zip(ids, layers.ids, strict=True)) | results
    sql = layers.select({identifier(name): item for name, item in items.items()})
    return Select(sql, list(items), reals, _size(predictor) <= _SHORT, parameters)


def scored(predictor: Predictor, inputs: Inputs, layers: Layers, *, jit: bool) -> list[str]:
    """An expression for each score, over the layers that this adds."""
    written = _size(predictor) <= (_WRITTEN_WITH_JIT if jit else _WRITTEN_WITHOUT_JIT)
    if isinstance(predictor.form, Forest):
        return forest.scores(predictor, inputs, layers, written, jit)
    return polynomial.scores(predictor.form, inputs, layers, written)


def trained_columns(features: Features) -> list[Column]:
    """What is known of the features' types, for a SELECT that is written without a query."""
    columns = []
    for feature in features.numbers[1:]:
        name = feature.type_name or _USUAL_TYPES[feature.kind]
        name = "numeric" if name in NUMBERS else name  # which is read in a way that suits them all
        columns.append(Column(feature.column, 0, name, name, "A" if name[0] == "_" else "U", 0, 0))
    for feature in features.categories:
        name = feature.type_name or _USUAL_TYPES[feature.kind]
        # This name is written into the SQL, so it must be one of ours, and not the record's.
        name = "int8" if name in INTEGERS else name if name in _NAMED_BY_VALUE else "varchar"
        columns.append(Column(feature.column, 0, name, name, "U", 0, 0))
    return columns


def classified(
    predictor: Predictor, layers: Layers, scores: list[str], values: Sequence[str]
) -> tuple[str, list[str], str | None]:
    """The predicted class's value, each class's probability, and of two classes the evidence."""
    classes, link, evidence = predictor.classes, predictor.link, None
    assert classes is not None
    scores = layers.add({f"s{k}": sql for k, sql in enumerate(scores)})
    if len(classes) == 2:
        own, other = classes.positive, 1 - classes.positive
        evidence = scores[0] if len(scores) == 1 else scores[own]
        if len(scores) == 2 and link != "probability":
            evidence = f"({evidence} - {scores[other]})"
        above = f"{evidence} > {constant(predictor.cut)}"
        prediction = f"CASE WHEN {above} THEN {values[own]} ELSE {values[other]} END"
        if link != "probability":
            chances = [f"1 / (1 + {_exp(sign + evidence)})" for sign in ("", "-")]
        else:
            chances = [f"1 - {evidence}" if len(scores) == 1 else scores[other], evidence]
        chances = chances[:: 1 if own else -1]
    else:
        best = f"greatest({', '.join(scores)})"
        arms = (f"WHEN {score} THEN {value}" for score, value in zip(scores, values, strict=True))
        prediction, chances = f"CASE {best} {' '.join(arms)} END", scores
        if link == "softmax":
            layers.add({"class": prediction, "best": best} | {s: s for s in scores})
            layers.add({"class": "class"} | {s: _exp(f"{s} - best") for s in scores})
            layers.add({"class": "class", "total": total(scores)} | {s: s for s in scores})
            prediction, chances = "class", [f"{score} / total" for score in scores]
    return prediction, chances, evidence


def _class_columns(predictor: Predictor, layers: Layers, scores: list[str]) -> dict[str, str]:
    classes = predictor.classes
    assert classes is not None
    kind = classes.sql_type(predictor.features.numbers[0])
    values = [f"{literal(name)}::{kind}" for name in classes.names]
    prediction, chances, _ = classified(predictor, layers, scores, values)
    if predictor.link == "margin":
        return {"prediction": prediction}
    names = [f"probability_{name}" for name in classes.names]
    if any(len(name.encode()) > _LONGEST_NAME for name in names):
        names = [f"probability_{k + 1}" for k in range(len(names))]
    return {"prediction": prediction} | dict(zip(names, chances, strict=True))


def _size(predictor: Predictor) -> int:
    form = predictor.form
    return forest.size(form) if isinstance(form, Forest) else polynomial.size(form)


def _exp(power: str) -> str:
    return f"exp(least(greatest({power}, -{EXP_LIMIT}), {EXP_LIMIT}))"
