"""Find the key of the row that a label comes from, so that a join's repeats stay together.

    SELECT o.total AS label, l.quantity FROM orders o JOIN lines l ON l.order_id = o.id

repeats each order's label once for each of its lines. If the lines were split at random, a model
would be tested on labels that it had seen. So the rows are split by a hash of `o.id`.

This reads the SQL, and so works with any number of rows. It follows joins and plain sub-selects.
Copies that arise in any other way are found in the data, by `copies.py`.
"""

from joinfit.planner.bind.dependencies import determined_by
from joinfit.planner.bind.query import STORED_KINDS, Query, Relation
from joinfit.planner.bind.subselects import (
    add_columns,
    add_outputs,
    inner_expressions,
    may_add_columns,
    open_relation,
)
from joinfit.planner.parse.conditions import equality
from joinfit.planner.parse.expressions import leading_call
from joinfit.planner.parse.text import SqlText, Stability
from joinfit.planner.probes import ServerProbes, count_rows_up_to
from joinfit.planner.tree.node import Node
from joinfit.sql.quoting import identifier

RowKey = list[SqlText]  # expressions whose values together identify a row

_MIN_ROWS = 20  # a smaller relation, such as one of tax rates, cannot be split
_COUNTED_ROWS = 100_000  # beyond this, a table's rows are estimated and not counted


class LabelRow:
    """The label's relation, and the keys of its rows. Creating it may add columns to `query`.

    `keys[0]` is the relation's primary key, or else those of its columns that the query uses.
    Where an outer join pads the relation with NULLs and the label still has a value, all the padded
    rows are alike in that key, and `keys[1]` stands in for it.

    With `numbered`, rows that have no primary key are also told apart by `ctid` or a row number.
    """

    def __init__(
        self, query: Query, label: SqlText, server: ServerProbes, numbered: bool = False
    ) -> None:
        self._query, self._server, self._numbered = query, server, numbered
        self._found: dict[Relation, tuple[list[RowKey], bool]] = {}
        self.relation = most_repeated(query, label, server)
        self.keys, self.is_primary = self._keys_of(self.relation, label)
        if self.relation.nullable and not label.column:
            self.keys = [self.keys[0], self._key_of_padded_rows()]

    def _keys_of(self, relation: Relation, label: SqlText) -> tuple[list[RowKey], bool]:
        """Return a relation's keys, and whether the first is a primary key."""
        if relation not in self._found:  # finding them may rewrite it, which can be done only once
            self._found[relation] = self._find_keys(relation, label)
        return self._found[relation]

    def _find_keys(self, relation: Relation, label: SqlText) -> tuple[list[RowKey], bool]:
        query = self._query
        if relation.table and relation.table.primary_key:
            return [[relation.column(name) for name in relation.table.primary_key]], True
        inner = open_relation(relation) if may_add_columns(query, relation) else None
        if inner is not None and not inner.summary:
            inner_label = inner_expressions(label, relation, inner)
            row = LabelRow(inner, inner_label, self._server, self._numbered)
            extra = iter(add_outputs(query, relation, inner, [t for key in row.keys for t in key]))
            return [[next(extra) for _ in key] for key in row.keys], row.is_primary
        read = {column for text in (*query.texts, query.tail) for column in text.columns}
        used = [name for name in relation.columns if (relation.alias, name) in read]
        key = columns_in(relation.text)  # the rows of a LATERAL item depend on these too
        key += map(relation.column, used or relation.columns)
        if self._numbered:
            key += self._row_number(relation)
        return [key], False

    def _row_number(self, relation: Relation) -> list[SqlText]:
        """Return an expression that differs for each row of a relation, if there can be one."""
        table = relation.table
        if relation.is_lateral:
            outer = most_repeated(self._query, relation.text, self._server)
            return self._keys_of(outer, relation.text)[0][0]
        if table and (table.remote or table.shards):
            return []
        if table and table.kind in STORED_KINDS and table.readable:
            ctid = SqlText.reference(f"{identifier(relation.alias)}.ctid", (relation.alias, "*"))
            return [SqlText.of("hashtidextended(", ctid, ", 0)")]
        if any((relation.alias, "*") in text.columns for text in self._query.texts):
            return []
        if table and table.kind in STORED_KINDS:
            return []  # the role may read only some of its columns
        number = SqlText.verbatim("row_number").marked(Stability.UNREPEATABLE)
        rows = SqlText.of("SELECT *,", number, "() OVER () FROM", relation.text)
        return add_columns(self._query, relation, rows, 1)

    def _key_of_padded_rows(self) -> RowKey:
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
    read = [r for r in read if rows[r] >= _MIN_ROWS] or [max(read, key=rows.__getitem__)]
    below = {relation: determined_by(query, relation) & {*read} for relation in read}
    return min(read, key=lambda r: (len(below[r]), rows[r], r.title, r.alias))


def _count_rows(query: Query, relations: list[Relation], server: ServerProbes) -> list[float]:
    """Count the rows of small stored tables, as they often lack statistics. Estimate the others."""
    selects, stored = {}, []
    for relation in relations:
        if relation.is_lateral:
            continue
        source = query.source_of(relation)
        selects[relation] = Node([source]).select(SqlText()).sql
        if source.stored and not source.shards:
            stored.append(relation)
        elif source.text.aliases:
            del selects[relation]
    rows = dict(zip(selects, server.estimate_rows(list(selects.values())), strict=True))
    counts = count_rows_up_to(server, [selects[relation] for relation in stored], _COUNTED_ROWS)
    for relation, count in zip(stored, counts, strict=True):
        rows[relation] = count if count < _COUNTED_ROWS else max(count, rows[relation])
    # A LATERAL item has new rows for each row that it reads.
    return [rows.get(relation, float("inf")) for relation in relations]


def _sought(query: Query, padded: Relation) -> list[SqlText]:
    """List the values of the other relations by which an outer join finds this one's rows."""
    source = query.source_of(padded)
    conditions, padded_aliases = source.on, source.aliases
    if conditions is None:  # the source is a FULL JOIN, of which the relation is one side
        conditions = [text for text in source.inner_on if padded.alias in text.aliases]
        padded_aliases = frozenset([padded.alias])
    sides = [side for text in conditions for side in equality(text) or columns_in(text)]
    values = []
    for side in (*sides, *columns_in(padded.text)):
        values += columns_in(side) if side.aliases & padded_aliases else [side]
    return [
        value
        for value in dict.fromkeys(values)
        if value.columns and not (value.aliases & padded_aliases or _reads_whole_row(value))
    ]


def columns_in(text: SqlText) -> list[SqlText]:
    """List each column that an expression reads, once."""
    return [column for column in dict.fromkeys(text.references) if not _reads_whole_row(column)]


def _reads_whole_row(text: SqlText) -> bool:
    return any(name == "*" for _, name in text.columns)


def _never_null(text: SqlText, query: Query) -> bool:
    if text.column is None:
        call = leading_call(text)
        return call is not None and call.name == "coalesce"
    alias, name = text.column
    relation = query.relations[alias]
    return bool(relation.table and name in relation.table.not_null) and not relation.nullable
