"""What a pass costs, in nanoseconds as measured on PostgreSQL 15. Only the ratios matter."""

from math import expm1, prod

from joinfit.planner.emit.projection import Projection
from joinfit.planner.physical.views import ChildStats, View, ViewProblem

MAX_AGGREGATES = 1500  # in one statement; PostgreSQL's rows have at most 1,664 columns
WORK_MEM = 128 << 20

# For each row.
_SCAN = 35
_ARRAY_LOOKUP, _HASH_LOOKUP = 15, 100
_GROUPING, _GROUP_COLUMN = 35, 6
_SUM, _PRODUCT = 6, 2
_MISSES = 16 / 2**20  # for each byte of a table that is read at random, up to a limit
_SPILL = 400
_READ_VALUE, _READ_TEXT, _NUMBERING, _PAIR = 35, 65, 60, 3

# On shards.
_OBJECT_LOOKUP = 250
_SUBSCRIPT, _FETCHED_ELEMENT = 20, 0.5  # each factor of each aggregate fetches its whole array
_SIDE_BY_SIDE = 8  # so many are taken to work at once
_AS_TEXT = 400  # for each value that one server sends to another
_COPIED_BYTES = 256 << 20  # a shard copies a message for each use of it, and may hold so many
_RUINOUS = 1e12  # yet finite, so that the search can tell which views have fewer such

_GROUP, _RESULT_VALUE, _UPLOADED_VALUE = 600, 80, 40
_STATEMENT = 500_000
_FEW_ROWS = 10_000


def expected_groups(view: View, problem: ViewProblem) -> float:
    """The rows that a view is expected to have, in one range."""
    fields, possible = set(view.fields), float(problem.cells)
    for child in sorted(view.keyed, key=lambda child: -len(child.key)):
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
    aggregates = view.aggregates
    if aggregates > MAX_AGGREGATES or any(block.width is None for block in view.sums):
        return float("inf")
    indexed = 0  # of the uploaded values: the integers, which are quick to write and to read
    columns, per_row, uploaded = len(view.fields) + (problem.cells > 1), float(_SCAN), 0
    for child in problem.children:
        if child not in view.keyed:
            classed = child.split_masks > 1 or any(block.child is child for block in view.classes)
            values = (
                classed + child.weighted + sum(b.width or 0 for b in view.sums if b.child is child)
            )
            finding = _ARRAY_LOOKUP * (1 + bool(child.page_bits))
            finding = finding if child.array_cells else _HASH_LOOKUP * len(child.key)
            size = child.entries * (8 * values + (4 if child.array_cells else 50))
            per_row += finding + _ARRAY_LOOKUP * values + _misses(size, child.key, problem, 170)
            uploaded += child.entries * values + (child.array_cells or 8 * child.entries)
            if problem.sharded:
                indexed += child.array_cells or 8 * child.entries
                per_row += _repeated_lookups(view, child, classed)
            columns += classed
    groups = expected_groups(view, problem)
    if columns:
        state = groups * (100 + 16 * aggregates)
        per_row += _GROUPING + _GROUP_COLUMN * columns + _SPILL * (state > 2 * WORK_MEM)
        per_row += _misses(state, view.fields, problem, 200 + 8 * aggregates)
    per_row += _SUM * aggregates + _PRODUCT * (aggregates - len(view.sums)) * bool(view.products)
    if problem.sharded and problem.longest_array:
        per_row += 2 * aggregates * (_SUBSCRIPT + _FETCHED_ELEMENT * problem.longest_array)
    results = groups * (_GROUP + _RESULT_VALUE * (aggregates + columns))
    # A view with nearly a group for each row is those rows in all but name.
    results *= 1 + 8 * groups * problem.ranges / max(problem.rows, _FEW_ROWS)
    each_range = _STATEMENT + results + _UPLOADED_VALUE * uploaded
    if problem.sharded:
        per_row /= min(problem.ranges, _SIDE_BY_SIDE)
        each_range += _AS_TEXT * (uploaded - 0.8 * indexed + groups * (aggregates + columns))
    return problem.rows * per_row + problem.ranges * each_range


def _repeated_lookups(view: View, child: ChildStats, classed: bool) -> float:
    """Of finding a row's entry again for each factor of each aggregate that reads it."""
    own = sum(block.width or 0 for block in view.sums if block.child is child)
    widths = sum(block.width or 0 for block in view.sums)
    factors = 2 * (view.aggregates - 1) - widths
    uses = 1 + classed + child.weighted * view.aggregates + factors * own / max(widths, 1)
    size = child.entries * (8 * (own + 2) + 50 * (child.box is None)) + 4 * (child.array_cells or 0)
    if uses * size > _COPIED_BYTES:
        return _RUINOUS
    finding = _OBJECT_LOOKUP * len(child.key) if child.box is None else _ARRAY_LOOKUP
    return uses * (finding * (1 + child.outer) * (1 + bool(child.page_bits)) + _ARRAY_LOOKUP)


def _misses(size: float, fields: frozenset[str], problem: ViewProblem, most: float) -> float:
    """Of reading a table of `size` bytes by these fields. A clustered one keeps to a part of it."""
    parts = max((problem.distinct[name] for name in fields & problem.clustered), default=1)
    return min(_MISSES * size / parts, most)


def reading_cost(projection: Projection, blocks: int) -> float:
    """Of reading a node's rows and summing them in the client, among so many blocks."""
    fields = projection.fields.values()
    values = sum(_READ_TEXT if field.carrier == "text" else _READ_VALUE for field in fields)
    summing = _PAIR * blocks * (len(projection.node.children) + 1) / 2
    per_row = _SCAN + values + summing + _NUMBERING * (not projection.is_scan)
    if projection.on_shards:
        per_row += _AS_TEXT * (len(fields) + 2)
    return projection.profile.rows * per_row
