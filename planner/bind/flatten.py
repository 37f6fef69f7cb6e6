"""One SELECT as sources and filters, with plain views and sub-selects inlined."""

from dataclasses import dataclass, replace
from functools import partial

from joinfit.planner.bind.definitions import Context, Definitions
from joinfit.planner.bind.query import Query, Relation, Source, Summary, all_of, from_clause
from joinfit.planner.bind.scope import Columns, Scope, bind
from joinfit.planner.parse import clauses
from joinfit.planner.parse.clauses import CommonTable, Item, Join, Select
from joinfit.planner.parse.ordering import head_and_tail
from joinfit.planner.parse.pullup import reorders, summarises
from joinfit.planner.parse.text import SqlText, Stability, Unsupported
from joinfit.sql.quoting import identifier


def flatten(select: Select, context: Context, definitions: Definitions) -> Query:
    if not select.from_items:
        raise Unsupported("it reads no table")
    flattener = _Flattener(definitions)
    scope = flattener.select(select, context, prefix="")
    query = flattener.query
    outputs = flattener.outputs(select, scope, context)
    query.outputs = [text for _, text in outputs]
    query.summary = summarises(select, definitions.server)
    reason = query.summary or reorders(select, definitions.server)
    if any(text.stability == Stability.VOLATILE for text in (*query.filters, *query.outputs)):
        reason = reason or "reads a volatile view for each row"
    if reason:
        query.indivisible = f"the query {reason}"
        names = [name for name, _ in outputs]
        bound = partial(flattener.bind, scope=scope, context=context)
        query.head, query.tail = head_and_tail(select, names, bound)
    return query


@dataclass(frozen=True)
class _Place:
    """Where a FROM item stands."""

    context: Context
    prefix: str  # the aliases of what it is inlined from
    earlier: Scope  # what a LATERAL item sees
    nullable: bool = False


class _Flattener:
    """Gathers the sources and filters of a SELECT, and of all that is inlined into it."""

    def __init__(self, definitions: Definitions) -> None:
        self.query = Query()
        self._definitions = definitions
        self._server = definitions.server
        self._seen: list[Source] = []  # every item so far, with no join condition

    def select(self, select: Select, context: Context, prefix: str) -> Scope:
        scope = Scope()
        for text in select.from_items:
            scope += self._inner(clauses.cut_joins(text), _Place(context, prefix, scope))
        if select.where:
            self.query.filters += clauses.conjuncts(self.bind(select.where, scope, context))
        return scope

    def outputs(self, select: Select, scope: Scope, context: Context) -> Columns:
        """The select list. Only an alias or a bare column gives a name."""
        columns: Columns = []
        for item in select.items:
            last = item.pieces[-1]
            if last.key == "*" and item.key(0) != "(":
                columns += scope.by_alias[item.pieces[-3].name] if len(item) > 1 else scope.columns
                continue
            if last.key == "*":
                raise Unsupported("a composite value is expanded")
            name = last.name if last.is_name else ""
            if last.start in context.names.output_aliases and len(item) > 1:
                item = item[: -2 if item.key(len(item) - 2) == "AS" else -1]
            elif not all(piece.is_name for piece in item.pieces[::2]) or len(
                item.find(".")
            ) * 2 + 1 != len(item):
                name = ""
            text = self.bind(item, scope, context).unwrapped()
            untyped = len(text) == 1 and (text.pieces[0].kind == "string" or text.key(0) == "NULL")
            columns.append((name, SqlText.of(text, "::text") if untyped else text))
        return columns

    def _inner(self, tree: Item | Join, place: _Place) -> Scope:
        """Add a FROM item whose rows are never padded."""
        if isinstance(tree, Item):
            scope = self._inlined(tree, place)
            if scope is not None:
                return scope
        if isinstance(tree, Item) or tree.kind == "FULL":
            source, scope = self._whole(tree, place)
            self.query.sources.append(source)
            return scope
        kept, other = (tree.right, tree.left) if tree.kind == "RIGHT" else (tree.left, tree.right)
        first = self._inner(kept, place)
        place = replace(place, earlier=place.earlier + first)
        if tree.kind == "INNER":
            scope, conditions = self._joined(tree, first, self._inner(other, place), place)
            self.query.filters += conditions
            return scope
        source, second = self._whole(other, replace(place, nullable=True))
        left, right = (second, first) if tree.kind == "RIGHT" else (first, second)
        scope, source.on = self._joined(tree, left, right, place)
        self.query.sources.append(source)
        return scope

    def _whole(self, tree: Item | Join, place: _Place) -> tuple[Source, Scope]:
        """A FROM item as one source."""
        if isinstance(tree, Item):
            return self._item(tree, place)
        padded = replace(place, nullable=True)
        left, first = self._whole(tree.left, padded)
        right, second = self._whole(tree.right, replace(padded, earlier=place.earlier + first))
        scope, conditions = self._joined(tree, first, second, place)
        text = SqlText.of(
            "(", left.text, f"{tree.kind} JOIN", right.text, "ON", all_of(conditions), ")"
        )
        reason = (
            "a FULL JOIN" if tree.kind == "FULL" else "a join on the padded side of an outer join"
        )
        return Source(text, left.relations + right.relations, reason=f"it is {reason}"), scope

    def _joined(
        self, join: Join, left: Scope, right: Scope, place: _Place
    ) -> tuple[Scope, list[SqlText]]:
        scope = left + right
        if join.on:
            return scope, clauses.conjuncts(self.bind(join.on, scope, place.context))
        shared = join.using
        if join.natural:
            shared = [name for name, _ in left.columns if right.find(name) is not None]
        merged, conditions = [], []
        for name in shared:
            a, b = left.find(name), right.find(name)
            if a is None or b is None or not name:
                raise Unsupported(f"the join column {name} is unclear")
            conditions.append(SqlText.of(a.wrapped(), "=", b.wrapped()))
            merged.append((name, self._merged_column(join.kind, a, b)))
        scope.columns = merged + [column for column in scope.columns if column[0] not in shared]
        return scope, conditions

    def _merged_column(self, kind: str, left: SqlText, right: SqlText) -> SqlText:
        """The value of a USING column, which has the two sides' common type."""
        either = SqlText.of("coalesce(", left, ",", right, ")")
        if kind == "FULL":
            return either
        chosen = right if kind == "RIGHT" else left
        if (known := self._stored_type(left)) and known == self._stored_type(right):
            return chosen
        items = SqlText.join(",", [chosen, right, either]).sql
        own, other, common = self._server.describe(
            f"SELECT {items} FROM {self._everything()}", check=False
        )
        if own.type_oid == common.type_oid:
            return chosen
        if kind == "INNER" and other.type_oid == common.type_oid:
            return right
        return SqlText.of(chosen.wrapped(), f"::{common.type_sql}")

    def _stored_type(self, text: SqlText) -> int | None:
        alias, name = text.column or ("", "")
        tables = (s.relations[0].table for s in self._seen if alias in s.aliases)
        table = next(tables, None)
        return table.columns.get(name) if table else None

    def _inlined(self, item: Item, place: _Place) -> Scope | None:
        """Add a view, WITH query or sub-select as its own sources, if that changes nothing."""
        definition = self._definitions.of(item, place.context)
        if definition is None or self._obstacle(definition):
            return None
        self._definitions.count_use(*definition)
        table, context = definition
        context, body = context.enter(table.body)
        select = clauses.cut_select(body)
        assert select is not None
        alias = item.alias or table.name
        scope = self.select(select, context, prefix=f"{place.prefix}{alias}.")
        outputs = self.outputs(select, scope, context)
        names = [name for name, _ in outputs]
        given = item.columns + table.columns[len(item.columns) :]
        if not all(names[len(given) :]):
            expanded = self._definitions.expand(body, context, counted=False)
            names = [column.name for column in self._server.describe(expanded.sql, check=False)]
        names[: len(given)] = given
        columns = [(name, text) for name, (_, text) in zip(names, outputs, strict=True)]
        return Scope({alias: columns}, columns)

    def _obstacle(self, definition: tuple[CommonTable, Context]) -> str | None:
        """Why a definition is not a plain join."""
        table, context = definition
        if table.materialized:
            return "is materialised"
        select = clauses.cut_select(context.enter(table.body)[1])
        if select is not None and not select.from_items:
            return "reads no table"
        reason = summarises(select, self._server)
        return reason if reason or select is None else reorders(select, self._server)

    def _item(self, item: Item, place: _Place) -> tuple[Source, Scope]:
        name = item.alias or _default_alias(item.body)
        alias = self._new_alias(place.prefix + name)
        definitions, context = self._definitions, place.context
        table = definitions.table(item, context)
        definition = definitions.of(item, context)
        body, given = definitions.as_source(item, context)
        if table is None and definition is None:
            body = self.bind(body, place.earlier, context)
        sample = item.whole[min(item.whole.find("TABLESAMPLE"), default=len(item.whole)) :]
        names = f"({', '.join(map(identifier, given))})" if given else ""
        if given and table is None and definition is None:
            names = item.whole[item.whole.find("(")[-1] :].sql  # it may declare types too
        text = SqlText.of(body, f"AS {identifier(alias)} {names}", sample)

        reason = obstacle = None
        if sample:
            reason = "it is a TABLESAMPLE"
        elif definition is not None:
            obstacle = self._obstacle(definition)
            reason = f"it {obstacle or 'is on the padded side of an outer join'}"
        elif table is None:
            reason = "it is LATERAL" if text.aliases else "it is a function"
        elif table.definition is not None:
            reason = "it is a view that guards its tables"

        if table is None:
            everything = f"{self._everything()}, " if text.aliases else ""
            found = self._server.describe(
                f"SELECT {identifier(alias)}.* FROM {everything}{text.sql}", check=False
            )
            columns = tuple(column.name for column in found)
        else:
            columns = (*given, *list(table.columns)[len(given) :])
        if len(set(columns)) < len(columns):
            raise Unsupported(f"{name} has two columns of one name")
        inside = definitions.inside(item, context) or definitions.made_by(table)
        relation = Relation(alias, columns, None if given else table, place.nullable, text, inside)
        self._seen.append(Source(text, (relation,)))
        visible = [(column, relation.column(column)) for column in columns]
        scope = Scope({name: visible}, visible, {name} if name == alias else set())
        summary = obstacle if isinstance(obstacle, Summary) else None
        return Source(text, (relation,), reason=reason, summary=summary), scope

    def _new_alias(self, wanted: str) -> str:
        taken = {alias for source in self._seen for alias in source.aliases}
        alias, number = wanted, len(taken)
        while alias in taken or len(alias.encode()) > 63:
            number += 1
            alias = f"{wanted[:12]} {number}"
        return alias

    def _everything(self) -> str:
        return ", ".join(from_clause([source]).sql for source in self._seen)

    def bind(self, text: SqlText, scope: Scope, context: Context) -> SqlText:
        return bind(text, scope, context.names, self._definitions.binder(context, repeated=True))


def _default_alias(body: SqlText) -> str:
    """A table's or function's own name."""
    head = body[: min(body.find("("), default=len(body))]
    names = [piece for piece in head.pieces if piece.is_name and piece.key != "LATERAL"]
    return names[-1].name if names else "unnamed_subquery"
