"""What a small sample says of a node, measured in the server. It needs no statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import log2, prod, sqrt
from statistics import median_low

from joinfit.planner.distributed.shipping import Shipping, plan_shipping
from joinfit.planner.emit.elements import select_elements
from joinfit.planner.features.values import Element, Value
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes, summarise_samples
from joinfit.planner.tree.node import Node
from joinfit.sql.quoting import identifier
from joinfit.sql.statement import Row

SAMPLE_PAGES = 256
SAMPLE_ROWS = 3000
_SECOND_ROWS, _WORTH_A_SECOND = 30_000, 500_000  # of a second sample, and of its node
_MEDIAN_VALUES, _MEDIAN_ROWS = 6000, 100  # that are sorted in all, and at least for each number
_RUN = 200  # rows that are taken to share a page, where pages are not known
_LARGE = 50_000
_UNKNOWN_DISTINCT = 200.0


@dataclass
class Profile:
    """Used only to choose among plans, shifts and splits, each of which is sound."""

    rows: float
    unique: bool = False  # on the key that it shares with its parent
    distinct: dict[SqlText, float] = field(default_factory=dict)
    clustered: set[SqlText] = field(default_factory=set)  # a page holds only a value or two
    with_nulls: set[int] = field(default_factory=set)  # slots
    centres: dict[int, float] = field(default_factory=dict)  # by slot
    text_bytes: float | None = None  # in a row, on average
    shipping: Shipping | None = None
    citus: bool = False  # plans its statements
    pruned: list[str] = field(default_factory=list)  # partitions

    def distinct_count(self, *texts: SqlText) -> float:
        return min(self.rows, prod(self.distinct.get(text, _UNKNOWN_DISTINCT) for text in texts))


def profile_nodes(
    root: Node, server: ServerProbes, numbers: bool, also: Sequence[str] = ()
) -> tuple[dict[Node, Profile], list[Row]]:
    """Profile each node, and answer the one-row queries in `also` in the same round trip.

    Without `numbers`, the samples leave them out: only sums need their centres and NULLs.
    """
    profiles, sampled = {}, []
    for node in root.walk():
        profile = profiles[node] = Profile(node.rows, citus=server.citus)
        profile.unique = node is not root and (node.is_summary or node.unique_on(node.key))
        profile.pruned = _pruned(node, server)
        profile.shipping = plan_shipping(node, server)
        if profile.shipping is not None:
            _profile_partitions(node, profile, profile.shipping, server, _numbers(node, numbers))
        elif any(source.partitions for source in node.sources):
            continue  # a sample would gather all its rows
        # A large dimension with a composite key may be worth reducing by a part of that.
        elif not node.once and (not profile.unique or (len(node.key) > 1 and node.rows > _LARGE)):
            sampled.append(node)
    queries = [_query(node, SAMPLE_ROWS, _numbers(node, numbers)) for node in sampled]
    rows = summarise_samples(server, [*queries, *also])
    if tailed := _record(sampled, rows[: len(sampled)], root, profiles, SAMPLE_ROWS, numbers):
        queries = [_query(node, _SECOND_ROWS, _numbers(node, numbers)) for node in tailed]
        _record(tailed, summarise_samples(server, queries), root, profiles, _SECOND_ROWS, numbers)
    return profiles, rows[len(sampled) :]


def _record(
    nodes: list[Node],
    rows: list[Row],
    root: Node,
    profiles: dict[Node, Profile],
    wanted: int,
    numbers: bool,
) -> list[Node]:
    """Record what samples of about `wanted` rows say. Return the nodes that need a larger one."""
    tailed = []
    for node, row in zip(nodes, rows, strict=True):
        size, pages, repeats, centres, nulls, counts, text_bytes = row
        profile, thinning = profiles[node], _thinning(node, wanted)
        profile.text_bytes = text_bytes
        whole = size < 2 * wanted and _percent(node) is None and thinning == 1
        profile.rows = max(size if whole else node.rows, size, 1)
        profile.unique = node is not root and bool(node.key) and not (repeats or node.oversized)
        slots = list(_numbers(node, numbers))
        profile.centres = {s: c for s, c in zip(slots, centres, strict=True) if c is not None}
        profile.with_nulls = {s for s, null in zip(slots, nulls, strict=True) if null}
        for text, (seen, once, twice, sightings) in zip(_grouped(node), counts, strict=True):
            # Chao and Lin's estimator, for a sample that holds this share of a value's pages.
            share = (_percent(node) or 100) / 100 / (1 if sightings < size / 2 else thinning)
            share = min(share, 0.99) if size < 2 * wanted else size / profile.rows / 2
            unseen = 0 if whole else once**2 / (2 * twice + once * share / (1 - share) + 1)
            profile.distinct[text] = max(min(seen + unseen, profile.rows), 1)
            if sightings <= min(1.5 * pages, size / 4):
                profile.clustered.add(text)
            # Were the values equally common, 2 twice² / once sightings would be of values seen
            # more than twice. With far more, the few that repeat hide how many the rare ones are.
            uneven = (sightings - once - 2 * twice - 10) * once > 6 * twice**2
            if uneven and once > 0.7 * size and thinning > 1 and node.rows > _WORTH_A_SECOND:
                tailed.append(node)
    return list(dict.fromkeys(tailed))


def spread_sample(node: Node, items: SqlText, wanted: int = SAMPLE_ROWS) -> str:
    """A query over some of a node's rows from all over its table, or else over all of them."""
    sources, conditions = list(node.sources), []
    if (percent := _percent(node)) is not None:
        sample = SqlText.of(sources[0].text, f"TABLESAMPLE SYSTEM ({percent:.9f}) REPEATABLE (0)")
        sources[0] = replace(sources[0], text=sample)
    if (thinning := _thinning(node, wanted)) > 1:
        conditions.append(SqlText.of(f"hashtid({_ctid(node)}) % {thinning} = 0"))
    return replace(node, sources=sources).select(items, *conditions).sql


def _pruned(node: Node, server: ServerProbes) -> list[str]:
    tables = (r.table for source in node.sources for r in source.relations)
    names = [name for t in tables if t and t.kind == "p" and not t.shards for name in t.partitions]
    scanned = {name for _, name in server.scanned(node.select(SqlText()).sql)} if names else set()
    return [name for name in dict.fromkeys(names) if name not in scanned]


def _profile_partitions(
    node: Node,
    profile: Profile,
    shipping: Shipping,
    server: ServerProbes,
    numbers: Mapping[int, Value],
) -> None:
    """From aggregates alone. A count of distinct values is of the partition that has the most."""
    sent, members = shipping.sent, shipping.partitions.members
    thinning = max(shipping.partitions.rows // (2 * SAMPLE_ROWS * len(members)), 1)
    lot = f"hashtid({shipping.alias}.ctid)"
    conditions = [SqlText.of(f"{lot} % {thinning} = 0")] * (thinning > 1)
    conditions += shipping.those_sent(node.conditions)
    grouped = {v.text: each for v in node.values if (each := shipping.countable(v))}
    grouped = {text: grouped[text] for text in _grouped(node) if text in grouped}
    slots = [slot for slot, value in numbers.items() if value.text in sent]
    items = [SqlText.of("count(*)")]
    for text in grouped.values():
        count = SqlText.of("count(DISTINCT", text, ")")
        items += [count, SqlText.of(count, f"FILTER (WHERE {lot} > 0)")]
    for value in (sent[node.numbers[slot].text] for slot in slots):
        usable = SqlText.of("FILTER (WHERE abs(", value.wrapped(), "::float8) < 1e150)")
        median = SqlText.of(
            "percentile_disc(0.5::float8) WITHIN GROUP (ORDER BY", value, ")", usable
        )
        items += [SqlText.of("count(", value, ")"), median]
    queries = [" UNION ALL ".join(shipping.on_each(SqlText.join(",", items), conditions))]
    key = shipping.those_sent([node.keys[variable].text for variable in node.key])
    if key and len(key) == len(node.key):
        places = ", ".join(str(i + 1) for i in range(len(key)))
        repeated = f"GROUP BY {places} HAVING count(*) > 1 LIMIT 1"
        queries += shipping.on_each(SqlText.join(",", key), conditions, repeated)
    found, *repeats = server.results(queries)

    sizes, *columns = zip(*found, strict=True)
    measures = zip(columns[::2], columns[1::2], strict=True)
    profile.rows = max(sum(sizes) * thinning, 1)
    profile.unique = bool(repeats) and not (any(repeats) or node.oversized)
    for text, pair in zip(grouped, measures, strict=False):
        # Of D values that are equally common, half a sample has h, and the whole has 2h - h²/D.
        # With a long tail, their count grows by one factor each time that the rows double.
        seen, half = max(zip(*pair, strict=True))
        even, skewed = (
            half**2 / max(2 * half - seen, 1),
            seen * (seen / max(half, 1)) ** log2(thinning),
        )
        estimate = sqrt(even * skewed)
        profile.distinct[text] = max(min(max(estimate, seen), seen * thinning), 1)
    for slot, (present, medians) in zip(slots, measures, strict=True):
        if known := [median for median in medians if median is not None]:
            profile.centres[slot] = float(median_low(known))
        if sum(present) < sum(sizes):
            profile.with_nulls.add(slot)


def _numbers(node: Node, wanted: bool) -> dict[int, Value]:
    """Those to measure. A shard would fetch a long array again for each of its elements."""
    own = node.numbers.items() if wanted else ()
    return {slot: value for slot, value in own if not (node.shards and isinstance(value, Element))}


def _ctid(node: Node) -> str | None:
    source = node.sources[0]
    if source.stored and source.shards and node.rows < SAMPLE_ROWS:
        return None  # Citus fails on ctid if the filters leave it no shard
    readable = source.partitions or (source.stored and source.stored.readable)
    return f"{identifier(source.relations[0].alias)}.ctid" if readable else None


def _percent(node: Node) -> float | None:
    table = node.sources[0].stored
    if table is None or table.pages <= SAMPLE_PAGES or node.once:
        return None
    return 100 * SAMPLE_PAGES / table.pages


def _thinning(node: Node, wanted: int) -> int:
    """A few rows from each of many pages say more than all the rows of a few."""
    partitions = node.sources[0].partitions
    rows = partitions.rows if partitions else node.rows * (_percent(node) or 100) / 100
    return max(round(rows / wanted), 1) if _ctid(node) and not node.once else 1


def _grouped(node: Node) -> list[SqlText]:
    values = (*node.keys.values(), *node.categories.values())
    return list(dict.fromkeys(value.text for value in values))


def _query(node: Node, wanted: int, by_slot: Mapping[int, Value]) -> str:
    grouped = {text: f"g{i}" for i, text in enumerate(_grouped(node))}
    numbers = {f"x{slot}": value for slot, value in by_slot.items()}
    items = {name: text for text, name in grouped.items()}
    items |= {name: value.text for name, value in numbers.items()}
    key = ", ".join(grouped[node.keys[variable].text] for variable in node.key) or "()"
    # The median is one of the values, so integers stay integers and their sums stay exact.
    centres = [
        f"percentile_disc(0.5) WITHIN GROUP (ORDER BY {x}) FILTER (WHERE abs({x}::float8) < 1e150)"
        for x in numbers
    ]
    most = max(_MEDIAN_VALUES // max(len(numbers), 1), _MEDIAN_ROWS)
    scattered = f"(SELECT * FROM sample ORDER BY hashint8(place) LIMIT {most}) scattered"
    nulls = [f"count({x}) < count(*)" for x in numbers]
    typical = (
        f"SELECT ARRAY[{', '.join(centres)}]::float8[] AS centres,"
        f" ARRAY[{', '.join(nulls)}]::bool[] AS nulls" + f" FROM {scattered}" * bool(numbers)
    )
    # Neighbouring rows are alike, so a value is counted once for each page that holds it.
    ctid = _ctid(node)
    items["page"] = SqlText.of(f"substr(tidsend({ctid}), 1, 4)" if ctid else "NULL")
    rows = select_elements(items, numbers, lambda listed: spread_sample(node, listed, wanted))
    page = "page" if ctid else f"row_number() OVER () / {_RUN}"
    counts = [
        "(SELECT ARRAY[count(*), count(*) FILTER (WHERE n = 1), count(*) FILTER (WHERE n = 2),"
        " coalesce(sum(n), 0)]"
        f" FROM (SELECT count(*) AS n FROM (SELECT DISTINCT {name}, run FROM sample) seen"
        f" GROUP BY {name}) counted)"
        for name in grouped.values()
    ]
    repeats = (
        f"EXISTS (SELECT FROM sample GROUP BY {key} HAVING count(*) > 1)" if node.key else "true"
    )
    texts = {value.text for value in node.values if value.carrier == "text"}
    sizes = (
        f"coalesce(octet_length({name}::text), 0)" for t, name in grouped.items() if t in texts
    )
    lengths = " + ".join(sizes) or "0"
    return (
        f"WITH sample AS MATERIALIZED (SELECT *, {page} AS run, row_number() OVER () AS place"
        f" FROM ({rows} LIMIT {2 * wanted}) few), typical AS MATERIALIZED ({typical})"
        f" SELECT count(*), count(DISTINCT run), {repeats},"
        " (SELECT centres FROM typical), (SELECT nulls FROM typical),"
        f" ARRAY[{', '.join(counts)}]::int8[], avg({lengths})::float8 FROM sample"
    )
