"""Finding the key of the row that a label comes from, so that a join's repeats stay together.

This reads the SQL, and so works with any number of rows. It follows joins and plain sub-selects.
Copies that arise in any other way are found in the data, by `copies.py`.
"""

from joinfit.planner.bind.query import Query, Relation
from joinfit.planner.holdout.subselects import (
    add_columns,
    inner_label,
    may_add_columns,
    open_relation,
    with_outputs,
)
from joinfit.planner.parse import clauses
from joinfit.planner.parse.text import Piece, SqlText, Stability
from joinfit.planner.probes import ServerProbes, summarise_samples
from joinfit.planner.tree.node import Node
from joinfit.sql.quoting import identifier

Key = list[SqlText]

_FEWEST_ROWS = 20  # a smaller relation, such as one of tax rates, cannot be split
_COUNTED_ROWS = 100_000


class LabelRow:
    """The label's relation, and the keys of its rows. Making one may add columns to `query`.

    `keys[0]` is the relation's primary key, or else those of its columns that the query uses.
    Where an outer join pads the relation and the label still has a value, all the padded rows are
    alike in that key, and `keys[1]` stands in for it.

    With `numbered`, rows that have no primary key are also told apart by their place.
    """

    def __init__(
        self, query: Query, label: SqlText, server: ServerProbes, numbered: bool = False
    ) -> None:
        self._query, self._server, self._numbered = query, server, numbered
        self.relation = most_repeated(query, label, server)
        self.keys, self.is_primary = self._keys_of(self.relation, label)
        if self.relation.nullable and not label.column:
            self.keys = [self.keys[0], self._key_of_padded_rows()]

    def _keys_of(self, relation: Relation, label: SqlText) -> tuple[list[Key], bool]:
        query = self._query
        if relation.table and relation.table.primary_key:
            return [[relation.column(name) for name in relation.table.primary_key]], True
        inner = open_relation(relation) if may_add_columns(query, relation) else None
        if inner is not None and not inner.summary:
            row = LabelRow(inner, inner_label(label, relation, inner), self._server, self._numbered)
            texts = [text for key in row.keys for text in key]
            extra = iter(add_columns(query, relation, with_outputs(inner, texts), len(texts)))
            return [[next(extra) for _ in key] for key in row.keys], row.is_primary
        read = {column for text in (*query.texts, query.tail) for column in text.columns}
        used = [name for name in relation.columns if (relation.alias, name) in read]
        key = columns_in(relation.text)  # the rows of a LATERAL item depend on these too
        key += map(relation.column, used or relation.columns)
        if self._numbered:
            key += self._place(relation)
        return [key], False

    def _place(self, relation: Relation) -> list[SqlText]:
        """Return an expression that differs for each row of a relation, if there can be one."""
        table = relation.table
        if relation.text.aliases:  # LATERAL
            outer = most_repeated(self._query, relation.text, self._server)
            return self._keys_of(outer, relation.text)[0][0]
        if table and (table.remote or table.shards):
            return []
        if table and table.kind in "rpm" and table.readable:
            sql = f"{identifier(relation.alias)}.ctid"
            ctid = SqlText([Piece(sql, "", "column", column=(relation.alias, "*"))])
            return [SqlText.of("hashtidextended(", ctid, ", 0)")]
        if any((relation.alias, "*") in text.columns for text in self._query.texts):
            return []
        if table and table.kind in "rpm":
            return []  # the role may read only some of its columns
        number = SqlText([Piece("row_number", "", "word", stability=Stability.UNREPEATABLE)])
        rows = SqlText.of("SELECT *,", number, "() OVER () FROM", relation.text)
        return add_columns(self._query, relation, rows, 1)

    def _key_of_padded_rows(self) -> Key:
        """Return the values for which the outer join found no match."""
        sought = _sought(self._query, self.relation)
        if sought and all(_never_null(text, self._query) for text in sought):
            return sought
        read = SqlText.of(*sought).aliases
        others = (r for r in self._query.relations.values() if r is not self.relation)
        other = min(others, key=lambda r: (r.nullable, r.alias not in read))
        [key, *_], _ = self._keys_of(other, SqlText())
        if not sought:
            return key
        # Rows that sought NULL have nothing in common, so they go by their own key.
        is_null = SqlText.of("num_nulls(", SqlText.join(",", sought), ") > 0")
        return sought + [SqlText.of("CASE WHEN", is_null, "THEN", text, "END") for text in key]


def most_repeated(query: Query, label: SqlText, server: ServerProbes) -> Relation:
    """Choose, of the relations that a label reads, the one whose rows the join repeats most.

    A relation that another determines through a unique key is repeated at least as often as that
    one. Among the rest, the one with the fewest rows is taken.
    """
    relations = list(query.relations.values())
    read = [relation for relation in relations if relation.alias in label.aliases]
    if len(read) < 2:
        return (read or relations)[0]
    rows = dict(zip(read, _count_rows(query, read, server), strict=True))
    read = [r for r in read if rows[r] >= _FEWEST_ROWS] or [max(read, key=rows.__getitem__)]
    below = {relation: determined_by(query, relation) & {*read} for relation in read}
    return min(read, key=lambda r: (len(below[r]), rows[r], r.title, r.alias))


def _count_rows(query: Query, relations: list[Relation], server: ServerProbes) -> list[float]:
    """Count the rows of small stored tables, as they often lack statistics. Estimate the others."""
    selects, stored = {}, []
    for relation in relations:
        if relation.text.aliases:
            continue
        [source] = (source for source in query.sources if relation.alias in source.aliases)
        selects[relation] = Node([source]).select(SqlText()).sql
        if source.stored and not source.shards:
            stored.append(relation)
        elif source.text.aliases:
            del selects[relation]
    rows = dict(zip(selects, server.estimate_rows(list(selects.values())), strict=True))
    counts = [f"SELECT count(*) FROM ({selects[r]} LIMIT {_COUNTED_ROWS}) rows" for r in stored]
    for relation, (count,) in zip(stored, summarise_samples(server, counts), strict=True):
        rows[relation] = count if count < _COUNTED_ROWS else max(count, rows[relation])
    # A LATERAL item has new rows for each row that it reads.
    return [rows.get(relation, float("inf")) for relation in relations]


def determined_by(query: Query, start: Relation) -> set[Relation]:
    """Find the relations of which a row of `start` meets one row at most, by their unique keys."""
    conditions = [*query.filters, *(on for source in query.sources for on in source.on or ())]
    sides = [pair for pair in map(clauses.equality, conditions) if pair]
    sides += [(b, a) for a, b in sides]
    found, fixed = {start}, set[tuple[str, str]]()
    while True:
        known = fixed | {(r.alias, name) for r in found for name in r.columns}
        known |= {a.column for a, b in sides if a.column and b.columns <= known}
        if known == fixed:
            return found
        fixed = known
        for relation in query.relations.values():
            keys = relation.table.unique_keys if relation.table else ()
            if any(all((relation.alias, name) in fixed for name in key) for key in keys):
                found.add(relation)


def _sought(query: Query, padded: Relation) -> list[SqlText]:
    """List the values of the other relations by which an outer join finds this one's rows."""
    [source] = (source for source in query.sources if padded.alias in source.aliases)
    conditions, own = source.on, source.aliases
    if conditions is None:  # a FULL JOIN, which has its condition in its text
        join, own = source.text.unwrapped(), frozenset([padded.alias])
        every = clauses.conjuncts(join[join.find("ON")[-1] + 1 :])
        conditions = [condition for condition in every if padded.alias in condition.aliases]
    sides = [side for text in conditions for side in clauses.equality(text) or columns_in(text)]
    values = (
        value
        for side in (*sides, *columns_in(padded.text))
        for value in (columns_in(side) if side.aliases & own else [side])
        if value.columns and not value.aliases & own
        if all(name != "*" for _, name in value.columns)
    )
    return list(dict.fromkeys(values))


def columns_in(text: SqlText) -> list[SqlText]:
    """List each column that an expression reads, once."""
    pieces = (piece for piece in text.pieces if piece.column and piece.column[1] != "*")
    return list(dict.fromkeys(SqlText([piece]) for piece in pieces))


def _never_null(text: SqlText, query: Query) -> bool:
    if text.column is None:
        return text.key(0) == "COALESCE"
    alias, name = text.column
    relation = query.relations[alias]
    return bool(relation.table and name in relation.table.not_null) and not relation.nullable
