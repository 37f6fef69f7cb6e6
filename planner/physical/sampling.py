"""Write the SQL that samples a node of the join tree, and condenses the sample to one row.

A large table is sampled in two steps: TABLESAMPLE takes some of its pages, and a hash of `ctid`
takes a few rows from each. Neighbouring rows are alike, so that says more than whole pages would.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from joinfit.planner.emit.elements import select_elements
from joinfit.planner.features.values import Value
from joinfit.planner.parse.text import SqlText
from joinfit.planner.tree.node import Node
from joinfit.sql.quoting import identifier

SAMPLE_PAGES = 256
SAMPLE_ROWS = 3000
_MEDIAN_VALUES = 6000  # how many values are sorted for medians, over all of a node's numbers
_FEWEST_MEDIAN_ROWS = 100
_ROWS_PER_RUN = 200  # how many rows are assumed to share a page, where pages are not known


class SampleSummary(NamedTuple):
    """The one row of `summary_query`."""

    rows: int
    pages: int
    key_repeats: bool
    medians: list[float | None]  # for each number
    has_nulls: list[bool]  # for each number
    # For each of `grouped_values`, where a value is seen once for each page that holds it: the
    # distinct values, those seen once, those seen twice, and the sightings of them all.
    frequencies: list[tuple[int, int, int, int]]
    text_bytes: float | None


def spread_sample(node: Node, items: SqlText, wanted: int = SAMPLE_ROWS) -> str:
    """Write a SELECT of about `wanted` rows from all over a node, or of all if it has no pages."""
    sources, conditions = list(node.sources), []
    percent, stride = page_percent(node), row_stride(node, wanted)
    if percent is not None:
        sample = SqlText.of(sources[0].text, f"TABLESAMPLE SYSTEM ({percent:.9f}) REPEATABLE (0)")
        sources[0] = replace(sources[0], text=sample)
    if stride > 1:
        conditions.append(SqlText.of(f"hashtid({_ctid(node)}) % {stride} = 0"))
    return replace(node, sources=sources).select(items, *conditions).sql


def page_percent(node: Node) -> float | None:
    """Return the percentage of a node's pages that is sampled, or None if all are read."""
    table = node.sources[0].stored
    if table is None or table.pages <= SAMPLE_PAGES or node.once:
        return None
    return 100 * SAMPLE_PAGES / table.pages


def row_stride(node: Node, wanted: int) -> int:
    """Return n, where the sample keeps one in n of the rows on the sampled pages."""
    if _ctid(node) is None or node.once:
        return 1
    partitions = node.sources[0].partitions
    rows = partitions.rows if partitions else node.rows * (page_percent(node) or 100) / 100
    return max(round(rows / wanted), 1)


def grouped_values(node: Node) -> list[SqlText]:
    """List the expressions that a view might group a node by: its keys and its categories."""
    values = (*node.keys.values(), *node.categories.values())
    return list(dict.fromkeys(value.text for value in values))


def summary_query(node: Node, wanted: int, numbers: Mapping[int, Value]) -> str:
    """Write the query whose one row is the `SampleSummary` of about `wanted` rows of a node."""
    group_names = {text: f"g{i}" for i, text in enumerate(grouped_values(node))}
    named_numbers = {f"x{column}": value for column, value in numbers.items()}
    items = {name: text for text, name in group_names.items()}
    items |= {name: value.text for name, value in named_numbers.items()}
    if ctid := _ctid(node):
        items["page"], run = SqlText.of(f"substr(tidsend({ctid}), 1, 4)"), "page"
    else:
        items["page"], run = SqlText.of("NULL"), f"row_number() OVER () / {_ROWS_PER_RUN}"
    rows = select_elements(items, named_numbers, lambda listed: spread_sample(node, listed, wanted))

    key_repeats = "true"
    if node.key:
        key = ", ".join(group_names[node.keys[variable].text] for variable in node.key)
        key_repeats = f"EXISTS (SELECT FROM sample GROUP BY {key} HAVING count(*) > 1)"
    frequencies = ", ".join(_frequencies(name) for name in group_names.values())
    strings = {value.text for value in node.values if value.carrier == "text"}
    text_bytes = " + ".join(
        f"coalesce(octet_length({name}::text), 0)"
        for text, name in group_names.items()
        if text in strings
    )
    return (
        f"WITH sample AS MATERIALIZED (SELECT *, {run} AS run, row_number() OVER () AS place"
        f" FROM ({rows} LIMIT {2 * wanted}) few),"
        f" typical AS MATERIALIZED ({_medians_and_nulls(list(named_numbers))})"
        f" SELECT count(*), count(DISTINCT run), {key_repeats},"
        " (SELECT centres FROM typical), (SELECT nulls FROM typical),"
        f" ARRAY[{frequencies}]::int8[], avg({text_bytes or 0})::float8 FROM sample"
    )


def _medians_and_nulls(names: list[str]) -> str:
    # The median is one of the values, so shifted integers stay integers and their sums stay exact.
    medians = ", ".join(
        f"percentile_disc(0.5) WITHIN GROUP (ORDER BY {x}) FILTER (WHERE abs({x}::float8) < 1e150)"
        for x in names
    )
    nulls = ", ".join(f"count({name}) < count(*)" for name in names)
    select = f"SELECT ARRAY[{medians}]::float8[] AS centres, ARRAY[{nulls}]::bool[] AS nulls"
    if not names:
        return select
    limit = max(_MEDIAN_VALUES // len(names), _FEWEST_MEDIAN_ROWS)
    return f"{select} FROM (SELECT * FROM sample ORDER BY hashint8(place) LIMIT {limit}) scattered"


def _frequencies(name: str) -> str:
    return (
        "(SELECT ARRAY[count(*), count(*) FILTER (WHERE n = 1), count(*) FILTER (WHERE n = 2),"
        " coalesce(sum(n), 0)]"
        f" FROM (SELECT count(*) AS n FROM (SELECT DISTINCT {name}, run FROM sample) seen"
        f" GROUP BY {name}) counted)"
    )


def _ctid(node: Node) -> str | None:
    """Return SQL for the physical place of a node's rows, if it has one that may be read."""
    source = node.sources[0]
    if source.stored and source.shards and node.rows < SAMPLE_ROWS:
        return None  # Citus fails on ctid if the filters leave it no shard
    readable = source.partitions or (source.stored and source.stored.readable)
    return f"{identifier(source.relations[0].alias)}.ctid" if readable else None
