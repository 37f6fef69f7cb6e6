"""Recognise an edge query that pairs the rows of one table through a shared key.

    SELECT a.item, b.item FROM baskets a JOIN baskets b ON a.basket = b.basket AND a.item < b.item

has far more rows than `baskets`. Its two *sides* are both `SELECT item, basket FROM baskets`, from
which the graph can be trained without listing the pairs. The first two outputs are the edge's
*ends*.

That is safe if all that links the sides is equal keys and a comparison of the ends, and if each
side gives the same rows when it is read by itself.
"""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from itertools import combinations

from joinfit.engine.graphs.conditions import (
    ExactColumns,
    Inequality,
    as_inequality,
    determined_columns,
    equated_columns,
    exact_columns,
)
from joinfit.graph.loader.pairs import SelfJoin
from joinfit.planner.bind.query import Query, Source
from joinfit.planner.bind.resolve import resolve
from joinfit.planner.disjoint import DisjointSets
from joinfit.planner.distributed.locate import locate_foreign_sources
from joinfit.planner.parse.conditions import equality
from joinfit.planner.parse.expressions import is_row
from joinfit.planner.parse.joins import FromItem, cut_joins
from joinfit.planner.parse.rewriting import signature
from joinfit.planner.parse.text import SqlText, Stability, Unsupported
from joinfit.planner.probes import ServerProbes

_NO_SELF_JOIN = "the query is not a self-join through a shared key"
_LINKED = "more than equal keys and a comparison of the ends links the two sides"

# A value for each alias. Two aliases of one table or sub-select have equal values.
_Identities = Mapping[str, Hashable]


@dataclass
class _Conditions:
    """The conditions of a self-join, sorted by what they do."""

    keys: list[tuple[SqlText, SqlText]] = field(default_factory=list)  # a.basket = b.basket
    proxies: list[Inequality] = field(default_factory=list)  # a.line < b.line, in place of the ends
    lows: set[SqlText] = field(default_factory=set)  # the lower operand of each `<`
    filters: list[SqlText] = field(default_factory=list)  # the rest, which must each read one side


def find_self_join(sql: str, width: int, weight: int | None, server: ServerProbes) -> SelfJoin:
    """Return the sides of a self-join, or raise `Unsupported` with the reason why it is none.

    The query has `width` columns, and `weight` is the position of the weight among them.
    """
    query, *other_branches = resolve(sql, width, server)
    locate_foreign_sources(query, server)  # which finds out whether their rows are repeatable
    identities = _identities(query)
    ends = [output.unwrapped() for output in query.outputs[:2]]
    if other_branches or not _are_mirrored(ends[0], ends[1], identities):
        raise Unsupported(query.sources[0].reason or _NO_SELF_JOIN)
    if query.indivisible:
        raise Unsupported(query.indivisible)
    if any(text.stability >= Stability.UNREPEATABLE for text in query.texts):
        raise Unsupported("a side may give other rows when it is read by itself")
    if weight is not None and not _is_positive_constant(query.outputs[weight]):
        raise Unsupported("the weight is not a constant such as 1")

    query, exact = _with_inner_joins(query, ends), exact_columns(query, server)
    conditions = _sort_conditions(_without_hubs(query, identities, exact), ends, identities)
    first, second = _aliases_of_sides(query, conditions.filters, ends)

    def by_side(a: SqlText, b: SqlText) -> tuple[SqlText, SqlText]:
        a, b = (a, b) if a.aliases <= first else (b, a)
        if a.aliases - first or b.aliases - second:
            raise Unsupported(_NO_SELF_JOIN)
        return a, b

    keys = list(dict.fromkeys(by_side(*key) for key in conditions.keys))
    if not keys or len(conditions.lows) > 1:
        raise Unsupported(_NO_SELF_JOIN)
    sides = [
        _side(query, aliases, conditions.filters, [ends[i], *(key[i] for key in keys)])
        for i, aliases in enumerate((first, second))
    ]
    for proxy in conditions.proxies:
        if proxy.accepts_null or not _stands_for_ends(by_side(proxy.low, proxy.high), sides, exact):
            raise Unsupported(_LINKED)
    if _shape(sides[0]) == _shape(sides[1]):
        del sides[1]
    elif ends[1] in conditions.lows:
        sides.reverse()
    selects = [side.select(side.outputs).sql for side in sides]
    return SelfJoin(selects, ordered=bool(conditions.lows))


def _sort_conditions(
    filters: list[SqlText], ends: list[SqlText], identities: _Identities
) -> _Conditions:
    conditions = _Conditions()
    for condition in filters:
        operands, inequality = equality(condition), as_inequality(condition)
        if operands and _are_mirrored(*operands, identities):
            conditions.keys.append(operands)
        elif inequality and _are_mirrored(inequality.low, inequality.high, identities):
            if {inequality.low, inequality.high} != set(ends):
                conditions.proxies.append(inequality)
                for operand in (inequality.low, inequality.high):
                    conditions.filters.append(SqlText.of(operand.wrapped(), "IS NOT NULL"))
            if inequality.ordered:
                conditions.lows.add(inequality.low)
        else:
            conditions.filters.append(condition)
    return conditions


def _with_inner_joins(query: Query, ends: list[SqlText]) -> Query:
    """Turn an outer join that may make an end NULL into an inner one: such a row is no edge."""
    aliases = {end.column[0] for end in ends if end.column}
    padded = [source for source in query.sources if source.on and source.aliases & aliases]
    return replace(
        query,
        sources=[replace(s, on=None) if s in padded else s for s in query.sources],
        filters=query.filters + [text for source in padded for text in source.on or ()],
    )


def _without_hubs(query: Query, identities: _Identities, exact: ExactColumns) -> list[SqlText]:
    """Rewrite equalities that link the sides through a third table, a *hub*, as direct ones.

    For example, `a.k = o.id AND b.k = o.id` becomes `a.k = o.id AND a.k = b.k`.
    """
    filters = list(query.filters)
    for i, j in combinations(range(len(filters)), 2):
        one, other = equated_columns(filters[i], exact), equated_columns(filters[j], exact)
        if len(one & other) == 1 and len(one ^ other) == 2:
            a, b = (query.relations[alias].column(name) for alias, name in sorted(one ^ other))
            if _are_mirrored(a, b, identities):
                filters[j] = SqlText.of(a, "=", b)
    return filters


def _stands_for_ends(
    compared: tuple[SqlText, SqlText], sides: list[Query], exact: ExactColumns
) -> bool:
    """Say whether comparing this column, such as a line number, is as good as comparing the ends.

    It is if only a self-loop has the same value twice, and either row of a pair can be on
    either side.
    """
    cores = [
        _core(replace(side, outputs=[*side.outputs, operand]), exact)
        for side, operand in zip(sides, compared, strict=True)
    ]
    if compared[0].column is None or _shape(cores[0]) != _shape(cores[1]):
        return False
    end, *known = cores[0].outputs
    agreed = determined_columns(cores[0], [text.column for text in known if text.column], exact)
    return end.columns <= agreed and (end.column is not None or end.columns <= exact.keys())


def _core(side: Query, exact: ExactColumns) -> Query:
    """Drop the filters and joins of a side that treat all the rows of one key alike.

    The side's outputs are its end, its keys, and the compared column.
    """
    keys = {text.column for text in side.outputs[1:-1]} & exact.keys()
    reads = [{alias for alias, _ in condition.columns - keys} for condition in side.filters]
    outputs = SqlText.of(*side.outputs).aliases
    aliases = _connected(side, [outputs, *reads]).subset(min(outputs))
    filters = [text for text, read in zip(side.filters, reads, strict=True) if read & aliases]
    return _side(side, aliases, filters, side.outputs)


def _identities(query: Query) -> _Identities:
    identities: dict[str, Hashable] = {alias: alias for alias in query.relations}
    for source in query.sources:
        if len(source.relations) == 1 and source.text.aliases <= source.aliases:
            identities[source.relations[0].alias] = _identity(source)
    return identities


def _identity(source: Source) -> Hashable:
    """Identify what a source of one relation reads, whatever its alias."""
    [relation] = source.relations
    item = cut_joins(source.text)
    assert isinstance(item, FromItem)
    if relation.table:
        return relation.table.oid, item.is_only  # the same with or without its schema
    return item.body, relation.columns


def _are_mirrored(a: SqlText, b: SqlText, identities: _Identities) -> bool:
    """Say whether two expressions are the same but for reading two aliases of one table."""
    if len(a.aliases) != 1 or len(b.aliases) != 1 or a.aliases == b.aliases:
        return False
    # Rows have rules of their own for NULL.
    return not is_row(a) and signature(a, identities) == signature(b, identities)


def _is_positive_constant(text: SqlText) -> bool:
    return re.fullmatch(r"[1-9]\d*(\.\d*)?( ?:: ?\w+)?", text.sql) is not None


def _aliases_of_sides(
    query: Query, filters: list[SqlText], ends: list[SqlText]
) -> tuple[set[str], set[str]]:
    """Divide the aliases between the sides. What is linked to neither goes with the first."""
    connected = _connected(query, (condition.aliases for condition in filters))
    second = connected.subset(min(ends[1].aliases))
    if ends[0].aliases <= second:
        raise Unsupported(_LINKED)
    return query.relations.keys() - second, second


def _connected(query: Query, groups: Iterable[Set[str]]) -> DisjointSets[str]:
    """Unite the aliases of each group, and those that each source reads."""
    connected = DisjointSets(query.relations)
    reads = [
        source.aliases.union(*(text.aliases for text in (source.text, *(source.on or ()))))
        for source in query.sources
    ]
    for group in (*groups, *reads):
        for alias in group:
            connected.merge(alias, min(group))
    return connected


def _side(
    query: Query, aliases: Collection[str], filters: list[SqlText], outputs: list[SqlText]
) -> Query:
    """Make a query of the sources and filters that read only these aliases."""
    sources = [source for source in query.sources if source.aliases.issubset(aliases)]
    if sources[0].on is not None:
        raise Unsupported("a side is padded by an outer join")
    return Query(sources, [text for text in filters if text.aliases.issubset(aliases)], outputs)


def _shape(side: Query) -> object:
    """Return a value that is equal for two sides that differ only in their aliases."""
    numbers = {alias: number for number, alias in enumerate(side.relations)}

    def meaning(condition: SqlText) -> Hashable:
        # It is the same for `a = b` as for `b = a`.
        return frozenset(signature(text, numbers) for text in equality(condition) or [condition])

    return (
        list(_identities(side).values()),
        [None if source.on is None else set(map(meaning, source.on)) for source in side.sources],
        set(map(meaning, side.filters)),
        [signature(output, numbers) for output in side.outputs],
    )
