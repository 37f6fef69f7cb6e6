"""A predictor as the rows that joinfit.predict reads. They are derived from the record alone.

Its `model_scorer` row has all that every row needs. What a row needs only a little of is in
pages: a forest's nodes in `model_page`, and large tables of levels where keyed.py says.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from psycopg import RawCursor

from joinfit.engine.record import Record
from joinfit.engine.scoring import storage
from joinfit.engine.scoring.forest import Forest
from joinfit.engine.scoring.polynomial import Polynomial
from joinfit.engine.scoring.predictor import Level, Predictor
from joinfit.engine.scoring.sql.automaton import automaton
from joinfit.engine.scoring.sql.expressions import flushed
from joinfit.engine.scoring.sql.keyed import Keyed, divided

Fields = dict[str, Any]

_WHOLE_NODES, _PAGE_NODES = 20_000, 128  # a forest so small is one page
_NODE_BOUNDS = 4  # on average; a split on levels may have hundreds, and then counts as many nodes
_BATCH_BYTES = 1 << 22

_INSERT = """
INSERT INTO joinfit.{0} (version_id, {1})
SELECT (SELECT joinfit.version_id($1)), {1}
FROM json_populate_recordset(NULL::joinfit.{0}, $2::json)
"""


def write_pages(cursor: RawCursor[Any], model: str, record: Record) -> list[Keyed]:
    """For a model's current version, if it is one that scores rows. The cursor sends `Binary`.

    Returns the tables that are too large for the scorer's row, for the caller to store.
    """
    if not storage.has_predictor(record):
        return []
    scorer, pages, keyed = _compiled(storage.decode(record))
    for table, rows in (("model_scorer", [scorer]), ("model_page", pages)):
        columns = ", ".join(dict.fromkeys(name for row in rows for name in row))
        for batch in _batches(rows):
            cursor.execute(_INSERT.format(table, columns).encode(), (model, batch))
    return keyed


def _compiled(predictor: Predictor) -> tuple[Fields, list[Fields], list[Keyed]]:
    numbers, form = predictor.features.numbers[1:], predictor.form
    features = (*numbers, *predictor.features.categories)
    pages: list[Fields] = []
    if isinstance(form, Polynomial):
        scorer, keyed = _polynomial(form, predictor.levels)
    else:
        scorer, keyed, pages = _forest(form, len(numbers) + 1, predictor.levels)
    if classes := predictor.classes:
        scorer |= {"classes": classes.names, "positive": classes.positive + 1, "cut": predictor.cut}

    own, paged = divided(keyed)
    scorer |= own | {
        "link": predictor.link,
        "numbers": len(numbers),
        "columns": [feature.column for feature in features],
        "kinds": [feature.kind for feature in features],
        "lengths": [feature.length for feature in features],
    }
    return scorer, pages, paged


def _polynomial(form: Polynomial, levels: Sequence[Sequence[Level]]) -> tuple[Fields, list[Keyed]]:
    """An entry is a monomial and an output. All the entries' first factors come first."""
    every = [terms for terms in form.terms if terms.weights.any()]
    degree = max([1, *(len(monomial) for terms in every for monomial in terms.monomials)])
    width = max([1, *(len(terms.categories) for terms in every)])
    keyed, ends, targets, factors, centres = [], [], [], [], []
    for t, terms in enumerate(every, 1):
        for _, k, padded, own in terms.entries(degree):
            targets.append(terms.first + k + 1)
            factors.append([f if f >= 0 else f + 1 for f in padded])
            centres.append(own)
        weights = flushed(terms.weights[:, terms.weights.any(axis=0)])
        keyed.append(Keyed(t, [levels[c] for c in terms.categories], terms.cells, weights))
        ends.append(len(targets))
    return {
        "outputs": form.outputs,
        "fills": form.fills[1:],
        "squared": form.squared,
        "term_categories": [[*(c + 1 for c in t.categories), *[0] * width][:width] for t in every],
        "term_ends": ends,
        "targets": targets,
        "factors": np.array(factors, int).T.ravel(),
        "centres": np.array(centres).T.ravel(),
    }, keyed


def _forest(
    form: Forest, slots: int, levels: Sequence[Sequence[Level]]
) -> tuple[Fields, list[Keyed], list[Fields]]:
    table = automaton(form, slots, list(map(len, levels)))
    owners = form.feature.repeat(np.diff(form.starts))
    keyed: list[Keyed] = []
    for category, own in enumerate(levels):
        # A level that no split lists goes as an unseen one does.
        places = np.unique(form.members[owners == ~category])
        keyed.append(Keyed(category + 1, [own], places[:, None], places[:, None] + 1.0))
    nodes = len(table.values)
    size = max(nodes, len(table.bounds) // _NODE_BOUNDS)
    step = nodes if size <= _WHOLE_NODES else max(_PAGE_NODES * nodes // size, 1)
    edges = table.bounds.searchsorted(np.arange(0, nodes + step, step) * table.radix)
    pages = [
        {
            "page": page,
            "reals": table.values[start : start + step],
            "bounds": table.bounds[edges[page] : edges[page + 1]].astype(np.int64),
            "targets": table.targets[edges[page] : edges[page + 1]],
        }
        for page, start in enumerate(range(0, nodes, step))
    ]
    scorer = {
        "outputs": form.width,
        "radix": table.radix,
        "page_states": step * table.radix,
        "roots": table.roots,
        "targets": table.first,
        "cuts": np.concatenate(table.cuts).astype(str),  # JSON has no infinity
        "cut_ends": np.cumsum(list(map(len, table.cuts))),
    }
    return scorer, keyed, pages


def _batches(rows: Sequence[Fields]) -> Iterator[str]:
    batch, size = [], 0
    for number, row in enumerate(rows, 1):
        batch.append(json.dumps(row, ensure_ascii=False, default=np.ndarray.tolist))
        size += len(batch[-1])
        if size > _BATCH_BYTES or number == len(rows):
            yield f"[{','.join(batch)}]"
            batch, size = [], 0
