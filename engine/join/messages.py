"""Summarise a subtree of the join for its parent. This is the upward pass of message passing.

A node joins its parent on a key. Given that key, the rows of the node's subtree are independent of
the rest of the join, so the parent needs only a summary of them for each key. That summary is the
node's *message*. It has an *entry* e for each pair of key and split mask, where the split mask is
the integer that says which fold a row is in. An entry holds

    counts[e] = Σ w(r)                       shape (entries,)
    means[e]  = Σ w(r) x(r) / counts[e]      shape (entries, features of the subtree)

The sums are over the node's rows r in the entry. w(r) is the number of rows of the subtree's join
that contain r: its own count, times the counts of the entries that it matches in its children's
messages. x(r) is its own features beside the means of those entries.

For a dimension table each entry is one row, and the means are just that row's features. They are
then not copied: `IndexedBlocks` refers to them by row number.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from joinfit.engine.arrays import Flags, Floats, Ints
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
    """Rows of a node, each with the entry that it matches in every child's message.

    A row with no match is dropped, and one that matches several entries is repeated.
    """

    rows: NodeRows
    origin: Ints | None  # each row's index before the join; None if no row moved
    entries: dict[Node, Ints]  # by child
    weights: Floats | None  # the rows of the join that each stands for; None is 1 throughout
    split_mask: Ints | None  # of the row and its entries together; None is 0 throughout

    @property
    def counts(self) -> Floats:
        """The weights, as an array even if they are all 1."""
        return np.ones(self.rows.size) if self.weights is None else self.weights

    def take(self, rows: Ints) -> "Joined":
        """Return the rows with these indices."""
        return Joined(
            self.rows.take(rows),
            rows if self.origin is None else self.origin.take(rows),
            {child: entries.take(rows) for child, entries in self.entries.items()},
            None if self.weights is None else self.weights.take(rows),
            None if self.split_mask is None else self.split_mask.take(rows),
        )

    def child_features(self, message: "Message") -> list[IndexedBlocks]:
        """Return the means in a child's message, with a row for each of these rows."""
        return [means.through(self.entries[message.node]) for means in message.means]


class Message:
    """The count of a subtree's joined rows, and the means of its features, for each entry.

    The entries are sorted by key, so those of one key are consecutive. An outer join adds a
    padding row of NULLs to the node, whose entry is found by every key that has no match.
    """

    def __init__(self, node: Node, rows: NodeRows, children: Mapping[Node, "Message"]) -> None:
        self.node = node
        self.key_columns = [rows.keys[variable] for variable in node.key]
        is_padding = _padding_rows(node, rows)
        if is_padding is not None:
            self.key_columns = [
                Values(data, is_padding if nulls is None else nulls | is_padding)
                for data, nulls in self.key_columns
            ]
        self.index = KeyIndex(self.key_columns, rows.size)
        keys = self.index.numbers
        if is_padding is not None:
            # The padding takes the last key number, which is where a failed search's -1 points.
            keys = np.where(is_padding, self.index.count, keys)
        live = keys >= 0
        if rows.split_mask is not None:
            live &= rows.split_mask != DROPPED
            rows = replace(rows, split_mask=rows.split_mask & (MASK_COUNT - 1 - PADDING))
        self.joined = join(rows, children, None if live.all() else np.flatnonzero(live))
        if self.joined.origin is not None:
            keys = keys.take(self.joined.origin)
        self._number_entries(keys)

        self.counts = np.bincount(self.entry_of_row, self.joined.weights, self.size).astype(float)
        self.weighted = bool((self.counts != 1).any())
        # The message is functional if each entry is exactly one clean row of the subtree's join.
        # Only then do the products of the subtree's features follow from their means.
        self.functional: bool = (
            not self.weighted
            and node.weight is None
            and not self.joined.rows.not_finite
            and all(child.functional for child in children.values())
        )
        # x(r) for each of the joined rows.
        self.row_features = [self.joined.rows.features] if self.joined.rows.features.blocks else []
        for child in children.values():
            self.row_features += self.joined.child_features(child)

    @cached_property
    def means(self) -> list[IndexedBlocks]:
        """The means of the subtree's features, with a row for each entry."""
        rows = self.joined.rows.size
        if self.size == rows:
            row_of_entry = np.empty(rows, np.int64)
            row_of_entry[self.entry_of_row] = np.arange(rows)
            return [features.through(row_of_entry) for features in self.row_features]
        shares = self.joined.counts / self.counts.take(self.entry_of_row)
        means = [
            self._mean(features, block, shares)
            for features in self.row_features
            for block in features.blocks
        ]
        return [IndexedBlocks(means, self.size)] if means else []

    def match(self, key_columns: list[Values], rows: int) -> tuple[Ints | None, Ints]:
        """Return the matching pairs of a parent's row and an entry, as two arrays of indices.

        The first is None if every row matches exactly one entry.
        """
        keys = self.index.find(key_columns, rows)
        entries = self.first_entry.take(keys)
        if self.fans_out:
            lengths = self._entries_per_key.take(keys)
            matched = np.repeat(np.arange(rows), lengths)
            within_key = np.arange(len(matched)) - (np.cumsum(lengths) - lengths).take(matched)
            return matched, entries.take(matched) + within_key
        if entries.min(initial=0) >= 0:
            return None, entries
        matched = np.flatnonzero(entries >= 0)
        return matched, entries.take(matched)

    def _number_entries(self, keys: Ints) -> None:
        """Make an entry of each distinct pair of key number and split mask among the rows."""
        key_count = self.index.count + 1  # with the padding's
        self.split_mask: Ints | None = None  # of each entry
        if self.joined.split_mask is None:
            self.entry_of_row, key_of_entry = compact(keys, key_count)
        else:
            ranks, masks = compact(self.joined.split_mask, MASK_COUNT)
            self.entry_of_row, pairs = compact(keys * len(masks) + ranks, key_count * len(masks))
            key_of_entry, rank_of_entry = np.divmod(pairs, max(len(masks), 1))
            if masks.any():
                self.split_mask = masks.take(rank_of_entry)
        self.size = len(key_of_entry)
        lengths = self._entries_per_key = np.bincount(key_of_entry, minlength=key_count)
        self.fans_out = bool(lengths.max() > 1)  # some key has rows in several folds
        self.first_entry = np.where(lengths > 0, np.cumsum(lengths) - lengths, -1)  # by key

    def _mean(self, features: IndexedBlocks, block: FeatureBlock, shares: Floats) -> FeatureBlock:
        """Average a block over each entry. `shares` is each row's part of its entry's count."""
        columns = (block.name, block.space, block.positions)
        if isinstance(block, DenseBlock):
            sums = block.scatter(self.entry_of_row, self.size, shares, features.index)
            return DenseBlock(*columns, sums)
        source = np.arange(len(shares)) if features.index is None else features.index
        averager = csr_array((shares, (self.entry_of_row, source)), (self.size, features.size))
        mixture = csr_array(averager @ block.matrix())
        if mixture.nnz == self.size:
            return OneHotBlock(*columns, mixture.indices.astype(np.int64))
        if block.width <= _DENSE_LEVELS:
            return DenseBlock(*columns, mixture.toarray())
        return MixtureBlock(*columns, mixture)


def _padding_rows(node: Node, rows: NodeRows) -> Flags | None:
    if not node.outer or rows.split_mask is None:
        return None
    return np.asarray((rows.split_mask & PADDING != 0) & (rows.split_mask != DROPPED))


def join(rows: NodeRows, messages: Mapping[Node, Message], kept: Ints | None = None) -> Joined:
    """Join a node's rows to its children's messages. `kept` selects some of the rows first."""
    entries: dict[Node, Ints] = {}
    for child, message in messages.items():
        key_columns = [rows.keys[variable] for variable in child.key]
        if kept is not None:
            key_columns = [column.take(kept) for column in key_columns]
        matched, found = message.match(key_columns, rows.size if kept is None else len(kept))
        if matched is not None:
            kept = matched if kept is None else kept.take(matched)
            entries = {other: earlier.take(matched) for other, earlier in entries.items()}
        entries[child] = found
    if kept is not None:
        rows = rows.take(kept)
    weights, split_mask = rows.count, rows.split_mask
    for child, message in messages.items():
        if message.weighted:
            counts = message.counts.take(entries[child])
            weights = counts if weights is None else weights * counts
        if message.split_mask is not None:
            bits = message.split_mask.take(entries[child])
            split_mask = bits if split_mask is None else split_mask | bits
    return Joined(rows, kept, entries, weights, split_mask)
