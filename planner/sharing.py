"""Labels that many rows share with no join: those that are looked up, and a window's aggregates."""

from dataclasses import dataclass, field

from joinfit.planner import clauses
from joinfit.planner.correlated import Correlated, columns_of
from joinfit.planner.query import Query
from joinfit.planner.text import Text
from joinfit.sql.catalog import Catalog

_FRAMES = ("ROWS", "RANGE", "GROUPS")
_OF_ONE_ROW = ("row_number", "ntile", "lead", "lag")
_OF_THE_ORDER = ("rank", "dense_rank", "percent_rank", "cume_dist")
_MOST_CODES = 20  # a function of no more values than this recodes them, and looks nothing up


@dataclass
class Sharing:
    """The parts of a label, by the rows in which each is the same."""

    own: list[Text] = field(default_factory=list)  # what it reads of the row itself
    arguments: list[Text] = field(default_factory=list)  # what it is looked up by
    found: list[Text] = field(default_factory=list)  # keys of the rows that are looked up
    peers: list[Text] = field(default_factory=list)  # what a window's value goes by

    @property
    def values(self) -> list[Text]:
        """Rows that agree on these have one label. Empty if it is the row's own."""
        values = list(dict.fromkeys(self.arguments + self.found + self.peers))
        whole_row = any(name == "*" for text in values for _, name in text.columns)
        return values if set(self.own) <= set(values) and not whole_row else []


def sharing(query: Query, label: Text, catalog: Catalog) -> Sharing:
    parts = Sharing()
    _gather(label, parts, query, catalog)
    return parts


def may_share(text: Text) -> bool:
    """For SQL that the planner cannot take apart: whether it may have such a value anywhere."""
    in_list = [False]  # at each depth of brackets
    for i, piece in enumerate(text.pieces):
        if piece.key == "RECURSIVE" or (piece.key == "SELECT" and any(in_list[:-1])):
            return True
        if piece.key == "OVER":
            after = text[i + 1 :]
            if after.key(0) != "(" or not after[1 : after.closing(0)].find("ORDER"):
                return True
        if piece.key in ("(", "["):
            in_list.append(False)
        elif piece.key in (")", "]"):
            in_list.pop()
        elif piece.key in ("SELECT", "FROM"):
            in_list[-1] = piece.key == "SELECT"
    return False


def _gather(text: Text, parts: Sharing, query: Query, catalog: Catalog) -> None:
    done = 0
    for i in text.top:
        if i < done:
            continue
        if text.key(i) not in ("(", "[", "CASE"):
            if text.pieces[i].column:
                _list_for(text, i + 1, parts).append(text[i : i + 1])
            continue
        done = text.closing(i) + 1
        inside = text[i + 1 : done - 1]
        name = text.pieces[i - 1].name if i and text.key(i) == "(" else ""
        function = catalog.functions.get(name)
        if inside.is_query:
            _look_up(Correlated.of(inside), text.key(i - 1), parts, catalog)
        elif function and function.aggregate:
            done = _aggregate(text, i, parts, query)
        elif function and not function.built_in and (function.stable or function.volatile):
            many = _has_many_values(query, inside, catalog)
            (parts.arguments if many else parts.own).extend(columns_of(inside))
        elif _list_for(text, done, parts) is parts.arguments:
            parts.arguments += (each for each in clauses.cut_list(inside) if each.columns)
        else:
            _gather(inside, parts, query, catalog)


def _list_for(text: Text, after: int, parts: Sharing) -> list[Text]:
    """For the operand that ends before `after`: one that IN seeks in a sub-select is looked up."""
    after += text.key(after) == "NOT"
    after += text.key(after + 1) in ("ANY", "SOME", "ALL")
    sought = text.key(after) in ("IN", "ANY", "SOME", "ALL") and text.key(after + 1) == "("
    if sought and text[after + 2 : text.closing(after + 1)].is_query:
        return parts.arguments
    return parts.own


def _look_up(inner: Correlated, before: str, parts: Sharing, catalog: Catalog) -> None:
    scalar = before not in ("EXISTS", "IN", "ANY", "SOME", "ALL", "ARRAY")
    label = inner.output(0) if scalar and inner.arguments and not inner.by_equality else None
    if label and not label.columns and (rows := inner.keyed(label, catalog)):
        # Other arguments may find the same row. Where they find none, they stand for it.
        key = Text.of("(SELECT key FROM (", rows, ") found (label, key))")
        spare = Text.of("ROW(", Text.join(",", inner.arguments), ")::text")
        parts.found.append(Text.of("coalesce(", key, ",", spare, ")"))
    else:
        parts.arguments += inner.arguments


def _aggregate(text: Text, opening: int, parts: Sharing, query: Query) -> int:
    """Add an aggregate or a window function, and say where it ends."""
    end = text.closing(opening) + 1
    if text.key(end) == "FILTER":
        end = text.closing(end + 1) + 1
    peers = None
    if text.key(end) == "OVER":
        start, end = end + 1, (text.closing(end + 1) if text.key(end + 1) == "(" else end + 1) + 1
        peers = _peers(text.pieces[opening - 1].name, _window(text[start:end], query.tail))
    if peers is None:
        parts.own.append(text[opening - 1 : end])
    else:
        parts.peers += (each for each in peers if each.columns)
    return end


def _window(written: Text, tail: Text) -> Text:
    """What stands after OVER, with the named window that it builds on written out."""
    window = written.unwrapped()
    if not window or window.key(0) in ("PARTITION", "ORDER", *_FRAMES):
        return window
    at = next(i for i in tail.find("AS") if tail.pieces[i - 1].name == window.pieces[0].name)
    return Text.of(_window(tail[at + 1 : tail.closing(at + 1) + 1], tail), window[1:])


def _peers(function: str, window: Text) -> list[Text] | None:
    """The values on which rows agree that get one result. None if each gets its own."""
    framed = min((i for i in window.find(*_FRAMES)), default=len(window))
    ordered = min(window.find("ORDER"), default=framed)
    partition, order = (
        clauses.cut_list(t) for t in (window[2:ordered], window[ordered + 2 : framed])
    )
    frame = [piece.key for piece in window.pieces[framed:]]
    from_first = not frame or "UNBOUNDED" in frame[1:3]
    to_last = "UNBOUNDED" in frame[3:] or not (order or "ROWS" in frame)
    ends = {"first_value": from_first, "nth_value": from_first, "last_value": to_last}
    if function in _OF_ONE_ROW:
        return None
    if function not in _OF_THE_ORDER:
        if ends.get(function, from_first and to_last):
            return partition
        if "ROWS" in frame:
            return None
    return partition + [
        key[: min(key.find("ASC", "DESC", "NULLS", "USING"), default=len(key))] for key in order
    ]


def _has_many_values(query: Query, arguments: Text, catalog: Catalog) -> bool:
    relations = [query.relations[alias] for alias in sorted(arguments.aliases)]
    if len(relations) != 1 or relations[0].text.aliases:
        return bool(relations)
    values = Text.join(",", columns_of(arguments)).sql
    some = f"SELECT DISTINCT ROW({values})::text FROM {relations[0].text.sql}"
    [(many,)] = catalog.measure([f"SELECT EXISTS ({some} OFFSET {_MOST_CODES})"])
    return bool(many)
