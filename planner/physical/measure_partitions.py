"""Profile a foreign table from aggregates alone, so that no row leaves its shard.

`Shipping` says which expressions postgres_fdw can send to the shards. Only those are measured.
"""

from collections.abc import Mapping
from math import log2, sqrt
from statistics import median_low

from joinfit.planner.distributed.shipping import Shipping
from joinfit.planner.features.values import Value
from joinfit.planner.parse.text import SqlText
from joinfit.planner.physical import sampling
from joinfit.planner.physical.profile import Profile
from joinfit.planner.probes import ServerProbes, summarise_partitions
from joinfit.planner.tree.node import Node


def profile_partitions(
    node: Node,
    profile: Profile,
    shipping: Shipping,
    server: ServerProbes,
    numbers: Mapping[int, Value],
) -> None:
    """Fill in a profile from a sample of each partition.

    A count of distinct values is that of the partition which has the most.
    """
    partitions = shipping.partitions
    stride = max(partitions.rows // (2 * sampling.SAMPLE_ROWS * len(partitions.members)), 1)
    row_hash = f"hashtid({shipping.alias}.ctid)"
    conditions = shipping.sent_forms(node.conditions)
    if stride > 1:
        conditions.insert(0, SqlText.of(f"{row_hash} % {stride} = 0"))
    countable = {value.text: shipping.countable(value) for value in node.values}
    counted = {text: sent for text in sampling.grouped_values(node) if (sent := countable[text])}
    columns = [column for column, value in numbers.items() if value.text in shipping.sent]

    # After the count of rows, there are two aggregates for each value.
    items = [SqlText.of("count(*)")]
    for sent in counted.values():
        distinct = SqlText.of("count(DISTINCT", sent, ")")
        items += [distinct, SqlText.of(distinct, f"FILTER (WHERE {row_hash} > 0)")]
    for column in columns:
        sent = shipping.sent[numbers[column].text]
        items += [SqlText.of("count(", sent, ")"), _median(sent)]
    summaries = shipping.select_from_each(SqlText.join(",", items), conditions)
    searches = _duplicate_key_searches(node, shipping, conditions)
    rows, key_repeats = summarise_partitions(server, summaries, searches)

    sizes, *aggregates = zip(*rows, strict=True)  # each has an item for each partition
    pairs = list(zip(aggregates[::2], aggregates[1::2], strict=True))
    profile.rows = max(sum(sizes) * stride, 1)
    profile.unique = bool(searches) and not (key_repeats or node.oversized)
    for text, (in_sample, in_half) in zip(counted, pairs, strict=False):
        seen, seen_in_half = max(zip(in_sample, in_half, strict=True))
        profile.distinct[text] = _estimate_distinct(seen, seen_in_half, stride)
    for column, (present, medians) in zip(columns, pairs[len(counted) :], strict=True):
        if known := [median for median in medians if median is not None]:
            profile.centres[column] = float(median_low(known))
        if sum(present) < sum(sizes):
            profile.with_nulls.add(column)


def _median(value: SqlText) -> SqlText:
    usable = SqlText.of("FILTER (WHERE abs(", value.wrapped(), "::float8) < 1e150)")
    return SqlText.of("percentile_disc(0.5::float8) WITHIN GROUP (ORDER BY", value, ")", usable)


def _duplicate_key_searches(node: Node, shipping: Shipping, conditions: list[SqlText]) -> list[str]:
    """Write a query for each partition that has a row if the node's key repeats there."""
    key = shipping.sent_forms([node.keys[variable].text for variable in node.key])
    if not key or len(key) < len(node.key):
        return []
    positions = ", ".join(str(i + 1) for i in range(len(key)))
    repeated = f"GROUP BY {positions} HAVING count(*) > 1 LIMIT 1"
    return shipping.select_from_each(SqlText.join(",", key), conditions, repeated)


def _estimate_distinct(seen: int, seen_in_half: int, stride: int) -> float:
    """Estimate the distinct values from those in one row in `stride`, and in half of those rows.

    Of D values that are equally common, if half a sample has h, then all of it has 2h - h²/D. With
    a long tail, the count instead grows by the same factor each time that the rows double. The
    estimate is the geometric mean of the two.
    """
    if_even = seen_in_half**2 / max(2 * seen_in_half - seen, 1)
    if_skewed = seen * (seen / max(seen_in_half, 1)) ** log2(stride)
    return max(min(max(sqrt(if_even * if_skewed), seen), seen * stride), 1)
