"""Which of a node's expressions postgres_fdw sends to a shard, and in what spelling.

It sends no COALESCE, no cast through text, nothing that is not immutable, and no call whose
collation is not a foreign column's. Some of those have a twin that it does send. Whether it sends
an expression is then asked of the server.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from joinfit.planner.bind.query import Partitions, Source, all_of, from_clause
from joinfit.planner.features.values import INTEGERS, Value, in_utc
from joinfit.planner.parse.conditions import as_comparison
from joinfit.planner.parse.expressions import Call, as_cast, as_string
from joinfit.planner.parse.rewriting import replace_calls, replace_nested
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes
from joinfit.planner.tree.node import Node
from joinfit.sql.describe import Column, built_in_column
from joinfit.sql.quoting import identifier
from joinfit.sql.shards import Member, steps

# Two collations that clash leave a text with none, so a call that takes it has none to object to.
NO_COLLATION = SqlText.of('("no collation".a || "no collation".b)')
_CLASHING = """(SELECT text '' COLLATE "C", text '' COLLATE "POSIX") "no collation" (a, b)"""

_PARTS_OF_TIME = ("date_part", "date_trunc", "extract")
_EQUAL_IS_SAME = (*INTEGERS, "bool", "date", "timestamp", "timestamptz", "time", "uuid", "bytea")
_TOLD_APART_BY = {  # what differs between values that are equal, such as 1.0 and 1.00
    "float4": "float4send",
    "float8": "float8send",
    "numeric": "numeric_send",
    "bpchar": "octet_length",
}


@dataclass(frozen=True)
class Shipping:
    """A node with a source whose partitions are summed one by one."""

    source: Source
    partitions: Partitions
    sent: Mapping[SqlText, SqlText]  # the spelling of each expression that is sent
    loose: frozenset[str]  # the text columns whose collation takes different bytes as equal

    @property
    def alias(self) -> str:
        return identifier(self.source.relations[0].alias)

    def select(self, member: Member, items: SqlText, conditions: Sequence[SqlText]) -> str:
        """A query over one partition, of expressions in their `sent` spelling."""
        tables = f"ONLY {member.sql} AS {self.alias}"
        where = f"\nWHERE {all_of(conditions).sql}" if conditions else ""
        clash = f", {_CLASHING}" if NO_COLLATION.sql in items.sql + where else ""
        return f"SELECT {items.sql}\nFROM {tables}{clash}{where}"

    def on_each(self, items: SqlText, conditions: Sequence[SqlText], tail: str = "") -> list[str]:
        return [
            f"{self.select(each, items, conditions)} {tail}" for each in self.partitions.members
        ]

    def those_sent(self, texts: Sequence[SqlText]) -> list[SqlText]:
        return [self.sent[text] for text in texts if text in self.sent]

    def columns_of(self, texts: Sequence[SqlText]) -> list[str]:
        return sorted({n for text in texts for a, n in text.columns if a in self.source.aliases})

    def countable(self, value: Value) -> SqlText | None:
        """What a shard can count the distinct values of, which has no fewer than `value` has."""
        if value.text in self.sent and value.carrier != "text":
            return self.sent[value.text]
        columns = self.columns_of([value.text])
        return next(iter(self.grouped_by(columns[0])), None) if len(columns) == 1 else None

    def grouped_by(self, name: str) -> list[SqlText]:
        """What to group by so that a group has one value of a column, if anything serves."""
        column, text = self.partitions.columns.get(name), self.source.relations[0].column(name)
        if column is None or name in self.loose or not self.is_built_in(name):
            return []
        if function := _TOLD_APART_BY.get(column.type_name):
            return [text, SqlText.of(f"{function}(", text, ")")]
        return [text] if column.type_name in (*_EQUAL_IS_SAME, "text", "varchar") else []

    def is_built_in(self, name: str) -> bool:
        """Nothing is sent that reads a column of an enum or a domain."""
        table = self.source.relations[0].table
        return bool(table and built_in_column(name, table.columns[name]))


def plan_shipping(node: Node, server: ServerProbes) -> Shipping | None:
    """None if no source of the node is foreign, or if their rows must be `gathered`."""
    foreign = [(source, source.partitions) for source in node.sources if source.partitions]
    if not foreign:
        return None
    source, partitions = max(foreign, key=lambda pair: pair[1].rows)
    for other, _ in foreign:
        other.gathered = "it is joined to a larger foreign table"
    if node.once or source.on is not None:
        source.gathered = "it is evaluated once" if node.once else "an outer join pads it"
        return None
    shipping = _asked(node, source, partitions, server)
    kept = [text for text in node.expressions if text not in shipping.sent]
    for name in shipping.columns_of([*kept, from_clause(node.sources + node.lookups)]):
        if not shipping.grouped_by(name):
            what = "its whole row" if name == "*" else f"its column {name}"
            source.gathered = f"postgres_fdw can send neither what reads {what}, nor a GROUP BY it"
            return None
    source.gathered = None
    return shipping


def _asked(node: Node, source: Source, partitions: Partitions, server: ServerProbes) -> Shipping:
    [relation] = source.relations
    own = [
        text
        for text in dict.fromkeys(node.expressions)
        if text.aliases <= source.aliases
        and all(name in partitions.columns for _, name in text.columns)
        and not (text.has_subquery or text.has_collation)
    ]
    strings = [relation.column(n) for n, c in partitions.columns.items() if c.category == "S"]
    strings += [
        value.text for value in node.values if value.carrier == "text" and value.text in own
    ]
    bytewise = server.compare_bytewise([text.sql for text in strings], source.text.sql)
    loose = {text for text, plain in zip(strings, bytewise, strict=True) if not plain}
    sent = {text: sendable(text, partitions.columns) for text in own if text not in loose}
    names = frozenset(text.column[1] for text in loose if text.column)
    shipping = Shipping(source, partitions, sent, names)

    member = max(partitions.members, key=lambda member: member.foreign)
    asked = [text for text in sent if not (text.column and shipping.is_built_in(text.column[1]))]
    tests = {text: SqlText.of(sent[text].wrapped(), "IS NULL") for text in asked}
    plans = server.plans([shipping.select(member, SqlText(), [test]) for test in tests.values()])
    for text, plan in zip(tests, plans, strict=True):
        # What is not sent is tested here, for each row or, if it reads no column, once.
        if member.foreign and any("Filter" in step for step in steps(plan)):
            del sent[text]
    return shipping


def sendable(text: SqlText, columns: Mapping[str, Column]) -> SqlText:
    """The same value, spelt so that postgres_fdw is likelier to send it."""
    cast = as_cast(text)
    if cast and cast.type_name == "text" and _type(cast.operand, columns) == "uuid":
        return SqlText.of("textin(uuid_out(", cast.operand, "))")
    test = as_comparison(text)
    if test and test.operator in ("IS", "IS NOT") and test.right.sql.upper() == "TRUE":
        arms = "THEN true ELSE false" if test.operator == "IS" else "THEN false ELSE true"
        if test.left.wrapped() == test.left:
            return SqlText.of("CASE WHEN", sendable(test.left, columns), arms, "END")
    text = replace_nested(text, lambda inside: sendable(inside, columns))
    return replace_calls(text, lambda call: _twin(call, columns))


def _twin(call: Call, columns: Mapping[str, Column]) -> SqlText | None:
    if call.schema or call.name not in ("coalesce", "nullif", *_PARTS_OF_TIME):
        return None
    values = [argument.wrapped() for argument in call.arguments]
    if call.name == "coalesce":
        twin = values.pop()
        for value in reversed(values):
            twin = SqlText.of("CASE WHEN", value, "IS NULL THEN", twin, "ELSE", value, "END")
        return twin
    if len(values) != 2:
        return None
    first, second = values
    if call.name == "nullif":
        # Beside any other constant, NULLIF might give its first argument a wider type.
        plain = second.sql.isdecimal() or as_string(second) is not None
        twin = SqlText.of("CASE WHEN", first, "=", second, "THEN NULL ELSE", first, "END")
        return twin if plain and first.aliases else None
    field = as_string(first)
    if field is None:
        return None
    if _type(second, columns) == "timestamptz" and field == "epoch":
        second = in_utc(second)
    elif _type(second, columns) == "date" and call.name == "date_part":
        second = SqlText.of(second, "::timestamp")
    return SqlText.of(f"pg_catalog.{call.name}(", NO_COLLATION, "||", first, ",", second, ")")


def _type(text: SqlText, columns: Mapping[str, Column]) -> str | None:
    column = columns.get(text.column[1]) if text.column else None
    return column.type_name if column else None
