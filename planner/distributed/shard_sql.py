"""A view as SQL that the shards sum, so that no rows come to the coordinator.

Citus and postgres_fdw hand on an aggregate only over a plain scan, with no OFFSET 0 beneath it.
postgres_fdw needs one for each partition, besides. What it will not send is computed afterwards,
over groups by the columns that it reads: the sum of x * y is x times the sum of y in such a group.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from joinfit.planner.bind.query import from_clause
from joinfit.planner.distributed.shipping import NO_COLLATION, Shipping, sendable
from joinfit.planner.emit.projection import SPLIT_MASK, Projection
from joinfit.planner.emit.view_sql import UNCOLLATED, ViewParts, sum_of
from joinfit.planner.parse.rewriting import Placeholder, fill, placeholders
from joinfit.planner.parse.text import SqlText
from joinfit.planner.tree.node import Node
from joinfit.sql.quoting import identifier


def on_workers(grouping: ViewParts, projection: Projection) -> str:
    """For Citus, which sends any expression and adds up the shards' groups itself."""
    names = _Names(grouping, projection, None)
    written = {field.name: sql for field, sql in grouping.groups.items()} | dict(grouping.values)
    items = _items({name: names.meaning(sql).here for name, sql in written.items()}, projection)
    conditions = [names.meaning(sql).here for sql in grouping.conditions]
    return _totals(grouping, grouping.sums, projection.node.select(items, *conditions).sql)


def on_partitions(
    grouping: ViewParts, projection: Projection, shipping: Shipping
) -> tuple[str, str]:
    """For postgres_fdw: the SQL, and the same with all but one partition left out, for people."""
    node, names = projection.node, _Names(grouping, projection, shipping)
    values = {name: names.meaning(sql) for name, sql in grouping.values.items()}
    conditions = [*map(names.own, node.conditions), *map(names.meaning, grouping.conditions)]
    sent = {name: value.sent for name, value in values.items() if value.sent}
    local = [each.here for each in conditions if not each.sent]
    read = {field.name: names.afterwards(sql) for field, sql in grouping.groups.items()}
    read |= {name: value.here for name, value in values.items() if not value.sent}

    keys = {name: text for text, name in names.grouped.items()}
    joins = from_clause(node.sources + node.lookups)
    for column in shipping.columns_of([*read.values(), *local, joins]):
        value, *more = shipping.grouped_by(column)
        keys |= {column: value} | {f"bytes {len(keys)}": text for text in more}
    partial = {n: tuple(f for f in factors if f in sent) for n, factors in grouping.sums.items()}
    parts = {factors: f"sum {i}" for i, factors in enumerate(dict.fromkeys(partial.values()))}
    places = {f"g{i}": text for i, text in enumerate(keys.values())}
    filters = [each.sent for each in conditions if each.sent]
    results = ", ".join([*places, *map(sum_of, parts)])
    branches = [
        f"SELECT {results}\nFROM ({rows}) r\n{_group_by(places)}"
        for rows in shipping.on_each(_items(places | sent, projection), filters)
    ]

    read |= {identifier(name): names.of_partition(name) for name in parts.values()}
    sums = {
        name: [*(f for f in factors if f not in sent), identifier(parts[partial[name]])]
        for name, factors in grouping.sums.items()
    }
    columns = ", ".join(map(identifier, [*keys, *parts.values()]))

    def over(union: str) -> str:
        # Without OFFSET 0, a condition on the groups would be moved beneath them.
        text = SqlText.verbatim(f"({union} OFFSET 0) AS {shipping.alias} ({columns})")
        sources = [replace(s, text=text) if s is shipping.source else s for s in node.sources]
        rows = Node(sources, local, lookups=node.lookups).select(_items(read, projection))
        return _totals(grouping, sums, rows.sql)

    others = ", ".join(member.sql for member in shipping.partitions.members[1:])
    shown = branches[0] + f"\nUNION ALL -- the same for {others}\n" * bool(others)
    return over("\nUNION ALL\n".join(branches)), over(shown)


@dataclass(frozen=True)
class _Meaning:
    here: SqlText  # as the coordinator computes it
    sent: SqlText | None  # as it is sent to a partition, if it is


class _Names:
    """What the names in a view's SQL stand for."""

    def __init__(
        self, grouping: ViewParts, projection: Projection, shipping: Shipping | None
    ) -> None:
        self.grouped: dict[SqlText, str] = {}  # what partitions compute for the coordinator to read
        self._shipping = shipping
        self._known = {name: self.own(text) for name, text in projection.texts.items()}
        self._known[UNCOLLATED] = _Meaning(SqlText.of("text ''"), NO_COLLATION)
        bits = {f"b{i}": self.own(text) for i, text in enumerate(projection.node.split_bits)}
        self._known |= bits
        self._known[SPLIT_MASK] = self.meaning(" | ".join(bits) or "0")
        for name, sql in grouping.entries.items():
            self._known[name] = self.meaning(sql)

    def own(self, text: SqlText) -> _Meaning:
        return _Meaning(text, self._shipping.sent.get(text) if self._shipping else None)

    def meaning(self, sql: str) -> _Meaning:
        text, known = SqlText.of(sql), self._known
        here = fill(text, known, lambda use: known[use.name].here)
        if self._shipping is None:
            return _Meaning(here, None)
        used = {use.name for use in placeholders(text, known)}
        sent = {name: spelling for name in used if (spelling := known[name].sent)}
        if len(sent) == len(used):
            return _Meaning(here, fill(sendable(text, {}), sent, lambda use: sent[use.name]))
        return _Meaning(fill(text, known, self._from_groups), None)

    def _from_groups(self, use: Placeholder) -> SqlText:
        """Return a name's value on the coordinator, grouping the partitions by it if it is sent."""
        known = self._known[use.name]
        if not known.sent:
            return known.here
        if use.is_tested:  # only whether it is NULL matters, which makes two groups
            is_present = SqlText.of("CASE WHEN", known.sent.wrapped(), "IS NOT NULL THEN 0 END")
            return self._group(is_present)
        return known.here if known.sent is NO_COLLATION else self._group(known.sent)

    def afterwards(self, sql: str) -> SqlText:
        """A value that the view groups by, as the coordinator has it."""
        meaning = self.meaning(sql)
        return self._group(meaning.sent) if meaning.sent else meaning.here

    def of_partition(self, name: str) -> SqlText:
        assert self._shipping is not None
        return SqlText.of(f"{self._shipping.alias}.{identifier(name)}")

    def _group(self, sent: SqlText) -> SqlText:
        return self.of_partition(self.grouped.setdefault(sent, f"group {len(self.grouped)}"))


def _group_by(names: Collection[str]) -> str:
    """HAVING makes a sent aggregate look the cheaper, even where no two rows seem to be alike."""
    return f"GROUP BY {', '.join(names)} " * bool(names) + "HAVING count(*) > 0"


def _items(texts: Mapping[str, SqlText], projection: Projection) -> SqlText:
    strings = {name for name, field in projection.fields.items() if field.carrier == "text"}
    items = ((projection.bytewise(t) if name in strings else t, name) for name, t in texts.items())
    return SqlText.join(",", (SqlText.of(text, f"AS {name}") for text, name in items))


def _totals(grouping: ViewParts, sums: Mapping[str, Sequence[str]], rows: str) -> str:
    groups = [field.name for field in grouping.groups]
    items = [*groups, *(f"{sum_of(factors)} AS {name}" for name, factors in sums.items())]
    return f"SELECT {', '.join(items)}\nFROM ({rows}) r\n{_group_by(groups)}"
