"""Flatten one SELECT into sources and filters, inlining its plain views and sub-selects.

    SELECT y, v.cost
    FROM sales s JOIN (SELECT item, price * 2 AS cost FROM items i WHERE price > 0) v USING (item)

becomes

    SELECT "s"."y", "v.i"."price" * 2
    FROM sales AS "s" CROSS JOIN items AS "v.i"
    WHERE "v.i"."price" > 0 AND "s"."item" = "v.i"."item"

Inlining is safe if `pullup` finds that the inner query is a plain join, and no outer join *pads*
it, which is to put NULLs in its place where nothing matches. Under padding, its expressions and
filters would be applied to those NULLs. Whatever is not inlined becomes one *source*, which
PostgreSQL evaluates as a unit. The source keeps the reason, for `explain` to show.
"""

from dataclasses import dataclass, replace
from functools import partial

from joinfit.planner.bind.context import Context, Definition
from joinfit.planner.bind.definitions import Definitions
from joinfit.planner.bind.ordering import bind_head_and_tail
from joinfit.planner.bind.pullup import why_indivisible, why_summarised
from joinfit.planner.bind.query import (
    Query,
    Relation,
    Source,
    Subselect,
    Summary,
    all_of,
)
from joinfit.planner.bind.scope import Scope, merged_names
from joinfit.planner.parse.clauses import SelectClauses, cut_select
from joinfit.planner.parse.conditions import conjuncts
from joinfit.planner.parse.expressions import is_untyped
from joinfit.planner.parse.joins import FromItem, Join, cut_joins
from joinfit.planner.parse.references import Star, read_select_item
from joinfit.planner.parse.text import SqlText, Stability, Unsupported
from joinfit.sql.catalog import TableInfo
from joinfit.sql.quoting import identifier

_MAX_IDENTIFIER_BYTES = 63

_Scope = Scope[SqlText]


def flatten(select: SelectClauses, context: Context, definitions: Definitions) -> Query:
    """Return a SELECT as a flat query, or raise `Unsupported`."""
    if not select.from_items:
        raise Unsupported("it reads no table")
    flattener = _Flattener(definitions)
    scope = flattener.add_select(select, context, prefix="")
    query = flattener.query
    outputs = flattener.outputs(select, scope, context)
    query.outputs = [text for _, text in outputs]
    query.summary = why_summarised(select, definitions.server)
    reason = query.summary or why_indivisible(select, definitions.server)
    if any(text.stability == Stability.VOLATILE for text in (*query.filters, *query.outputs)):
        reason = reason or "reads a volatile view for each row"
    if reason:
        query.indivisible = f"the query {reason}"
        bind = partial(definitions.bind, scope=scope, context=context)
        query.head, query.tail = bind_head_and_tail(select, [name for name, _ in outputs], bind)
    return query


@dataclass(frozen=True)
class _Place:
    """The surroundings of a FROM item, which decide how its names are resolved."""

    context: Context
    prefix: str  # the aliases of the views and sub-selects that it is inlined from
    earlier: _Scope  # the columns that a LATERAL item sees
    nullable: bool = False  # whether an outer join pads the item

    def after(self, scope: _Scope) -> "_Place":
        """Return the place to the right of some more FROM items."""
        return replace(self, earlier=_side_by_side(self.earlier, scope))


class _Flattener:
    """Gathers the sources and filters of a SELECT, and of all that is inlined into it."""

    def __init__(self, definitions: Definitions) -> None:
        self.query = Query()
        self._definitions = definitions
        self._server = definitions.server
        self._relations: dict[str, Relation] = {}  # all so far, by their aliases

    def add_select(self, select: SelectClauses, context: Context, prefix: str) -> _Scope:
        """Add the FROM and WHERE of a SELECT, and return the scope of its select list."""
        scope = _Scope()
        for text in select.from_items:
            added = self._add_unpadded(cut_joins(text), _Place(context, prefix, scope))
            scope = _side_by_side(scope, added)
        if select.where:
            self.query.filters += conjuncts(self._definitions.bind(select.where, scope, context))
        return scope

    def outputs(
        self, select: SelectClauses, scope: _Scope, context: Context
    ) -> list[tuple[str, SqlText]]:
        """Bind a select list. An output that only PostgreSQL can name gets the name ""."""
        columns: list[tuple[str, SqlText]] = []
        for text in select.items:
            item = read_select_item(text, context.names)
            if isinstance(item, Star):
                if item.is_composite:
                    raise Unsupported("a composite value is expanded")
                columns += scope.star(item.alias)
                continue
            expression = self._definitions.bind(item.expression, scope, context).unwrapped()
            if is_untyped(expression):
                expression = SqlText.of(expression, "::text")
            columns.append((item.name, expression))
        return columns

    def _add_unpadded(self, tree: FromItem | Join, place: _Place) -> _Scope:
        """Add a part of FROM whose rows no outer join pads."""
        if isinstance(tree, FromItem):
            definition = self._definitions.definition(tree, place.context)
            if definition and not definition.guarded and not self._why_not_inlined(definition):
                return self._inline(tree, definition, place)
        if isinstance(tree, FromItem) or tree.kind == "FULL":
            source, scope = self._as_one_source(tree, place)
            self.query.sources.append(source)
            return scope
        kept, other = (tree.right, tree.left) if tree.kind == "RIGHT" else (tree.left, tree.right)
        kept_scope = self._add_unpadded(kept, place)
        place = place.after(kept_scope)
        if tree.kind == "INNER":
            scope, conditions = self._join(
                tree, kept_scope, self._add_unpadded(other, place), place
            )
            self.query.filters += conditions
            return scope
        source, padded_scope = self._as_one_source(other, replace(place, nullable=True))
        left, right = (
            (padded_scope, kept_scope) if tree.kind == "RIGHT" else (kept_scope, padded_scope)
        )
        scope, source.on = self._join(tree, left, right, place)
        self.query.sources.append(source)
        return scope

    def _as_one_source(self, tree: FromItem | Join, place: _Place) -> tuple[Source, _Scope]:
        """Wrap a part of FROM as one source, and return it with the scope of its columns."""
        if isinstance(tree, FromItem):
            return self._item_as_source(tree, place)
        padded = replace(place, nullable=True)
        left, left_scope = self._as_one_source(tree.left, padded)
        right, right_scope = self._as_one_source(tree.right, padded.after(left_scope))
        scope, conditions = self._join(tree, left_scope, right_scope, place)
        text = SqlText.of(
            "(", left.text, f"{tree.kind} JOIN", right.text, "ON", all_of(conditions), ")"
        )
        reason = "it is a join on the padded side of an outer join"
        if tree.kind == "FULL":
            reason = "it is a FULL JOIN"
        relations = left.relations + right.relations
        return Source(text, relations, reason=reason, inner_on=conditions), scope

    def _join(
        self, join: Join, left: _Scope, right: _Scope, place: _Place
    ) -> tuple[_Scope, list[SqlText]]:
        """Return the scope of a join, and its conditions."""
        scope = _side_by_side(left, right)
        if join.on:
            return scope, conjuncts(self._definitions.bind(join.on, scope, place.context))
        merged, conditions = [], []
        for name in merged_names(join, left, right):
            a, b = left.lookup(name), right.lookup(name)
            if a is None or b is None or not name:
                raise Unsupported(f"the join column {name} is unclear")
            conditions.append(SqlText.of(a.wrapped(), "=", b.wrapped()))
            merged.append((name, self._merged_column(join.kind, a, b)))
        return scope.with_merged(merged), conditions

    def _merged_column(self, kind: str, left: SqlText, right: SqlText) -> SqlText:
        """Return the value of a USING column, which has the common type of its two sides."""
        either = SqlText.of("coalesce(", left, ",", right, ")")
        if kind == "FULL":
            return either
        chosen = right if kind == "RIGHT" else left
        left_oid = self._stored_type(left)
        if left_oid and left_oid == self._stored_type(right):
            return chosen
        items = SqlText.join(",", [chosen, right, either]).sql
        chosen_type, right_type, common = self._server.describe(
            f"SELECT {items} FROM {self._all_relations()}", check=False
        )
        if chosen_type.type_oid == common.type_oid:
            return chosen
        if kind == "INNER" and right_type.type_oid == common.type_oid:
            return right
        return SqlText.of(chosen.wrapped(), f"::{common.type_sql}")

    def _stored_type(self, text: SqlText) -> int | None:
        """Return the oid of the type of a table's plain column, or None for anything else."""
        if text.column is None:
            return None
        alias, name = text.column
        table = self._relations[alias].table
        return table.columns.get(name) if table else None

    def _inline(self, item: FromItem, definition: Definition, place: _Place) -> _Scope:
        """Add the sources and filters of a view, WITH query or sub-select."""
        self._definitions.count_use(definition)
        context, body = definition.context.enter(definition.body)
        select = cut_select(body)
        assert select is not None
        scope = self.add_select(select, context, prefix=f"{place.prefix}{item.name}.")
        outputs = self.outputs(select, scope, context)
        names = [name for name, _ in outputs]
        given = item.columns + definition.columns[len(item.columns) :]  # as in `AS v (a, b)`
        if not all(names[len(given) :]):  # only PostgreSQL can name some column
            expanded = self._definitions.expand(body, context, counted=False)
            names = [column.name for column in self._server.describe(expanded.sql, check=False)]
        names[: len(given)] = given
        columns = [(name, text) for name, (_, text) in zip(names, outputs, strict=True)]
        return Scope(columns, {item.name: columns})

    def _why_not_inlined(self, definition: Definition) -> str | None:
        if definition.materialized:
            return "is materialised"
        _, body = definition.context.enter(definition.body)
        select = cut_select(body)
        if select is None:
            return why_summarised(select, self._server)
        if not select.from_items:
            return "reads no table"
        return why_summarised(select, self._server) or why_indivisible(select, self._server)

    def _item_as_source(self, item: FromItem, place: _Place) -> tuple[Source, _Scope]:
        """Make a source of one table, view, sub-select or function, under an alias of its own."""
        definitions, context = self._definitions, place.context
        alias = self._new_alias(place.prefix + item.name)
        table = definitions.table(item, context)
        definition = definitions.definition(item, context)
        body, given = definitions.as_source(item, context)
        column_list = f"({', '.join(map(identifier, given))})" if given else ""
        if table is None and definition is None:  # a function or a LATERAL item
            body = definitions.bind(body, place.earlier, context)
            column_list = item.column_list.sql  # it may declare types too
        text = SqlText.of(body, f"AS {identifier(alias)} {column_list}", item.sample)

        reason = obstacle = None
        if item.sample:
            reason = "it is a TABLESAMPLE"
        elif definition and not definition.guarded:
            obstacle = self._why_not_inlined(definition)
            reason = f"it {obstacle or 'is on the padded side of an outer join'}"
        elif table is None:
            reason = "it is LATERAL" if text.aliases else "it is a function"
        elif table.definition is not None:
            reason = "it is a view that guards its tables"

        columns = self._column_names(text, alias, table, given)
        if len(set(columns)) < len(columns):
            raise Unsupported(f"{item.name} has two columns of one name")
        if table and definition is None:
            definition = definitions.views.filled_by(table)
        subselect = Subselect(definition, definitions) if definition else None
        unrenamed = None if given else table
        relation = Relation(alias, columns, unrenamed, place.nullable, text, subselect)
        self._relations[alias] = relation

        visible = [(column, relation.column(column)) for column in columns]
        scope = Scope(visible, {item.name: visible}, frozenset({item.name} & {alias}))
        summary = obstacle if isinstance(obstacle, Summary) else None
        return Source(text, (relation,), reason=reason, summary=summary), scope

    def _column_names(
        self, text: SqlText, alias: str, table: TableInfo | None, given: list[str]
    ) -> tuple[str, ...]:
        """Name the columns of a FROM item. The server is asked unless it is a table or a view."""
        if table is not None:
            return (*given, *list(table.columns)[len(given) :])
        sources = f"{self._all_relations()}, {text.sql}" if text.aliases else text.sql
        columns = self._server.describe(f"SELECT {identifier(alias)}.* FROM {sources}", check=False)
        return tuple(column.name for column in columns)

    def _new_alias(self, wanted: str) -> str:
        alias, number = wanted, len(self._relations)
        while alias in self._relations or len(alias.encode()) > _MAX_IDENTIFIER_BYTES:
            number += 1
            alias = f"{wanted[:12]} {number}"  # 12 characters take 48 bytes at most
        return alias

    def _all_relations(self) -> str:
        """Write a FROM list of every relation so far, over which expressions can be described."""
        return ", ".join(relation.text.sql for relation in self._relations.values())


def _side_by_side(left: _Scope, right: _Scope) -> _Scope:
    if left.by_alias.keys() & right.by_alias.keys():
        raise Unsupported("two tables have the same name")
    return left + right
