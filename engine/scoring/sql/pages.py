"""A predictor as the rows that joinfit.predict reads. They are derived from the record alone.

Its `model_scorer` row has all that every row needs. What a row needs only a little of is in
`model_page`: a forest's nodes from page 0 up, and what is kept under keys from page −1 down.

A key is a number and some levels, each as JSON. For a polynomial it names a `Terms` and a cell,
and holds a weight for each of the entries of those terms. For a forest it names a category and a
level, and holds a bin.
"""

import json
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import RawCursor

from joinfit.engine.evaluator.blocks import Floats
from joinfit.engine.record import Record
from joinfit.engine.scoring import storage
from joinfit.engine.scoring.forest import Forest
from joinfit.engine.scoring.polynomial import Polynomial
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql.automaton import automaton
from joinfit.engine.scoring.sql.expressions import flushed
from joinfit.sql.connection import Connection

Fields = dict[str, Any]
Keyed = tuple[list[str], Floats]  # keys, and a row of numbers for each

_OWN_KEYS, _OWN_REALS = 256, 4096  # a scorer's own row takes so many
_PAGE_KEYS, _PAGE_REALS = 64, 512  # on average
_WHOLE_NODES, _PAGE_NODES = 20_000, 128  # a forest so small is one page
_BATCH_BYTES = 1 << 22

_INSERT = """
INSERT INTO joinfit.{0} (version_id, {1})
SELECT (SELECT joinfit.version_id($1)), {1}
FROM json_populate_recordset(NULL::joinfit.{0}, $2::json)
"""


def write_pages(connection: Connection, model: str, record: Record) -> None:
    """For a model's current version, if it is one that scores rows."""
    if not storage.has_predictor(record):
        return
    scorer, pages = _compiled(storage.decode(record))
    for table, rows in (("model_scorer", [scorer]), ("model_page", pages)):
        columns = ", ".join(dict.fromkeys(name for row in rows for name in row))
        for batch in _batches(rows):
            RawCursor(connection).execute(_INSERT.format(table, columns).encode(), (model, batch))


def _compiled(predictor: Predictor) -> tuple[Fields, list[Fields]]:
    numbers, form = predictor.features.numbers[1:], predictor.form
    features = (*numbers, *predictor.features.categories)
    tokens = [np.array(list(map(_token, own)), object) for own in predictor.levels]
    pages: list[Fields] = []
    if isinstance(form, Polynomial):
        scorer, keyed = _polynomial(form, tokens)
    else:
        scorer, keyed, pages = _forest(form, len(numbers) + 1, tokens)
    if classes := predictor.classes:
        scorer |= {"classes": classes.names, "positive": classes.positive + 1, "cut": predictor.cut}

    own, paged = _divided(keyed)
    keys, reals = sum(len(values) for _, values in paged), sum(values.size for _, values in paged)
    count = min(max(keys // _PAGE_KEYS, reals // _PAGE_REALS) + 1, keys)
    pages += [{"page": -1 - i} | page for i, page in enumerate(_key_pages(paged, count))]
    scorer |= next(_key_pages(own, 1)) | {
        "link": predictor.link,
        "numbers": len(numbers),
        "columns": [feature.column for feature in features],
        "kinds": [feature.kind for feature in features],
        "lengths": [feature.length for feature in features],
        "key_pages": count,
    }
    return scorer, pages


def _divided(keyed: Sequence[Keyed]) -> tuple[list[Keyed], list[Keyed]]:
    """The smallest, for the scorer's own row, and the rest."""
    own: list[Keyed] = []
    paged: list[Keyed] = []
    count = reals = 0
    for keys, values in sorted(keyed, key=lambda table: len(table[0])):
        count, reals = count + len(keys), reals + values.size * (len(keys) > 1)
        small = len(keys) == 1 or (count <= _OWN_KEYS and reals <= _OWN_REALS)
        (own if small else paged).append((keys, values))
    return own, paged


def _polynomial(form: Polynomial, tokens: list[NDArray[Any]]) -> tuple[Fields, list[Keyed]]:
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
        keys = np.full(len(terms.cells), str(t), object)
        for category, places in zip(terms.categories, terms.cells.T, strict=True):
            keys += tokens[category][places]
        keyed.append((keys.tolist(), flushed(terms.weights[:, terms.weights.any(axis=0)])))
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
    form: Forest, slots: int, tokens: list[NDArray[Any]]
) -> tuple[Fields, list[Keyed], list[Fields]]:
    table = automaton(form, slots, list(map(len, tokens)))
    owners = form.feature.repeat(np.diff(form.starts))
    keyed: list[Keyed] = []
    for category, own in enumerate(tokens):
        # A level that no split lists goes as an unseen one does.
        places = np.unique(form.members[owners == ~category])
        keyed.append(((str(category + 1) + own[places]).tolist(), places[:, None] + 1.0))
    nodes = len(table.values)
    step = nodes if nodes <= _WHOLE_NODES else _PAGE_NODES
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


def _key_pages(keyed: Sequence[Keyed], count: int) -> Iterator[Fields]:
    """The keys and their numbers, dealt out by hash."""
    keys = np.array([key for own, _ in keyed for key in own], object)
    reals = np.concatenate([np.empty(0), *(values.ravel() for _, values in keyed)])
    counts, widths = np.array([values.shape for _, values in keyed], int).reshape(-1, 2).T
    sizes = widths.repeat(counts)
    digests = b"".join([b"\0" + sha256(key.encode()).digest()[:3] for key in keys])
    pages = np.frombuffer(digests, ">i4") % max(count, 1)
    order = pages.argsort(kind="stable")
    starts = np.append(0, sizes[order].cumsum())
    moves = (sizes.cumsum() - sizes)[order] - starts[:-1]
    keys, reals = keys[order], reals[np.arange(len(reals)) + moves.repeat(sizes[order])]
    for first, end in pairwise(pages[order].searchsorted(np.arange(count + 1))):
        yield {
            "keys": keys[first:end],
            "starts": starts[first : end + 1] - starts[first] + 1,
            "reals": reals[starts[first] : starts[end]],
        }


def _token(level: str | None) -> str:
    """As PostgreSQL's to_json writes it."""
    return "null" if level is None else json.encoder.encode_basestring(level)


def _batches(rows: Sequence[Fields]) -> Iterator[str]:
    batch, size = [], 0
    for number, row in enumerate(rows, 1):
        batch.append(json.dumps(row, ensure_ascii=False, default=np.ndarray.tolist))
        size += len(batch[-1])
        if size > _BATCH_BYTES or number == len(rows):
            yield f"[{','.join(batch)}]"
            batch, size = [], 0
