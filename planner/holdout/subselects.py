"""Looking into a sub-select, WITH query or view, and making it return more columns."""

from collections.abc import Sequence
from dataclasses import replace

from joinfit.planner.bind.flatten import flatten
from joinfit.planner.bind.query import Query, Relation, enclosed, marked
from joinfit.planner.parse import clauses
from joinfit.planner.parse.text import SqlText, Unsupported
from joinfit.sql.quoting import identifier


def open_relation(relation: Relation, first_branch: bool = False) -> Query | None:
    """Return the SELECT that a relation stands for, or None if it is not one SELECT.

    With `first_branch`, a set operation is represented by its leftmost SELECT.
    """
    if relation.inside is None:
        return None
    try:
        inside = relation.inside.entered()
        while first_branch and (operation := clauses.cut_set_operation(inside.text)):
            inside = replace(inside, text=operation.left).entered()
        select = clauses.cut_select(inside.text)
        if select is None:
            return None
        return flatten(select, inside.context, inside.definitions.uncounted())
    except Unsupported:
        return None


def inner_label(label: SqlText, relation: Relation, inner: Query) -> SqlText:
    """List the expressions of `inner` behind the columns of `relation` that `label` reads."""
    outputs = zip(relation.columns, inner.outputs, strict=False)
    read = (text for name, text in outputs if (relation.alias, name) in label.columns)
    return SqlText.join(",", read)


def may_add_columns(query: Query, relation: Relation) -> bool:
    """Say whether a relation can be rewritten with more columns, unnoticed by `query`."""
    whole_row = any((relation.alias, "*") in text.columns for text in (*query.texts, query.tail))
    return not (whole_row or (relation.inside and relation.inside.guarded))


def add_columns(query: Query, relation: Relation, select: SqlText, count: int) -> list[SqlText]:
    """Put `select` in a relation's place in `query`, and return its `count` extra columns.

    `select` must give the relation's own rows and columns, followed by the extra ones.
    """
    prefix = "key" + "_" * max(column.count("_") + 1 for column in relation.columns)
    extra = [f"{prefix}{i}" for i in range(count)]
    if relation.inside and relation.inside.materialized:
        select = SqlText.of("WITH once AS MATERIALIZED (", select, ") SELECT * FROM once")
    names = ", ".join(map(identifier, [*relation.columns, *extra]))
    text = SqlText.of("(", enclosed(select), f") AS {identifier(relation.alias)} ({names})")
    text = marked(text, relation.text.stability)
    [source] = (source for source in query.sources if relation.alias in source.aliases)
    old, size = source.text, len(relation.text)
    start = next(i for i in range(len(old)) if old[i : i + size] == relation.text)
    source.text = SqlText.of(old[:start], text, old[start + size :])
    return [relation.column(name) for name in extra]


def with_outputs(query: Query, more: Sequence[SqlText]) -> SqlText:
    """Write `query` as a SELECT that also gives `more`."""
    return query.select([*query.outputs, *more])
