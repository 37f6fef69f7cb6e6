"""A node's rows as SQL: one field for each thing that is needed of them, in page ranges."""

from dataclasses import replace
from itertools import pairwise

from joinfit.planner.bind.query import Source, all_of
from joinfit.planner.emit.elements import select_elements
from joinfit.planner.features.values import Value
from joinfit.planner.holdout.split import DROPPED, PADDING
from joinfit.planner.parse.text import SqlText, Stability
from joinfit.planner.physical.profile import Profile
from joinfit.planner.tree.node import Node
from joinfit.sql.packing import Field
from joinfit.sql.quoting import identifier

SPLIT_MASK = "cell"
MAX_SUMMED_TOGETHER = 36  # the products of two such blocks fit in one statement


class Projection:
    """The names of a node's fields. They are never in scope together with the user's."""

    def __init__(self, node: Node, profile: Profile, block_scale: float = 1) -> None:
        self.node = node
        self.profile = profile
        self.block_scale = block_scale  # of the usual size of the blocks that it is read in
        self.fields: dict[str, Field] = {}
        self.texts: dict[str, SqlText] = {}
        self._names: dict[SqlText, str] = {}
        self.keys = {v: self._add("k", key) for v, key in node.keys.items()}
        self.numbers = {slot: self._add("x", value) for slot, value in node.numbers.items()}
        self.categories = {f: self._add("c", value) for f, value in node.categories.items()}
        self.has_split_mask = bool(node.split_bits or node.outer)
        if self.has_split_mask:
            self.fields[SPLIT_MASK] = Field(SPLIT_MASK, "int4", nullable=False)

        slots = list(self.numbers)
        self.chunks = _chunks(slots, MAX_SUMMED_TOGETHER)
        # Views group by which numbers are NULL. Those that often are make many patterns each.
        nullable = [slot for slot in slots if self.fields[self.numbers[slot]].nullable]
        nullable = [slot for slot in nullable if slot != node.label]  # that has a cell
        often = [slot for slot in nullable if slot in profile.with_nulls]
        seldom = [slot for slot in nullable if slot not in profile.with_nulls]
        self.patterns = {f"n{part[0]}": part for part in _chunks(often, 6) + _chunks(seldom, 30)}

        scanned = [s for s in node.sources if s.stored and s.stored.readable and not s.shards]
        scanned = [s for s in scanned if s.on is None or s is node.sources[0]]
        self.scanned = max(scanned, key=_pages, default=None) if not node.once else None

    @property
    def pages(self) -> int:
        return _pages(self.scanned) if self.scanned else 0

    @property
    def portable(self) -> bool:
        return self.node.stability == Stability.PORTABLE

    @property
    def on_shards(self) -> bool:
        """Its views are summed by other servers."""
        node = self.node
        if any(source.partitions for source in node.sources):
            return self.profile.shipping is not None
        return bool(node.shards) and not (node.once or node.outer)

    @property
    def is_scan(self) -> bool:
        """It reads one table and no more, so a part of it costs just that part."""
        node = self.node
        nested = any(text.has_subquery for text in node.texts)
        return self.scanned is not None and len(node.sources + node.lookups) == 1 and not nested

    def parts(self, count: int) -> list[str]:
        """Queries that together give its rows: `count` of them, if it can be cut."""
        table = self.scanned.stored if self.scanned else None
        if self.scanned is None or table is None or min(count, table.longest) <= 1:
            return [self._select([], first=True)]
        ranges = page_ranges(self.scanned.relations[0].alias, table.longest, count)
        # No SQL can hold a zero byte, so one stands for the range, and the rest is written once.
        within = [SqlText.verbatim("\0")]
        first, other = (self._select(within, first) for first in (True, False))
        return [(other if i else first).replace("\0", each.sql) for i, each in enumerate(ranges)]

    def bytewise(self, text: SqlText) -> SqlText:
        """Citus loses a cast from varchar that stands right under COLLATE, and then fails."""
        if self.profile.citus or self.node.once:
            text = SqlText.of(text.wrapped(), "|| ''")
        return SqlText.of(text.wrapped(), 'COLLATE "C"')

    def _add(self, prefix: str, value: Value) -> str:
        if value.text not in self._names:
            name = self._names[value.text] = f"{prefix}{len(self.fields)}"
            self.fields[name] = Field(name, value.carrier, self.node.may_be_null(value))
            self.texts[name] = value.text
        return self._names[value.text]

    def _select(self, within: list[SqlText], first: bool) -> str:
        node = self.node
        rows = self._rows(node, 0, *within)
        if not (node.outer and first):
            return rows
        # The row that a key with no match is padded with: the same expressions, over NULLs.
        [source] = node.sources
        nothing = [
            Source(SqlText.of('(SELECT) "no match"'), ()),
            replace(source, on=[SqlText.of("false")]),
        ]
        padding = self._rows(Node(nothing, lookups=node.lookups), PADDING)
        return f"{rows}\nUNION ALL\n{padding}"

    def _rows(self, rows: Node, mark: int, *conditions: SqlText) -> str:
        named = {self.numbers[slot]: value for slot, value in self.node.numbers.items()}
        return select_elements(self._items(mark), named, lambda i: rows.select(i, *conditions).sql)

    def _items(self, mark: int) -> dict[str, SqlText]:
        node = self.node
        items = {
            name: self.bytewise(text) if self.fields[name].carrier == "text" else text
            for name, text in self.texts.items()
        }
        if self.has_split_mask:
            bits = [bits.wrapped() for bits in node.split_bits]
            cell = SqlText.join("|", bits + [SqlText.of(str(mark))] * bool(mark or not bits))
            if node.outer and node.filters:
                cell = SqlText.of(
                    "CASE WHEN", all_of(node.filters), "THEN", cell, f"ELSE {DROPPED} END"
                )
            items[SPLIT_MASK] = cell
        return items


def _pages(source: Source) -> int:
    return source.stored.pages if source.stored else 0


def _chunks(slots: list[int], size: int) -> list[list[int]]:
    return [slots[i : i + size] for i in range(0, len(slots), size)]


def page_ranges(alias: str, pages: int, count: int) -> list[SqlText]:
    """Conditions that cut a table into at most `count` parts, in the order of its pages."""
    # Every partition is cut at the same pages. The last range is open, as tables grow.
    count, ctid = min(count, pages), f"{identifier(alias)}.ctid"
    bounds = [pages * i // count for i in range(count)]
    ranges = [f"{ctid} >= '({a},0)' AND {ctid} < '({b},0)'" for a, b in pairwise(bounds)]
    return [SqlText.of(each) for each in (*ranges, f"{ctid} >= '({bounds[-1]},0)'")]
