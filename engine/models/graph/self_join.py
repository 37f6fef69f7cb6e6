"""Recognising an edge query that pairs the rows of one table through a shared key."""

import re
from collections.abc import Collection, Hashable, Mapping

from scipy.cluster.hierarchy import DisjointSet

from joinfit.graph.loader.pairs import SelfJoin
from joinfit.planner.clauses import equality
from joinfit.planner.query import Query
from joinfit.planner.resolve import resolve
from joinfit.planner.text import Stability, Text, Unsupported
from joinfit.sql.catalog import Catalog

_COMPARISONS = ("<>", "!=", "<", "<=", ">", ">=")
_NO_SELF_JOIN = "the query is not a self-join through a shared key"


def find_self_join(sql: str, width: int, weight: int | None, catalog: Catalog) -> SelfJoin:
    """The two sides, if all that links them is equal keys and a comparison of the two ends.

    Otherwise this raises `Unsupported`, with the reason. `weight` is that column's position.
    """
    query, *others = resolve(sql, width, catalog, identified=False)
    bodies = _bodies(query)
    ends = [output.unwrapped() for output in query.outputs[:2]]
    if others or not _mirror(ends[0], ends[1], bodies):
        raise Unsupported(query.sources[0].reason or _NO_SELF_JOIN)
    if query.indivisible:
        raise Unsupported(query.indivisible)
    if any(text.stability >= Stability.UNREPEATABLE for text in query.texts):
        raise Unsupported("a side may give other rows when it is read by itself")
    if weight is not None and not _is_positive_constant(query.outputs[weight]):
        raise Unsupported("the weight is not a constant such as 1")

    keys, filters, orders = [], [], set[Text]()
    for condition in query.filters:
        if (operands := equality(condition)) and _mirror(*operands, bodies):
            keys.append(operands)
        elif (lower := _lower_end(condition, ends)) is not None:
            orders.update(lower)
        else:
            filters.append(condition)

    first, second = _sides(query, filters, ends)
    keys = [(a, b) if a.aliases <= first else (b, a) for a, b in keys]
    if not keys or len(orders) > 1 or any(a.aliases - first or b.aliases - second for a, b in keys):
        raise Unsupported(_NO_SELF_JOIN)
    sides = [
        _side(query, aliases, filters, [ends[i], *(key[i] for key in keys)])
        for i, aliases in enumerate((first, second))
    ]
    if _shape(sides[0]) == _shape(sides[1]):
        del sides[1]
    elif ends[1] in orders:
        sides.reverse()
    return SelfJoin([side.select(side.outputs).sql for side in sides], ordered=bool(orders))


def _bodies(query: Query) -> dict[str, Hashable]:
    """What each alias stands for. Two aliases of one table or sub-select get equal values."""
    bodies: dict[str, Hashable] = {}
    for source in query.sources:
        for relation in source.relations:
            plain = len(source.relations) == 1 and not source.text.aliases - source.aliases
            body = source.text[: max(source.text.find("AS"), default=0)] if plain else None
            bodies[relation.alias] = (body, relation.columns) if body else relation.alias
    return bodies


def _spelling(text: Text, names: Mapping[str, Hashable]) -> list[Hashable]:
    """Its pieces, with `names` in place of aliases."""
    return [
        (names.get(piece.column[0]), piece.column[1]) if piece.column else piece.text
        for piece in text.unwrapped().pieces
    ]


def _mirror(a: Text, b: Text, bodies: Mapping[str, Hashable]) -> bool:
    """Whether they are one expression, of two aliases of one table."""
    separate = len(a.aliases) == len(b.aliases) == 1 and a.aliases != b.aliases
    is_row = a.unwrapped().find(",", "ROW")  # rows have rules of their own for NULL
    return separate and not is_row and _spelling(a, bodies) == _spelling(b, bodies)


def _lower_end(condition: Text, ends: list[Text]) -> list[Text] | None:
    """None unless this compares the two ends. Then, the end that it puts lower, if it does."""
    places = condition.find(*_COMPARISONS)
    if len(places) != 1 or condition.find("OR", "AND", "NOT", "IS", "ISNULL", "NOTNULL"):
        return None
    a, b = (operand.unwrapped() for operand in condition.cut(places))
    if {a, b} != set(ends):
        return None
    return {"<": [a], ">": [b]}.get(condition.key(places[0]).rstrip("="), [])


def _is_positive_constant(text: Text) -> bool:
    return re.fullmatch(r"[1-9]\d*(\.\d*)?( ?:: ?\w+)?", text.sql) is not None


def _sides(query: Query, filters: list[Text], ends: list[Text]) -> tuple[set[str], set[str]]:
    """The aliases of each side. What is linked to neither goes with the first."""
    linked = DisjointSet(query.relations)
    groups = [condition.aliases for condition in filters] + [
        source.aliases.union(*(text.aliases for text in (source.text, *(source.on or ()))))
        for source in query.sources
    ]
    for group in groups:
        for alias in group:
            linked.merge(alias, min(group))
    second = set(linked.subset(min(ends[1].aliases)))
    if ends[0].aliases <= second:
        raise Unsupported("more than equal keys and a comparison of the ends links the two sides")
    return query.relations.keys() - second, second


def _side(
    query: Query, aliases: Collection[str], filters: list[Text], outputs: list[Text]
) -> Query:
    sources = [source for source in query.sources if source.aliases.issubset(aliases)]
    if sources[0].on is not None:
        raise Unsupported("a side is padded by an outer join")
    return Query(sources, [text for text in filters if text.aliases.issubset(aliases)], outputs)


def _shape(side: Query) -> object:
    """Equal for two sides that differ only in their aliases."""
    numbers = {alias: number for number, alias in enumerate(side.relations)}
    conditions = [source.on for source in side.sources] + [side.filters]
    return (
        list(_bodies(side).values()),
        [None if each is None else [_spelling(c, numbers) for c in each] for each in conditions],
        [_spelling(output, numbers) for output in side.outputs],
    )
