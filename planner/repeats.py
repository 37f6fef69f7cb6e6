"""Whether a SELECT may give one source row's value many times, and what those copies share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from joinfit.planner import clauses
from joinfit.planner.definitions import Inside
from joinfit.planner.flatten import flatten
from joinfit.planner.plainness import calls
from joinfit.planner.query import Query, Relation
from joinfit.planner.sharing import may_share, sharing
from joinfit.planner.text import Stability, Text, Unsupported
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column

Columns = set[tuple[str, str]]
Places = Sequence[int]  # of the outputs that a label reads


@dataclass(frozen=True)
class Copies:
    """Of the outputs of a SELECT that a label reads. Outputs are known by their places."""

    possible: bool
    shared: frozenset[int]  # the outputs that are the same in all copies
    key: frozenset[int] = frozenset()  # among them, a key of the source row
    tables: frozenset[int] = frozenset()  # that the source rows are in


def copies(inside: Inside, places: Places) -> Copies:
    try:
        if inside.recursive:
            return _of_recursion(inside, places)
        inside = inside.entered()
        if operation := clauses.cut_set_operation(inside.text):
            left = copies(replace(inside, text=operation.left), places)
            if operation.kind != "UNION":
                return left
            return _of_union(left, copies(replace(inside, text=operation.right), places))
        return _of_select(inside, places)
    except Unsupported:
        return Copies(
            may_repeat(inside.text, places, inside.definitions.catalog), frozenset(places)
        )


def opened(inside: Inside) -> Query:
    select = clauses.cut_select(inside.text)
    if select is None:
        raise Unsupported("it is not one SELECT")
    return flatten(select, inside.context, inside.definitions.uncounted())


def label_of(query: Query, places: Places) -> Text:
    return Text.join(",", (query.outputs[i] for i in places))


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


def places_in(relation: Relation, label: Text) -> list[int]:
    """Of its columns that the label reads, or else of the first."""
    read = [i for i, name in enumerate(relation.columns) if (relation.alias, name) in label.columns]
    return read or [0]


def may_repeat(text: Text, places: Places, catalog: Catalog) -> bool:
    """For a query that the planner cannot take apart: whether it may give copies of a label."""
    if has_join(text, catalog):
        return True
    if any(piece.key == "RECURSIVE" for piece in text.pieces):
        return True
    _, clause, body = clauses.cut_with(text.unwrapped(query=True))
    select = clauses.cut_select(body)
    if select and not any(item.pieces[-1].key == "*" for item in select.items):
        label = (select.items[i] for i in places)
        text = Text.of(clause, "SELECT", *label, "FROM", *select.from_items)
    return any(map(may_share, _with_views(text, catalog)))


def has_join(text: Text, catalog: Catalog) -> bool:
    """For SQL that the planner cannot take apart: whether it, or a view that it names, has one."""
    return any(map(_joins, _with_views(text, catalog)))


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


def _with_views(text: Text, catalog: Catalog) -> list[Text]:
    names = {piece.name for piece in text.pieces if piece.is_name}
    views = [t.definition for t in catalog.tables.values() if t.definition]
    reads_a_view = any(t.definition and t.name in names for t in catalog.tables.values())
    return [text, *map(Text.of, views if reads_a_view else ())]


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


def _of_recursion(inside: Inside, places: Places) -> Copies:
    """A row's descendants have copies of the columns that each step hands on."""
    member, catalog = inside.member().entered(), inside.definitions.catalog
    operation = clauses.cut_set_operation(member.text)
    if operation is None or operation.kind != "UNION":
        return copies(member, places)
    step = opened(replace(member, text=operation.right).entered())
    selves = (r for r in step.relations.values() if r.inside and r.inside.text == inside.text)
    if (last := next(selves, None)) is None:
        raise Unsupported("its step is unclear")
    first, label = copies(replace(member, text=operation.left), places), label_of(step, places)
    before = [last.column(name) for name in last.columns]
    kept = frozenset(i for i, text in enumerate(step.outputs) if text.unwrapped() == before[i])
    shared = kept & first.shared if first.possible else kept
    inherited = Text.of(*(before[i] for i in {*kept, *places})).columns
    if kept >= {*places} or (first.tables and shared and label.columns <= inherited):
        return Copies(True, shared, first.key if first.key <= kept else frozenset())
    repeats = (
        first.possible or has_join(member.text, catalog) or may_share(Text.of("SELECT", label))
    )
    return Copies(repeats, frozenset(places))


def _of_select(inside: Inside, places: Places) -> Copies:
    query, catalog = opened(inside), inside.definitions.catalog
    label, kinds = label_of(query, places), [calls(text, catalog) for text in query.outputs]
    parts = sharing(query, label, catalog)
    read = label if parts.values else Text.of(*parts.own) or label
    own = (summed_relation if "aggregate" in calls(label, catalog) else relation_of)(query, read)
    everything = frozenset(range(len(own.columns)))
    below = copies(own.inside, places_in(own, read)) if own.inside else Copies(False, everything)
    start = below.shared if below.possible else everything
    known = {(own.alias, own.columns[i]) for i in start}
    fixed = _determined(query, known)
    if parts.values:
        fixed &= _determined(query, {text.column for text in parts.values if text.column})

    if any("set" in each for each in kinds) or not all(t.column for t in parts.values):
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
        if text in parts.values or (text.columns and text.columns <= fixed)
        if not kinds[i] and text.stability < Stability.VOLATILE
    )
    outputs = {text.column: i for i, text in enumerate(query.outputs)}
    if parts.values:
        outputs = {column: i for column, i in outputs.items() if column in fixed}
    keys: list[Collection[str]] = [[own.columns[i] for i in below.key]]
    keys += own.table.unique_keys if own.table else ()
    shown = (key for key in keys if key and all((own.alias, name) in outputs for name in key))
    return Copies(
        possible,
        frozenset([*places, *shared]),
        frozenset(outputs[own.alias, name] for name in next(shown, ())),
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
