"""What identifies the row that a label comes from, so that its copies are split together.

A sub-select that may repeat the row is written again, to give the row's key as more columns.
"""

from contextlib import suppress
from dataclasses import replace

from joinfit.planner import clauses
from joinfit.planner.correlated import Correlated, is_outer, sought_in
from joinfit.planner.definitions import Inside
from joinfit.planner.ordering import cut_grouping
from joinfit.planner.plainness import LIMITS, calls
from joinfit.planner.query import Query, Relation, Summary, enclosed, marked, one_relation
from joinfit.planner.repeats import (
    Places,
    copies,
    has_join,
    label_of,
    may_repeat,
    opened,
    places_in,
    relation_of,
    summed_relation,
)
from joinfit.planner.sharing import Sharing, sharing
from joinfit.planner.text import Stability, Text, Unsupported
from joinfit.planner.values import INTEGERS, Types, hashed
from joinfit.sql.catalog import Catalog
from joinfit.sql.quoting import identifier

Key = list[Text]


class HiddenSource(Exception):
    """The label may be repeated, and nothing that can be read tells which rows are its copies."""


def row_identities(query: Query, label: Text, catalog: Catalog) -> list[Key]:
    """The key of the label's relation, which `query` is changed to give if need be.

    Where an outer join pads that relation and the label still has a value, a second key stands
    in, as all the padded rows are alike in the first.
    """
    parts = sharing(query, label, catalog)
    keys = _keys(query, label, parts, catalog)
    if _windowed(query, parts):
        return [[_of_peers(digest(keys, Types(query, catalog)), query, parts, catalog)]]
    return keys


def sealed(query: Query, keys: list[Key]) -> tuple[Query, list[Key]]:
    """An indivisible query as one relation, which also gives the keys."""
    if query.indivisible is None:
        return query, keys
    more, width = [text for key in keys for text in key], len(query.outputs)
    whole = one_relation(query.select([*query.outputs, *more]), width, query.indivisible, len(more))
    [relation] = whole.relations.values()
    names = (f"c{i}" for i in range(width, width + len(more)))
    return whole, [[relation.column(next(names)) for _ in key] for key in keys]


def digest(keys: list[Key], types: Types) -> Text:
    """The keys as one int8. An integer stays as it is, and so is split as it would be by itself."""
    types.learn(text for key in keys for text in key)
    own, *spare = (
        Text.of(key[0].wrapped(), "::int8")
        if len(key) == 1 and types[key[0]].type_name in INTEGERS
        else hashed(key, types, 0)
        for key in keys
    )
    if not spare:
        return own
    padded = Text.of("num_nonnulls(", Text.join(",", keys[0]), ") = 0")
    return Text.of("CASE WHEN", padded, "THEN", spare[0], "ELSE", own, "END")


def _keys(query: Query, label: Text, parts: Sharing, catalog: Catalog) -> list[Key]:
    """Leaving aside that a window may give several rows one label."""
    summed = "aggregate" in calls(label, catalog)
    read = label if parts.values or not Text.of(*parts.own).columns else Text.of(*parts.own)
    own = (summed_relation if summed else relation_of)(query, read)
    if parts.values and not parts.peers and not _have_key(parts.values, own):
        if not all(_never_null(text, query) for text in parts.values):
            with suppress(HiddenSource):  # with nothing to look up by, a row's label is its own
                return [parts.values, _of_relation(query, own, read, catalog)[0]]
        return [parts.values]
    keys = _of_relation(query, own, read, catalog)
    if not own.nullable or label.column:
        return keys
    return [keys[0], _of_padded_rows(query, own, catalog)]


def _of_padded_rows(query: Query, own: Relation, catalog: Catalog) -> Key:
    """What they found no match for, which is as fine as the key of the rows that found one."""
    sought = sought_in(query, own)
    if sought and all(_never_null(text, query) for text in sought):
        return sought
    read = Text.of(*sought).aliases
    others = (r for r in query.relations.values() if r is not own)
    other = min(others, key=lambda r: (r.nullable, r.alias not in read))
    if not sought:
        return _of_relation(query, other, Text(), catalog)[0]
    try:
        key = digest(_of_relation(query, other, Text(), catalog)[:1], Types(query, catalog))
    except HiddenSource:
        return sought
    # Rows that sought NULL have nothing in common.
    return [
        *sought,
        Text.of("CASE WHEN num_nulls(", Text.join(",", sought), ") > 0 THEN", key, "END"),
    ]


def _have_key(values: list[Text], relation: Relation) -> bool:
    keys = relation.table.unique_keys if relation.table else ()
    columns = {text.column for text in values}
    return any(all((relation.alias, name) in columns for name in key) for key in keys)


def _never_null(text: Text, query: Query) -> bool:
    if text.column is None:
        return text.key(0) == "COALESCE"
    relation = query.relations[text.column[0]]
    return (
        bool(relation.table and text.column[1] in relation.table.not_null) and not relation.nullable
    )


def _windowed(query: Query, parts: Sharing) -> bool:
    """Whether a window may give the label to rows of several keys."""
    if not (parts.values and parts.peers):
        return False
    return not all(_have_key(parts.values, each) for each in query.relations.values())


def _of_peers(key: Text, query: Query, parts: Sharing, catalog: Catalog) -> Text:
    """One digest for the rows that a window gives one label. If they have one key, it is that."""
    over = Text.of("OVER (PARTITION BY", Text.join(",", parts.values), ")")
    alike = Text.of("min(", key, ")", over, "= max(", key, ")", over)
    # An aggregate has no type outside its query, and text needs none.
    shared = (
        Text.of("hashtextextended(ROW(", Text.join(",", parts.values), ")::text, 0)")
        if any(calls(value, catalog) for value in parts.values)
        else digest([parts.values], Types(query, catalog))
    )
    return Text.of("CASE WHEN", alike, "THEN", key, "ELSE", shared, "END")


def _of_relation(query: Query, relation: Relation, label: Text, catalog: Catalog) -> list[Key]:
    if relation.table and relation.table.primary_key:
        return [[relation.column(name) for name in relation.table.primary_key]]
    read = {column for text in (*query.texts, query.tail) for column in text.columns}
    used = [i for i, name in enumerate(relation.columns) if (relation.alias, name) in read]
    places = places_in(relation, label)
    if relation.inside and not relation.inside.guarded and (relation.alias, "*") not in read:
        try:
            if keyed := _keyed(relation.inside, places, used):
                return _carried_out(query, relation, *keyed)
        except Unsupported:
            pass
        else:
            return [_columns(relation, used)]
    if relation.inside:
        found = copies(relation.inside, places)
        if found.possible:
            may_read = relation.table is None or relation.table.readable
            if found.key and (may_read or found.key <= {*used}):
                return [_columns(relation, sorted(found.key))]
            used = sorted(found.shared & {*used})
            if {*used} <= {*places} and relation.table is None:
                used = sorted(found.shared)
            if {*used} <= {*places}:  # the label alone, and each of its values would be on one side
                raise HiddenSource
    elif relation.text.aliases:  # LATERAL, whose rows depend on those that it reads
        return _of_lateral(query, relation, places, used, catalog)
    elif _may_repeat(relation, places, catalog):
        raise HiddenSource
    return [_columns(relation, used)]


def _may_repeat(relation: Relation, places: Places, catalog: Catalog) -> bool:
    # Unparsed, either word may be a column's name, and so be no bracket.
    plain = (p._replace(key="") if p.key in ("CASE", "END") else p for p in relation.text.pieces)
    body = _sub_select(Text(plain))
    return may_repeat(body, places, catalog) if body else has_join(relation.text, catalog)


def _sub_select(item: Text) -> Text | None:
    text = item[item.key(0) == "LATERAL" :]
    return text[1 : text.closing(0)] if text.key(0) == "(" else None


def _of_lateral(
    query: Query, relation: Relation, places: Places, used: Places, catalog: Catalog
) -> list[Key]:
    outer = [query.relations[a].column(n) for a, n in sorted(relation.text.columns) if n != "*"]
    own = _columns(relation, places if has_join(relation.text, catalog) else used)
    if (body := _sub_select(relation.text)) is None:
        return [outer + own]
    inner = Correlated.of(body)
    outputs = [inner.output(i) or Text.of(identifier(relation.columns[i])) for i in places]
    label = Text.join(",", outputs)
    of_outer_row = is_outer(label) or not (inner.select and inner.select.from_items)
    if label.columns and of_outer_row and not calls(label, catalog):
        parts = sharing(query, label, catalog)
        return _keys(query, label, parts, catalog)
    if not inner.by_equality and (rows := inner.keyed(label, catalog)):
        return _carried_out(query, relation, rows, [1])
    plain = all(text.column for text in inner.arguments)
    return [(outer if plain else inner.arguments) + own]


def _columns(relation: Relation, places: Places) -> Key:
    return [
        relation.column(name) for name in [relation.columns[i] for i in places] or relation.columns
    ]


def _carried_out(query: Query, relation: Relation, rows: Text, sizes: list[int]) -> list[Key]:
    """Put `rows` in a relation's place. They have its columns, and then keys of these sizes."""
    prefix = "key" + "_" * max(column.count("_") + 1 for column in relation.columns)
    hidden = [f"{prefix}{i}" for i in range(sum(sizes))]
    if relation.inside and relation.inside.materialized:
        rows = Text.of("WITH once AS MATERIALIZED (", rows, ") SELECT * FROM once")
    names = ", ".join(map(identifier, [*relation.columns, *hidden]))
    body = Text.of("LATERAL (", rows) if relation.text.aliases else Text.of("(", enclosed(rows))
    text = Text.of(body, f") AS {identifier(relation.alias)} ({names})")
    [source] = (source for source in query.sources if relation.alias in source.aliases)
    source.text = _swapped(source.text, relation.text, marked(text, relation.text.stability))
    return [[relation.column(hidden.pop(0)) for _ in range(size)] for size in sizes]


def _swapped(text: Text, old: Text, new: Text) -> Text:
    start = next(i for i in range(len(text)) if text[i : i + len(old)] == old)
    return Text.of(text[:start], new, text[start + len(old) :])


def _keyed(inside: Inside, places: Places, used: Places) -> tuple[Text, list[int]] | None:
    """A query with keys after its columns, and their sizes. None if its own columns will do."""
    inside, catalog = inside.entered(), inside.definitions.catalog
    if clauses.cut_set_operation(inside.text):
        return (_digested(inside, places)[0], [1]) if copies(inside, places).possible else None
    query = opened(inside)
    if query.summary and copies(inside, places).possible:
        return _digested(inside, places)[0], [1]
    if query.summary:
        return _grouped(query, used, catalog)
    [first, *others] = query.relations.values()
    label = label_of(query, places)
    if not (others or first.inside or query.indivisible or sharing(query, label, catalog).values):
        return None
    keys = row_identities(query, label, catalog)
    return query.select([*query.outputs, *(t for key in keys for t in key)]), [*map(len, keys)]


def _grouped(query: Query, used: Places, catalog: Catalog) -> tuple[Text, list[int]] | None:
    """As `_keyed`, for groups that the used columns do not tell apart."""
    tail, key = query.tail, query.outputs if query.summary == Summary.DISTINCT else []
    if not key and tail.key(0) == "GROUP" and not tail.find("ROLLUP", "CUBE", "GROUPING"):
        listed = [text.unwrapped() for text in cut_grouping(tail)[0]]
        listed = [each for text in listed for each in clauses.cut_list(text)]
        key = [query.outputs[int(t.sql) - 1] if t.sql.isdigit() else t for t in listed]
    key = [text for text in key if text.columns]
    if {*key} <= {query.outputs[i] for i in used}:
        return None
    if any(t.stability == Stability.VOLATILE or "set" in calls(t, catalog) for t in key):
        return None
    if query.summary == Summary.DISTINCT:  # which its head lacks
        query = replace(query, head=Text.of("DISTINCT"))
    return query.select([*query.outputs, *key]), [len(key)]


def _digested(inside: Inside, places: Places) -> tuple[Text, int]:
    """A query with the same rows, and a digest after their columns; and how many those are.

    A row that DISTINCT or GROUP BY makes of several goes with the least of their keys.
    """
    inside, catalog = inside.entered(), inside.definitions.catalog
    if operation := clauses.cut_set_operation(inside.text):
        return _of_set_operation(inside, operation, places)
    query = opened(inside)
    if query.summary == Summary.DISTINCT and query.tail.find(*LIMITS):
        raise Unsupported("LIMIT applies to distinct rows")
    if query.tail.find("ROLLUP", "CUBE", "GROUPING"):
        raise Unsupported("there are grouping sets")
    label = label_of(query, places)
    parts = sharing(query, label, catalog)
    key = digest(_keys(query, label, parts, catalog), Types(query, catalog))
    if "aggregate" in calls(label, catalog):
        # An aggregate is copied where its rows are. Their mean ignores how often they all repeat.
        key = Text.of("div(sum(hashint8extended(", key, ", 0)), count(*))::int8")
    elif query.tail.find("GROUP", "HAVING"):
        key = Text.of("min(", key, ")")
    if _windowed(query, parts):
        key = _of_peers(key, query, parts, catalog)
    rows, width = query.select([*map(_untyped, query.outputs), key]), len(query.outputs)
    return _merged(rows, width) if query.summary == Summary.DISTINCT else rows, width


def _of_set_operation(
    inside: Inside, operation: clauses.SetOperation, places: Places
) -> tuple[Text, int]:
    if operation.tail.find(*LIMITS) or (operation.all and operation.kind != "UNION"):
        raise Unsupported("its rows are counted")
    left, width = _digested(replace(inside, text=operation.left), places)
    if operation.kind == "UNION":
        right, _ = _digested(replace(inside, text=operation.right), places)
        rows = Text.of("(", left, ") UNION ALL (", right, ")")
        return rows if operation.all else _merged(rows, width), width
    # Only the left side's rows have a key, so counting keys tells which sides a row is on.
    right = inside.definitions.expand(operation.right, inside.context, counted=False)
    rows = Text.of(
        f"SELECT {_names(width)}, coalesce(key, 0) FROM (",
        left,
        f") l ({_names(width)}, key) UNION ALL SELECT *, NULL FROM (",
        right,
        ") r",
    )
    having = "count(key) = count(*)" if operation.kind == "EXCEPT" else "count(key) < count(*)"
    return Text.of(_merged(rows, width), f"HAVING count(key) > 0 AND {having}"), width


def _merged(rows: Text, width: int) -> Text:
    names = _names(width)
    return Text.of(f"SELECT {names}, min(key) FROM (", rows, f") q ({names}, key) GROUP BY {names}")


def _names(width: int) -> str:
    return ", ".join(f"c{i}" for i in range(width))


def _untyped(text: Text) -> Text:
    """A constant without the cast that flattening gave it, to take its type from a union."""
    return text[:1] if len(text) == 3 and text.key(1) == "::" and text.pieces[1].start < 0 else text
