"""The upward pass: each node sums up its subtree for each of its keys, and sends that on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import compact
from joinfit.engine.join.feature_blocks import (
    DenseBlock,
    FeatureBlock,
    IndexedBlocks,
    MixtureBlock,
    OneHotBlock,
)
from joinfit.engine.join.keys import KeyIndex
from joinfit.engine.join.node_rows import NodeRows
from joinfit.planner.holdout.split import DROPPED, MASK_COUNT, PADDING
from joinfit.planner.tree.node import Node
from joinfit.sql.packing import Values

_DENSE_LEVELS = 8  # a mixture of so few levels is faster to sum as dense columns


@dataclass(frozen=True)
class Joined:
    """NodeRows, each with its entry in the message of every child that it is joined to."""

    rows: NodeRows
    origin: Ints | None  # each row's place before the join, if that changed
    entries: dict[Node, Ints]
    weights: Floats | None  # the rows of the join that each stands for; None is 1 throughout
    cell: Ints | None

    def take(self, rows: Ints) -> "Joined":
        return Joined(
            self.rows.take(rows),
            rows if self.origin is None else self.origin.take(rows),
            {child: entries.take(rows) for child, entries in self.entries.items()},
            None if self.weights is None else self.weights.take(rows),
            None if self.cell is None else self.cell.take(rows),
        )

    @property
    def counts(self) -> Floats:
        return np.ones(self.rows.size) if self.weights is None else self.weights

    def sides_below(self, child: Node, message: "Message") -> list[IndexedBlocks]:
        return [side.through(self.entries[child]) for side in message.sides]


class Message:
    """For each key and cell, an entry: how many rows the subtree's join has, and their means."""

    def __init__(self, node: Node, rows: NodeRows, below: Mapping[Node, "Message"]) -> None:
        self.node = node
        self.key_columns = [rows.keys[variable] for variable in node.key]
        padding = None
        if node.outer and rows.cell is not None:
            padding = (rows.cell & PADDING != 0) & (rows.cell != DROPPED)
        if padding is not None:
            self.key_columns = [
                Values(data, padding if nulls is None else nulls | padding)
                for data, nulls in self.key_columns
            ]
        self.index = KeyIndex(self.key_columns, rows.size)
        # The last key stands for no match, so that -1 finds it.
        keys = (
            self.index.numbers
            if padding is None
            else np.where(padding, self.index.count, self.index.numbers)
        )
        live = keys >= 0
        if rows.cell is not None:
            live &= rows.cell != DROPPED
            rows = replace(rows, cell=rows.cell & (MASK_COUNT - 1 - PADDING))
        self.joined = join(rows, below, None if live.all() else np.flatnonzero(live))
        if self.joined.origin is not None:
            keys = keys.take(self.joined.origin)
        self._number_entries(keys)

        self.counts = np.bincount(self.entry_of_row, self.joined.weights, self.size).astype(float)
        self.weighted = bool((self.counts != 1).any())
        # Products within its subtree follow from the means only if each is of one row.
        sound = not self.joined.rows.invalid and all(m.functional for m in below.values())
        self.functional: bool = sound and not self.weighted and node.weight is None
        self.joined_sides = [self.joined.rows.own] if self.joined.rows.own.blocks else []
        for child, message in below.items():
            self.joined_sides += self.joined.sides_below(child, message)

    @cached_property
    def sides(self) -> list[IndexedBlocks]:
        """The means, with a row for each entry."""
        rows = self.joined.rows.size
        if self.size == rows:
            row_of_entry = np.empty(rows, np.int64)
            row_of_entry[self.entry_of_row] = np.arange(rows)
            return [side.through(row_of_entry) for side in self.joined_sides]
        shares = self.joined.counts / self.counts.take(self.entry_of_row)
        means = [self._mean(side, b, shares) for side in self.joined_sides for b in side.blocks]
        return [IndexedBlocks(means, self.size)] if means else []

    def match(self, columns: list[Values], rows: int) -> tuple[Ints | None, Ints]:
        """The parent's rows that have entries, once for each, and those entries."""
        keys = self.index.find(columns, rows)
        entries = self.first_entry.take(keys)
        if self.fans_out:
            lengths = self._lengths.take(keys)
            kept = np.repeat(np.arange(rows), lengths)
            within = np.arange(len(kept)) - (np.cumsum(lengths) - lengths).take(kept)
            return kept, entries.take(kept) + within
        if entries.min(initial=0) >= 0:
            return None, entries
        kept = np.flatnonzero(entries >= 0)
        return kept, entries.take(kept)

    def _number_entries(self, keys: Ints) -> None:
        slots = self.index.count + 1
        self.cell: Ints | None = None
        if self.joined.cell is None:
            self.entry_of_row, key_of_entry = compact(keys, slots)
        else:
            ranks, cells = compact(self.joined.cell, MASK_COUNT)
            self.entry_of_row, used = compact(keys * len(cells) + ranks, slots * len(cells))
            key_of_entry, rank_of_entry = np.divmod(used, max(len(cells), 1))
            self.cell = cells.take(rank_of_entry) if cells.any() else None
        self.size = len(key_of_entry)
        self._lengths = np.bincount(key_of_entry, minlength=slots)
        self.fans_out = bool(self._lengths.max() > 1)
        self.first_entry = np.where(self._lengths > 0, np.cumsum(self._lengths) - self._lengths, -1)

    def _mean(self, side: IndexedBlocks, block: FeatureBlock, shares: Floats) -> FeatureBlock:
        names = (block.name, block.space, block.positions)
        if isinstance(block, DenseBlock):
            return DenseBlock(
                *names, block.scatter(self.entry_of_row, self.size, shares, side.index)
            )
        source = np.arange(len(shares)) if side.index is None else side.index
        link = csr_array((shares, (self.entry_of_row, source)), shape=(self.size, side.size))
        mixed = csr_array(link @ block.matrix())
        if mixed.nnz == self.size:
            return OneHotBlock(*names, mixed.indices.astype(np.int64))
        if block.width <= _DENSE_LEVELS:
            return DenseBlock(*names, mixed.toarray())
        return MixtureBlock(*names, mixed)


def join(rows: NodeRows, messages: Mapping[Node, Message], kept: Ints | None = None) -> Joined:
    """Join `rows`, or those that are `kept`, to their children's messages."""
    entries: dict[Node, Ints] = {}
    for child, message in messages.items():
        columns = [rows.keys[variable] for variable in child.key]
        if kept is not None:
            columns = [column.take(kept) for column in columns]
        matched, found = message.match(columns, rows.size if kept is None else len(kept))
        if matched is not None:
            kept = matched if kept is None else kept.take(matched)
            entries = {other: each.take(matched) for other, each in entries.items()}
        entries[child] = found
    if kept is not None:
        rows = rows.take(kept)
    weights, cell = rows.count, rows.cell
    for child, message in messages.items():
        if message.weighted:
            counts = message.counts.take(entries[child])
            weights = counts if weights is None else weights * counts
        if message.cell is not None:
            bits = message.cell.take(entries[child])
            cell = bits if cell is None else cell | bits
    return Joined(rows, kept, entries, weights, cell)
