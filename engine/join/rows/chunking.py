"""Cut one tree of a factorised join into chunks, which hold all its rows or a sample of them.

A *chunk* is some joined rows of one fold (see `feature_table.py`). A `Factor` is one relation of
the join with its subtree (see `factor.py`). The root arrives in *parts*, each with rows of one
fold.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np

from joinfit.engine.join.rows.enumeration import CHUNK_ROWS, enumerate_rows, make_chunk
from joinfit.engine.join.rows.factor import Factor, concatenate_roots
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.sampler import JoinSampler
from joinfit.engine.join.rows.store import ArrayStore

FEW_REPEATS = 4  # a root whose rows the join repeats no more than this, on average, is copied


def list_chunks(parts: list[Factor], store: ArrayStore) -> Iterator[Chunk]:
    """Yield chunks that hold every row of the join, given the parts of its root."""
    if parts[0].star:
        for part in parts:
            yield make_chunk(part, None, int(part.entry[0]), link_root=False, keep=store.keep)
        return
    root_rows = sum(part.rows.size for part in parts)
    link_root = sum(part.joined_rows for part in parts) > FEW_REPEATS * root_rows
    roots = [concatenate_roots(parts, store)] if link_root else parts
    for root in roots:
        for fold in np.flatnonzero(np.diff(root.starts)).tolist():
            rows = np.arange(root.starts[fold], root.starts[fold + 1], dtype=np.int32)
            for choices in enumerate_rows(root, rows):
                yield make_chunk(root, choices, fold, link_root, store.keep)


def sample_chunks(
    root: Factor, share: float, random: np.random.Generator, store: ArrayStore
) -> Iterator[Chunk]:
    """Yield chunks with a uniform sample of each fold, weighted to stand for all of that fold."""
    sampler = JoinSampler(root)
    for fold, rows in enumerate(root.by_entry(root.counts).tolist()):
        count = ceil(rows * share)
        for start in range(0, count, CHUNK_ROWS):
            choices = sampler.draw(fold, min(CHUNK_ROWS, count - start), random)
            chunk = make_chunk(root, choices, fold, link_root=True, keep=store.keep)
            yield replace(chunk, weights=store.keep(chunk.weights_or_ones() * (rows / count)))
