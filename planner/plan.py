"""The planner's pipeline: resolve names, factorise, measure, check for copies, reduce."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from joinfit.planner.bind.definitions import Definitions
from joinfit.planner.bind.query import Query, one_relation
from joinfit.planner.bind.resolve import resolve
from joinfit.planner.branch import BEFORE_VALIDATION, Branch, node_for, sealed
from joinfit.planner.features.values import result_columns
from joinfit.planner.holdout.check import Verdict, check
from joinfit.planner.holdout.identical_rows import KeylessSplit
from joinfit.planner.holdout.split import Split, is_held_out
from joinfit.planner.parse.text import SqlText, Unsupported
from joinfit.planner.physical.profile import spread_sample
from joinfit.planner.probes import ServerProbes, summarise_samples
from joinfit.planner.task import FallbackLevel, PlanRequest
from joinfit.planner.tree.factorise import JoinTree
from joinfit.planner.tree.join_graph import equality_sides
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier, literal


def plan(task: PlanRequest, server: ServerProbes) -> list[JoinTree]:
    """One tree for each branch of a UNION ALL. Their sums add up to the query's."""
    queries = flat_queries(task, server)
    if task.split.column is not None and task.split.folds:
        task = replace(task, split=_with_validation(queries, task, server))
    branches = [Branch(query, task, server) for query in queries]
    verdict = _measure(branches, task, server)
    if verdict.copies:
        for branch in branches:
            branch.keep_together(verdict.copies)
    elif verdict.keyless == KeylessSplit.FEATURES and verdict.features:
        for branch in branches:
            branch.keep_together([verdict.features])
    elif verdict.keyless == KeylessSplit.PLACE:
        branches = [Branch(query, task, server, numbered=True) for query in queries]
        for branch in branches:
            branch.measure(sample=False)
    return [branch.finished(verdict) for branch in branches]


def held_out_rows(trees: list[JoinTree], columns: Sequence[Column]) -> str:
    """A SELECT of the rows that a plan holds out."""
    names = ", ".join(identifier(column.name) for column in columns)
    selects = []
    for tree in trees:
        outputs = [f"c{i}" for i in range(len(columns))]
        bits = [f"bits{i}" for i in range(len(tree.split_bits))]
        rows = tree.query.select([*tree.query.outputs, *tree.split_bits]).sql
        # Only a split by plain columns may be pushed down, to rows that the join drops.
        computed = (text.sql for text in tree.query.outputs if not text.column)
        fence = " OFFSET 0" * any(sql in bit.sql for sql in computed for bit in tree.split_bits)
        selects.append(
            f"SELECT {', '.join(outputs)} FROM ({rows}{fence}) q ({', '.join(outputs + bits)})"
            f" WHERE {is_held_out(bits)}"
        )
    return f"SELECT * FROM ({' UNION ALL '.join(selects)}) q ({names})"


def flat_queries(task: PlanRequest, server: ServerProbes) -> list[Query]:
    reason = f"the planner's SQL failed ({task.failure})"
    if task.fallback < FallbackLevel.VERBATIM:
        try:
            return _with_result_types(
                resolve(task.query, len(task.columns), server, task.names), task, server
            )
        except Unsupported as obstacle:
            reason = str(obstacle)
    with suppress(Unsupported):
        Definitions(task.query, server, task.names)  # so that the catalog knows its views
    # Else the filter on a weight of 0 would be pushed down, to rows that the join drops.
    fenced = f"SELECT * FROM (\n{task.query}\n) q OFFSET 0" if task.features.weight else task.query
    return [one_relation(SqlText.of(fenced), len(task.columns), reason)]


def _with_result_types(
    queries: list[Query], task: PlanRequest, server: ServerProbes
) -> list[Query]:
    """Cast the branches of a union as PostgreSQL does, and have it confirm the types."""
    found = [result_columns(query, server, equality_sides(query)) for query in queries]
    for i, column in enumerate(task.columns):
        names = {columns[i].type_name for columns in found} - {column.type_name}
        # A union casts from left to right, so `real` on the way would round the values before it.
        if names and (len(queries) == 1 or ("float4" in names and len(queries) > 2)):
            raise Unsupported(f"the type of {column.name} depends on how the query is written")
        for query, columns in zip(queries, found, strict=True):
            if columns[i].type_oid != column.type_oid:
                query.outputs[i] = SqlText.of(query.outputs[i].wrapped(), f"::{column.type_sql}")
    return queries


def _with_validation(queries: list[Query], task: PlanRequest, server: ServerProbes) -> Split:
    """Cut off the last fifth or so of the rows before those held out, to choose a penalty on."""
    split = task.split
    place = [column.name for column in task.columns].index(str(split.column))
    samples = []
    for query in queries:
        query, _ = sealed(query, [])
        value = query.outputs[place]
        node = node_for(query, value)
        node.filters.append(SqlText.of(value.wrapped(), f"< {literal(str(split.held_from))}"))
        samples.append(spread_sample(node, SqlText.of(value, "AS value")))
    cut = f"percentile_disc({BEFORE_VALIDATION}) WITHIN GROUP (ORDER BY value)::text"
    [(found,)] = summarise_samples(
        server, [f"SELECT {cut} FROM ({' UNION ALL '.join(samples)}) sample"]
    )
    return replace(split, validated_from=found)


def _measure(branches: list[Branch], task: PlanRequest, server: ServerProbes) -> Verdict:
    """Profile each branch, and check the samples that come with the profiles for copies."""
    sample = len(branches) > 1 or branches[0].may_have_copies()
    samples = [branch.measure(sample) for branch in branches]
    probes = [branch.probe for branch in branches if branch.probe]
    if not probes:
        return Verdict()
    packed = [rows[0][0] for rows in samples if rows]
    return check(probes, packed, task.features.numbers[0].column, server)
