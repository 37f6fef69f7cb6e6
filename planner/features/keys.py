"""Find the columns of a query that are declared keys, and so are not measurements.

Each output is traced through views, sub-selects, WITH queries and set operations to the stored
columns that it copies. Any expression, even a cast, ends the trace. The server is asked nothing
that planning would not ask.

In `SELECT r.id, u.id AS who, r.stars FROM ratings r JOIN users u ON r.user_id = u.id`, with the
label `stars`, `id` is the key of the label's row, and `who` equals a foreign key.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from joinfit.planner.bind.definitions import Context, Definitions
from joinfit.planner.disjoint import DisjointSets
from joinfit.planner.parse import clauses
from joinfit.planner.parse.clauses import Item, Join, Select
from joinfit.planner.parse.text import SqlText, Unsupported
from joinfit.planner.probes import ServerProbes
from joinfit.sql.catalog import Table

_MAX_TABLE_USES = 2000  # WITH queries that each use the last one twice double the work


class Keys(NamedTuple):
    """Names of a query's columns."""

    foreign: frozenset[str] = frozenset()  # each is a one-column foreign key, or is joined to one
    of_row: frozenset[str] = frozenset()  # each is the one-column primary key of the label's row


class _Origin(NamedTuple):
    """A stored column, in one use of its table."""

    use: int
    column: str


@dataclass(frozen=True)
class _Traced:
    """A column of a query or of a FROM item."""

    name: str
    origins: frozenset[_Origin] = frozenset()  # it is a copy of these; of none if it is computed
    row_keys: frozenset[_Origin] = frozenset()  # the keys of the rows that it is read from

    def united(self, other: "_Traced") -> "_Traced":
        return _Traced(self.name, self.origins | other.origins, self.row_keys | other.row_keys)


@dataclass
class _Scope:
    """The columns of some FROM items: as `*` lists them, and by the alias of their item."""

    columns: list[_Traced] = field(default_factory=list)
    by_alias: dict[str, list[_Traced]] = field(default_factory=dict)

    def __add__(self, other: "_Scope") -> "_Scope":
        return _Scope(self.columns + other.columns, self.by_alias | other.by_alias)

    def find(self, name: str, alias: str | None = None) -> _Traced | None:
        columns = self.columns if alias is None else self.by_alias.get(alias, [])
        return next((column for column in columns if column.name == name), None)


def find_keys(query: str, names: Sequence[str], label: str | None, server: ServerProbes) -> Keys:
    """Find the keys among the columns of `query`, which are called `names`.

    With no label, the row is that of all the columns together. A query that cannot be parsed has
    no keys.
    """
    tables = server.tables.values()
    if not any(t.definition or t.foreign_keys or len(t.primary_key) == 1 for t in tables):
        return Keys()
    try:
        definitions = Definitions(query, server)
        tracer = _Tracer(definitions)
        outputs = tracer.query(definitions.top.text, Context(definitions.top))
    except Unsupported:
        return Keys()
    if len(outputs) == len(names):
        outputs = _renamed(outputs, names)
    foreign = tracer.joined_to(tracer.foreign)
    row_keys = {
        key for column in outputs if label in (column.name, None) for key in column.row_keys
    }
    if label is None or len(row_keys) > 1:
        # Of several rows, those that the join refers to are repeated, and are not the label's own.
        row_keys -= tracer.joined_to(tracer.foreign - row_keys)
    of_row = tracer.joined_to(row_keys)
    return Keys(
        frozenset(column.name for column in outputs if column.origins & foreign),
        frozenset(column.name for column in outputs if column.origins & of_row),
    )


class _Tracer:
    """Traces columns, and collects the keys and the join conditions that it passes."""

    def __init__(self, definitions: Definitions) -> None:
        self.foreign: set[_Origin] = set()
        self._primary: set[_Origin] = set()
        self._definitions = definitions
        self._equal = DisjointSets[_Origin]()
        self._uses = 0

    def joined_to(self, origins: Iterable[_Origin]) -> set[_Origin]:
        """These columns, and all that join conditions make equal to one of them."""
        found = set(origins)
        return found.union(*(each for each in self._equal.subsets() if found.intersection(each)))

    def query(self, text: SqlText, context: Context) -> list[_Traced]:
        context, body = context.enter(text)
        if operation := clauses.cut_set_operation(body):
            left = self.query(operation.left, context)
            right = self.query(operation.right, context)
            if operation.kind != "UNION" or len(left) != len(right):
                return left
            return [one.united(other) for one, other in zip(left, right, strict=True)]
        if body.key(0) == "(":  # a query in brackets, before ORDER BY or LIMIT
            return self.query(body[: body.closing(0) + 1], context)
        select = clauses.cut_select(body)
        return self._select(select, context) if select else []

    def _select(self, select: Select, context: Context) -> list[_Traced]:
        scope = _Scope()
        for text in select.from_items:
            scope += self._from(clauses.cut_joins(text), context)
        self._equate(select.where, scope, context)
        outputs = [column for item in select.items for column in _outputs(item, scope, context)]
        if not select.tail.find("GROUP"):
            return outputs
        key = self._group_key(select.tail, outputs, scope, context)
        return [column if column.origins else replace(column, row_keys=key) for column in outputs]

    def _group_key(
        self, tail: SqlText, outputs: list[_Traced], scope: _Scope, context: Context
    ) -> frozenset[_Origin]:
        """An aggregate's row is its group. This is the declared key that names it, if one does."""
        end = min(tail.find("HAVING", "WINDOW", "ORDER", "LIMIT", "OFFSET", "FETCH") or [len(tail)])
        grouped = []
        for item in clauses.cut_list(tail[2:end]):
            if item.sql.isdecimal():
                grouped += outputs[int(item.sql) - 1 : int(item.sql)]
            else:
                alias = _Scope(outputs).find(item.pieces[0].name) if len(item) == 1 else None
                grouped.append(alias or _expression(item, scope, context))
        for column in grouped:
            key = column.origins & self._primary
            if key and all(other.row_keys == key for other in grouped):
                return key
        return grouped[0].origins & self.foreign if len(grouped) == 1 else frozenset()

    def _from(self, tree: Item | Join, context: Context) -> _Scope:
        if isinstance(tree, Item):
            return self._item(tree, context)
        left, right = self._from(tree.left, context), self._from(tree.right, context)
        scope = left + right
        self._equate(tree.on, scope, context)
        shared = tree.using
        if tree.natural:
            shared = [column.name for column in left.columns if right.find(column.name)]
        merged = []
        for name in shared:
            one, other = left.find(name) or _Traced(name), right.find(name) or _Traced(name)
            self._merge(one, other)
            merged.append(one.united(other))
        scope.columns = merged + [column for column in scope.columns if column.name not in shared]
        return scope

    def _item(self, item: Item, context: Context) -> _Scope:
        table = self._definitions.table(item, context)
        inside = self._definitions.inside(item, context)
        columns = []
        if inside is not None and not inside.recursive:
            columns = self.query(inside.text, inside.context)
            if table is not None:
                columns = _renamed(columns, list(table.columns))
            elif definition := self._definitions.of(item, context):
                columns = _renamed(columns, definition[0].columns)
        elif table is not None:
            columns = self._stored(table)
        columns = _renamed(columns, item.columns)
        return _Scope(columns, {item.alias or item.body.pieces[-1].name: columns})

    def _stored(self, table: Table) -> list[_Traced]:
        self._uses += 1
        if self._uses > _MAX_TABLE_USES:
            raise Unsupported("it reads too many tables")
        origins = {name: _Origin(self._uses, name) for name in table.columns}
        key = frozenset(origins[name] for name in table.primary_key if len(table.primary_key) == 1)
        self._primary |= key
        self.foreign |= {origins[name] for name in table.foreign_keys}
        return [_Traced(name, frozenset([origin]), key) for name, origin in origins.items()]

    def _equate(self, condition: SqlText | None, scope: _Scope, context: Context) -> None:
        for each in clauses.conjuncts(condition) if condition else ():
            if sides := clauses.equality(each):
                self._merge(*(_expression(side, scope, context) for side in sides))

    def _merge(self, left: _Traced, right: _Traced) -> None:
        for one in left.origins:
            for other in right.origins:
                if one.use != other.use:
                    self._equal.merge(one, other)


def _outputs(item: SqlText, scope: _Scope, context: Context) -> list[_Traced]:
    """The columns that one item of a select list gives."""
    last = item.pieces[-1]
    if last.key == "*":
        return scope.by_alias.get(item.pieces[-3].name, []) if len(item) > 1 else scope.columns
    if last.start not in context.names.output_aliases or len(item) == 1:
        return [_expression(item, scope, context)]
    expression = item[: -2 if item.key(len(item) - 2) == "AS" else -1]
    return [replace(_expression(expression, scope, context), name=last.name)]


def _expression(text: SqlText, scope: _Scope, context: Context) -> _Traced:
    text = text.unwrapped()
    read = []
    for i, piece in enumerate(text.pieces):
        if (reference := context.names.columns.get(piece.start)) is None:
            continue
        length = 2 * len(reference.parts) - 1
        *qualifiers, name = (part.name for part in text.pieces[i : i + length : 2])
        column = scope.find(name, qualifiers[-1] if qualifiers else None) or _Traced(name)
        if length == len(text):
            return column
        read.append(column)
    # PostgreSQL names a cast after the column that it is of.
    name = read[0].name if len(read) == 1 and text.find("::") else ""
    return _Traced(name, row_keys=frozenset(key for column in read for key in column.row_keys))


def _renamed(columns: Sequence[_Traced], names: Sequence[str]) -> list[_Traced]:
    """The first columns take these names. Names past the columns are of ones that are untraced."""
    padded = [*columns, *[_Traced("")] * (len(names) - len(columns))]
    renamed = [replace(column, name=name) for column, name in zip(padded, names, strict=False)]
    return renamed + padded[len(names) :]
