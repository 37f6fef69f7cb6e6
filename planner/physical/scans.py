"""Write the statements that read the rows of a join tree's node, or that compute views of them.

A large table is cut into ranges of pages, so that several connections can share it, and so that
each result is a block of bounded size. Results are packed into a few binary values by the server.

A *view* is one GROUP BY (see `views.py`). A large block of rows is packed in *slices*, one query
for each. A `ViewBlock` is another kind of block: a set of features that a view sums or groups by. A
*shift* is a typical value of a numeric column, which is subtracted to keep the sums accurate.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil

from joinfit.planner.distributed.shard_sql import on_partitions, on_workers
from joinfit.planner.emit.projection import Projection
from joinfit.planner.emit.view_sql import Parameter, ViewSql
from joinfit.planner.features.values import Element
from joinfit.planner.physical.cost import WORK_MEM
from joinfit.planner.physical.views import ChildStats, View, ViewBlock, ViewProblem
from joinfit.sql.packing import BLOCK_TEXT, Field, Packing

# PostgreSQL refuses a product that underflows, so this serves in place of a shift of 0. No other
# value is closer to it than 2^-353, and it makes no difference to a value that is not itself tiny.
TINY = 2.0**-300

_SHARED_PAGES = 400  # a smaller table is read before another connection has opened
_MAX_BLOCK_PAGES = 16_384
_PAGE_BYTES = 8192
_SLICE_VALUES = 1 << 18  # how many values the server packs at once
_WORTH_SLICING = 1 << 21  # values in a node
_FEWEST_RANGE_ROWS = 1024  # a smaller block would be little more than its statement's SQL
_JIT_ROWS = 1_000_000  # in one statement, from which compiling its expressions pays
_MOST_OPTIMISED_AGGREGATES = 100


@dataclass
class NodeScan:
    """One evaluation of a node, as statements over disjoint parts of it.

    Each statement gives rows of (result, block, count, data). There is a result for each view, and
    a last one if the statement chose its own shifts. With no views, the one result is the rows.
    """

    statements: list[Sequence[str]]  # each is one query, or one for each slice of a block
    shown: str  # the same SQL without ranges or packing, for `explain`
    packings: list[Packing]  # of each result
    views: list[ViewSql] = field(default_factory=list)
    parameters: list[Parameter] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    portable: bool = False  # other connections may run its statements
    reason: str = ""  # why the rows are read, and not summed by PostgreSQL


def read_rows(projection: Projection, connections: int) -> NodeScan:
    """Return the scan that sends a node's rows to the client, in blocks."""
    packing = Packing(list(projection.fields.values()))
    rows, block_rows = projection.profile.rows, _block_rows(packing, projection)
    text_bytes = _text_bytes_per_row(projection)
    # A range of pages is one block. Other rows must be numbered, and then grouped into blocks.
    range_is_block = projection.is_scan and block_rows >= _FEWEST_RANGE_ROWS

    ranges, slices = _range_count(projection, connections), 1
    if projection.is_scan:
        needed = max(
            rows / (block_rows if range_is_block else packing.block_rows),
            projection.pages / _MAX_BLOCK_PAGES,  # as the estimate of rows may be far too low
            rows * (text_bytes or 0) / (BLOCK_TEXT * projection.block_scale),
        )
        ranges *= max(ceil(needed / ranges), 1)  # the same number for each connection
    if range_is_block:
        slices = _slice_count(projection, ranges)

    selects = projection.selects(ranges * slices)
    has_long_texts = text_bytes is None or text_bytes * block_rows > BLOCK_TEXT
    queries = [
        _as_result(
            0, packing.select(select, None if range_is_block else block_rows, has_long_texts)
        )
        for select in selects
    ]
    settings = {}
    if len(selects) > 1:
        settings["max_parallel_workers_per_gather"] = "0"
    if not range_is_block and rows > block_rows / 16:
        settings["work_mem"] = f"{WORK_MEM >> 20}MB"  # or the blocks are sorted on disk
    statements: list[Sequence[str]] = [
        queries[i : i + slices] for i in range(0, len(queries), slices)
    ]
    return NodeScan(
        statements,
        projection.select(),
        [packing],
        settings=settings,
        portable=_is_shared(projection),
    )


def compute_views(
    views: Sequence[View],
    projection: Projection,
    shifts: Mapping[int, float],
    connections: int,
    writer: type[ViewSql] = ViewSql,
) -> list[NodeScan]:
    """Return a scan for each view, or one for them all if the node may be evaluated only once.

    Each number has its column's shift subtracted before it is multiplied, to keep sums accurate.
    """
    shift_sql = {c: _shift_sql(projection, c, shifts.get(c, 0)) for c in projection.numbers}
    is_gathered = projection.node.shards and not projection.on_shards
    if projection.node.once or is_gathered:
        known = {column: sql for column, sql in shift_sql.items() if column in shifts}
        return [_in_one_statement(views, projection, known, writer)]
    scans = []
    for view in views:
        parameters: list[Parameter] = []
        sql = writer(view, projection, shift_sql, parameters)
        if projection.on_shards:
            scans.append(_on_shards(sql, projection, parameters))
        else:
            scans.append(_in_ranges(sql, projection, parameters, connections))
    return scans


def node_blocks(projection: Projection) -> list[ViewBlock]:
    """List a node's blocks of features: its numbers, their patterns of NULLs, its categories."""
    profile = projection.profile
    blocks = [
        ViewBlock(f"numbers {columns[0]}", width=len(columns), columns=tuple(columns))
        for columns in projection.number_blocks
    ]
    for name, columns in projection.patterns.items():
        levels = 2 ** len(columns) if columns[0] in profile.with_nulls else 1
        blocks.append(ViewBlock(f"nulls {columns[0]}", levels=levels, field=name))
    for category, name in projection.categories.items():
        levels = int(profile.distinct_count(projection.texts[name]))
        blocks.append(ViewBlock(f"category {category}", levels=levels, field=name))
    return blocks


def view_problem(
    projection: Projection,
    children: Sequence[ChildStats],
    child_blocks: Sequence[ViewBlock],
    connections: int,
) -> ViewProblem:
    """Gather what the cost model needs to know of a node and of its children's messages."""
    node, profile, blocks = projection.node, projection.profile, node_blocks(projection)
    distinct = {name: profile.distinct_count(text) for name, text in projection.texts.items()}
    distinct |= {block.field: block.levels or 1 for block in blocks if block.field}
    ranges = _range_count(projection, connections)
    if projection.on_shards:
        ranges = node.shards
        for name, text in projection.texts.items():
            if node.is_distributed_by(text):
                distinct[name] = max(distinct[name] / ranges, 1)
    return ViewProblem(
        rows=profile.rows,
        ranges=ranges,
        distinct=distinct,
        clustered=frozenset(n for n, text in projection.texts.items() if text in profile.clustered),
        fold_count=node.fold_count,
        children=children,
        blocks=[*blocks, *child_blocks],
        sharded=projection.on_shards,
        longest_array=max((v.length for v in node.values if isinstance(v, Element)), default=0),
    )


def _in_ranges(
    sql: ViewSql, projection: Projection, parameters: list[Parameter], connections: int
) -> NodeScan:
    """Compute a view over a range of pages on each connection. The client adds up the groups."""
    selects = projection.selects(_range_count(projection, connections))
    settings = _view_settings([sql], projection) | {"enable_sort": "off"}
    if len(selects) > 1:
        settings["max_parallel_workers_per_gather"] = "0"
    settings |= _jit_settings(projection.profile.rows / len(selects), sql.view.aggregates)
    return NodeScan(
        [[_as_result(0, _packed(sql, sql.select(rows), projection))] for rows in selects],
        sql.select(projection.select()),
        [sql.packing],
        [sql],
        parameters,
        settings,
        portable=_is_shared(projection),
    )


def _on_shards(sql: ViewSql, projection: Projection, parameters: list[Parameter]) -> NodeScan:
    """Have postgres_fdw's partitions, or Citus's workers, compute a view."""
    settings, shipping = _view_settings([sql], projection), projection.profile.shipping
    if shipping is not None:
        select, shown = on_partitions(sql.parts, projection, shipping)
        settings["cpu_operator_cost"] = "0"  # so that what counts is the rows that are fetched
    else:
        select = shown = on_workers(sql.parts, projection)
    statement = _as_result(0, _packed(sql, select, projection))
    return NodeScan([[statement]], shown, [sql.packing], [sql], parameters, settings)


def _in_one_statement(
    views: Sequence[View], projection: Projection, shifts: dict[int, str], writer: type[ViewSql]
) -> NodeScan:
    """Compute every view over one evaluation of a node.

    Such a node has not been sampled. So a column that has no shift yet takes its first usable
    value for one, and the statement returns those as its last result.
    """
    chosen = {
        f"x{column}": f"coalesce((SELECT {name}::float8 FROM once WHERE abs({name}::float8)"
        f" BETWEEN 1e-80 AND 1e150 LIMIT 1), {_shift_sql(projection, column, 0)})"
        for column, name in projection.numbers.items()
        if column not in shifts
    }
    shifts = {column: f"(SELECT x{column} FROM shifts)" for column in projection.numbers} | shifts
    parameters: list[Parameter] = []
    sqls = [writer(view, projection, shifts, parameters) for view in views]
    selects = [sql.select("TABLE once") for sql in sqls]
    shift_packing = Packing([Field(name, "float8") for name in chosen])
    results = [_packed(sql, select, projection) for sql, select in zip(sqls, selects, strict=True)]
    results.append(shift_packing.select("TABLE shifts"))

    shift_items = ", ".join(f"{sql} AS {name}" for name, sql in chosen.items()) or "1"
    head = (
        f"WITH once AS MATERIALIZED ({projection.select()}),\n"
        f"shifts AS MATERIALIZED (SELECT {shift_items})\n"
    )
    statement = head + "\nUNION ALL\n".join(_as_result(i, sql) for i, sql in enumerate(results))
    shown = head + "\n-- and, in the same statement:\n".join(selects)
    packings = [*(sql.packing for sql in sqls), shift_packing]
    return NodeScan(
        [[statement]], shown, packings, sqls, parameters, _view_settings(sqls, projection)
    )


def _text_bytes_per_row(projection: Projection) -> float | None:
    """Estimate the text in a row, if that can be done. A table with no sample may be all text."""
    profile = projection.profile
    if all(field.carrier != "text" for field in projection.fields.values()):
        return 0
    if profile.text_bytes is None and projection.is_scan:
        return projection.pages * _PAGE_BYTES / max(profile.rows, 1)
    return profile.text_bytes


def _block_rows(packing: Packing, projection: Projection) -> int:
    return ceil(packing.block_rows * projection.block_scale)


def _is_shared(projection: Projection) -> bool:
    """Say whether several connections can read a node, and it is large enough for that to pay."""
    return projection.portable and projection.pages >= _SHARED_PAGES


def _range_count(projection: Projection, connections: int) -> int:
    return connections if _is_shared(projection) else 1


def _slice_count(projection: Projection, blocks: int) -> int:
    """Choose how many pieces each block is packed in, so that the server's buffers stay small."""
    values = projection.profile.rows * len(projection.fields)
    table = projection.scanned.stored if projection.scanned else None
    if values < _WORTH_SLICING or table is None:
        return 1
    if table.partitions:
        return 1  # every slice's statement would be planned for every partition
    return max(min(ceil(values / blocks / _SLICE_VALUES), table.longest // blocks), 1)


def _packed(sql: ViewSql, select: str, projection: Projection) -> str:
    return sql.packing.select(select, _block_rows(sql.packing, projection))


def _as_result(number: int, packed: str) -> str:
    return f"SELECT {number}, * FROM ({packed}) result"


def _shift_sql(projection: Projection, column: int, shift: float) -> str:
    if abs(shift) < TINY and projection.fields[projection.numbers[column]].carrier == "float8":
        shift = TINY
    return f"'{float(shift)!r}'::float8"


def _view_settings(sqls: Sequence[ViewSql], projection: Projection) -> dict[str, str]:
    settings = {"work_mem": f"{WORK_MEM >> 20}MB", "hash_mem_multiplier": "2"}
    if projection.profile.citus:
        settings["plan_cache_mode"] = "force_custom_plan"  # Citus can make no other kind
    elif any(sql.view.keyed != set(sql.view.children) for sql in sqls):
        settings["plan_cache_mode"] = "force_generic_plan"  # else each use of an array is a copy
    if any(sql.joins for sql in sqls):
        # PostgreSQL has no statistics on a message, and a wrong guess here is very costly.
        settings |= {"enable_nestloop": "off", "enable_mergejoin": "off"}
    return settings


def _jit_settings(rows: float, aggregates: int) -> dict[str, str]:
    """Have PostgreSQL compile a long statement, and optimise one that is longer but not wide."""
    if rows < _JIT_ROWS:
        return {}
    should_optimise = rows >= 2 * _JIT_ROWS and aggregates < _MOST_OPTIMISED_AGGREGATES
    threshold = "0" if should_optimise else "-1"
    return {
        "jit_above_cost": "0",
        "jit_inline_above_cost": threshold,
        "jit_optimize_above_cost": threshold,
    }
