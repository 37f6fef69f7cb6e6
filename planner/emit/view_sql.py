"""A view as SQL. Children's messages are its parameters, as arrays with an element per entry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from joinfit.planner.emit.projection import SPLIT_MASK, Projection
from joinfit.planner.physical.views import ChildStats, Pair, View, ViewBlock, product_columns
from joinfit.sql.packing import Field, Packing

COUNT = "count"
UNCOLLATED = "uncollated"  # an empty text that takes away the collation of what it is joined to


@dataclass(frozen=True)
class EntryLayout:
    """What a view needs of each entry of a message, side by side so as to share a cache line."""

    child: ChildStats
    classes: (
        tuple[ViewBlock, ...] | None
    )  # first, if it groups by class: an entry of the same class
    sums: tuple[
        ViewBlock, ...
    ]  # then the count, if the child is weighted, and these blocks' columns

    @property
    def stride(self) -> int:
        columns = sum(block.width or 0 for block in self.sums)
        return max((self.classes is not None) + self.child.weighted + columns, 1)


@dataclass(frozen=True)
class Parameter:
    """An array that the client makes from a child's message.

    Either an index, or a list of keys and their places, says where in the values an entry starts.
    A shard can join to no list, so it gets a JSON object of the places, nested by the keys.
    """

    layout: EntryLayout
    holds: Literal["values", "directory", "index", "keys", "places", "object"]
    column: int = 0  # of the key


@dataclass(frozen=True)
class ViewParts:
    """A view's SQL in parts, each of which reads the node's fields and the entries."""

    entries: Mapping[str, str]  # where each row's values start in each message
    conditions: Sequence[str]
    groups: Mapping[Field, str]
    values: Mapping[str, str]
    sums: Mapping[str, Sequence[str]]  # the values that are multiplied in each


class ViewSql:
    """The SQL of one view, and the names of its result's fields."""

    def __init__(
        self,
        view: View,
        projection: Projection,
        shifts: Mapping[int, str],
        parameters: list[Parameter],
    ) -> None:
        """`shifts` are SQL, by slot. The parameters that it needs are added to `parameters`."""
        self.view = view
        self.classes: dict[ChildStats, str] = {}  # the field that holds an entry of each class
        self.sums: dict[ViewBlock, list[str]] = {}
        self.products: dict[Pair, list[str]] = {}
        self._projection = projection
        self._shifts = shifts
        self._parameters = parameters
        self._lookups: dict[str, str] = {}
        self._looked_up: dict[ViewBlock, list[str]] = {}
        self._joins: list[str] = []
        self._groups: dict[Field, str] = {}
        self._values: dict[str, str] = {}
        self._aggregates: dict[str, list[str]] = {}  # the factors of each

        for name in sorted(view.fields):
            if name in projection.patterns:
                self._groups[Field(name, "int4", nullable=False)] = self._pattern(name)
            else:
                self._groups[projection.fields[name]] = name
        bits = [SPLIT_MASK] * projection.has_split_mask
        if (label := projection.node.label) is not None:
            bits.append(f"({projection.numbers[label]} IS NULL)::int4")  # UNLABELLED
        if bits:
            self._groups[Field(SPLIT_MASK, "int4", nullable=False)] = " | ".join(bits)
        counts = [self._look_up(child) for child in view.children if child not in view.keyed]
        if (slot := projection.node.weight) is not None:
            counts.append(f"coalesce(1 / {projection.numbers[slot]}, 1)")
        if weight := " * ".join(filter(None, counts)):
            self._values["w"] = weight
        self._add_aggregates("w * " if weight else "")
        self.packing = Packing([*self._groups, *(Field(a, "float8") for a in self._aggregates)])

    @property
    def joins(self) -> bool:
        return bool(self._joins)

    @property
    def grouping(self) -> ViewParts:
        found = [f"{entry} >= 0" for entry in self._lookups]
        return ViewParts(self._lookups, found, self._groups, self._values, self._aggregates)

    def select(self, rows: str) -> str:
        """The view over `rows`, a query for the projection."""
        # OFFSET 0 has each value computed once. Else PostgreSQL does so for each use of it.
        fence = " OFFSET 0" if self._lookups or len(self._aggregates) > 6 else ""
        source = f"({rows}) r"
        if self._lookups:
            found = " AND ".join(self.grouping.conditions)
            items = ", ".join(["r.*", *(f"{sql} AS {e}" for e, sql in self._lookups.items())])
            source = (
                f"(SELECT {items}\nFROM {source}{''.join(self._joins)}{fence}) r\nWHERE {found}"
            )
        groups = [field.name for field in self._groups]
        values = {field.name: sql for field, sql in self._groups.items()} | self._values
        inner = ", ".join(
            name if name == sql else f"{sql} AS {name}" for name, sql in values.items()
        )
        items = ", ".join(
            [*groups, *(f"{sum_of(each)} AS {name}" for name, each in self._aggregates.items())]
        )
        grouping = f"GROUP BY {', '.join(groups)}" if groups else "HAVING count(*) > 0"
        return f"SELECT {items}\nFROM (SELECT {inner}\nFROM {source}{fence}) r\n{grouping}"

    def _parameter(self, parameter: Parameter, element: str) -> str:
        if parameter not in self._parameters:
            self._parameters.append(parameter)
        type_sql = element if parameter.holds == "object" else f"{element}[]"
        return f"(${self._parameters.index(parameter) + 1}::{type_sql})"

    def _pattern(self, name: str) -> str:
        fields = [self._projection.numbers[slot] for slot in self._projection.patterns[name]]
        bits = " + ".join(f"({field} IS NULL)::int4 * {1 << i}" for i, field in enumerate(fields))
        complete = " AND ".join(f"{field} IS NOT NULL" for field in fields)
        return f"CASE WHEN {complete} THEN 0 ELSE {bits} END"

    def _look_up(self, child: ChildStats) -> str | None:
        """Read each row's entry in a message. Gives that entry's count, unless it is always 1."""
        classes, sums = (
            tuple(sorted((block for block in blocks if block.child is child), key=_name))
            for blocks in (self.view.classes, self.view.sums)
        )
        layout = EntryLayout(child, classes if classes or child.split_masks > 1 else None, sums)
        number = len(self._lookups)
        entry = f"e{number}"
        found = self._find(layout, f"m{number}")
        if child.outer:
            found = f"coalesce({found}, {child.padding * layout.stride})"
        self._lookups[entry] = found

        values = Parameter(layout, "values")
        places = (f"{entry} + {i}" if i else entry for i in range(layout.stride))
        columns = (f"{self._parameter(values, 'float8')}[{place}]" for place in places)
        if layout.classes is not None:
            self.classes[child] = f"g{number}"
            self._groups[Field(f"g{number}", "int4", nullable=False)] = f"{next(columns)}::int4"
        count = next(columns) if child.weighted else None
        for block in sums:
            self._looked_up[block] = list(islice(columns, block.width))
        return count

    def _find(self, layout: EntryLayout, alias: str) -> str:
        child = layout.child
        keys = [self._projection.fields[name] for name in child.key_fields]
        if child.box is not None and child.page_bits:
            directory, index = (
                self._parameter(Parameter(layout, holds), "int4")
                for holds in ("directory", "index")
            )
            offset, bits = _offset(keys[0], child.box[0]), child.page_bits
            page = f"{directory}[{offset} >> {bits}]"
            return f"{index}[{page} + ({offset} & {(1 << bits) - 1})]"
        if child.box is not None:
            index = self._parameter(Parameter(layout, "index"), "int4")
            return index + "".join(map(_subscript, keys, child.box))
        if self._projection.on_shards:
            texts = (k.name if k.carrier == "text" else f"textin(int8out({k.name}))" for k in keys)
            path = "".join(f" -> ({UNCOLLATED} || {text})" for text in texts)
            return f"({self._parameter(Parameter(layout, 'object'), 'jsonb')}{path})::int4"
        elements = ["text" if key.carrier == "text" else "int8" for key in keys]
        arrays = [self._parameter(Parameter(layout, "keys", i), e) for i, e in enumerate(elements)]
        arrays.append(self._parameter(Parameter(layout, "places"), "int4"))
        names = ", ".join(f"key{i}" for i in range(len(keys)))
        on = " AND ".join(f"r.{key.name} = {alias}.key{i}" for i, key in enumerate(keys))
        # GROUP BY tells PostgreSQL that the keys are unique, so that it hashes this side.
        self._joins.append(
            f"\n{'LEFT ' * child.outer}JOIN (SELECT {names}, min(e) AS e"
            f" FROM unnest({', '.join(arrays)}) m ({names}, e) GROUP BY {names}) {alias} ON {on}"
        )
        return f"{alias}.e"

    def _add_aggregates(self, weight: str) -> None:
        self._aggregates[COUNT] = ["w"] if weight else []
        values = {block: self._add_values(block) for block in sorted(self.view.sums, key=_name)}
        for block, names in values.items():
            self.sums[block] = [self._add_sum(weight + name) for name in names]
        for u, v in sorted(self.view.products, key=lambda pair: tuple(map(_name, pair))):
            self.products[u, v] = [
                self._add_sum(f"{weight}{values[u][i]} * {values[v][j]}")
                for i, j in product_columns(u, v)
            ]

    def _add_values(self, block: ViewBlock) -> list[str]:
        if block.child is None:
            numbers = self._projection.numbers
            values = [f"{numbers[slot]}::float8 - {self._shifts[slot]}" for slot in block.columns]
        else:
            values = self._looked_up[block]
        named = {f"v{len(self._values) + i}": sql for i, sql in enumerate(values)}
        self._values |= named
        return list(named)

    def _add_sum(self, value: str) -> str:
        name = f"s{len(self._aggregates)}"
        self._aggregates[name] = value.split(" * ")
        return name


def sum_of(factors: Sequence[str]) -> str:
    return f"sum({' * '.join(factors)})" if factors else "count(*)::float8"


def lowest_subscript(key: Field, extent: range) -> int:
    """An index array starts at the lowest key where subscripts can hold the keys, else at 0."""
    direct = key.carrier == "int4" and extent.start > -(2**30) and extent.stop < 2**30
    return extent.start if direct else 0


def _subscript(key: Field, extent: range) -> str:
    if key.carrier == "int4" and lowest_subscript(key, extent) == extent.start:
        return f"[{key.name}]"
    return f"[{_offset(key, extent)}]"


def _offset(key: Field, extent: range) -> str:
    """A key's distance from the lowest. One outside the extent gives no subscript that exists."""
    if key.carrier == "int4" and extent.start == 0:
        return key.name
    low, high = f"'{extent.start}'::int8", f"'{extent[-1]}'::int8"
    return f"CASE WHEN {key.name} BETWEEN {low} AND {high} THEN {key.name} - {low} END"


def _name(block: ViewBlock) -> str:
    return block.name
