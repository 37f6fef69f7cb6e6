"""Write a predictor as one SELECT, which runs on any PostgreSQL, with nothing of joinfit's.

The predictor's *form* (its polynomial or its forest) writes the scores, and `links.py` turns them
into predictions. A small form is *unrolled*: its SQL spells out every term or test, and does not
loop over arrays.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql.features import FeatureSql
from joinfit.engine.scoring.sql.links import bounded_exp, classify
from joinfit.engine.scoring.sql.subqueries import NestedSelect
from joinfit.errors import OptionError
from joinfit.planner.features.roles import Features
from joinfit.planner.features.values import INTEGERS, NUMBERS, TIMES
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier, literal
from joinfit.sql.statement import BinaryValue

# A form up to this `sql_size` is unrolled, which runs ten times as fast as a loop. But JIT, which
# one SELECT cannot turn off, takes about 2 ms for each unit, and the planner takes some memory.
_MAX_UNROLLED_WITH_JIT, _MAX_UNROLLED_WITHOUT_JIT = 8000, 100_000
_MAX_SIZE_WORTH_JIT = 600
_MAX_NAME_BYTES = 63
_NAMED_BY_VALUE = (*NUMBERS, *TIMES, "bool", "bytea")  # other types' levels are their text
_TYPE_OF_KIND = {  # for a feature whose type was not recorded
    "number": "numeric",
    "boolean": "bool",
    "instant": "timestamp",
    "duration": "interval",
    "array": "_float8",
    "text": "varchar",
}


@dataclass(frozen=True)
class ScoringSelect:
    """A SELECT that scores rows, and what must be known to run it."""

    sql: str
    columns: list[str]
    float_columns: list[str]  # those that hold predicted numbers or probabilities
    is_worth_jit: bool
    parameters: Sequence[BinaryValue]


def scoring_select(
    predictor: Predictor,
    source: str,
    columns: Sequence[Column],
    ids: Sequence[str],
    outputs: Sequence[str],
    *,
    jit: bool,
    extras: Mapping[str, str] | None = None,
    parameterised: bool = False,
) -> ScoringSelect:
    """Return the SELECT that scores `source`, a relation or sub-select with these `columns`.

    It gives the `ids`, the results, and then the expressions in `extras`. A regression's results
    are named by `outputs`. A classifier's are `prediction` and a probability for each class.
    `jit` says whether the server may compile it.
    """
    parameters: list[BinaryValue] = []
    features = FeatureSql(
        predictor.features, predictor.packed_levels, columns, parameters if parameterised else None
    )
    select = features.start_select(source, ids)
    scores = score_expressions(predictor, features, select, jit=jit)
    if predictor.classes is None:
        if predictor.link == "exp":
            scores = list(map(bounded_exp, scores))
        results = dict(zip(outputs, scores, strict=True))
        float_columns = list(results)
    else:
        results = _class_columns(predictor, select, scores)
        float_columns = [name for name in results if name != "prediction"]
    results |= extras or {}
    if clash := results.keys() & ids:
        raise OptionError(f'the id column "{clash.pop()}" has the name of a result: rename it')
    items = dict(zip(ids, select.carried, strict=True)) | results
    sql = select.select({identifier(name): item for name, item in items.items()})
    is_worth_jit = predictor.form.sql_size <= _MAX_SIZE_WORTH_JIT
    return ScoringSelect(sql, list(items), float_columns, is_worth_jit, parameters)


def score_expressions(
    predictor: Predictor, features: FeatureSql, select: NestedSelect, *, jit: bool
) -> list[str]:
    """Nest in `select` what the form needs, and return an expression over it for each score."""
    limit = _MAX_UNROLLED_WITH_JIT if jit else _MAX_UNROLLED_WITHOUT_JIT
    form = predictor.form
    return form.sql_scores(features, select, may_unroll=form.sql_size <= limit, jit=jit)


def trained_columns(features: Features) -> list[Column]:
    """Return the columns to assume for a SELECT that is written without a query to describe."""
    columns = []
    for feature in features.numbers[1:]:
        name = feature.type_name or _TYPE_OF_KIND[feature.kind]
        if name in NUMBERS:
            name = "numeric"  # which is read in a way that suits every numeric type
        category = "A" if name.startswith("_") else "U"  # pg_type's letters: array, or user-defined
        columns.append(Column(feature.column, 0, name, name, category, 0, 0))
    for feature in features.categories:
        # This name is written into the SQL, so it must be one of ours, and not the record's.
        name = feature.type_name or _TYPE_OF_KIND[feature.kind]
        if name in INTEGERS:
            name = "int8"
        elif name not in _NAMED_BY_VALUE:
            name = "varchar"
        columns.append(Column(feature.column, 0, name, name, "U", 0, 0))
    return columns


def _class_columns(predictor: Predictor, select: NestedSelect, scores: list[str]) -> dict[str, str]:
    classes = predictor.classes
    assert classes is not None
    label_type = classes.sql_type(predictor.features.numbers[0])
    values = [f"{literal(name)}::{label_type}" for name in classes.names]
    prediction, probabilities, _ = classify(predictor, select, scores, values)
    if not predictor.has_probabilities:
        return {"prediction": prediction}
    names = [f"probability_{name}" for name in classes.names]
    if any(len(name.encode()) > _MAX_NAME_BYTES for name in names):
        names = [f"probability_{k + 1}" for k in range(len(names))]
    return {"prediction": prediction} | dict(zip(names, probabilities, strict=True))
