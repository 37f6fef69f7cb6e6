"""Recognising an edge query that pairs the rows of one table through a shared key."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Set
from dataclasses import replace
from itertools import combinations

from joinfit.engine.graphs.conditions import (
    Name,
    comparison,
    determined,
    exact_columns,
    link,
)
from joinfit.graph.loader.pairs import SelfJoin
from joinfit.planner.bind.query import Query
from joinfit.planner.bind.resolve import resolve
from joinfit.planner.disjoint import DisjointSets
from joinfit.planner.parse.clauses import equality
from joinfit.planner.parse.text import SqlText, Stability, Unsupported
from joinfit.sql.catalog import Catalog

_NO_SELF_JOIN = "the query is not a self-join through a shared key"
_LINKED = "more than equal keys and a comparison of the ends links the two sides"


def find_self_join(sql: str, width: int, weight: int | None, catalog: Catalog) -> SelfJoin:
    """The two sides, if all that links them is equal keys and a comparison of the two ends.

    Otherwise this raises `Unsupported`, with the reason. `weight` is that column's position.
    """
    query, *others = resolve(sql, width, catalog)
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

    query, exact = _inner(query, ends), exact_columns(query, catalog)
    keys, stand_ins, filters, lows = [], [], list[SqlText](), set[SqlText]()
    for condition in _without_hubs(query, bodies, exact):
        if (operands := equality(condition)) and _mirror(*operands, bodies):
            keys.append(operands)
        elif (found := comparison(condition)) and _mirror(found.low, found.high, bodies):
            if {found.low, found.high} != set(ends):
                stand_ins.append(found)
                filters += (SqlText.of(each.wrapped(), "IS NOT NULL") for each in found[:2])
            lows |= {found.low} if found.ordered else set()
        else:
            filters.append(condition)

    first, second = _sides(query, filters, ends)

    def in_order(a: SqlText, b: SqlText) -> tuple[SqlText, SqlText]:
        a, b = (a, b) if a.aliases <= first else (b, a)
        if a.aliases - first or b.aliases - second:
            raise Unsupported(_NO_SELF_JOIN)
        return a, b

    keys = list(dict.fromkeys(in_order(*key) for key in keys))
    if not keys or len(lows) > 1:
        raise Unsupported(_NO_SELF_JOIN)
    sides = [
        _side(query, aliases, filters, [ends[i], *(key[i] for key in keys)])
        for i, aliases in enumerate((first, second))
    ]
    for found in stand_ins:
        if found.takes_null or not _stands_for_ends(in_order(found.low, found.high), sides, exact):
            raise Unsupported(_LINKED)
    if _shape(sides[0]) == _shape(sides[1]):
        del sides[1]
    elif ends[1] in lows:
        sides.reverse()
    return SelfJoin([side.select(side.outputs).sql for side in sides], ordered=bool(lows))


def _inner(query: Query, ends: list[SqlText]) -> Query:
    """An outer join that pads an end is an inner one, as a row with a NULL end is no edge."""
    aliases = {end.column[0] for end in ends if end.column}
    padding = [source for source in query.sources if source.on and source.aliases & aliases]
    return replace(
        query,
        sources=[replace(each, on=None) if each in padding else each for each in query.sources],
        filters=query.filters + [text for source in padding for text in source.on or ()],
    )


def _without_hubs(
    query: Query, bodies: Mapping[str, Hashable], exact: Mapping[Name, str]
) -> list[SqlText]:
    """The filters, with `a.k = o.id AND b.k = o.id` as `a.k = o.id AND a.k = b.k`."""
    filters = list(query.filters)
    for i, j in combinations(range(len(filters)), 2):
        one, other = (set(link(filters[each], exact) or ()) for each in (i, j))
        if len(one & other) == 1 and len(one ^ other) == 2:
            a, b = (query.relations[alias].column(name) for alias, name in sorted(one ^ other))
            if _mirror(a, b, bodies):
                filters[j] = SqlText.of(a, "=", b)
    return filters


def _stands_for_ends(
    compared: tuple[SqlText, SqlText], sides: list[Query], exact: Mapping[Name, str]
) -> bool:
    """Whether comparing this column, such as a line number, is as good as comparing the ends.

    It is if only a self-loop has the same value twice, and either row of a pair can be on
    either side.
    """
    cores = [
        _core(replace(side, outputs=[*side.outputs, own]), exact)
        for side, own in zip(sides, compared, strict=True)
    ]
    if compared[0].column is None or _shape(cores[0]) != _shape(cores[1]):
        return False
    end, *known = cores[0].outputs
    agreed = determined(cores[0], [text.column for text in known if text.column], exact)
    return end.columns <= agreed and (end.column is not None or end.columns <= exact.keys())


def _core(side: Query, exact: Mapping[Name, str]) -> Query:
    """A side without the filters and joins that treat all of one key's rows alike."""
    keys = {text.column for text in side.outputs[1:-1]} & exact.keys()
    reads = [{alias for alias, _ in condition.columns - keys} for condition in side.filters]
    outputs = SqlText.of(*side.outputs).aliases
    aliases = _linked(side, [outputs, *reads]).subset(min(outputs))
    filters = [text for text, own in zip(side.filters, reads, strict=True) if own & aliases]
    return _side(side, aliases, filters, side.outputs)


def _bodies(query: Query) -> dict[str, Hashable]:
    """What each alias stands for. Two aliases of one table or sub-select get equal values."""
    bodies: dict[str, Hashable] = {}
    for source in query.sources:
        for relation in source.relations:
            plain = len(source.relations) == 1 and not source.text.aliases - source.aliases
            body = source.text[: max(source.text.find("AS"), default=0)] if plain else None
            if body and relation.table:  # with or without its schema
                bodies[relation.alias] = (relation.table.oid, body.key(0) == "ONLY")
            else:
                bodies[relation.alias] = (body, relation.columns) if body else relation.alias
    return bodies


def _spelling(text: SqlText, names: Mapping[str, Hashable]) -> list[Hashable]:
    """Its pieces, with `names` in place of aliases."""
    return [
        (names.get(piece.column[0]), piece.column[1]) if piece.column else piece.text
        for piece in text.unwrapped().pieces
    ]


def _meaning(condition: SqlText, names: Mapping[str, Hashable]) -> Hashable:
    """The same for `a = b` as for `b = a`."""
    return frozenset(tuple(_spelling(each, names)) for each in equality(condition) or [condition])


def _mirror(a: SqlText, b: SqlText, bodies: Mapping[str, Hashable]) -> bool:
    """Whether they are one expression, of two aliases of one table."""
    separate = len(a.aliases) == len(b.aliases) == 1 and a.aliases != b.aliases
    is_row = a.unwrapped().find(",", "ROW")  # rows have rules of their own for NULL
    return separate and not is_row and _spelling(a, bodies) == _spelling(b, bodies)


def _is_positive_constant(text: SqlText) -> bool:
    return re.fullmatch(r"[1-9]\d*(\.\d*)?( ?:: ?\w+)?", text.sql) is not None


def _sides(query: Query, filters: list[SqlText], ends: list[SqlText]) -> tuple[set[str], set[str]]:
    """The aliases of each side. What is linked to neither goes with the first."""
    linked = _linked(query, (condition.aliases for condition in filters))
    second = linked.subset(min(ends[1].aliases))
    if ends[0].aliases <= second:
        raise Unsupported(_LINKED)
    return query.relations.keys() - second, second


def _linked(query: Query, groups: Iterable[Set[str]]) -> DisjointSets[str]:
    """Its aliases, united by these groups and by what each source reads."""
    linked = DisjointSets(query.relations)
    reads = [
        source.aliases.union(*(text.aliases for text in (source.text, *(source.on or ()))))
        for source in query.sources
    ]
    for group in (*groups, *reads):
        for alias in group:
            linked.merge(alias, min(group))
    return linked


def _side(
    query: Query, aliases: Collection[str], filters: list[SqlText], outputs: list[SqlText]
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
        [each and {_meaning(c, numbers) for c in each} for each in conditions],
        [_spelling(output, numbers) for output in side.outputs],
    )
