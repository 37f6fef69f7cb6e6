"""Write the SQL of a view, which is one GROUP BY over the rows of a node of the join tree.

`planner/physical/views.py` says what a view sums. The view does not join to the node's children.
The client has already summed each child into a *message*, which has an *entry* for each join key,
and the view looks each row's entry up in arrays that are sent as parameters.

A message is sent as one flat array of values, with a fixed number for each entry, and an index
that gives where each key's entry starts. A subscript costs about a third of a hash join.
In outline, with k0 the key of a child, c2 a category and x1 a number:

    SELECT c2, count(*), sum(v0), sum(v1), sum(v0 * v1)
    FROM (SELECT c2, x1 - <shift> AS v0, $2[e0] AS v1           -- values
          FROM (SELECT r.*, $1[k0] AS e0 FROM (<projection>) r) r   -- entries
          WHERE e0 >= 0) r
    GROUP BY c2

A *block* is a set of features that are summed or grouped by together. A *shift* is a typical value
of a numeric feature, which is subtracted first to keep the sums accurate. The *split mask* says
which fold a row is in.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from joinfit.planner.emit.projection import SPLIT_MASK, Projection
from joinfit.planner.physical.views import ChildStats, Pair, View, ViewBlock, product_columns
from joinfit.sql.packing import Field, Packing

COUNT = "count"
UNCOLLATED = "uncollated"  # names an empty text; concatenating it takes a text's collation away

_WEIGHT = "w"
_MOST_UNFENCED_AGGREGATES = 6
_SUBSCRIPT_LIMIT = 2**30


@dataclass(frozen=True)
class EntryLayout:
    """The values that a view needs of each entry of a message. They share a cache line.

    The values come in this order:

    1. If `classes` is not None, the entry's *class*, for the view to group by. Entries are in one
       class if they have the same split mask, and the same levels of the categories in `classes`.
       A class is given as the number of one of its entries.
    2. If the child is weighted, the entry's count of rows.
    3. The columns of `sums`.
    """

    child: ChildStats
    classes: tuple[ViewBlock, ...] | None
    sums: tuple[ViewBlock, ...]

    @property
    def stride(self) -> int:
        """The number of values for each entry."""
        columns = sum(block.width or 0 for block in self.sums)
        if self.classes is not None:
            columns += 1
        if self.child.weighted:
            columns += 1
        return max(columns, 1)


@dataclass(frozen=True)
class Parameter:
    """An array that the client makes from a child's message.

    `values` holds the entries. Where a key's entry starts is found in one of four ways:

    - an `index` that is subscripted by the key, for dense integers;
    - a `directory` of the pages of that index, for sparse ones;
    - lists of the `keys` and of their `places`, which are joined, for any others;
    - on a shard, which can join to no list, a JSON `object` of the places, nested by the keys.
    """

    layout: EntryLayout
    holds: Literal["values", "directory", "index", "keys", "places", "object"]
    column: int = 0  # of a composite key


@dataclass(frozen=True)
class ViewParts:
    """A view's SQL before it is nested, from which a statement for shards can be assembled."""

    entries: Mapping[str, str]  # by name: where a row's values start in each message
    conditions: Sequence[str]  # that each of the entries was found
    groups: Mapping[Field, str]  # expressions over the projection's fields and the entries
    values: Mapping[str, str]  # the expressions that are summed, by name
    sums: Mapping[str, Sequence[str]]  # by field: the names of the values that are multiplied


class ViewSql:
    """The SQL of one view, and the names of its result's fields."""

    def __init__(
        self,
        view: View,
        projection: Projection,
        shifts: Mapping[int, str],
        parameters: list[Parameter],
    ) -> None:
        """Write a view, with SQL for each column's shift. Add what it needs to `parameters`."""
        self.view = view
        self.classes: dict[ChildStats, str] = {}  # the field that holds an entry of each class
        self.sums: dict[ViewBlock, list[str]] = {}  # the fields of each block's sums
        self.products: dict[Pair, list[str]] = {}  # in the order of `product_columns`
        self._projection = projection
        self._shifts = shifts
        self._parameters = parameters
        self._entries: dict[str, str] = {}
        self._joins: list[str] = []
        self._groups: dict[Field, str] = {}
        self._values: dict[str, str] = {}
        self._looked_up: dict[ViewBlock, list[str]] = {}  # SQL for the columns of children's blocks
        self._value_names: dict[ViewBlock, list[str]] = {}
        self._aggregates: dict[str, list[str]] = {}

        self._add_root_groups()
        # A row's weight is its sample weight, times the count of its entry in each message.
        counts = [self._look_up(child) for child in view.children if child not in view.keyed]
        weights = [count for count in counts if count is not None]
        if projection.node.weight is not None:
            weights.append(f"coalesce(1 / {projection.numbers[projection.node.weight]}, 1)")
        if weights:
            self._values[_WEIGHT] = " * ".join(weights)
        self._weight_factors = [_WEIGHT] if weights else []
        self._add_aggregates()
        self.packing = Packing([*self._groups, *(Field(a, "float8") for a in self._aggregates)])

    @property
    def joins(self) -> bool:
        """Whether the view finds the entries of some message by a join."""
        return bool(self._joins)

    @property
    def parts(self) -> ViewParts:
        """The view's SQL before it is nested."""
        matched = [f"{entry} >= 0" for entry in self._entries]
        return ViewParts(self._entries, matched, self._groups, self._values, self._aggregates)

    def select(self, rows: str) -> str:
        """Write the view over `rows`, which is a query for the projection."""
        # OFFSET 0 has each value computed once. Otherwise PostgreSQL does so for each use of it.
        fence = ""
        if self._entries or len(self._aggregates) > _MOST_UNFENCED_AGGREGATES:
            fence = " OFFSET 0"
        source = f"({rows}) r"
        if self._entries:
            entries = "".join(f", {sql} AS {name}" for name, sql in self._entries.items())
            source = (
                f"(SELECT r.*{entries}\nFROM {source}{''.join(self._joins)}{fence}) r"
                f"\nWHERE {' AND '.join(self.parts.conditions)}"
            )
        values = {field.name: sql for field, sql in self._groups.items()} | self._values
        inner = ", ".join(
            sql if name == sql else f"{sql} AS {name}" for name, sql in values.items()
        )
        groups = [field.name for field in self._groups]
        sums = [f"{sum_of(factors)} AS {name}" for name, factors in self._aggregates.items()]
        grouping = f"GROUP BY {', '.join(groups)}" if groups else "HAVING count(*) > 0"
        return (
            f"SELECT {', '.join(groups + sums)}"
            f"\nFROM (SELECT {inner}\nFROM {source}{fence}) r\n{grouping}"
        )

    def _add_root_groups(self) -> None:
        projection = self._projection
        for name in sorted(self.view.fields):
            if name in projection.patterns:
                self._groups[_integer_field(name)] = self._null_pattern(projection.patterns[name])
            else:
                self._groups[projection.fields[name]] = name
        mask = [SPLIT_MASK] if projection.has_split_mask else []
        if projection.node.label is not None:
            # This is the mask's lowest bit, UNLABELLED.
            mask.append(f"({projection.numbers[projection.node.label]} IS NULL)::int4")
        if mask:
            self._groups[_integer_field(SPLIT_MASK)] = " | ".join(mask)

    def _null_pattern(self, columns: Sequence[int]) -> str:
        """Write an integer whose bit i is set if the i-th of these columns is NULL."""
        fields = [self._projection.numbers[column] for column in columns]
        bits = " + ".join(f"({field} IS NULL)::int4 * {1 << i}" for i, field in enumerate(fields))
        complete = " AND ".join(f"{field} IS NOT NULL" for field in fields)
        return f"CASE WHEN {complete} THEN 0 ELSE {bits} END"

    def _look_up(self, child: ChildStats) -> str | None:
        """Read each row's entry in a message. Return SQL for its count, unless that is always 1."""
        classes = _by_name(block for block in self.view.classes if block.child is child)
        sums = _by_name(block for block in self.view.sums if block.child is child)
        layout = EntryLayout(child, classes if classes or child.split_masks > 1 else None, sums)
        number = len(self._entries)
        entry, start = f"e{number}", self._entry_start(layout, alias=f"m{number}")
        if child.outer:
            start = f"coalesce({start}, {child.padding * layout.stride})"
        self._entries[entry] = start

        # This is lazy, so that the array is not sent if nothing is read from it.
        places = (f"{entry} + {i}" if i else entry for i in range(layout.stride))
        values = (
            f"{self._parameter(Parameter(layout, 'values'), 'float8[]')}[{p}]" for p in places
        )
        if layout.classes is not None:
            self.classes[child] = f"g{number}"
            self._groups[_integer_field(f"g{number}")] = f"{next(values)}::int4"
        count = next(values) if child.weighted else None
        for block in sums:
            self._looked_up[block] = list(islice(values, block.width))
        return count

    def _entry_start(self, layout: EntryLayout, alias: str) -> str:
        """Write where a row's entry starts. With no match, that is NULL or negative."""
        child = layout.child
        keys = [self._projection.fields[name] for name in child.key_fields]
        if child.box is not None and child.page_bits:
            directory = self._parameter(Parameter(layout, "directory"), "int4[]")
            index = self._parameter(Parameter(layout, "index"), "int4[]")
            offset, bits = _offset(keys[0], child.box[0]), child.page_bits
            return f"{index}[{directory}[{offset} >> {bits}] + ({offset} & {(1 << bits) - 1})]"
        if child.box is not None:
            index = self._parameter(Parameter(layout, "index"), "int4[]")
            return index + "".join(map(_subscript, keys, child.box))
        if self._projection.on_shards:
            texts = (k.name if k.carrier == "text" else f"textin(int8out({k.name}))" for k in keys)
            path = "".join(f" -> ({UNCOLLATED} || {text})" for text in texts)
            return f"({self._parameter(Parameter(layout, 'object'), 'jsonb')}{path})::int4"
        self._join_key_lists(layout, keys, alias)
        return f"{alias}.e"

    def _join_key_lists(self, layout: EntryLayout, keys: Sequence[Field], alias: str) -> None:
        arrays = []
        for i, key in enumerate(keys):
            array_type = "text[]" if key.carrier == "text" else "int8[]"
            arrays.append(self._parameter(Parameter(layout, "keys", i), array_type))
        arrays.append(self._parameter(Parameter(layout, "places"), "int4[]"))
        names = ", ".join(f"key{i}" for i in range(len(keys)))
        on = " AND ".join(f"r.{key.name} = {alias}.key{i}" for i, key in enumerate(keys))
        join = "LEFT JOIN" if layout.child.outer else "JOIN"
        # GROUP BY tells PostgreSQL that the keys are unique, so that it hashes this side.
        self._joins.append(
            f"\n{join} (SELECT {names}, min(e) AS e"
            f" FROM unnest({', '.join(arrays)}) m ({names}, e) GROUP BY {names}) {alias} ON {on}"
        )

    def _parameter(self, parameter: Parameter, type_sql: str) -> str:
        if parameter not in self._parameters:
            self._parameters.append(parameter)
        return f"(${self._parameters.index(parameter) + 1}::{type_sql})"

    def _add_aggregates(self) -> None:
        self._aggregates[COUNT] = self._weight_factors
        names = self._value_names
        for block in _by_name(self.view.sums):
            names[block] = [self._add_value(sql) for sql in self._block_values(block)]
            self.sums[block] = [self._add_sum(name) for name in names[block]]
        for u, v in sorted(self.view.products, key=lambda pair: (pair[0].name, pair[1].name)):
            columns = product_columns(u, v)
            self.products[u, v] = [self._add_sum(names[u][i], names[v][j]) for i, j in columns]

    def _block_values(self, block: ViewBlock) -> list[str]:
        """Write each column of a block that is summed. A message's are shifted already."""
        if block.child is not None:
            return self._looked_up[block]
        fields = self._projection.numbers
        return [f"{fields[column]}::float8 - {self._shifts[column]}" for column in block.columns]

    def _add_value(self, sql: str) -> str:
        name = f"v{len(self._values)}"
        self._values[name] = sql
        return name

    def _add_sum(self, *factors: str) -> str:
        """Add the weighted sum of the product of these values, and return its field's name."""
        name = f"s{len(self._aggregates)}"
        self._aggregates[name] = [*self._weight_factors, *factors]
        return name


def sum_of(factors: Sequence[str]) -> str:
    """Write the sum of a product. With no factors, that is the count of the rows."""
    return f"sum({' * '.join(factors)})" if factors else "count(*)::float8"


def lowest_subscript(key: Field, extent: range) -> int:
    """Return where an index starts: at the lowest key if keys can be subscripts, or else at 0."""
    fits = extent.start > -_SUBSCRIPT_LIMIT and extent.stop < _SUBSCRIPT_LIMIT
    return extent.start if key.carrier == "int4" and fits else 0


def _subscript(key: Field, extent: range) -> str:
    if key.carrier == "int4" and lowest_subscript(key, extent) == extent.start:
        return f"[{key.name}]"
    return f"[{_offset(key, extent)}]"


def _offset(key: Field, extent: range) -> str:
    """Write a key's distance from the lowest. A key outside the extent gives no valid subscript."""
    if key.carrier == "int4" and extent.start == 0:
        return key.name
    low, high = f"'{extent.start}'::int8", f"'{extent[-1]}'::int8"
    return f"CASE WHEN {key.name} BETWEEN {low} AND {high} THEN {key.name} - {low} END"


def _integer_field(name: str) -> Field:
    return Field(name, "int4", nullable=False)


def _by_name(blocks: Iterable[ViewBlock]) -> tuple[ViewBlock, ...]:
    return tuple(sorted(blocks, key=lambda block: block.name))
