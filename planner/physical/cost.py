"""Estimate what it costs to compute a view, or to read a node's rows instead.

Costs are in nanoseconds, as measured on PostgreSQL 15. Only their ratios matter. A view costs

    rows × (scan + lookups + grouping + aggregates)  +  ranges × (statement + messages + groups)

A *view* is one GROUP BY over a node of the join tree, and runs as one statement for each *range* of
the table's pages. A *lookup* finds a row's *entry* in a *message*, which is the sums over a child's
subtree for each join key. `views.py` defines these, and the *blocks* of features that a view sums.
"""

from math import expm1, inf, prod

from joinfit.planner.emit.projection import Projection
from joinfit.planner.physical.views import ChildStats, View, ViewProblem

MAX_AGGREGATES = 1500  # in one statement; PostgreSQL's rows have at most 1,664 columns
WORK_MEM = 128 << 20

# For each row that the server sums.
_SCAN = 35
_ARRAY_LOOKUP, _HASH_LOOKUP = 15, 100
_GROUPING, _GROUP_COLUMN = 35, 6
_SUM, _PRODUCT = 6, 2
_MISSES = 16 / 2**20  # cache misses, for each byte of a table that is read at random
_MOST_LOOKUP_MISSES = 170
_SPILL = 400  # if the groups do not fit in memory

# For each row that the client reads and sums.
_READ_VALUE, _READ_TEXT = 35, 65
_NUMBERING = 60  # of the rows of a node that cannot be cut into blocks by its pages
_PAIR = 3  # for each pair of blocks

# For each row on a shard.
_OBJECT_LOOKUP = 250  # in a JSON object
_SUBSCRIPT, _FETCHED_ELEMENT = 20, 0.5  # each factor of each aggregate fetches its whole array
_AS_TEXT, _INTEGER_AS_TEXT = 400, 80  # for each value that one server sends to another
_PARALLEL_SHARDS = 8  # how many shards are assumed to work at once
_MOST_COPIED_BYTES = 256 << 20  # a shard copies a message for each use of it
_RUINOUS = 1e12  # yet finite, so that the search can tell which views have fewer such costs

# For each statement.
_STATEMENT = 500_000
_GROUP, _RESULT_VALUE, _SENT_VALUE = 600, 80, 40
_FEW_ROWS = 10_000

# Sizes in the server, in bytes.
_VALUE_BYTES, _INDEX_BYTES, _HASH_ENTRY_BYTES = 8, 4, 50
_GROUP_BYTES, _AGGREGATE_BYTES = 100, 16
_HASH_ENTRY_VALUES = 8  # an entry of a hash table costs as much to send and build as these


def expected_groups(view: View, problem: ViewProblem) -> float:
    """Estimate the rows of a view in one range.

    If n rows fall at random into g possible groups, then g (1 - exp(-n / g)) of them are filled.
    """
    fields, possible = set(view.fields), float(problem.fold_count)
    for child in sorted(view.keyed, key=lambda child: -len(child.key)):
        # The parts of a composite key have no more combinations than the child has entries.
        if len(child.key) > 1 and child.key <= fields:
            possible *= min(prod(problem.distinct[name] for name in child.key), child.entries)
            fields -= child.key
    possible *= prod(problem.distinct[name] for name in fields)
    for child in problem.children:
        if child not in view.keyed:
            levels = prod(block.levels or 1 for block in view.classes if block.child is child)
            possible *= min(levels, child.classes) * child.split_masks
    possible = min(max(possible, 1), 1e18)
    return -possible * expm1(-problem.rows / problem.ranges / possible)


def view_cost(view: View, problem: ViewProblem) -> float:
    """Estimate the cost of computing a view and fetching its groups. It is infinite if none can."""
    aggregates = view.aggregates
    if aggregates > MAX_AGGREGATES or any(block.width is None for block in view.sums):
        return inf
    per_row = float(_SCAN)
    group_columns = len(view.fields) + int(problem.fold_count > 1)
    sent_values = sent_integers = 0  # of the messages, whose indexes are the integers
    for child in problem.children:
        if child in view.keyed:
            continue
        by_class = child.split_masks > 1 or any(block.child is child for block in view.classes)
        entry_values = int(by_class) + int(child.weighted) + _summed_columns(view, child)
        per_row += _lookup_cost(child, entry_values, problem)
        if problem.sharded:
            per_row += _repeated_lookup_cost(view, child, by_class)
        index_values = child.index_size or _HASH_ENTRY_VALUES * child.entries
        sent_values += child.entries * entry_values + index_values
        sent_integers += index_values
        group_columns += int(by_class)

    groups = expected_groups(view, problem)
    if group_columns:
        table_bytes = groups * (_GROUP_BYTES + _AGGREGATE_BYTES * aggregates)
        per_row += _GROUPING + _GROUP_COLUMN * group_columns
        if table_bytes > 2 * WORK_MEM:
            per_row += _SPILL
        per_row += min(_cache_misses(table_bytes, view.fields, problem), 200 + 8 * aggregates)
    per_row += _SUM * aggregates
    if view.products:
        per_row += _PRODUCT * (aggregates - len(view.sums))

    results = groups * (_GROUP + _RESULT_VALUE * (aggregates + group_columns))
    # A view with nearly a group for each row is those rows in all but name, so it is penalised.
    results *= 1 + 8 * groups * problem.ranges / max(problem.rows, _FEW_ROWS)
    per_range = _STATEMENT + results + _SENT_VALUE * sent_values
    if problem.sharded:
        if problem.longest_array:
            per_row += 2 * aggregates * (_SUBSCRIPT + _FETCHED_ELEMENT * problem.longest_array)
        per_row /= min(problem.ranges, _PARALLEL_SHARDS)
        floats = sent_values - sent_integers + groups * (aggregates + group_columns)
        per_range += _AS_TEXT * floats + _INTEGER_AS_TEXT * sent_integers
    return problem.rows * per_row + problem.ranges * per_range


def reading_cost(projection: Projection, block_count: int) -> float:
    """Estimate the cost of reading a node's rows, and summing them in the client."""
    fields = projection.fields.values()
    per_row: float = _SCAN + sum(_READ_TEXT if f.carrier == "text" else _READ_VALUE for f in fields)
    per_row += _PAIR * block_count * (len(projection.node.children) + 1) / 2
    if not projection.is_scan:
        per_row += _NUMBERING
    if projection.on_shards:
        per_row += _AS_TEXT * (len(fields) + 2)
    return projection.profile.rows * per_row


def _summed_columns(view: View, child: ChildStats) -> int:
    return sum(block.width or 0 for block in view.sums if block.child is child)


def _lookup_cost(child: ChildStats, entry_values: int, problem: ViewProblem) -> float:
    """Return the cost of finding one row's entry in a message, and of reading its values."""
    if child.index_size:
        finding, overhead = _ARRAY_LOOKUP * (2 if child.page_bits else 1), _INDEX_BYTES
    else:
        finding, overhead = _HASH_LOOKUP * len(child.key), _HASH_ENTRY_BYTES
    message_bytes = child.entries * (_VALUE_BYTES * entry_values + overhead)
    misses = min(_cache_misses(message_bytes, child.key, problem), _MOST_LOOKUP_MISSES)
    return finding + _ARRAY_LOOKUP * entry_values + misses


def _repeated_lookup_cost(view: View, child: ChildStats, by_class: bool) -> float:
    """Return a shard's cost of finding a row's entry again for each factor that reads it."""
    child_columns = _summed_columns(view, child)
    all_columns = sum(block.width or 0 for block in view.sums)
    factors = 2 * (view.aggregates - 1) - all_columns
    uses = 1 + int(by_class) + factors * child_columns / max(all_columns, 1)
    if child.weighted:
        uses += view.aggregates

    message_bytes = child.entries * _VALUE_BYTES * (child_columns + 2)
    if child.index_size is None:
        message_bytes += child.entries * _HASH_ENTRY_BYTES
        finding = _OBJECT_LOOKUP * len(child.key)
    else:
        message_bytes += child.index_size * _INDEX_BYTES
        finding = _ARRAY_LOOKUP * (2 if child.page_bits else 1)
    if child.outer:
        finding *= 2  # once more, to test for a match
    if uses * message_bytes > _MOST_COPIED_BYTES:
        return _RUINOUS
    return uses * (finding + _ARRAY_LOOKUP)


def _cache_misses(table_bytes: float, fields: frozenset[str], problem: ViewProblem) -> float:
    """Return the cost of one access to a table by these fields.

    While a clustered field keeps its value, only a part of the table is in use.
    """
    parts = max((problem.distinct[name] for name in fields & problem.clustered), default=1)
    return _MISSES * table_bytes / parts
