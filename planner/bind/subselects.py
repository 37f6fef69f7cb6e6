"""Look into a relation that was not inlined, and make it return more columns.

The hold-out split may need a key that a sub-select does not return. So

    (SELECT y FROM s ORDER BY day LIMIT 99) v

can become `(SELECT "s"."y", "s"."id" FROM s ... LIMIT 99) AS "v" ("y", "key_0")`. That is safe
unless the query reads the whole row of `v`, or `v` is a *guarded* view, whose rows must be read
through the view itself (see `views.py`). The caller must see to it that the new columns change no
row, as they would under DISTINCT.
"""

from collections.abc import Sequence

from joinfit.planner.bind.definitions import materialised
from joinfit.planner.bind.flatten import flatten
from joinfit.planner.bind.query import Query, Relation
from joinfit.planner.parse.clauses import cut_select, cut_set_operation
from joinfit.planner.parse.rewriting import replace_first
from joinfit.planner.parse.text import SqlText, Unsupported
from joinfit.sql.quoting import identifier


def open_relation(relation: Relation, first_branch: bool = False) -> Query | None:
    """Flatten the SELECT that a relation stands for, or return None if it is not one SELECT.

    With `first_branch`, a set operation is represented by its leftmost SELECT.
    """
    if relation.subselect is None:
        return None
    definition, definitions = relation.subselect
    if definition.is_recursive:
        return None
    try:
        context, body = definition.context.enter(definition.body)
        while first_branch and (operation := cut_set_operation(body)):
            context, body = context.enter(operation.left)
        select = cut_select(body)
        return flatten(select, context, definitions.uncounted()) if select else None
    except Unsupported:
        return None


def inner_expressions(text: SqlText, relation: Relation, inner: Query) -> SqlText:
    """List, with commas, the outputs of `inner` behind the relation's columns that `text` reads."""
    outputs = zip(relation.columns, inner.outputs, strict=False)
    read = (output for name, output in outputs if (relation.alias, name) in text.columns)
    return SqlText.join(",", read)


def may_add_columns(query: Query, relation: Relation) -> bool:
    """Say whether a relation can be rewritten with more columns, unnoticed by `query`."""
    if relation.subselect and relation.subselect.definition.guarded:
        return False
    return all((relation.alias, "*") not in text.columns for text in (*query.texts, query.tail))


def add_outputs(
    query: Query, relation: Relation, inner: Query, outputs: Sequence[SqlText]
) -> list[SqlText]:
    """Add `outputs` to a relation that was opened as `inner`, and return its new columns."""
    return add_columns(query, relation, inner.select([*inner.outputs, *outputs]), len(outputs))


def add_columns(query: Query, relation: Relation, select: SqlText, count: int) -> list[SqlText]:
    """Put `select` in a relation's place in `query`, and return its `count` extra columns.

    `select` must give the relation's own rows and columns, followed by the extra ones.
    """
    # No column has this many underscores, so the new names are free.
    prefix = "key" + "_" * max(column.count("_") + 1 for column in relation.columns)
    extra = [f"{prefix}{i}" for i in range(count)]
    if relation.subselect and relation.subselect.definition.materialized:
        select = materialised(select)
    names = ", ".join(map(identifier, [*relation.columns, *extra]))
    text = SqlText.of("(", select.unbound(), f") AS {identifier(relation.alias)} ({names})")
    source = query.source_of(relation)
    source.text = replace_first(source.text, relation.text, text.marked(relation.text.stability))
    return [relation.column(name) for name in extra]
