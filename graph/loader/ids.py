"""Collect sets of vertex ids of any SQL type. PostgreSQL decides which ids are equal.

Ids other than integers arrive as text. One value may have several spellings, as 1.0 and 1.00 do, so
the server is asked which texts are the same value.

Each id is given a temporary number when it is first read, and the blocks of rows hold those numbers
(see `blocks.py`). `IdCollector.finish` then maps them to positions in a sorted `IdSpace`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg.sql import Literal

from joinfit.graph.adjacency import Int32Array
from joinfit.graph.loader.blocks import INTEGERS, DescribedQuery, IdField
from joinfit.sql._numbering import Numbering
from joinfit.sql.describe import Column, describe
from joinfit.sql.snapshot import Snapshot

Origin = tuple[DescribedQuery, int]  # a query, and the position of a column that ids were read from


def comparable(a: Column, b: Column) -> bool:
    """Return whether two columns hold the same kind of value, as integer and numeric do."""
    return a.type_oid == b.type_oid or (a.category == b.category and a.category in "NSD")


@dataclass
class IdSpace:
    """A set of distinct ids, sorted so that their order does not depend on the order of rows."""

    keys: NDArray[Any]  # 64-bit integers, or else texts
    type_name: str
    origins: Sequence[Origin]

    def __len__(self) -> int:
        return len(self.keys)

    def text(self, position: int) -> str:
        """Return the id at `position`, as PostgreSQL prints it."""
        return str(self.keys[position])

    def texts(self) -> list[str]:
        """Return every id, as PostgreSQL prints it."""
        return list(map(str, self.keys.tolist()))

    def only(self, wanted: NDArray[np.bool_]) -> "IdSpace":
        """Return the ids that the mask `wanted` marks."""
        return replace(self, keys=self.keys[wanted])

    def in_server_order(self, snapshot: Snapshot) -> tuple["IdSpace", Int32Array]:
        """Return the ids sorted by their type's `<` and collation, and each one's new position."""
        order = np.arange(len(self))
        if self.keys.dtype != np.int64:
            ids = _typed(snapshot, self.texts(), self.origins)
            [[order]] = snapshot.rows(f"SELECT array_agg(i - 1 ORDER BY id) FROM {ids}")
        return replace(self, keys=self.keys[order]), np.argsort(order).astype(np.int32)

    def find(self, snapshot: Snapshot, other: "IdSpace") -> Int32Array:
        """Return the position here of each of `other`'s ids, or -1 for one that is absent."""
        if self.keys.dtype == other.keys.dtype == np.int64:
            at = np.searchsorted(self.keys[:-1], other.keys)
            return np.where(self.keys[at] == other.keys, at, -1).astype(np.int32)
        known, sought = self.texts(), other.texts()
        first = _first_equal(snapshot, known + sought, [*self.origins, *other.origins])[
            len(known) :
        ]
        positions = dict(zip(known, range(len(known)), strict=True))
        same_text = np.array([positions.get(text, -1) for text in sought], np.int32)
        return np.where(first < len(known), first, same_text)


class IdCollector:
    """Numbers the ids of some columns as they are read, and then makes one `IdSpace` of them."""

    def __init__(self, source: DescribedQuery, *positions: int) -> None:
        self.numbering = Numbering()
        self._origins = [(source, i) for i in positions]
        columns = [source.columns[i] for i in positions]
        self._as_integers = all(column.type_name in INTEGERS for column in columns)
        self.fields = [
            IdField(i, source.columns[i], self.numbering, self._as_integers) for i in positions
        ]

    def spellings(self) -> list[str]:
        """Return the texts of the ids seen so far, indexed by the numbers that blocks hold."""
        if self._as_integers:
            return list(map(str, self.numbering.integers().tolist()))
        return [text.decode() for text in self.numbering.texts()]

    def finish(self, snapshot: Snapshot) -> tuple[IdSpace, Int32Array]:
        """Return the distinct ids, and the position among them of each number in the blocks."""
        places = np.empty(self.numbering.count, np.int32)
        if self._as_integers:
            values = self.numbering.integers()
            order = np.argsort(values)
            places[order] = np.arange(len(order))
            return IdSpace(values[order], "int8", self._origins), places
        texts = self.spellings()
        ranked = sorted(range(len(texts)), key=texts.__getitem__)
        texts = [texts[i] for i in ranked]
        kept, merged = np.unique(_first_equal(snapshot, texts, self._origins), return_inverse=True)
        places[ranked] = merged
        common = _common_type(snapshot, self._origins)
        type_name = common.type_name if common else "text"
        return IdSpace(np.array(texts, object)[kept], type_name, self._origins), places


def _first_equal(snapshot: Snapshot, texts: list[str], origins: Sequence[Origin]) -> Int32Array:
    """Return, for each text, the position of the first text that spells an equal value."""
    first = np.arange(len(texts), dtype=np.int32)
    common = _common_type(snapshot, origins)
    if not texts or common is None or _has_one_spelling(snapshot, common):
        return first
    ids = _typed(snapshot, texts, origins)
    for [group] in snapshot.rows(
        f"SELECT array_agg(i - 1) FROM {ids} GROUP BY id HAVING count(*) > 1"
    ):
        first[group] = min(group)
    return first


def _typed(snapshot: Snapshot, texts: list[str], origins: Sequence[Origin]) -> str:
    """Return a FROM item with the texts cast to their type as `id`, and numbered from 1 as `i`."""
    common = _common_type(snapshot, origins)
    assert common is not None
    [[type_sql]] = snapshot.rows(f"SELECT format_type({common.type_oid}, -1)")
    array = Literal(texts).as_string(snapshot.connection)
    # The empty branches lend their collation to the union.
    return (
        f"({_no_rows(origins)} UNION ALL SELECT t::{type_sql}, i"
        f" FROM unnest({array}::text[]) WITH ORDINALITY u (t, i)) ids (id, i)"
    )


def _common_type(snapshot: Snapshot, origins: Sequence[Origin]) -> Column | None:
    """Return the type that the columns share, or None if they can be compared only as text."""
    head, *rest = (source.columns[i] for source, i in origins)
    if all(column.type_oid == head.type_oid for column in rest):
        return head
    if all(comparable(head, column) for column in rest):
        return describe(snapshot, _no_rows(origins))[0]
    return None


def _has_one_spelling(snapshot: Snapshot, column: Column) -> bool:
    """Return whether equal values of the column's type always print as the same text."""
    if column.type_name in ("text", "varchar"):
        return not snapshot.rows(
            "SELECT FROM pg_catalog.pg_collation WHERE NOT collisdeterministic"
        )
    # A row with no named type cannot be read back from text, so its text has to serve.
    return column.type_name in (*INTEGERS, "uuid", "record")


def _no_rows(origins: Sequence[Origin]) -> str:
    """Return a UNION of the columns that has no rows, but has their common type and collation."""
    return " UNION ALL ".join(
        f"SELECT c{i}, 0::int8 FROM {source.relation()} WHERE false" for source, i in origins
    )
