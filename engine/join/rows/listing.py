"""From a tree of factors to chunks of the join's rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Chunk, Codes, FeatureTable, Keep, Link
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.memory import current_budget

CHUNK_ROWS = 1 << 18

# Rows of a join, as their rows in its root and in each factor that is not `single`.
Choices = dict[Factor, Codes]


def listed(root: Factor, rows: Codes) -> Iterator[Choices]:
    """Every row of the join that holds one of these, some at a time."""
    # A pass over a chunk makes about 200 bytes of arrays for each row, on each thread.
    size = min(CHUNK_ROWS, current_budget().enforced_limit // 2048)
    steps = [(p, c, entries) for p in root.walk() for c, entries in p.children if not c.single]

    def expand(choices: Choices, done: int) -> Iterator[Choices]:
        if done == len(steps):
            yield choices
            return
        parent, child, entries = steps[done]
        entries = entries.take(choices[parent])
        firsts = child.starts.take(entries)
        lengths = child.starts.take(entries + 1) - firsts
        ends = np.cumsum(lengths)
        cuts = np.searchsorted(ends, np.arange(0, ends[-1], size), "right")
        for start, stop in pairwise([*np.unique(cuts).tolist(), len(ends)]):
            own = slice(start, stop)
            more = {factor: np.repeat(r[own], lengths[own]) for factor, r in choices.items()}
            offsets = np.repeat(firsts[own] - ends[own] + lengths[own], lengths[own])
            places = np.arange(ends[start] - lengths[start], ends[stop - 1])
            more[child] = (offsets + places).astype(np.int32)
            yield from expand(more, done + 1)

    for start in range(0, len(rows), size):
        yield from expand({root: rows[start : start + size]}, 0)


def chunk_of(root: Factor, choices: Choices | None, fold: int, shared: bool, keep: Keep) -> Chunk:
    """With no `choices`, the root's rows as they are. A `shared` root is linked, not copied."""
    picks: Mapping[Factor, Codes | None] = choices or {root: None}
    own = root.linked
    if choices is not None:
        size = len(choices[root])
        own = FeatureTable(size, (), np.empty((size, 0)), (), np.empty((size, 0), np.int32))
        if not shared:
            own = root.linked.take(choices[root], keep)
        others = (f for f in choices if (shared or f is not root) and f.linked.has_features)
        own = replace(
            own, links=own.links + tuple(Link(f.linked, keep(choices[f])) for f in others)
        )

    def column(name: str) -> Floats | None:
        found = (_gathered(factor, rows, name) for factor, rows in picks.items())
        values = next((each for each in found if each is not None), None)
        return values if values is None or values is getattr(root, name) else keep(values)

    label = column("label")
    return Chunk(own, fold, np.zeros(own.size) if label is None else label, column("weights"))


def whole(pieces: Sequence[Factor], store: ArrayStore) -> Factor:
    """The pieces of a root as one, in order of entry."""
    pieces = sorted(pieces, key=lambda piece: piece.entry[0])
    first, size = pieces[0], sum(piece.rows.size for piece in pieces)

    def joined(arrays: Sequence[Any]) -> Any:
        if len(arrays) == 1 or arrays[0] is None:
            return arrays[0]
        out: NDArray[Any] = store.zeros((size, *arrays[0].shape[1:]), arrays[0].dtype)
        start = 0
        for array in arrays:
            out[start : start + len(array)] = array
            start += len(array)
            store.release()
        return out

    relation = replace(
        first.rows,
        size=size,
        numbers=joined([piece.rows.numbers for piece in pieces]),
        codes=joined([piece.rows.codes for piece in pieces]),
    )
    children = tuple(
        (child, joined([piece.children[i][1] for piece in pieces]))
        for i, (child, _) in enumerate(first.children)
    )
    label, weights, entry = (
        joined([getattr(piece, name) for piece in pieces]) for name in ("label", "weights", "entry")
    )
    return Factor(relation, label, weights, entry, first.entries, children)


def _gathered(factor: Factor, rows: Codes | None, name: str) -> Floats | None:
    """The label or the weights of these rows, if the factor or a single one below it has them."""
    values: Floats | None = getattr(factor, name)
    if values is not None:
        return values if rows is None else values.take(rows)
    for child, entries in factor.children:
        if child.single and any(getattr(below, name) is not None for below in child.walk()):
            return _gathered(child, entries if rows is None else entries.take(rows), name)
    return None
