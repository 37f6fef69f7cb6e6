"""Finding the window from whose frame a label is computed.

Neighbouring frames overlap, so their labels are nearly the same, though no two need be equal.
Such rows are held out from the end of the window's order, and not at random. Frames in
different partitions share no row, so standard errors are clustered by the partition.
"""

from dataclasses import dataclass

from joinfit.planner.bind.query import Query, Relation, Summary
from joinfit.planner.holdout.subselects import (
    add_columns,
    inner_label,
    may_add_columns,
    open_relation,
    with_outputs,
)
from joinfit.planner.parse import clauses
from joinfit.planner.parse.text import SqlText

_FRAMES = ("ROWS", "RANGE", "GROUPS")
# These give a row's place, or the value of one other row.
_NOT_AGGREGATES = (
    *("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"),
    *("lead", "lag", "first_value", "last_value", "nth_value"),
)


@dataclass(frozen=True)
class Window:
    """A window with a moving frame, in expressions over the query that has the label."""

    order: SqlText  # rises with the window's order
    partition: list[SqlText]  # empty if it has none, or if the query cannot be made to give it


def find_window(query: Query, label: SqlText) -> Window | None:
    """Return the label's window, if the label aggregates a moving frame of several rows.

    If the window is in a sub-select, `query` may be changed to give its expressions.
    """
    if window := _first_window(label, query.tail):
        return window
    for relation in query.relations.values():
        if relation.alias in label.aliases and (window := _window_inside(query, relation, label)):
            return _over_groups(window, query) if query.summary == Summary.GROUPS else window
    return None


def _over_groups(window: Window, query: Query) -> Window:
    """Aggregate those of a window's expressions that a GROUP BY does not return."""

    def aggregated(text: SqlText, cast: str = "") -> SqlText:
        return text if text in query.outputs else SqlText.of("max(", text.wrapped(), f"{cast})")

    # A partition's key may be of a type that has no max().
    partition = [aggregated(key, "::text") for key in window.partition]
    return Window(aggregated(window.order), partition)


def _window_inside(query: Query, relation: Relation, label: SqlText) -> Window | None:
    inner = open_relation(relation, first_branch=True)
    window = find_window(inner, inner_label(label, relation, inner)) if inner else None
    if inner is None or window is None:
        return None
    outside = dict(zip(inner.outputs, map(relation.column, relation.columns), strict=False))
    missing = [text for text in (window.order, *window.partition) if text not in outside]
    is_one_select = open_relation(relation) is not None
    may_add = is_one_select and inner.summary != Summary.DISTINCT
    if missing and may_add and may_add_columns(query, relation):
        added = add_columns(query, relation, with_outputs(inner, missing), len(missing))
        outside.update(zip(missing, added, strict=True))
    if window.order not in outside:
        return None
    # Some of a partition's keys, or casts of them, make clusters that are still independent.
    given = {_before_cast(text): column for text, column in outside.items()} | outside
    return Window(outside[window.order], [given[key] for key in window.partition if key in given])


def _before_cast(text: SqlText) -> SqlText:
    return text[:-2].unwrapped() if len(text) > 2 and text.key(len(text) - 2) == "::" else text


def _first_window(text: SqlText, tail: SqlText) -> Window | None:
    """Return the window of the first aggregate in `text` that has a moving frame."""
    for i in text.find("(", "[", "CASE"):
        end = text.closing(i)
        inside = text[i + 1 : end]
        if not inside.is_query and (window := _first_window(inside, tail)):
            return window
        is_call = i > 0 and text.key(i) == "(" and text.key(i - 1) != "FILTER"
        if is_call and text.key(end + 1) == "FILTER":
            end = text.closing(end + 2)
        if is_call and text.key(end + 1) == "OVER":
            last = text.closing(end + 2) if text.key(end + 2) == "(" else end + 2
            written = _written_out(text[end + 2 : last + 1], tail)
            keys = _moving_order(written)
            if keys and text.pieces[i - 1].name not in _NOT_AGGREGATES:
                return Window(_rising(keys), _partition(written))
    return None


def _rising(keys: list[SqlText]) -> SqlText:
    """Return one expression that rises with the keys of an ORDER BY."""
    if len(keys) > 1:
        return SqlText.of("rank() OVER (ORDER BY", SqlText.join(",", keys), ")")
    [key] = keys
    return key[: min(key.find("ASC", "DESC", "NULLS", "USING"), default=len(key))]


def _partition(window: SqlText) -> list[SqlText]:
    """Return the PARTITION BY keys of a window that has an ORDER BY."""
    if window.key(0) != "PARTITION":
        return []
    return [key for key in clauses.cut_list(window[2 : min(window.find("ORDER"))]) if key.columns]


def _written_out(written: SqlText, tail: SqlText) -> SqlText:
    """Return what stands after OVER, with the named window that it builds on in place."""
    window = written.unwrapped()
    if not window or window.key(0) in ("PARTITION", "ORDER", *_FRAMES):
        return window
    at = next(i for i in tail.find("AS") if tail.pieces[i - 1].name == window.pieces[0].name)
    return SqlText.of(_written_out(tail[at + 1 : tail.closing(at + 1) + 1], tail), window[1:])


def _moving_order(window: SqlText) -> list[SqlText]:
    """Return a window's ORDER BY keys, unless its frame is one row or the whole partition."""
    framed = min(window.find(*_FRAMES), default=len(window))
    ordered = min(window.find("ORDER"), default=framed)
    frame = window[framed : min(window.find("EXCLUDE"), default=len(window))]
    if frame.key(1) == "BETWEEN":
        [middle, *_] = frame.find("AND")
        first, last = frame[2:middle], frame[middle + 1 :]
    else:
        first, last = frame[1:], SqlText.of("CURRENT ROW")
    if first.key(0) == last.key(0) == "UNBOUNDED":
        return []
    if frame.key(0) == "ROWS" and first.sql.upper() == last.sql.upper():
        return []
    return [key for key in clauses.cut_list(window[ordered + 2 : framed]) if key.columns]
