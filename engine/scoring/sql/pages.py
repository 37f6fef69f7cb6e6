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
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from psycopg import RawCursor

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.record import Record
from joinfit.engine.scoring import storage
from joinfit.engine.scoring.forest import Forest
from joinfit.engine.scoring.polynomial import Polynomial
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql.automaton import automaton
from joinfit.engine.scoring.sql.expressions import flushed
from joinfit.sql.arrays import number_array, text_array
from joinfit.sql.statement import Binary

Fields = dict[str, Any]
Keyed = tuple[NDArray[Any], Floats]  # keys as bytes, and a row of numbers for each

_OWN_KEYS, _OWN_REALS = 256, 4096  # a scorer's own row takes so many
_PAGE_KEYS, _PAGE_REALS = 64, 512  # on average
_WHOLE_NODES, _PAGE_NODES = 20_000, 128  # a forest so small is one page
_NODE_BOUNDS = 4  # on average; a split on levels may have hundreds, and then counts as many nodes
_BATCH_BYTES, _BATCH_PAGES = 1 << 22, 512

_INSERT = """
INSERT INTO joinfit.{0} (version_id, {1})
SELECT (SELECT joinfit.version_id($1)), {1}
FROM json_populate_recordset(NULL::joinfit.{0}, $2::json)
"""
# A page's keys come as lines, and its numbers as slices of two arrays.
_INSERT_KEYED = """
INSERT INTO joinfit.model_page (version_id, page, keys, starts, reals)
SELECT (SELECT joinfit.version_id($1)), -($2::int + i), string_to_array(lines, chr(10)),
       ($4::int[])[($5::int[])[i] + 1 : $5[i + 1]], ($6::float8[])[($7::int[])[i] + 1 : $7[i + 1]]
FROM unnest($3::text[]) WITH ORDINALITY AS pages (lines, i)
"""


class _Page(NamedTuple):
    lines: bytes  # a key on each
    starts: Ints  # of each key's numbers, from 1, and where the last end
    reals: Floats


def write_pages(cursor: RawCursor[Any], model: str, record: Record) -> None:
    """For a model's current version, if it is one that scores rows. The cursor sends `Binary`."""
    if not storage.has_predictor(record):
        return
    scorer, pages, keyed = _compiled(storage.decode(record))
    for table, rows in (("model_scorer", [scorer]), ("model_page", pages)):
        columns = ", ".join(dict.fromkeys(name for row in rows for name in row))
        for batch in _batches(rows):
            cursor.execute(_INSERT.format(table, columns).encode(), (model, batch))
    for first in range(0, scorer["key_pages"], _BATCH_PAGES):
        lines, starts, reals = zip(*islice(keyed, _BATCH_PAGES), strict=True)
        arrays = text_array(lines), *_end_to_end(starts, "int4"), *_end_to_end(reals, "float8")
        cursor.execute(_INSERT_KEYED, (model, first, *arrays))


def _compiled(predictor: Predictor) -> tuple[Fields, list[Fields], Iterator[_Page]]:
    numbers, form = predictor.features.numbers[1:], predictor.form
    features = (*numbers, *predictor.features.categories)
    tokens = list(map(_tokens, predictor.levels))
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
    [page] = _key_pages(own, 1)
    scorer |= {
        "keys": [key.decode() for key in page.lines.splitlines()],
        "starts": page.starts,
        "reals": page.reals,
        "link": predictor.link,
        "numbers": len(numbers),
        "columns": [feature.column for feature in features],
        "kinds": [feature.kind for feature in features],
        "lengths": [feature.length for feature in features],
        "key_pages": count,
    }
    return scorer, pages, _key_pages(paged, count)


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
        keys = np.full(len(terms.cells), b"%d" % t, object)
        for category, places in zip(terms.categories, terms.cells.T, strict=True):
            keys += tokens[category][places]
        keyed.append((keys, flushed(terms.weights[:, terms.weights.any(axis=0)])))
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
        keyed.append(
            (np.array(b"%d" % (category + 1), object) + own[places], places[:, None] + 1.0)
        )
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


def _key_pages(keyed: Sequence[Keyed], count: int) -> Iterator[_Page]:
    """The keys and their numbers, dealt out by hash."""
    keys = np.concatenate([np.empty(0, object), *(own for own, _ in keyed)])
    reals = np.concatenate([np.empty(0), *(values.ravel() for _, values in keyed)])
    counts, widths = np.array([values.shape for _, values in keyed], int).reshape(-1, 2).T
    sizes = widths.repeat(counts)
    digests = np.fromiter((sha256(key).digest() for key in keys), "S4", len(keys))
    pages = (digests.view(">u4") >> 8) % max(count, 1)
    order = pages.astype(np.min_scalar_type(count)).argsort(kind="stable")  # a radix sort, if short
    starts = np.append(0, sizes[order].cumsum())
    moves = (sizes.cumsum() - sizes)[order] - starts[:-1]
    reals = reals[np.arange(len(reals)) + moves.repeat(sizes[order])]
    for first, end in pairwise(pages[order].searchsorted(np.arange(count + 1)).tolist()):
        yield _Page(
            b"\n".join(keys[order[first:end]].tolist()),
            starts[first : end + 1] - (starts[first] - 1),
            reals[starts[first] : starts[end]],
        )


def _tokens(levels: Sequence[str | None]) -> NDArray[Any]:
    """Each as PostgreSQL's to_json writes it, which is on one line."""
    lines = json.dumps(levels, ensure_ascii=False, separators=("\n", ""))[1:-1]
    return np.array(lines.encode().splitlines(), object)


def _end_to_end(arrays: Sequence[NDArray[Any]], element: str) -> tuple[Binary, Binary]:
    """As one array, and the places where it is to be cut."""
    cuts = np.cumsum([0, *map(len, arrays)])
    return number_array(np.concatenate(arrays), element, [1]), number_array(cuts, "int4", [1])


def _batches(rows: Sequence[Fields]) -> Iterator[str]:
    batch, size = [], 0
    for number, row in enumerate(rows, 1):
        batch.append(json.dumps(row, ensure_ascii=False, default=np.ndarray.tolist))
        size += len(batch[-1])
        if size > _BATCH_BYTES or number == len(rows):
            yield f"[{','.join(batch)}]"
            batch, size = [], 0
