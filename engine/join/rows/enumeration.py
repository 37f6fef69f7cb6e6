"""Enumerate the rows of a factorised join, and make chunks of them.

A *factor* is one relation of the join (see `factor.py`), and a *chunk* is some joined rows of one
fold. A factor is *single* if a row of its parent joins just one row of its subtree, as with a
dimension. A *star* is a factor whose children are all single.

A joined row is identified by which row it takes from each factor, so no feature is copied to list
it. Single factors need no choice, because their parent's row implies theirs.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Chunk, Codes, FeatureTable, Keep, Link
from joinfit.memory import current_budget

CHUNK_ROWS = 1 << 18
# A pass over a chunk makes about 200 bytes of arrays for each row, on each thread. So a chunk has
# at most one row for so many bytes of memory_limit.
_MEMORY_PER_CHUNK_ROW = 2048

# Some joined rows, as their row numbers in the root and in each factor that is not single.
RowChoices = dict[Factor, Codes]
_Column = Literal["label", "weights"]


def enumerate_rows(root: Factor, rows: Codes) -> Iterator[RowChoices]:
    """Yield every joined row that contains one of these rows of the root, a chunk at a time."""
    size = min(CHUNK_ROWS, current_budget().enforced_limit // _MEMORY_PER_CHUNK_ROW)
    edges = [
        (parent, child, entries)
        for parent in root.walk()
        for child, entries in parent.children
        if not child.single
    ]
    for start in range(0, len(rows), size):
        yield from _expand({root: rows[start : start + size]}, edges, size)


def _expand(
    choices: RowChoices, edges: list[tuple[Factor, Factor, Codes]], size: int
) -> Iterator[RowChoices]:
    """Extend partial rows along the edges, depth first, into chunks of about `size` rows."""
    if not edges:
        yield choices
        return
    parent, child, entries = edges[0]
    entries = entries.take(choices[parent])
    firsts = child.starts.take(entries)
    lengths = child.starts.take(entries + 1) - firsts
    ends = np.cumsum(lengths)
    # Cut the partial rows into runs that each expand to about a chunk.
    cuts = np.searchsorted(ends, np.arange(0, ends[-1], size), "right")
    for start, stop in pairwise([*np.unique(cuts).tolist(), len(ends)]):
        run = slice(start, stop)
        longer = {f: np.repeat(chosen[run], lengths[run]) for f, chosen in choices.items()}
        offsets = np.repeat(firsts[run] - ends[run] + lengths[run], lengths[run])
        expanded = np.arange(ends[start] - lengths[start], ends[stop - 1])
        longer[child] = (offsets + expanded).astype(np.int32)
        yield from _expand(longer, edges[1:], size)


def make_chunk(
    root: Factor, choices: RowChoices | None, fold: int, link_root: bool, keep: Keep = np.asarray
) -> Chunk:
    """Return some joined rows as a chunk. With no `choices`, they are all the rows of a star.

    The root's features are copied into the chunk, unless `link_root` asks for a link to them as
    for any other factor. Every new array is passed through `keep`.
    """
    table = root.linked if choices is None else _chosen_table(root, choices, link_root, keep)
    rows: Mapping[Factor, Codes | None] = choices or {root: None}

    def gather(name: _Column) -> tuple[Floats | None, Link | None]:
        """Return the label or the weights, and the rows that they were taken from, if any."""
        for start, chosen in rows.items():
            if found := _locate(start, chosen, name):
                factor, reached = found
                values: Floats = getattr(factor, name)
                if reached is None:
                    return values, None
                return keep(values.take(reached)), Link(factor.rows, reached)
        return None, None

    (label, label_rows), (weights, _) = gather("label"), gather("weights")
    if label_rows is not None:
        label_rows = Link(label_rows.relation, keep(label_rows.rows))
    return Chunk(table, fold, np.zeros(table.size) if label is None else label, weights, label_rows)


def _chosen_table(root: Factor, choices: RowChoices, link_root: bool, keep: Keep) -> FeatureTable:
    if link_root:
        size = len(choices[root])
        table = FeatureTable(size, (), np.empty((size, 0)), (), np.empty((size, 0), np.int32))
    else:
        table = root.linked.take(choices[root], keep)
    links = [
        Link(factor.linked, keep(chosen))
        for factor, chosen in choices.items()
        if (link_root or factor is not root) and factor.linked.has_features
    ]
    return replace(table, links=(*table.links, *links))


def _locate(
    factor: Factor, rows: Codes | None, name: _Column
) -> tuple[Factor, Codes | None] | None:
    """Find the label or weights in the factor or a single one below it, and follow `rows` there."""
    if getattr(factor, name) is not None:
        return factor, rows
    for child, entries in factor.children:
        if child.single and any(getattr(below, name) is not None for below in child.walk()):
            return _locate(child, entries if rows is None else entries.take(rows), name)
    return None
