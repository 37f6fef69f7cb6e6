"""Whether a SELECT may give one source row's value many times, and what those copies share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from joinfit.planner import clauses
from joinfit.planner.definitions import Inside
from joinfit.planner.flatten import flatten
from joinfit.planner.plainness import calls
from joinfit.planner.query import Query, Relation
from joinfit.planner.text import Stability, Text, Unsupported
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column

Columns = set[tuple[str, str]]


@dataclass(frozen=True)
class Copies:
    """Of one output of a SELECT. Outputs are known by their places."""

    possible: bool
    shared: frozenset[int]  # the outputs that are the same in all copies
    key: frozenset[int] = frozenset()  # among them, a key of the source row
    tables: frozenset[int] = frozenset()  # that the source rows are in


def copies(inside: Inside, place: int) -> Copies:
    try:
        inside = inside.entered()
        if operation := clauses.cut_set_operation(inside.text):
            left = copies(replace(inside, text=operation.left), place)
            if operation.kind != "UNION":
                return left
            return _of_union(left, copies(replace(inside, text=operation.right), place))
        return _of_select(inside, place)
    except Unsupported:
        return Copies(has_join(inside.text, inside.definitions.catalog), frozenset([place]))


def opened(inside: Inside) -> Query:
    select = clauses.cut_select(inside.text)
    if select is None:
        raise Unsupported("it is not one SELECT")
    return flatten(select, inside.context, inside.definitions.uncounted())


def relation_of(query: Query, label: Text) -> Relation:
    relations = list(query.relations.values())
    return next((r for r in relations if r.alias in label.aliases), relations[0])


def summed_relation(query: Query, label: Text) -> Relation:
    """The one whose rows an aggregate sums: the finest that it reads, or that is not grouped by."""
    read = [r for r in query.relations.values() if r.alias in label.aliases or not label.aliases]

    def fineness(relation: Relation) -> tuple[int, bool]:
        fixed = _determined(query, _columns(relation))
        whole = sum(_columns(each) <= fixed for each in query.relations.values())
        return whole, relation.alias not in query.tail.aliases

    return max(read, key=fineness)


def place_in(relation: Relation, label: Text) -> int:
    """Of the first of its columns that the label reads."""
    read = (i for i, name in enumerate(relation.columns) if (relation.alias, name) in label.columns)
    return next(read, 0)


def has_join(text: Text, catalog: Catalog) -> bool:
    """For SQL that the planner cannot take apart: whether it, or a view that it names, has one."""
    names = {piece.name for piece in text.pieces if piece.is_name}
    views = [t.definition for t in catalog.tables.values() if t.definition]
    reads_a_view = any(t.definition and t.name in names for t in catalog.tables.values())
    return any(map(_joins, [text, *map(Text.of, views if reads_a_view else ())]))


def outputs_of_table(
    sql: str, columns: Sequence[Column], label: str, catalog: Catalog
) -> list[int]:
    """The last resort: those that PostgreSQL traces to the label's table, if it is read once."""
    oid = next((column.table_oid for column in columns if column.name == label), 0)
    places = [i for i, column in enumerate(columns) if oid and column.table_oid == oid]
    if len(places) < 2:
        return []
    [(name, is_view)] = catalog.measure(
        [f"SELECT relname::text, relkind = 'v' FROM pg_class WHERE oid = {oid}"]
    )
    text = Text.of(sql)
    named = (
        p.is_name and p.name == name and text.key(i + 1) != "." for i, p in enumerate(text.pieces)
    )
    return places if not is_view and sum(named) == 1 else []


def _joins(text: Text) -> bool:
    in_from = [False]  # at each depth of brackets
    for i, piece in enumerate(text.pieces):
        if piece.key == "JOIN" or (piece.key == "," and in_from[-1]):
            return True
        if piece.key in ("(", "["):
            in_from.append(False)
        elif piece.key in (")", "]"):
            in_from.pop()
        elif piece.key in ("FROM", "SELECT", "WHERE", "GROUP", "ORDER", "WINDOW"):
            in_from[-1] = piece.key == "FROM" and text.key(i - 1) != "DISTINCT"
    return False


def _of_union(left: Copies, right: Copies) -> Copies:
    if not (left.tables and right.tables):  # a list of constants is no source of copies
        return max(left, right, key=lambda side: side.possible)
    return Copies(
        left.possible or right.possible or bool(left.tables & right.tables),
        left.shared & right.shared,
        left.key if left.key == right.key else frozenset(),
        left.tables | right.tables,
    )


def _of_select(inside: Inside, place: int) -> Copies:
    query, catalog = opened(inside), inside.definitions.catalog
    label, kinds = query.outputs[place], [calls(text, catalog) for text in query.outputs]
    own = (summed_relation if "aggregate" in kinds[place] else relation_of)(query, label)
    everything = frozenset(range(len(own.columns)))
    below = copies(own.inside, place_in(own, label)) if own.inside else Copies(False, everything)
    start = below.shared if below.possible else everything
    fixed = _determined(query, {(own.alias, own.columns[i]) for i in start})

    if any("set" in each for each in kinds):
        possible = True
    elif query.summary:
        grouping = query.tail[: min(query.tail.find("HAVING", "ORDER"), default=len(query.tail))]
        parted = [text for text, kind in zip(query.outputs, kinds, strict=True) if not kind]
        possible = not all(text.columns <= fixed for text in (grouping, *parted))
    else:
        possible = not all(_columns(each) <= fixed for each in query.relations.values())

    shared = (
        i
        for i, text in enumerate(query.outputs)
        if text.columns and text.columns <= fixed
        if not kinds[i] and text.stability < Stability.VOLATILE
    )
    places = {text.column: i for i, text in enumerate(query.outputs)}
    keys: list[Collection[str]] = [[own.columns[i] for i in below.key]]
    keys += own.table.unique_keys if own.table else ()
    shown = (key for key in keys if key and all((own.alias, name) in places for name in key))
    return Copies(
        possible,
        frozenset([place, *shared]),
        frozenset(places[own.alias, name] for name in next(shown, ())),
        below.tables or frozenset([own.table.oid if own.table else 0]),
    )


def _determined(query: Query, known: Columns) -> Columns:
    """The columns that equalities and unique keys fix, once these are."""
    conditions = [*query.filters, *(on for source in query.sources for on in source.on or ())]
    sides = [pair for pair in map(clauses.equality, conditions) if pair]
    fixed, before = set(known), 0
    while len(fixed) > before:
        before = len(fixed)
        for a, b in (*sides, *(pair[::-1] for pair in sides)):
            if a.column and b.columns <= fixed:
                fixed.add(a.column)
        for relation in query.relations.values():
            keys = relation.table.unique_keys if relation.table else ()
            if any(all((relation.alias, name) in fixed for name in key) for key in keys):
                fixed |= _columns(relation)
    return fixed


def _columns(relation: Relation) -> Columns:
    return {(relation.alias, name) for name in relation.columns}
