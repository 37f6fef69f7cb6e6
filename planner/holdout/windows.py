"""Finding the order of a window from whose frame a label is computed.

Neighbouring frames overlap, so their labels are nearly the same, though no two need be equal.
Such rows are held out from the end of the window's order, and not at random.
"""

from joinfit.planner import clauses
from joinfit.planner.holdout.subselects import (
    add_columns,
    inner_label,
    may_add_columns,
    open_relation,
    with_outputs,
)
from joinfit.planner.query import Query, Relation, Summary
from joinfit.planner.text import Text

_FRAMES = ("ROWS", "RANGE", "GROUPS")
# These give a row's place, or the value of one other row.
_NOT_AGGREGATES = (
    *("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"),
    *("lead", "lag", "first_value", "last_value", "nth_value"),
)


def window_order(query: Query, label: Text) -> Text | None:
    """Return an expression over `query` that rises with the order of the label's window.

    It is None unless the label aggregates a moving frame of several rows. If the window is in a
    sub-select, `query` may be changed to give the expression.
    """
    if keys := _frame_order(label, query.tail):
        if len(keys) > 1:
            return Text.of("rank() OVER (ORDER BY", Text.join(",", keys), ")")
        [key] = keys
        return key[: min(key.find("ASC", "DESC", "NULLS", "USING"), default=len(key))]
    for relation in query.relations.values():
        if relation.alias in label.aliases and (order := _order_inside(query, relation, label)):
            if query.summary == Summary.GROUPS and order not in query.outputs:
                return Text.of("max(", order, ")")
            return order
    return None


def _order_inside(query: Query, relation: Relation, label: Text) -> Text | None:
    inner = open_relation(relation, first_branch=True)
    order = window_order(inner, inner_label(label, relation, inner)) if inner else None
    if inner is None or order is None:
        return None
    if order in inner.outputs:
        return relation.column(relation.columns[inner.outputs.index(order)])
    is_one_select = open_relation(relation) is not None
    if is_one_select and inner.summary != Summary.DISTINCT and may_add_columns(query, relation):
        return add_columns(query, relation, with_outputs(inner, [order]), 1)[0]
    return None


def _frame_order(text: Text, tail: Text) -> list[Text]:
    """Return the ORDER BY keys of the first aggregate in `text` that has a moving frame."""
    for i in text.find("(", "[", "CASE"):
        end = text.closing(i)
        inside = text[i + 1 : end]
        if not inside.is_query and (keys := _frame_order(inside, tail)):
            return keys
        is_call = i > 0 and text.key(i) == "(" and text.key(i - 1) != "FILTER"
        if is_call and text.key(end + 1) == "FILTER":
            end = text.closing(end + 2)
        if is_call and text.key(end + 1) == "OVER":
            last = text.closing(end + 2) if text.key(end + 2) == "(" else end + 2
            keys = _moving_order(_written_out(text[end + 2 : last + 1], tail))
            if keys and text.pieces[i - 1].name not in _NOT_AGGREGATES:
                return keys
    return []


def _written_out(written: Text, tail: Text) -> Text:
    """Return what stands after OVER, with the named window that it builds on in place."""
    window = written.unwrapped()
    if not window or window.key(0) in ("PARTITION", "ORDER", *_FRAMES):
        return window
    at = next(i for i in tail.find("AS") if tail.pieces[i - 1].name == window.pieces[0].name)
    return Text.of(_written_out(tail[at + 1 : tail.closing(at + 1) + 1], tail), window[1:])


def _moving_order(window: Text) -> list[Text]:
    """Return a window's ORDER BY keys, unless its frame is one row or the whole partition."""
    framed = min(window.find(*_FRAMES), default=len(window))
    ordered = min(window.find("ORDER"), default=framed)
    frame = window[framed : min(window.find("EXCLUDE"), default=len(window))]
    if frame.key(1) == "BETWEEN":
        [middle, *_] = frame.find("AND")
        first, last = frame[2:middle], frame[middle + 1 :]
    else:
        first, last = frame[1:], Text.of("CURRENT ROW")
    if first.key(0) == last.key(0) == "UNBOUNDED":
        return []
    if frame.key(0) == "ROWS" and first.sql.upper() == last.sql.upper():
        return []
    return [key for key in clauses.cut_list(window[ordered + 2 : framed]) if key.columns]
