"""Trace the outputs of a query back to the stored columns that they copy.

The trace goes through views, sub-selects, WITH queries and set operations, whether or not they can
be inlined. Any expression, even a cast, ends it. In

    SELECT r.id, u.id AS who, r.stars * 2 FROM ratings r JOIN users u ON r.user_id = u.id

the first two outputs have the origins `ratings.id` and `users.id`, and the join makes the second
equal to `ratings.user_id`. The third has no origin, but it is read from the row `ratings.id`.

The server is asked nothing that planning would not ask.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from joinfit.planner.bind.context import Context
from joinfit.planner.bind.definitions import Definitions
from joinfit.planner.bind.scope import Scope, merged_names
from joinfit.planner.disjoint import DisjointSets
from joinfit.planner.parse import clauses
from joinfit.planner.parse.clauses import SelectClauses
from joinfit.planner.parse.conditions import conjuncts, equality
from joinfit.planner.parse.expressions import as_cast, as_name
from joinfit.planner.parse.joins import FromItem, Join, cut_joins
from joinfit.planner.parse.ordering import read_tail
from joinfit.planner.parse.references import Star, column_references, read_select_item
from joinfit.planner.parse.text import SqlText, Unsupported
from joinfit.sql.catalog import TableInfo

_MAX_TABLE_USES = 2000  # WITH queries that each use the last one twice double the work


class StoredColumn(NamedTuple):
    """A stored column, in one use of its table. A self-join has two uses."""

    use: int
    column: str


@dataclass(frozen=True)
class Lineage:
    """Where the values of one column come from."""

    origins: frozenset[StoredColumn] = frozenset()  # it is a copy of these; empty if it is computed
    row_keys: frozenset[StoredColumn] = frozenset()  # the one-column keys of the rows that it reads

    def __or__(self, other: "Lineage") -> "Lineage":
        return Lineage(self.origins | other.origins, self.row_keys | other.row_keys)


TracedColumns = list[tuple[str, Lineage]]


class Tracer:
    """Traces a query's columns, and collects the keys and the join conditions that it passes."""

    def __init__(self, definitions: Definitions) -> None:
        self.foreign_keys: set[StoredColumn] = set()
        self._primary_keys: set[StoredColumn] = set()
        self._definitions = definitions
        self._equal = DisjointSets[StoredColumn]()
        self._uses = 0

    def trace(self) -> TracedColumns:
        """Return the name and the lineage of each output, or raise `Unsupported`."""
        top = self._definitions.top
        return self._query(top.text, Context(top))

    def joined_to(self, origins: Iterable[StoredColumn]) -> set[StoredColumn]:
        """Return these columns, and all that the traced conditions make equal to one of them."""
        found = set(origins)
        return found.union(*(equal for equal in self._equal.subsets() if found.intersection(equal)))

    def _query(self, text: SqlText, context: Context) -> TracedColumns:
        context, body = context.enter(text)
        if operation := clauses.cut_set_operation(body):
            left = self._query(operation.left, context)
            right = self._query(operation.right, context)
            if operation.kind != "UNION" or len(left) != len(right):
                return left
            return [(name, a | b) for (name, a), (_, b) in zip(left, right, strict=True)]
        if inner := clauses.cut_parenthesised(body):
            return self._query(inner, context)
        select = clauses.cut_select(body)
        return self._select(select, context) if select else []

    def _select(self, select: SelectClauses, context: Context) -> TracedColumns:
        scope = Scope[Lineage]()
        for text in select.from_items:
            scope += self._joins(cut_joins(text), context)
        self._equate(select.where, scope, context)
        outputs = [column for item in select.items for column in _outputs(item, scope, context)]
        group_by = read_tail(select.tail).group_by
        if not group_by:
            return outputs
        aggregate = Lineage(row_keys=self._group_key(group_by, outputs, scope, context))
        return [(name, column if column.origins else aggregate) for name, column in outputs]

    def _group_key(
        self,
        group_by: list[SqlText],
        outputs: TracedColumns,
        scope: Scope[Lineage],
        context: Context,
    ) -> frozenset[StoredColumn]:
        """Return the declared key that names each group, which is an aggregate's row."""
        grouped = []
        for item in group_by:
            name = as_name(item)
            if item.sql.isdecimal():
                grouped += [column for _, column in outputs[int(item.sql) - 1 : int(item.sql)]]
            elif name and (output := Scope(outputs).lookup(name)):
                grouped.append(output)
            else:
                grouped.append(_expression(item, scope, context))
        for column in grouped:
            key = column.origins & self._primary_keys
            if key and all(other.row_keys == key for other in grouped):
                return key
        return grouped[0].origins & self.foreign_keys if len(grouped) == 1 else frozenset()

    def _joins(self, tree: FromItem | Join, context: Context) -> Scope[Lineage]:
        if isinstance(tree, FromItem):
            columns = renamed(self._item(tree, context), tree.columns)
            return Scope(columns, {tree.name: columns})
        left, right = self._joins(tree.left, context), self._joins(tree.right, context)
        scope = left + right
        self._equate(tree.on, scope, context)
        merged = []
        for name in merged_names(tree, left, right):
            a, b = left.lookup(name) or Lineage(), right.lookup(name) or Lineage()
            self._merge(a, b)
            merged.append((name, a | b))
        return scope.with_merged(merged)

    def _item(self, item: FromItem, context: Context) -> TracedColumns:
        definition = self._definitions.definition(item, context)
        if definition and not definition.is_recursive:
            return renamed(self._query(definition.body, definition.context), definition.columns)
        table = self._definitions.table(item, context)
        return self._stored(table) if table else []

    def _stored(self, table: TableInfo) -> TracedColumns:
        self._uses += 1
        if self._uses > _MAX_TABLE_USES:
            raise Unsupported("it reads too many tables")
        origins = {name: StoredColumn(self._uses, name) for name in table.columns}
        key = frozenset[StoredColumn]()
        if len(table.primary_key) == 1:
            key = frozenset([origins[table.primary_key[0]]])
        self._primary_keys |= key
        self.foreign_keys |= {origins[name] for name in table.foreign_keys}
        return [(name, Lineage(frozenset([origin]), key)) for name, origin in origins.items()]

    def _equate(self, condition: SqlText | None, scope: Scope[Lineage], context: Context) -> None:
        if not condition:
            return
        for conjunct in conjuncts(condition):
            if sides := equality(conjunct):
                self._merge(*(_expression(side, scope, context) for side in sides))

    def _merge(self, left: Lineage, right: Lineage) -> None:
        for a in left.origins:
            for b in right.origins:
                if a.use != b.use:
                    self._equal.merge(a, b)


def renamed(columns: TracedColumns, names: Sequence[str]) -> TracedColumns:
    """Give these names to the first columns. Any further names are of untraced columns."""
    lineages = [lineage for _, lineage in columns] + [Lineage()] * len(names)
    return [*zip(names, lineages, strict=False), *columns[len(names) :]]


def _outputs(text: SqlText, scope: Scope[Lineage], context: Context) -> TracedColumns:
    """Return the columns that one item of a select list gives."""
    item = read_select_item(text, context.names)
    if isinstance(item, Star):
        return [] if item.is_composite else scope.star(item.alias)
    name = item.name or _implied_name(item.expression, context)
    return [(name, _expression(item.expression, scope, context))]


def _implied_name(expression: SqlText, context: Context) -> str:
    """Name a column in parentheses, or a cast of one, after that column as PostgreSQL does."""
    expression = expression.unwrapped()
    references = list(column_references(expression, context.names))
    if len(references) == 1 and (references[0].text == expression or as_cast(expression)):
        return references[0].name
    return ""


def _expression(text: SqlText, scope: Scope[Lineage], context: Context) -> Lineage:
    text = text.unwrapped()
    row_keys = frozenset[StoredColumn]()
    for reference in column_references(text, context.names):
        column = scope.lookup(reference.name, reference.alias) or Lineage()
        if len(reference.text) == len(text):
            return column
        row_keys |= column.row_keys
    return Lineage(row_keys=row_keys)
