"""Write the SELECT of the rows of one node of the join tree.

The client reads those rows, or PostgreSQL aggregates them in a GROUP BY, which is called a *view*.
The SELECT has a field for each join key, numeric feature (*number*) and category, and one for the
*split mask*, which says what fold the row is in:

    SELECT s.item AS k0, s.price AS x1, s.region COLLATE "C" AS c2, <split mask> FROM sales s

A large table is cut into ranges of pages, so that several connections can read it at once.
"""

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

SPLIT_MASK = "cell"  # the name of the field that says which fold a row is in
MAX_SUMMED_TOGETHER = 36  # numbers in a block; the products of two blocks fit in one statement

# How many numbers share one *pattern*, a bit mask of which of them are NULL in a row. A view groups
# by the pattern, so n numbers that are often NULL make up to 2^n groups.
_OFTEN_NULL_TOGETHER, _SELDOM_NULL_TOGETHER = 6, 30


class Projection:
    """A node's keys, numbers and categories as the fields of a SELECT, such as k0, x1 and c2.

    These names are never in scope together with the user's, so they cannot clash.
    """

    def __init__(self, node: Node, profile: Profile, block_scale: float = 1) -> None:
        self.node = node
        self.profile = profile
        self.block_scale = block_scale  # multiplies the usual size of the packed blocks of rows
        self.fields: dict[str, Field] = {}
        self.texts: dict[str, SqlText] = {}  # the expression of each field but the split mask
        self._names: dict[SqlText, str] = {}

        # These give the names of fields. Equal expressions share one field.
        self.keys = {variable: self._add("k", key) for variable, key in node.keys.items()}
        self.numbers = {column: self._add("x", value) for column, value in node.numbers.items()}
        self.categories = {i: self._add("c", value) for i, value in node.categories.items()}
        self.has_split_mask = bool(node.split_bits or node.outer)
        if self.has_split_mask:
            self.fields[SPLIT_MASK] = Field(SPLIT_MASK, "int4", nullable=False)

        self.number_blocks = _batched(list(self.numbers), MAX_SUMMED_TOGETHER)
        self.patterns = self._null_patterns()  # by field: the numbers whose NULLs it marks
        self.scanned = _source_to_divide(node)  # the table that is cut into ranges, if any

    @property
    def pages(self) -> int:
        """The pages of the table whose ranges divide the node's rows, or 0 if there is none."""
        return _pages(self.scanned) if self.scanned else 0

    @property
    def portable(self) -> bool:
        """Whether any connection that shares the snapshot would get the same rows."""
        return self.node.stability == Stability.PORTABLE

    @property
    def on_shards(self) -> bool:
        """Whether the node's views are summed by other servers."""
        node = self.node
        if any(source.partitions for source in node.sources):
            return self.profile.shipping is not None
        return bool(node.shards) and not (node.once or node.outer)

    @property
    def is_scan(self) -> bool:
        """Whether the SELECT reads just one table, so that a range costs only its own share."""
        node = self.node
        if self.scanned is None or len(node.sources + node.lookups) > 1:
            return False
        return not any(text.has_subquery for text in node.texts)

    def select(self) -> str:
        """Write the query for all of the node's rows."""
        return self._select([], with_padding=True)

    def selects(self, count: int) -> list[str]:
        """Write up to `count` queries that together give the node's rows."""
        table = self.scanned.stored if self.scanned else None
        if self.scanned is None or table is None or min(count, table.longest) <= 1:
            return [self.select()]
        first, *others = page_ranges(self.scanned.relations[0].alias, table.longest, count)
        # No SQL can hold a zero byte, so one stands for the range, and the rest is written once.
        template = self._select([SqlText.verbatim("\0")], with_padding=False)
        selects = [template.replace("\0", page_range.sql) for page_range in others]
        return [self._select([first], with_padding=True), *selects]

    def bytewise(self, text: SqlText) -> SqlText:
        """Write a text expression so that it is grouped and compared by its bytes."""
        if self.profile.citus or self.node.once:
            # Citus loses a cast from varchar that stands right under COLLATE, and then fails.
            text = SqlText.of(text.wrapped(), "|| ''")
        return SqlText.of(text.wrapped(), 'COLLATE "C"')

    def _add(self, prefix: str, value: Value) -> str:
        if value.text not in self._names:
            name = self._names[value.text] = f"{prefix}{len(self.fields)}"
            self.fields[name] = Field(name, value.carrier, self.node.may_be_null(value))
            self.texts[name] = value.text
        return self._names[value.text]

    def _null_patterns(self) -> dict[str, list[int]]:
        """Assign the nullable numbers to bit masks. A view groups by these, to count the NULLs.

        The label is left out, as the split mask has a bit for it.
        """
        nullable = [
            column
            for column, name in self.numbers.items()
            if self.fields[name].nullable and column != self.node.label
        ]
        often = [column for column in nullable if column in self.profile.with_nulls]
        seldom = [column for column in nullable if column not in self.profile.with_nulls]
        batches = _batched(often, _OFTEN_NULL_TOGETHER) + _batched(seldom, _SELDOM_NULL_TOGETHER)
        return {f"n{columns[0]}": columns for columns in batches}

    def _select(self, conditions: list[SqlText], with_padding: bool) -> str:
        node = self.node
        rows = self._select_from(node, conditions, is_padding=False)
        if not (node.outer and with_padding):
            return rows
        # A key with no match is padded with one more row: the same expressions, over NULLs.
        [source] = node.sources
        one_row = Source(SqlText.of('(SELECT) "no match"'), ())
        nulls = Node([one_row, replace(source, on=[SqlText.of("false")])], lookups=node.lookups)
        return f"{rows}\nUNION ALL\n{self._select_from(nulls, [], is_padding=True)}"

    def _select_from(self, rows: Node, conditions: list[SqlText], is_padding: bool) -> str:
        items = {
            name: self.bytewise(text) if self.fields[name].carrier == "text" else text
            for name, text in self.texts.items()
        }
        if self.has_split_mask:
            items[SPLIT_MASK] = self._split_mask(is_padding)
        numbers = {self.numbers[column]: value for column, value in self.node.numbers.items()}
        return select_elements(items, numbers, lambda listed: rows.select(listed, *conditions).sql)

    def _split_mask(self, is_padding: bool) -> SqlText:
        node = self.node
        parts = [bits.wrapped() for bits in node.split_bits]
        if is_padding:
            parts.append(SqlText.of(str(PADDING)))
        mask = SqlText.join("|", parts) or SqlText.of("0")
        if node.outer and node.filters:
            # A row that WHERE refuses must still be read, as its key has a match and is not padded.
            return SqlText.of(
                "CASE WHEN", all_of(node.filters), "THEN", mask, f"ELSE {DROPPED} END"
            )
        return mask


def page_ranges(alias: str, pages: int, count: int) -> list[SqlText]:
    """Write conditions that cut a table into at most `count` parts, in the order of its pages."""
    # Every partition is cut at the same pages. The last range is open, as tables grow.
    count, ctid = min(count, pages), f"{identifier(alias)}.ctid"
    bounds = [pages * i // count for i in range(count)]
    ranges = [f"{ctid} >= '({a},0)' AND {ctid} < '({b},0)'" for a, b in pairwise(bounds)]
    return [SqlText.of(condition) for condition in (*ranges, f"{ctid} >= '({bounds[-1]},0)'")]


def _source_to_divide(node: Node) -> Source | None:
    """Choose the largest local table of a node whose ranges of pages would partition its rows."""
    if node.once:
        return None
    tables = [s for s in node.sources if s.stored and s.stored.readable and not s.shards]
    not_padded = [source for source in tables if source.on is None or source is node.sources[0]]
    return max(not_padded, key=_pages, default=None)


def _pages(source: Source) -> int:
    return source.stored.pages if source.stored else 0


def _batched(columns: list[int], size: int) -> list[list[int]]:
    return [columns[i : i + size] for i in range(0, len(columns), size)]
