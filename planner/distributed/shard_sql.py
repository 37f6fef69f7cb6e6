"""Write a view as SQL that the shards sum, so that no rows come to the coordinator.

A *view* is one GROUP BY that sums features (see `emit/view_sql.py`), and the *coordinator* is the
server that joinfit is connected to. An expression is *sent* if a shard computes it.

Citus and postgres_fdw push an aggregate down only over a plain scan, with no OFFSET 0 beneath it.
So the view's nested SELECTs are flattened, by putting each name's expression in its place.

postgres_fdw also needs an aggregate for each partition, and sends only some expressions. The rest
are computed afterwards, over groups by the columns that they read. If x is not sent and y is, then
the sum of x * y in such a group is x times the sum of y.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from joinfit.planner.bind.query import from_clause
from joinfit.planner.distributed.respell import NO_COLLATION, sendable
from joinfit.planner.distributed.shipping import Shipping
from joinfit.planner.emit.elements import select_list
from joinfit.planner.emit.projection import SPLIT_MASK, Projection
from joinfit.planner.emit.view_sql import UNCOLLATED, ViewParts, sum_of
from joinfit.planner.parse.rewriting import Placeholder, fill, placeholders
from joinfit.planner.parse.text import SqlText
from joinfit.planner.tree.node import Node
from joinfit.sql.quoting import identifier


def on_workers(view: ViewParts, projection: Projection) -> str:
    """Write a view for Citus, which sends any expression, and adds up the shards' groups itself."""
    inliner = _Inliner(view, projection, shipping=None)
    items = {field.name: sql for field, sql in view.groups.items()} | dict(view.values)
    inlined = {name: inliner.inline(sql).local for name, sql in items.items()}
    conditions = [inliner.inline(sql).local for sql in view.conditions]
    rows = projection.node.select(_select_list(inlined, projection), *conditions)
    return _sum_groups(view, view.sums, rows.sql)


def on_partitions(view: ViewParts, projection: Projection, shipping: Shipping) -> tuple[str, str]:
    """Write a view for postgres_fdw. Return its SQL, and a shorter copy for `explain`."""
    node, inliner = projection.node, _Inliner(view, projection, shipping)

    # Divide the values and conditions between the partitions and the coordinator.
    values = {name: inliner.inline(sql) for name, sql in view.values.items()}
    conditions = [*map(inliner.spellings, node.conditions), *map(inliner.inline, view.conditions)]
    sent_values = {name: value.sent for name, value in values.items() if value.sent}
    sent_conditions = [condition.sent for condition in conditions if condition.sent]
    local_conditions = [condition.local for condition in conditions if not condition.sent]
    local_items = {field.name: inliner.group_value(sql) for field, sql in view.groups.items()}
    local_items |= {name: value.local for name, value in values.items() if not value.sent}

    # The partitions group by whatever the coordinator reads.
    group_keys = {name: text for text, name in inliner.group_names.items()}
    joins = from_clause(node.sources + node.lookups)
    for column in shipping.columns_read([*local_items.values(), *local_conditions, joins]):
        group_keys[column], *distinguishers = shipping.group_keys(column)
        for text in distinguishers:
            group_keys[f"bytes {len(group_keys) - 1}"] = text

    # They sum the product of the factors that are sent, and the coordinator multiplies in the rest.
    partial_sums: dict[tuple[str, ...], str] = {}
    final_sums = {}
    for name, factors in view.sums.items():
        sent_factors = tuple(factor for factor in factors if factor in sent_values)
        partial = partial_sums.setdefault(sent_factors, f"sum {len(partial_sums)}")
        local_items[identifier(partial)] = inliner.partition_column(partial)
        final_sums[name] = [*(f for f in factors if f not in sent_values), identifier(partial)]

    groups = {f"g{i}": text for i, text in enumerate(group_keys.values())}
    results = ", ".join([*groups, *map(sum_of, partial_sums)])
    sent_items = _select_list(groups | sent_values, projection)
    branches = [
        f"SELECT {results}\nFROM ({rows}) r\n{_group_by(groups)}"
        for rows in shipping.select_from_each(sent_items, sent_conditions)
    ]
    columns = ", ".join(map(identifier, [*group_keys, *partial_sums.values()]))

    def finish_on_coordinator(union: str) -> str:
        # Without OFFSET 0, a condition on the groups would be moved beneath them.
        text = SqlText.verbatim(f"({union} OFFSET 0) AS {shipping.alias} ({columns})")
        sources = [replace(s, text=text) if s is shipping.source else s for s in node.sources]
        joined = Node(sources, local_conditions, lookups=node.lookups)
        return _sum_groups(
            view, final_sums, joined.select(_select_list(local_items, projection)).sql
        )

    shown = branches[0]
    if others := ", ".join(member.sql for member in shipping.partitions.members[1:]):
        shown += f"\nUNION ALL -- the same for {others}\n"
    return finish_on_coordinator("\nUNION ALL\n".join(branches)), finish_on_coordinator(shown)


@dataclass(frozen=True)
class _Spellings:
    """One expression, written for each of the two servers that may compute it."""

    local: SqlText  # as the coordinator computes it
    sent: SqlText | None  # as a partition computes it, if it can


class _Inliner:
    """Replaces the names in a view's SQL, such as x1 and e0, by the expressions they stand for."""

    def __init__(self, view: ViewParts, projection: Projection, shipping: Shipping | None) -> None:
        # The sent expressions that the partitions must group by, for the coordinator to read.
        self.group_names: dict[SqlText, str] = {}
        self._shipping = shipping
        self._known = {name: self.spellings(text) for name, text in projection.texts.items()}
        self._known[UNCOLLATED] = _Spellings(SqlText.of("text ''"), NO_COLLATION)
        bits = {f"b{i}": self.spellings(text) for i, text in enumerate(projection.node.split_bits)}
        self._known |= bits
        self._known[SPLIT_MASK] = self.inline(" | ".join(bits) or "0")
        for name, sql in view.entries.items():
            self._known[name] = self.inline(sql)

    def spellings(self, text: SqlText) -> _Spellings:
        """Return the spellings of one of the node's own expressions."""
        return _Spellings(text, self._shipping.sent.get(text) if self._shipping else None)

    def inline(self, sql: str) -> _Spellings:
        """Return the spellings of some of the view's SQL. It is sent only if all its names are."""
        text, known = SqlText.of(sql), self._known
        local = fill(text, known, lambda use: known[use.name].local)
        if self._shipping is None:
            return _Spellings(local, None)
        used = {use.name for use in placeholders(text, known)}
        sent = {name: spelling for name in used if (spelling := known[name].sent)}
        if len(sent) == len(used):
            return _Spellings(local, fill(sendable(text, {}), sent, lambda use: sent[use.name]))
        return _Spellings(fill(text, known, self._from_groups), None)

    def group_value(self, sql: str) -> SqlText:
        """Return the coordinator's expression for a value that the view groups by."""
        spellings = self.inline(sql)
        return self._group(spellings.sent) if spellings.sent else spellings.local

    def partition_column(self, name: str) -> SqlText:
        """Return a reference to a column of the partitions' groups."""
        assert self._shipping is not None
        return SqlText.of(f"{self._shipping.alias}.{identifier(name)}")

    def _from_groups(self, use: Placeholder) -> SqlText:
        """Return a name's value on the coordinator, grouping the partitions by it if it is sent."""
        known = self._known[use.name]
        if not known.sent:
            return known.local
        if use.is_tested:  # only whether it is NULL matters, which makes two groups
            is_present = SqlText.of("CASE WHEN", known.sent.wrapped(), "IS NOT NULL THEN 0 END")
            return self._group(is_present)
        return known.local if known.sent is NO_COLLATION else self._group(known.sent)

    def _group(self, sent: SqlText) -> SqlText:
        name = self.group_names.setdefault(sent, f"group {len(self.group_names)}")
        return self.partition_column(name)


def _group_by(names: Collection[str]) -> str:
    # HAVING makes a sent aggregate look the cheaper, even where no two rows seem to be alike.
    having = "HAVING count(*) > 0"
    return f"GROUP BY {', '.join(names)} {having}" if names else having


def _select_list(items: Mapping[str, SqlText], projection: Projection) -> SqlText:
    strings = {name for name, field in projection.fields.items() if field.carrier == "text"}
    return select_list(
        {
            name: projection.bytewise(text) if name in strings else text
            for name, text in items.items()
        }
    )


def _sum_groups(view: ViewParts, sums: Mapping[str, Sequence[str]], rows: str) -> str:
    groups = [field.name for field in view.groups]
    items = [*groups, *(f"{sum_of(factors)} AS {name}" for name, factors in sums.items())]
    return f"SELECT {', '.join(items)}\nFROM ({rows}) r\n{_group_by(groups)}"
