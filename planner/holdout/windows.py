"""Find the window from whose frame a label is computed.

    SELECT avg(y) OVER (PARTITION BY store ORDER BY day ROWS 6 PRECEDING) AS label, ...

Neighbouring frames overlap, so their labels are nearly the same, though no two need be equal.
Such rows are held out from the end of the window's order, `day`, and not at random. Frames in
different partitions share no row, so standard errors are clustered by the partition, `store`.
"""

from dataclasses import dataclass

from joinfit.planner.bind.query import Query, Relation, Summary
from joinfit.planner.bind.subselects import (
    add_outputs,
    inner_expressions,
    may_add_columns,
    open_relation,
)
from joinfit.planner.parse.expressions import as_cast, calls
from joinfit.planner.parse.ordering import SortKey, read_tail
from joinfit.planner.parse.text import SqlText
from joinfit.planner.parse.windows import read_window

# These give a row's place, or the value of one other row.
_NOT_AGGREGATES = (
    *("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"),
    *("lead", "lag", "first_value", "last_value", "nth_value"),
)


@dataclass(frozen=True)
class LabelWindow:
    """A window with a moving frame, in expressions over the query that has the label."""

    order: SqlText  # rises with the window's order
    partition: list[SqlText]  # empty if it has none, or if the query cannot be made to give it


def find_window(query: Query, label: SqlText) -> LabelWindow | None:
    """Return the label's window, if the label aggregates a moving frame of several rows.

    If the window is in a sub-select, `query` may be changed to give its expressions.
    """
    if window := _first_window(label, query.tail):
        return window
    for relation in query.relations.values():
        if relation.alias in label.aliases and (window := _window_inside(query, relation, label)):
            return _over_groups(window, query) if query.summary == Summary.GROUPS else window
    return None


def _over_groups(window: LabelWindow, query: Query) -> LabelWindow:
    """Aggregate those of a window's expressions that a GROUP BY does not return."""

    def aggregated(text: SqlText, cast: str = "") -> SqlText:
        return text if text in query.outputs else SqlText.of("max(", text.wrapped(), f"{cast})")

    # A partition's key may be of a type that has no max().
    partition = [aggregated(key, "::text") for key in window.partition]
    return LabelWindow(aggregated(window.order), partition)


def _window_inside(query: Query, relation: Relation, label: SqlText) -> LabelWindow | None:
    """Find the window in a relation's sub-select, and express it in the relation's columns."""
    inner = open_relation(relation, first_branch=True)
    window = find_window(inner, inner_expressions(label, relation, inner)) if inner else None
    if inner is None or window is None:
        return None
    outside = dict(zip(inner.outputs, map(relation.column, relation.columns), strict=False))
    missing = [text for text in (window.order, *window.partition) if text not in outside]
    is_one_select = open_relation(relation) is not None
    may_add = is_one_select and inner.summary != Summary.DISTINCT
    if missing and may_add and may_add_columns(query, relation):
        added = add_outputs(query, relation, inner, missing)
        outside.update(zip(missing, added, strict=True))
    if window.order not in outside:
        return None
    # Some of a partition's keys, or casts of them, make clusters that are still independent.
    given = {_before_cast(text): column for text, column in outside.items()} | outside
    return LabelWindow(
        outside[window.order], [given[key] for key in window.partition if key in given]
    )


def _before_cast(text: SqlText) -> SqlText:
    cast = as_cast(text)
    return cast.operand.unwrapped() if cast else text


def _first_window(text: SqlText, tail: SqlText) -> LabelWindow | None:
    """Return the window of the first aggregate in `text` that has a moving frame."""
    for call in calls(text):
        if call.over is None or call.name in _NOT_AGGREGATES:
            continue
        window = read_window(call.over, read_tail(tail).windows)
        order = [key for key in window.order if key.text.columns]
        if order and not (window.frame.is_whole_partition or window.frame.is_one_row):
            return LabelWindow(_rising(order), [key for key in window.partition if key.columns])
    return None


def _rising(keys: list[SortKey]) -> SqlText:
    """Return one expression that rises with the keys of an ORDER BY."""
    if len(keys) == 1:
        return keys[0].expression
    return SqlText.of("rank() OVER (ORDER BY", SqlText.join(",", (key.text for key in keys)), ")")
