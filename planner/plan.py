"""The planner's pipeline: resolve names, factorise, measure, reduce."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum

from joinfit.errors import LimitError
from joinfit.planner.alike import Kinds
from joinfit.planner.definitions import Definitions
from joinfit.planner.factorise import Request, Tree, factorise
from joinfit.planner.features import Features, number_value, reciprocal, weighs
from joinfit.planner.identity import HiddenSource, Key, digest, row_identities, sealed
from joinfit.planner.join_graph import equality_sides
from joinfit.planner.names import Names
from joinfit.planner.node import Node
from joinfit.planner.profile import profile_nodes, spread_sample
from joinfit.planner.query import Query, one_relation
from joinfit.planner.reduce import reduce_by_root, reduce_fully, reduce_where_it_pays
from joinfit.planner.repeats import outputs_of_table
from joinfit.planner.resolve import resolve
from joinfit.planner.split import Split, cell_bits, is_held_out
from joinfit.planner.text import Text, Unsupported
from joinfit.planner.values import Types, result_columns
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier, literal

MAX_RELATIONS = 100
_COMMON = 0.01  # of the rows


class Caution(IntEnum):
    """What a plan gives up, because a bolder one failed."""

    NONE = 0
    REDUCED = 1  # every relation is cut to the rows of the join before its expressions run
    FLAT = 2  # PostgreSQL joins all the relations
    VERBATIM = 3  # the query is run as it is written


@dataclass(frozen=True)
class Task:
    query: str
    columns: Sequence[Column]
    names: Names | None  # that the catalog has been asked for already
    features: Features
    split: Split
    memory_limit: int
    execution: str
    products: bool  # a feature that spans relations may be a sum of products
    grouping: bool  # a node that is too large to hold may be grouped in PostgreSQL
    sums: bool  # the numbers are to be summed, and not only read
    caution: Caution
    failure: str  # of the bolder plan


def plan(task: Task, catalog: Catalog) -> list[Tree]:
    """One tree for each branch of a UNION ALL. Their sums add up to the query's."""
    queries = flat_queries(task, catalog)
    if (count := max(len(query.sources) for query in queries)) > MAX_RELATIONS:
        raise LimitError(
            f"the query joins {count} relations, and the limit is {MAX_RELATIONS}:"
            " put some of them in a WITH query that is AS MATERIALIZED"
        )
    if task.split.column is not None and task.split.folds:
        task = replace(task, split=_with_validation(queries, task, catalog))
    try:
        keys, may_leak = _identities(queries, task, catalog), False
    except HiddenSource:
        places = outputs_of_table(
            task.query, task.columns, task.features.numbers[0].column, catalog
        )
        places = places or _label_if_fine(task, catalog)
        keys = [[[query.outputs[i] for i in places] or query.outputs] for query in queries]
        may_leak = not places
    alone = len(queries) == 1
    trees = (
        _tree(*sealed(*pair), alone, task, catalog) for pair in zip(queries, keys, strict=True)
    )
    return [replace(tree, may_leak=may_leak) for tree in trees]


def held_out_rows(trees: list[Tree], columns: Sequence[Column]) -> str:
    """A SELECT of the rows that a plan holds out."""
    names = ", ".join(identifier(column.name) for column in columns)
    selects = []
    for tree in trees:
        outputs = [f"c{i}" for i in range(len(columns))]
        bits = [f"bits{i}" for i in range(len(tree.cell_bits))]
        rows = tree.query.select([*tree.query.outputs, *tree.cell_bits]).sql
        # Only a split by plain columns may be pushed down, to rows that the join drops.
        computed = (text.sql for text in tree.query.outputs if not text.column)
        fence = " OFFSET 0" * any(sql in bit.sql for sql in computed for bit in tree.cell_bits)
        selects.append(
            f"SELECT {', '.join(outputs)} FROM ({rows}{fence}) q ({', '.join(outputs + bits)})"
            f" WHERE {is_held_out(bits)}"
        )
    return f"SELECT * FROM ({' UNION ALL '.join(selects)}) q ({names})"


def flat_queries(task: Task, catalog: Catalog) -> list[Query]:
    reason = f"the planner's SQL failed ({task.failure})"
    if task.caution < Caution.VERBATIM:
        try:
            return _with_result_types(
                resolve(task.query, len(task.columns), catalog, task.names), task, catalog
            )
        except Unsupported as obstacle:
            reason = str(obstacle)
    with suppress(Unsupported):
        Definitions(task.query, catalog, task.names)  # so that the catalog knows its views
    # Else the filter on a weight of 0 would be pushed down, to rows that the join drops.
    fenced = f"SELECT * FROM (\n{task.query}\n) q OFFSET 0" if task.features.weight else task.query
    return [one_relation(Text.of(fenced), len(task.columns), reason)]


def _with_result_types(queries: list[Query], task: Task, catalog: Catalog) -> list[Query]:
    """Cast the branches of a union as PostgreSQL does, and have it confirm the types."""
    found = [result_columns(query, catalog, equality_sides(query)) for query in queries]
    for i, column in enumerate(task.columns):
        names = {columns[i].type_name for columns in found} - {column.type_name}
        # A union casts from left to right, so `real` on the way would round the values before it.
        if names and (len(queries) == 1 or ("float4" in names and len(queries) > 2)):
            raise Unsupported(f"the type of {column.name} depends on how the query is written")
        for query, columns in zip(queries, found, strict=True):
            if columns[i].type_oid != column.type_oid:
                query.outputs[i] = Text.of(query.outputs[i].wrapped(), f"::{column.type_sql}")
    return queries


def _with_validation(queries: list[Query], task: Task, catalog: Catalog) -> Split:
    """Cut off the last fifth or so of the rows before those held out, to choose a penalty on."""
    split = task.split
    place = [column.name for column in task.columns].index(str(split.column))
    samples = []
    for query in queries:
        query, _ = sealed(query, [])
        value = query.outputs[place]
        own = [
            s for s in query.sources if value.aliases <= s.aliases and s.text.aliases <= s.aliases
        ]
        node = Node(own[:1] or query.sources)
        node.filters = [each for each in query.filters if each.aliases <= node.aliases]
        node.filters.append(Text.of(value.wrapped(), f"< {literal(str(split.held_from))}"))
        samples.append(spread_sample(node, Text.of(value, "AS value")))
    cut = "percentile_disc(0.8) WITHIN GROUP (ORDER BY value)::text"
    [(found,)] = catalog.measure([f"SELECT {cut} FROM ({' UNION ALL '.join(samples)}) sample"])
    return replace(split, validated_from=found)


def _identities(queries: list[Query], task: Task, catalog: Catalog) -> list[list[Key]]:
    if not task.split.hashes_rows:
        return [[] for _ in queries]
    names, name = [column.name for column in task.columns], task.features.numbers[0].column
    labels = [query.outputs[names.index(name)] if name in names else Text() for query in queries]
    found = [row_identities(*pair, catalog) for pair in zip(queries, labels, strict=True)]
    if len(queries) > 1 and any(query.sources[0].summary for query in queries):
        # That branch may give a digest, and a row of the others must be split as it is there.
        pairs = zip(queries, found, strict=True)
        return [k if k[1:] else [[digest(k, Types(query, catalog))]] for query, k in pairs]
    return found


def _label_if_fine(task: Task, catalog: Catalog) -> list[int]:
    """Its place, if no value is common. Copies share it, so the rows can then be split by it."""
    if task.features.target != "number":
        return []
    place = [column.name for column in task.columns].index(task.features.numbers[0].column)
    names = ", ".join(f"c{i}" for i in range(len(task.columns)))
    rows = f"(\n{task.query}\n) q ({names})"
    counts = f"SELECT count(q.c{place}) AS n FROM {rows} GROUP BY q.c{place}"
    [(fine,)] = catalog.measure([f"SELECT max(n) <= {_COMMON} * sum(n) FROM ({counts}) counts"])
    return [place] if fine else []


def _tree(query: Query, identities: list[Key], alone: bool, task: Task, catalog: Catalog) -> Tree:
    """`alone`: no other branch has to split a row as this one does."""
    features = task.features
    names = [column.name for column in task.columns]
    outputs = dict(zip(names, query.outputs, strict=False))
    columns = dict(zip(names, task.columns, strict=True))
    types = Types(query, catalog)
    numbers = {
        slot: (outputs[f.column], number_value(f, outputs[f.column], columns[f.column]))
        for slot, f in enumerate(features.read)
        if slot or features.target == "number"
    }
    weight = None if features.weight is None else len(features.numbers)
    if weight is not None:
        selected, value = numbers[weight]
        numbers[weight] = selected, reciprocal(value)
        query.filters.append(weighs(value))
    request = Request(
        numbers,
        weight,
        [(outputs[f.column], columns[f.column]) for f in features.coded],
        cell_bits(task.split, outputs, identities, types),
        task.split.parts,
        task.memory_limit,
        task.products,
        task.grouping,
        task.grouping and task.execution != "client",
    )
    flat = f"apart they fail ({task.failure})" if task.caution == Caution.FLAT else None
    tree = factorise(query, request, types, catalog, flat)
    if task.caution == Caution.REDUCED:
        reduce_fully(tree.root)
        tree.notes.append(f"each relation is first cut to the rows of the join ({task.failure})")
    kinds = None
    if alone and len(identities) == 1:
        label = outputs.get(features.numbers[0].column, Text())
        kinds = Kinds.counted(tree.root, identities[0], label, types)
    profiles = profile_nodes(tree.root, catalog, task.sums)
    if kinds and (finer := kinds.finer_key(profiles[kinds.node])):
        identities = [finer]
        kinds.node.cell_bits = cell_bits(task.split, outputs, identities, types)
        request = replace(request, cell_bits=kinds.node.cell_bits)
    if task.caution == Caution.NONE:
        reduce_where_it_pays(tree.root, profiles)
        if task.execution != "client":
            reduce_by_root(tree.root, profiles, catalog)
    return replace(
        tree, profiles=profiles, hashed=identities, query=query, cell_bits=request.cell_bits
    )
