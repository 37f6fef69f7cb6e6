"""Find out which of a join tree node's expressions postgres_fdw sends to the shards.

Each expression is rewritten to suit postgres_fdw, which gives its *sent spelling*, and EXPLAIN then
shows whether it would be sent. One that is not can still be computed on the coordinator (the server
that joinfit is connected to), if the shards group their rows by the columns that it reads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from joinfit.planner.bind.query import Partitions, Source, all_of, from_clause
from joinfit.planner.distributed.respell import NO_COLLATION, NO_COLLATION_SOURCE, sendable
from joinfit.planner.features.values import INTEGERS, Value
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes, filtered_locally
from joinfit.planner.tree.node import Node
from joinfit.sql.describe import built_in_column
from joinfit.sql.quoting import identifier
from joinfit.sql.shards import Member

# The types whose equal values cannot be told apart, so that one can stand for its whole group.
_EQUAL_IS_SAME = (
    *INTEGERS,
    *("bool", "date", "timestamp", "timestamptz", "time", "uuid", "bytea", "text", "varchar"),
)
# For other types, a function that tells equal values apart, such as 1.0 and 1.00.
_TOLD_APART_BY = {
    "float4": "float4send",
    "float8": "float8send",
    "numeric": "numeric_send",
    "bpchar": "octet_length",
}


@dataclass(frozen=True)
class Shipping:
    """A node's foreign table, and the node's expressions that its partitions can compute."""

    source: Source
    partitions: Partitions
    sent: Mapping[SqlText, SqlText]  # maps each expression that is sent to its sent spelling
    loose_columns: frozenset[str]  # text columns whose collation takes different bytes as equal

    @property
    def alias(self) -> str:
        """The source's alias, quoted. Each partition is given the same one."""
        return identifier(self.source.relations[0].alias)

    def select(self, member: Member, items: SqlText, conditions: Sequence[SqlText]) -> str:
        """Write a query over one partition, from expressions in their sent spelling."""
        tables = f"ONLY {member.sql} AS {self.alias}"
        where = f"\nWHERE {all_of(conditions).sql}" if conditions else ""
        if NO_COLLATION.sql in items.sql + where:
            tables += f", {NO_COLLATION_SOURCE}"
        return f"SELECT {items.sql}\nFROM {tables}{where}"

    def select_from_each(
        self, items: SqlText, conditions: Sequence[SqlText], tail: str = ""
    ) -> list[str]:
        """Write the same query for each partition, with `tail` after its WHERE."""
        members = self.partitions.members
        return [f"{self.select(member, items, conditions)} {tail}" for member in members]

    def sent_forms(self, texts: Sequence[SqlText]) -> list[SqlText]:
        """Return the sent spellings of those of these expressions that are sent."""
        return [self.sent[text] for text in texts if text in self.sent]

    def columns_read(self, texts: Sequence[SqlText]) -> list[str]:
        """List the source's columns that any of these expressions reads."""
        columns = (column for text in texts for column in text.columns)
        return sorted({name for alias, name in columns if alias in self.source.aliases})

    def countable(self, value: Value) -> SqlText | None:
        """Return something that a shard can count, with at least the distinct values of `value`."""
        if value.text in self.sent and value.carrier != "text":
            return self.sent[value.text]
        columns = self.columns_read([value.text])
        group_keys = self.group_keys(columns[0]) if len(columns) == 1 else []
        return group_keys[0] if group_keys else None

    def group_keys(self, name: str) -> list[SqlText]:
        """List what a shard can group by to keep one value of a column in a group, if anything."""
        column, text = self.partitions.columns.get(name), self.source.relations[0].column(name)
        if column is None or name in self.loose_columns or not self.is_built_in(name):
            return []
        if function := _TOLD_APART_BY.get(column.type_name):
            return [text, SqlText.of(f"{function}(", text, ")")]
        return [text] if column.type_name in _EQUAL_IS_SAME else []

    def is_built_in(self, name: str) -> bool:
        """Say whether a column has a built-in type. Nothing is sent that reads any other."""
        table = self.source.relations[0].table
        return bool(table and built_in_column(name, table.columns[name]))


def plan_shipping(node: Node, server: ServerProbes) -> Shipping | None:
    """Plan how the partitions of a node's largest foreign source are summed where they are.

    Return None if it has no such source, or if that cannot be done. Each foreign source that is
    not summed in that way is marked as `gathered`, with the reason.
    """
    foreign = [(source, source.partitions) for source in node.sources if source.partitions]
    if not foreign:
        return None
    source, partitions = max(foreign, key=lambda pair: pair[1].rows)
    for other, _ in foreign:
        other.gathered = "it is joined to a larger foreign table"
    if node.once or source.on is not None:
        source.gathered = "it is evaluated once" if node.once else "an outer join pads it"
        return None
    shipping = _ask_what_is_sent(node, source, partitions, server)
    unsent = [text for text in node.expressions if text not in shipping.sent]
    for name in shipping.columns_read([*unsent, from_clause(node.sources + node.lookups)]):
        if not shipping.group_keys(name):
            what = "its whole row" if name == "*" else f"its column {name}"
            source.gathered = f"postgres_fdw can send neither what reads {what}, nor a GROUP BY it"
            return None
    source.gathered = None
    return shipping


def _ask_what_is_sent(
    node: Node, source: Source, partitions: Partitions, server: ServerProbes
) -> Shipping:
    [relation] = source.relations
    candidates = [
        text
        for text in dict.fromkeys(node.expressions)
        if text.aliases <= source.aliases
        and all(name in partitions.columns for _, name in text.columns)
        and not (text.has_subquery or text.has_collation)
    ]
    strings = [relation.column(n) for n, c in partitions.columns.items() if c.category == "S"]
    strings += [v.text for v in node.values if v.carrier == "text" and v.text in candidates]
    bytewise = server.compare_bytewise([text.sql for text in strings], source.text.sql)
    loose = {text for text, is_bytewise in zip(strings, bytewise, strict=True) if not is_bytewise}
    sent = {text: sendable(text, partitions.columns) for text in candidates if text not in loose}
    loose_columns = frozenset(text.column[1] for text in loose if text.column)
    shipping = Shipping(source, partitions, sent, loose_columns)

    # An expression is sent if a condition on it is. A plain column of a built-in type always is.
    member = max(partitions.members, key=lambda member: member.foreign)
    doubtful = [text for text in sent if not (text.column and shipping.is_built_in(text.column[1]))]
    tests = [SqlText.of(sent[text].wrapped(), "IS NULL") for text in doubtful]
    queries = [shipping.select(member, SqlText(), [test]) for test in tests]
    for text, is_local in zip(doubtful, filtered_locally(server, queries), strict=True):
        if member.foreign and is_local:
            del sent[text]
    return shipping
