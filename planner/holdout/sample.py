"""Sample a join tree node's rows so that some pairs of copies are among them, in any row order.

A uniform sample of n out of N rows holds about n² / 2N pairs, if each row has one copy. So the
sample grows as the square root of the table: 25,000 of 10 million rows hold about 30 pairs.

*Copies* are rows that repeat one observation of the label. `copies.py` looks for them.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt

import numpy as np

from joinfit.planner.bind.query import Source
from joinfit.planner.distributed.respell import sendable
from joinfit.planner.features.hashing import hashed
from joinfit.planner.features.types import Types
from joinfit.planner.features.values import NUMBERS
from joinfit.planner.holdout.copies import MANY_IDS, SampleColumn
from joinfit.planner.parse.text import SqlText
from joinfit.planner.physical.sampling import SAMPLE_PAGES, SAMPLE_ROWS
from joinfit.planner.tree.node import Node
from joinfit.sql.quoting import identifier

_ROWS_PER_ROOT = 8  # A table of N rows has this many times √N sampled.
# The copies of one page's rows are often together on another, so pages must pair up as well.
_PAGES_PER_ROOT = 4
_LIMIT_FACTOR = 4  # If the estimate of N was too low, the sample stops at this many times its size.
_MAX_STREAMED_ROWS = 1_000_000  # At most these are read of a relation with no pages to choose from.
_HASH_RANGE = 2**20  # A row is drawn by comparing the low bits of a hash with a share of this.
_MAX_MAGNITUDE = 1e150  # The square of a larger number may overflow.
_HASHED_ON_SHARDS = (*NUMBERS, "bool", "date", "timestamp", "timestamptz", "uuid")


def sample_query(node: Node, values: Sequence[SqlText], scale: int = 1) -> str:
    """Write a query whose one value is the sampled rows, packed. `values` are float8."""
    packed = SqlText.join(
        "||", (SqlText.of("float8send(coalesce(", v, ", 'NaN'))") for v in values)
    )
    wanted = scale * _sample_size(node.rows)
    source = max(node.sources, key=lambda s: (bool(s.partitions), _pages(s)))
    if source.partitions or source.shards or _pages(source) > SAMPLE_PAGES:
        rows = (
            f"{_from_table(node, source, wanted, scale, packed).sql} LIMIT {_LIMIT_FACTOR * wanted}"
        )
    else:
        # Keeping row i with probability 8 / sqrt(i) needs no estimate of the number of rows.
        place = "row_number() OVER ()"
        chance = f"{scale * _ROWS_PER_ROOT * _HASH_RANGE} / sqrt({place})"
        drawn = f"hashint8({place}) & {_HASH_RANGE - 1} < {chance}"
        kept = f"{place} <= {scale * SAMPLE_ROWS} OR {drawn}"
        item = SqlText.of(f"CASE WHEN {kept} THEN", packed, "END")
        rows = f"{node.select(item).sql} LIMIT {scale * _MAX_STREAMED_ROWS}"
    return f"SELECT string_agg(packed, '') FROM ({rows}) sample (packed)"


def shards_suspect(node: Node, label: list[SqlText], columns: list[SqlText], types: Types) -> str:
    """Write a condition, on aggregates alone, that a foreign table may hold copies.

    No row need leave a shard unless the condition is true. It is true if, in some partition, a
    column repeats, and has hardly more distinct values with the label's columns than by itself.
    """
    source = max(node.sources, key=lambda s: s.partitions.rows if s.partitions else -1)
    assert source.partitions is not None
    known = source.partitions.columns

    def is_sent(text: SqlText) -> bool:
        if not text.aliases <= source.aliases:
            return False
        return types[text].type_name in _HASHED_ON_SHARDS or types.is_plain_text(text)

    label = [text for text in label if is_sent(text)]
    columns = [text for text in dict.fromkeys(columns) if is_sent(text) and text not in label]
    if not (label and columns):
        return "false"
    # A column has n values, of which d are distinct, and b are distinct together with the label.
    items, tests = [], []
    for i, text in enumerate(columns):
        both = sendable(hashed([text, *label], types, 0), known)
        items.append(
            f"count({text.sql}) AS n{i}, count(DISTINCT {text.sql}) AS d{i},"
            f" count(DISTINCT {both.sql}) FILTER (WHERE {text.sql} IS NOT NULL) AS b{i}"
        )
        tests.append(
            f"d{i} >= {MANY_IDS} AND n{i} - d{i} >= 4"
            f" AND b{i} - d{i} <= least(n{i} - d{i}, d{i}) / 10"
        )
    rows = source.partitions.rows
    kept = _keep_share(source, min(_sample_size(rows) / max(rows, 1), 1)).sql
    alias = identifier(source.relations[0].alias)
    counts = " UNION ALL ".join(
        f"SELECT {', '.join(items)} FROM ONLY {member.sql} AS {alias} WHERE {kept}"
        for member in source.partitions.members
    )
    return f"(SELECT bool_or({' OR '.join(tests)}) FROM ({counts}) counts)"


def unpack(packed: bytes | None, width: int) -> SampleColumn:
    """Return a sample as an array of shape (rows, width), with NaN for all that is not finite."""
    rows = np.frombuffer(packed or b"", ">f8").reshape(-1, width).astype(np.float64)
    rows[~(np.abs(rows) < _MAX_MAGNITUDE)] = np.nan
    return rows


def _sample_size(rows: float) -> int:
    return max(SAMPLE_ROWS, round(_ROWS_PER_ROOT * sqrt(rows)))


def _keep_share(source: Source, share: float) -> SqlText:
    """Write a condition that keeps this share of a table's rows."""
    ctid = f"{identifier(source.relations[0].alias)}.ctid"
    return SqlText.of(f"hashtid({ctid}) & {_HASH_RANGE - 1} < {int(_HASH_RANGE * share)}")


def _pages(source: Source) -> int:
    return source.stored.pages if source.stored and source.on is None else 0


def _from_table(node: Node, source: Source, wanted: int, scale: int, item: SqlText) -> SqlText:
    """Select a few rows from each of many pages."""
    share, pages = min(wanted / node.rows, 1), _pages(source)
    has_ctid = source.partitions or (source.stored and source.stored.readable)
    page_share = 1.0
    if pages > SAMPLE_PAGES:
        fewest = max(SAMPLE_PAGES, scale * _PAGES_PER_ROOT * sqrt(pages)) if has_ctid else 0
        page_share = min(max(share, fewest / pages), 1)
        method = f"TABLESAMPLE SYSTEM ({100 * page_share:.9f}) REPEATABLE (0)"
        sampled = replace(source, text=SqlText.of(source.text, method))
        node = replace(node, sources=[sampled if s is source else s for s in node.sources])
    if not has_ctid or share == page_share:
        return node.select(item)
    return node.select(item, _keep_share(source, share / page_share))
