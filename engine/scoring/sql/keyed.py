"""What joinfit.predict looks up by a row's levels.

For a polynomial, a table is a `Terms`, and holds a weight for each of its entries. For a forest
it is a category, and holds a bin.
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
from joinfit.sql.arrays import number_array, text_array
from joinfit.sql.statement import Binary

_OWN_KEYS, _OWN_REALS = 256, 4096  # a scorer's own row takes so many
_PAGE_KEYS, _PAGE_REALS = 64, 512  # on average
_BATCH_PAGES = 512

# A page's keys come as lines, and its numbers as slices of two arrays.
_INSERT_KEYED = """
INSERT INTO joinfit.model_page (version_id, page, keys, starts, reals)
SELECT (SELECT joinfit.version_id($1)), -($2::int + i), string_to_array(lines, chr(10)),
       ($4::int[])[($5::int[])[i] + 1 : $5[i + 1]], ($6::float8[])[($7::int[])[i] + 1 : $7[i + 1]]
FROM unnest($3::text[]) WITH ORDINALITY AS pages (lines, i)
"""


class Keyed(NamedTuple):
    """A table with a row of numbers for each cell."""

    number: int
    levels: Sequence[Sequence[str | None]]  # of each of its categories
    cells: NDArray[Any]  # a row of places among those
    values: Floats

    def keys(self) -> NDArray[Any]:
        """Its number, and then each level of a cell as JSON."""
        keys = np.full(len(self.cells), b"%d" % self.number, object)
        for levels, places in zip(self.levels, self.cells.T, strict=True):
            keys += _tokens(levels)[places]
        return keys


class _Page(NamedTuple):
    lines: bytes  # a key on each
    starts: Ints  # of each key's numbers, from 1, and where the last end
    reals: Floats


def divided(tables: Sequence[Keyed]) -> tuple[dict[str, Any], list[Keyed]]:
    """The smallest, as fields of the scorer's own row, and the rest."""
    own: list[Keyed] = []
    paged: list[Keyed] = []
    count = reals = 0
    for table in sorted(tables, key=lambda table: len(table.cells)):
        size = len(table.cells)
        count, reals = count + size, reals + table.values.size * (size > 1)
        small = size == 1 or (count <= _OWN_KEYS and reals <= _OWN_REALS)
        (own if small else paged).append(table)
    [page] = _key_pages(own, 1)
    keys = [key.decode() for key in page.lines.splitlines()]
    fields = {"keys": keys, "starts": page.starts, "reals": page.reals}
    return fields | {"key_pages": _count(paged)}, paged


def write_keyed(cursor: RawCursor[Any], model: str, paged: Sequence[Keyed]) -> None:
    pages = _key_pages(paged, _count(paged))
    for first in range(0, _count(paged), _BATCH_PAGES):
        lines, starts, reals = zip(*islice(pages, _BATCH_PAGES), strict=True)
        arrays = text_array(lines), *_end_to_end(starts, "int4"), *_end_to_end(reals, "float8")
        cursor.execute(_INSERT_KEYED, (model, first, *arrays))


def _count(paged: Sequence[Keyed]) -> int:
    keys, reals = sum(len(t.values) for t in paged), sum(t.values.size for t in paged)
    return min(max(keys // _PAGE_KEYS, reals // _PAGE_REALS) + 1, keys)


def _key_pages(keyed: Sequence[Keyed], count: int) -> Iterator[_Page]:
    """The keys and their numbers, dealt out by hash."""
    keys = np.concatenate([np.empty(0, object), *(t.keys() for t in keyed)])
    reals = np.concatenate([np.empty(0), *(t.values.ravel() for t in keyed)])
    counts, widths = np.array([t.values.shape for t in keyed], int).reshape(-1, 2).T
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
