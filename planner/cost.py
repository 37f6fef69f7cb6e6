"""What a pass costs, in nanoseconds as measured on PostgreSQL 15. Only the ratios matter."""

from math import expm1, log10, prod

from joinfit.planner.projection import Projection
from joinfit.planner.views import Problem, View

MAX_AGGREGATES = 1500  # in one statement; PostgreSQL's rows have at most 1,664 columns
WORK_MEM = 128 << 20

# For each row.
_SCAN = 35
_ARRAY_LOOKUP, _HASH_LOOKUP = 17, 120
_GROUPING, _GROUP_COLUMN = 35, 8
_MISSES, _SPILL = 60, 400  # for each tenfold of a hash table past the cache; past work_mem
_SUM, _PRODUCT = 5, 2
_READ_VALUE, _READ_TEXT, _NUMBERING, _PAIR = 20, 45, 60, 1.5

_GROUP, _RESULT_VALUE, _UPLOADED_VALUE = 600, 80, 35
_STATEMENT = 500_000


def groups_of(view: View, problem: Problem) -> float:
    """The rows that a view is expected to have, in one range."""
    fields, possible = set(view.fields), float(problem.cells)
    for port in sorted(view.keyed, key=lambda port: -len(port.key)):
        if len(port.key) > 1 and port.key <= fields:
            possible *= min(prod(problem.distinct[name] for name in port.key), port.entries)
            fields -= port.key
    possible *= prod(problem.distinct[name] for name in fields)
    for port in problem.ports:
        if port not in view.keyed:
            levels = prod(block.levels or 1 for block in view.classes if block.port is port)
            possible *= min(levels, port.classes) * port.cells
    possible = min(max(possible, 1), 1e18)
    return -possible * expm1(-problem.rows / problem.ranges / possible)


def cost_of(view: View, problem: Problem) -> float:
    aggregates = view.aggregates
    if aggregates > MAX_AGGREGATES or any(block.width is None for block in view.sums):
        return float("inf")
    columns, per_row, uploaded = len(view.fields) + (problem.cells > 1), _SCAN, 0
    for port in problem.ports:
        if port not in view.keyed:
            classed = port.cells > 1 or any(block.port is port for block in view.classes)
            arrays = (
                classed + port.weighted + sum(b.width or 0 for b in view.sums if b.port is port)
            )
            columns += classed
            per_row += _ARRAY_LOOKUP * arrays + (
                _ARRAY_LOOKUP if port.array_cells else _HASH_LOOKUP
            )
            uploaded += port.entries * arrays + (port.array_cells or 3 * port.entries)
    groups = groups_of(view, problem)
    state = groups * (100 + 16 * aggregates)
    misses = (
        _MISSES * max(log10(state / 500_000), 0) + _SPILL * (state > 2 * WORK_MEM) if state else 0
    )
    grouping = _GROUPING + _GROUP_COLUMN * columns + misses if columns else 0
    summing = _SUM * aggregates + _PRODUCT * (aggregates - len(view.sums) if view.products else 0)
    results = groups * (_GROUP + _RESULT_VALUE * (aggregates + columns))
    each_range = _STATEMENT + results + _UPLOADED_VALUE * uploaded
    return problem.rows * (per_row + grouping + summing) + problem.ranges * each_range


def reading_cost(projection: Projection, blocks: int) -> float:
    """Of reading a node's rows and summing them in the client, among so many blocks."""
    fields = projection.fields.values()
    values = sum(_READ_TEXT if field.carrier == "text" else _READ_VALUE for field in fields)
    summing = _PAIR * blocks * (len(projection.node.children) + 1) / 2
    per_row = _SCAN + values + summing + _NUMBERING * (not projection.is_scan)
    return projection.profile.rows * per_row
