"""A view as SQL that the shards sum, so that no rows come to the coordinator.

Citus and postgres_fdw hand on an aggregate only over a plain scan, with no OFFSET 0 beneath it.
postgres_fdw needs one for each partition, besides. What it will not send is computed afterwards,
over groups by the columns that it reads: the sum of x * y is x times the sum of y in such a group.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from joinfit.planner.node import Node
from joinfit.planner.projection import CELL, Projection
from joinfit.planner.query import from_clause
from joinfit.planner.shipping import NO_COLLATION, Shipping, sendable
from joinfit.planner.text import Piece, Text
from joinfit.planner.view_sql import UNCOLLATED, Grouping, sum_of
from joinfit.sql.quoting import identifier


def on_workers(grouping: Grouping, projection: Projection) -> str:
    """For Citus, which sends any expression and adds up the shards' groups itself."""
    names = _Names(grouping, projection, None)
    values = {name: names.meaning(sql).here for name, sql in grouping.values.items()}
    groups = {field.name: names.meaning(sql).here for field, sql in grouping.groups.items()}
    conditions = [names.meaning(sql).here for sql in grouping.conditions]
    rows = projection.node.select(_items(groups | values, projection), *conditions).sql
    return _totals(grouping, grouping.sums, rows)


def on_partitions(
    grouping: Grouping, projection: Projection, shipping: Shipping
) -> tuple[str, str]:
    """For postgres_fdw: the SQL, and the same with all but one partition left out, for people."""
    node, names = projection.node, _Names(grouping, projection, shipping)
    groups = {field.name: names.meaning(sql) for field, sql in grouping.groups.items()}
    values = {name: names.meaning(sql) for name, sql in grouping.values.items()}
    conditions = [*map(names.own, node.conditions), *map(names.meaning, grouping.conditions)]
    kept = [
        each.here for each in (*groups.values(), *values.values(), *conditions) if not each.sent
    ]

    # What the shards group by, under the names that the coordinator reads it by.
    keys = {f"group {name}": group.sent for name, group in groups.items() if group.sent}
    for column in shipping.columns_of([*kept, from_clause(node.sources + node.lookups)]):
        value, *more = shipping.grouped_by(column) or ()
        keys |= {column: value} | {f"bytes {len(keys)}": text for text in more}
    sent = {name: value.sent for name, value in values.items() if value.sent}
    partial = {n: tuple(f for f in factors if f in sent) for n, factors in grouping.sums.items()}
    parts = {factors: f"sum {i}" for i, factors in enumerate(dict.fromkeys(partial.values()))}
    places = [f"g{i}" for i in range(len(keys))]
    items = _items(dict(zip(places, keys.values(), strict=True)) | sent, projection)
    results = ", ".join([*places, *map(sum_of, parts)])
    # HAVING also makes the sent plan look the cheaper, even where no two rows seem to be alike.
    tail = f"GROUP BY {', '.join(places)} " * bool(places) + "HAVING count(*) > 0"
    filters = [each.sent for each in conditions if each.sent]
    branches = [
        f"SELECT {results}\nFROM ({shipping.select(member, items, filters)}) r\n{tail}"
        for member in shipping.partitions.members
    ]

    alias = identifier(shipping.source.relations[0].alias)
    columns = ", ".join(map(identifier, [*keys, *parts.values()]))
    read = {n: Text.of(f'{alias}."group {n}"') if g.sent else g.here for n, g in groups.items()}
    read |= {name: value.here for name, value in values.items() if not value.sent}
    read |= {f"p{i}": Text.of(f'{alias}."{name}"') for i, name in enumerate(parts.values())}
    sums = {
        name: [*(f for f in factors if f not in sent), f"p{list(parts).index(partial[name])}"]
        for name, factors in grouping.sums.items()
    }
    local = [each.here for each in conditions if not each.sent]

    def over(union: str) -> str:
        # Without OFFSET 0, a condition on the groups would be moved beneath them.
        text = Text([Piece(f"({union} OFFSET 0) AS {alias} ({columns})", "", "word")])
        sources = [replace(s, text=text) if s is shipping.source else s for s in node.sources]
        rows = Node(sources, local, lookups=node.lookups).select(_items(read, projection))
        return _totals(grouping, sums, rows.sql)

    others = ", ".join(member.sql for member in shipping.partitions.members[1:])
    shown = branches[0] + f"\nUNION ALL -- the same for {others}\n" * bool(others)
    return over("\nUNION ALL\n".join(branches)), over(shown)


@dataclass(frozen=True)
class _Meaning:
    here: Text  # over the node's own columns
    sent: Text | None  # as it is sent to a partition, if it is


class _Names:
    """What the names in a view's SQL stand for."""

    def __init__(
        self, grouping: Grouping, projection: Projection, shipping: Shipping | None
    ) -> None:
        self._sent = shipping.sent if shipping else {}
        self._known = {name: self.own(text) for name, text in projection.texts.items()}
        self._known[UNCOLLATED] = _Meaning(Text.of("text ''"), NO_COLLATION)
        bits = {f"b{i}": self.own(text) for i, text in enumerate(projection.node.cell_bits)}
        self._known |= bits
        self._known[CELL] = self.meaning(" | ".join(bits) or "0")
        for name, sql in grouping.entries.items():
            self._known[name] = self.meaning(sql)

    def own(self, text: Text) -> _Meaning:
        return _Meaning(text, self._sent.get(text))

    def meaning(self, sql: str) -> _Meaning:
        text = Text.of(sql)
        used = {
            piece.text: known for piece in text.pieces if (known := self._known.get(piece.text))
        }
        sent = {name: known.sent for name, known in used.items() if known.sent}
        here = _substituted(text, {name: known.here for name, known in used.items()})
        return _Meaning(
            here, _substituted(sendable(text, {}), sent) if len(sent) == len(used) else None
        )


def _substituted(text: Text, meanings: Mapping[str, Text]) -> Text:
    pieces = []
    for piece in text.pieces:
        first, *rest = meanings[piece.text].wrapped().pieces if piece.text in meanings else [piece]
        pieces += [first._replace(space=piece.space), *rest]
    return Text(pieces)


def _items(texts: Mapping[str, Text], projection: Projection) -> Text:
    strings = {name for name, field in projection.fields.items() if field.carrier == "text"}
    items = ((projection.bytewise(t) if name in strings else t, name) for name, t in texts.items())
    return Text.join(",", (Text.of(text, f"AS {name}") for text, name in items))


def _totals(grouping: Grouping, sums: Mapping[str, Sequence[str]], rows: str) -> str:
    groups = [field.name for field in grouping.groups]
    items = [*groups, *(f"{sum_of(factors)} AS {name}" for name, factors in sums.items())]
    tail = f"GROUP BY {', '.join(groups)}" if groups else "HAVING count(*) > 0"
    return f"SELECT {', '.join(items)}\nFROM ({rows}) r\n{tail}"
