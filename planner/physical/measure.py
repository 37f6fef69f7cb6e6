"""Profile the nodes of a join tree from small samples, so that no statistics are needed.

A node's *numbers* are its numeric features, and its *levels* are the values of its categories. A
*dimension* is a node that has one row for each value of the key that joins it to its parent.
"""

from collections.abc import Sequence

from joinfit.planner.distributed.shipping import plan_shipping
from joinfit.planner.features.values import Element, Value
from joinfit.planner.parse.text import SqlText
from joinfit.planner.physical import sampling
from joinfit.planner.physical.measure_partitions import profile_partitions
from joinfit.planner.physical.profile import Profile
from joinfit.planner.physical.sampling import SampleSummary
from joinfit.planner.probes import ServerProbes, summarise_samples
from joinfit.planner.tree.node import Node
from joinfit.sql.statement import Row

_SECOND_SAMPLE_ROWS = 30_000
_WORTH_A_SECOND_SAMPLE = 500_000  # rows of a node
_LARGE_DIMENSION = 50_000  # rows


def profile_nodes(
    root: Node, server: ServerProbes, for_sums: bool, other_queries: Sequence[str] = ()
) -> tuple[dict[Node, Profile], list[Row]]:
    """Profile each node, and answer some other one-row queries in the same round trip.

    The numbers are sampled only if `for_sums` is set, as only sums need their medians and NULLs.
    A node is sampled again, more widely, if a long tail hides how many levels it has.
    """
    numbers = {node: _measured_numbers(node) if for_sums else {} for node in root.walk()}
    profiles, sampled = {}, []
    for node in root.walk():
        profile = profiles[node] = Profile(node.rows, citus=server.citus)
        profile.unique = node is not root and (node.is_summary or node.unique_on(node.key))
        profile.pruned = _pruned_partitions(node, server)
        profile.shipping = plan_shipping(node, server)
        if profile.shipping is not None:
            profile_partitions(node, profile, profile.shipping, server, numbers[node])
        elif _needs_sample(node, profile):
            sampled.append(node)

    wanted = sampling.SAMPLE_ROWS
    queries = [sampling.summary_query(node, wanted, numbers[node]) for node in sampled]
    answers = summarise_samples(server, [*queries, *other_queries])
    long_tailed = []
    for node, row in zip(sampled, answers, strict=False):
        summary = SampleSummary(*row)
        _record(node, profiles[node], summary, wanted, list(numbers[node]))
        if _has_long_tail(node, summary, wanted):
            long_tailed.append(node)

    if long_tailed:
        wanted = _SECOND_SAMPLE_ROWS
        queries = [sampling.summary_query(node, wanted, numbers[node]) for node in long_tailed]
        for node, row in zip(long_tailed, summarise_samples(server, queries), strict=True):
            _record(node, profiles[node], SampleSummary(*row), wanted, list(numbers[node]))
    return profiles, answers[len(sampled) :]


def _needs_sample(node: Node, profile: Profile) -> bool:
    if node.once or any(source.partitions for source in node.sources):
        return False  # a sample would evaluate all of it, or gather all its rows
    # A dimension is read whole anyway, but a large one may be worth reducing by a part of its key.
    return not profile.unique or (len(node.key) > 1 and node.rows > _LARGE_DIMENSION)


def _measured_numbers(node: Node) -> dict[int, Value]:
    """Leave out the elements of a long array on shards, which would fetch it again for each."""
    return {
        column: value
        for column, value in node.numbers.items()
        if not (node.shards and isinstance(value, Element))
    }


def _record(
    node: Node, profile: Profile, sample: SampleSummary, wanted: int, columns: list[int]
) -> None:
    """Fill in a profile from a sample of about `wanted` rows, which measured these columns."""
    percent, stride = sampling.page_percent(node), sampling.row_stride(node, wanted)
    hit_limit = sample.rows >= 2 * wanted
    is_whole = not hit_limit and percent is None and stride == 1
    profile.rows = max(sample.rows if is_whole else node.rows, sample.rows, 1)
    profile.unique = bool(node.key) and not (sample.key_repeats or node.oversized)
    profile.text_bytes = sample.text_bytes
    medians = zip(columns, sample.medians, strict=True)
    profile.centres = {column: median for column, median in medians if median is not None}
    nulls = zip(columns, sample.has_nulls, strict=True)
    profile.with_nulls = {column for column, has_null in nulls if has_null}

    for text, frequencies in zip(sampling.grouped_values(node), sample.frequencies, strict=True):
        seen, once, twice, sightings = frequencies
        # This is the chance that the sample sees a value on any one page that holds it.
        chance = (percent or 100) / 100
        if sightings >= sample.rows / 2:
            chance /= stride  # a page has few rows of the value, and the stride may skip them
        chance = sample.rows / profile.rows / 2 if hit_limit else min(chance, 0.99)
        # Chao and Lin's estimator of the unseen values, for sampling without replacement.
        unseen = 0 if is_whole else once**2 / (2 * twice + once * chance / (1 - chance) + 1)
        profile.distinct[text] = max(min(seen + unseen, profile.rows), 1)
        if sightings <= min(1.5 * sample.pages, sample.rows / 4):
            profile.clustered.add(text)


def _has_long_tail(node: Node, sample: SampleSummary, wanted: int) -> bool:
    """Say whether a few common values hide how many the rare ones are, in a node worth the cost.

    Were all values equally common, about 2 twice² / once sightings would be of values that are seen
    more than twice. The test is for three times that, in a sample that is mostly single sightings.
    """
    if node.rows <= _WORTH_A_SECOND_SAMPLE or sampling.row_stride(node, wanted) == 1:
        return False
    for _, once, twice, sightings in sample.frequencies:
        of_common_values = sightings - once - 2 * twice
        if (of_common_values - 10) * once > 6 * twice**2 and once > 0.7 * sample.rows:
            return True
    return False


def _pruned_partitions(node: Node, server: ServerProbes) -> list[str]:
    """List the partitions of a node's tables that its filters rule out."""
    tables = (relation.table for source in node.sources for relation in source.relations)
    partitioned = [table for table in tables if table and table.kind == "p" and not table.shards]
    names = dict.fromkeys(name for table in partitioned for name in table.partitions)
    if not names:
        return []
    scanned = {name for _, name in server.scanned(node.select(SqlText()).sql)}
    return [name for name in names if name not in scanned]
