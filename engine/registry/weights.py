"""Store weights as blocks of packed bytes, which `joinfit.predict` also searches by level.

A *level* is one value of a category. A *block* is one row of `joinfit.model_weight_block`, which
holds some consecutive weights with their features' names and their levels. The *chosen version* is
the model version that this transaction is writing or reading (see `chosen.py`).

Scoring in SQL looks up a category's levels in sorted tables. Such a table is often just a run of
the weights, already in the order of its levels. Those blocks are then marked with the table's
number, and nothing is stored twice. Any other table is sorted into blocks of its own, which are
given negative positions.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from psycopg import Cursor, RawCursor

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.record import Weights
from joinfit.engine.registry.chosen import VERSION_ID
from joinfit.engine.texts import Texts
from joinfit.sql.arrays import number_array

if TYPE_CHECKING:
    from joinfit.engine.scoring.sql.lookup_tables import LookupTable

_BLOCK_BYTES = 3900  # two fit in a page of PostgreSQL's, and one is quick to search
_BATCH_BLOCKS = 256
_INDEXED_KEY_BYTES = 512  # of a block's first key: a B-tree refuses long ones

# A row of $3 has a block's first place in the batch, in its features and in its categories.
_INSERT = f"""
INSERT INTO joinfit.model_weight_block
    (version_id, start, features, categories, weights, number, first, width, reals)
SELECT {VERSION_ID}, $1::bigint + place, features, categories,
       substr($6::bytea, 8 * place + 1, 8 * count), $2::int,
       CASE WHEN $2 IS NOT NULL THEN substr(
           categories, 1, least({_INDEXED_KEY_BYTES},
                                position(decode('00', 'hex') IN categories) - 1)) END,
       $7::int, ($8::float8[])[$7 * place + 1 : $7 * (place + count)]
FROM (SELECT $3[i][1], $3[i + 1][1] - $3[i][1],
             substr($4::bytea, $3[i][2] + 1, $3[i + 1][2] - $3[i][2]),
             substr($5::bytea, $3[i][3] + 1, $3[i + 1][3] - $3[i][3])
      FROM generate_series(1, array_length($3::int[], 1) - 1) i OFFSET 0
) blocks (place, count, features, categories)
"""
BLOCKS = f"""
SELECT start, features, categories, weights FROM joinfit.model_weight_block
WHERE version_id = {VERSION_ID} AND start >= 0
"""


def write_weights(
    cursor: RawCursor[Any], weights: Weights, tables: Sequence["LookupTable"]
) -> None:
    """Write the chosen version's weights, and its scorer's large look-up tables."""
    marked: dict[tuple[int, int], int] = {}  # the table that each span of the weights serves as
    copy_start = 0
    for table in (table for table in tables if len(table.cells)):
        keys, values = table.keys(), table.values
        span = weights.span_of(keys, values)
        if span and span not in marked and keys.rises():
            marked[span] = table.number
        else:
            copy_start -= len(keys)
            order = keys.order()
            copy = Weights.of_feature("", keys.take(order), values[order])
            _write(cursor, copy_start, copy, table.number)
    for span in pairwise(sorted({0, len(weights)}.union(*marked))):
        _write(cursor, span[0], weights[slice(*span)], marked.get(span))


def read_weights(blocks: Cursor[Any]) -> Weights:
    """Assemble the weights from the result of BLOCKS.

    Values are taken from it one at a time, because allocating them all at once is slower.
    """
    assert blocks.pgresult
    value: Callable[[int, int], Any] = blocks.pgresult.get_value
    starts = np.frombuffer(b"".join(value(row, 0) for row in range(blocks.rowcount)), ">i8")
    rows = starts.argsort().tolist()
    values, ends = bytearray(), [0]
    for row in rows:
        values += value(row, 3)
        ends.append(len(values) // 8)
    features = [value(row, 1) for row in rows]
    sizes, listed = np.diff(ends), np.array([names.count(0) for names in features], np.int64)
    if not np.array_equal(ends[:-1], starts[rows]) or ((listed != 1) & (listed != sizes)).any():
        raise ValueError("some of its weights, or of their names, are missing")
    numbers = np.frombuffer(values, ">f8")
    return Weights.checked(
        list(Texts.checked(features)),
        np.where(listed == 1, sizes, 1).repeat(listed),
        Texts.checked(value(row, 2) for row in rows),
        numbers if numbers.dtype.isnative else numbers.byteswap(inplace=True).view(np.float64),
    )


def _write(cursor: RawCursor[Any], start: int, run: Weights, number: int | None) -> None:
    """Write a run of weights as blocks, from position `start`.

    A negative `start` marks a look-up table, which has a row of values for each key. Those are
    stored as a float8[], which SQL reads faster than packed bytes.
    """
    keys, width = run.categories, run.values.size // len(run)
    cuts = _block_starts(keys, width)
    names, listed = _feature_names(run, cuts)
    offsets = np.column_stack([cuts, names.starts[listed], keys.starts[cuts]])
    for first in range(0, len(cuts) - 1, _BATCH_BLOCKS):
        places = offsets[first : first + _BATCH_BLOCKS + 1]
        rows, features, categories = map(slice, places[0], places[-1])
        values: Floats = run.values[rows].ravel()
        numbers: tuple[Any, ...] = (
            (None, width, number_array(values, "float8", [1]))
            if start < 0
            else (values.astype(">f8").tobytes(), None, None)
        )
        texts = names.packed[features].data, keys.packed[categories].data
        within = number_array(places - places[0], "int4", [1, 1])
        cursor.execute(_INSERT, (start + int(rows.start), number, within, *texts, *numbers))


def _block_starts(keys: Texts, width: int) -> Ints:
    """Return the position at which each block starts, and then where the last one ends.

    Only the first bytes of a key are indexed, so no cut falls between keys that share them.
    """
    starts = keys.starts
    filled = starts + np.arange(0, 8 * width * len(starts), 8 * width)
    cuts = filled.searchsorted(np.arange(_BLOCK_BYTES, filled[-1], _BLOCK_BYTES))
    cuts = np.unique(cuts[cuts < len(keys)])

    def head(place: int) -> bytes:
        return keys.packed[starts[place] : starts[place + 1]][:_INDEXED_KEY_BYTES].tobytes()

    long = cuts[starts[cuts + 1] - starts[cuts] > _INDEXED_KEY_BYTES].tolist()
    ambiguous = [cut for cut in long if head(cut - 1) == head(cut)]
    return np.concatenate(
        [[0], cuts[~np.isin(cuts, ambiguous)] if ambiguous else cuts, [len(keys)]]
    )


def _feature_names(run: Weights, cuts: Ints) -> tuple[Texts, Ints]:
    """Return the feature names to store, and where each block's names start among them.

    A block whose weights are all of one feature names it once. Any other has a name for each.
    """
    ends, sizes = run.counts.cumsum(), np.diff(cuts)
    listed = np.where(ends[ends.searchsorted(cuts[:-1], "right")] < cuts[1:], sizes, 1)
    firsts = np.append(0, listed.cumsum())
    places = np.arange(firsts[-1]) + (cuts - firsts)[:-1].repeat(listed)
    return Texts.of(run.names).take(ends.searchsorted(places, "right")), firsts
