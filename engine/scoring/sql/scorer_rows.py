"""Store a predictor as the rows that joinfit.predict reads. They are derived from its record alone.

A model has one row in `model_scorer`, with all that every scored row needs. What a scored row needs
only a little of is stored apart: large tables of levels, and a forest's nodes. This module writes
what all forms have in common, and sql/schema/scoring.sql reads it.
"""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from psycopg import RawCursor

from joinfit.engine.record import Record
from joinfit.engine.scoring import storage
from joinfit.engine.scoring.inputs.compatibility import level_families, number_families
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql.lookup_tables import LookupTable, inline_small_tables

_INSERT_SCORER = """
INSERT INTO joinfit.model_scorer (version_id, {0})
SELECT current_setting($1)::bigint, {0}
FROM json_populate_record(NULL::joinfit.model_scorer, $2::json)
"""


def write_scorer(cursor: RawCursor[Any], version_setting: str, record: Record) -> list[LookupTable]:
    """Write a version's scorer, if it is of a model that scores rows.

    The version's id is in the setting named `version_setting`. The cursor must send `BinaryValue`.
    Return the tables that are too large for the scorer's row, for the caller to store.
    """
    if not storage.has_predictor(record):
        return []
    predictor = storage.decode(record)
    form_rows = predictor.form.scorer_rows(predictor.features, predictor.packed_levels)
    for statement, parameters in form_rows.inserts:
        cursor.execute(statement.encode(), (version_setting, *parameters))
    table_fields, large_tables = inline_small_tables(form_rows.lookup_tables)
    fields = form_rows.fields | table_fields | _input_fields(predictor) | _link_fields(predictor)
    row = json.dumps(fields, ensure_ascii=False, default=np.ndarray.tolist)
    cursor.execute(_INSERT_SCORER.format(", ".join(fields)).encode(), (version_setting, row))
    return large_tables


def _input_fields(predictor: Predictor) -> dict[str, Any]:
    """Return the fields that say which columns to read, and in which types they are accepted."""
    numbers, categories = predictor.features.numbers[1:], predictor.features.categories
    kinds = []
    for feature in numbers:
        by_kind = feature.kind in ("number", "array")
        kinds.append(feature.kind if by_kind else _array_text(number_families(feature)))
    for feature, levels in zip(categories, predictor.levels, strict=True):
        kinds.append(_array_text(level_families(feature, levels)))
    inputs = (*numbers, *categories)
    settings = {feature.column: feature.settings for feature in inputs if feature.settings}
    return {
        "numbers": len(numbers),
        "columns": [feature.column for feature in inputs],
        "kinds": kinds,
        "lengths": [feature.length for feature in inputs],
        "settings": settings or None,
    }


def _link_fields(predictor: Predictor) -> dict[str, Any]:
    """Return the fields that say how scores become a prediction."""
    fields: dict[str, Any] = {"link": predictor.link}
    if predictor.classes is not None:
        fields["classes"] = predictor.classes.names
        if not predictor.is_clustering:  # the functions know clusters by having no positive class
            fields |= {"positive": predictor.classes.positive + 1, "cut": predictor.cutoff}
    return fields


def _array_text(families: Iterable[str]) -> str:
    return "{" + ",".join(family for family in families if family.isidentifier()) + "}"
