"""How a node is evaluated: the statements that read its rows, or that compute views of them."""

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

# PostgreSQL refuses a product that underflows. No value is closer to this shift than 2^-353,
# and to any value that is not itself tiny the shift makes no difference.
TINY = 2.0**-300

_SHARED_PAGES = 400  # a smaller table is read before another connection has opened
_MAX_BLOCK_PAGES, _PAGE_BYTES = 16_384, 8192
_SLICE_VALUES, _WORTH_SLICING = 1 << 18, 1 << 21
_FEWEST_RANGE_ROWS = 1024
_COMPILED_ROWS = 1_000_000


@dataclass
class NodeScan:
    """One evaluation of a node, as statements over disjoint parts of it."""

    statements: list[Sequence[str]]  # each is one query, or one for each slice of a block
    shown: str  # the same without ranges or packing, for people
    # A statement gives rows of (result, block, count, data). There is a result for each view, and
    # a last one if it chose its own shifts. With no views, the one result is the node's rows.
    packings: list[Packing]
    views: list[ViewSql] = field(default_factory=list)
    parameters: list[Parameter] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    portable: bool = False
    reason: str = ""  # why the rows are read, and not summed by PostgreSQL


def read_rows(projection: Projection, connections: int) -> NodeScan:
    packing = Packing(list(projection.fields.values()))
    block_rows = _block_rows(packing, projection)
    count, slices = _ranges(projection, connections), 1
    text_bytes = _text_bytes(projection)
    # A scan has a statement for each block, unless the block would be little more than its SQL.
    by_range = projection.is_scan and block_rows >= _FEWEST_RANGE_ROWS
    if projection.is_scan:
        # The estimate of rows may be far too low, so the pages are bounded too.
        range_rows = block_rows if by_range else packing.block_rows
        blocks = max(projection.profile.rows / range_rows, projection.pages / _MAX_BLOCK_PAGES)
        block_text = BLOCK_TEXT * projection.block_scale
        blocks = max(blocks, projection.profile.rows * (text_bytes or 0) / block_text)
        count *= max(ceil(blocks / count), 1)
        slices = _slices(projection, count) if by_range else 1
    parts = projection.parts(count * slices)
    long = text_bytes is None or text_bytes * block_rows > BLOCK_TEXT
    packed = [packing.select(rows, None if by_range else block_rows, long) for rows in parts]
    queries = [_numbered(0, sql) for sql in packed]
    settings = {"max_parallel_workers_per_gather": "0"} if len(parts) > 1 else {}
    if not by_range and projection.profile.rows > block_rows / 16:
        settings["work_mem"] = f"{WORK_MEM >> 20}MB"  # or the blocks are sorted on disk
    return NodeScan(
        [queries[i : i + slices] for i in range(0, len(queries), slices)],
        projection.parts(1)[0],
        [packing],
        settings=settings,
        portable=projection.portable and projection.pages >= _SHARED_PAGES,
    )


def compute_views(
    views: Sequence[View],
    projection: Projection,
    shifts: Mapping[int, float],
    connections: int,
    write: type[ViewSql] = ViewSql,
) -> list[NodeScan]:
    """A pass for each view, or one for them all if the node may be evaluated only once."""
    written = {slot: _shift(projection, slot, shifts.get(slot, 0)) for slot in projection.numbers}
    # Rows that must be gathered from shards are gathered once.
    if projection.node.once or (projection.node.shards and not projection.on_shards):
        known = {slot: written[slot] for slot in written if slot in shifts}
        return [_one_statement(views, projection, known, write)]
    passes = []
    for view in views:
        parameters: list[Parameter] = []
        sql = write(view, projection, written, parameters)
        if projection.on_shards:
            passes.append(_on_shards(sql, projection, parameters))
            continue
        parts = projection.parts(_ranges(projection, connections))
        settings = _settings([sql], projection) | {"enable_sort": "off"}
        if len(parts) > 1:
            settings["max_parallel_workers_per_gather"] = "0"
        if projection.profile.rows / len(parts) >= _COMPILED_ROWS:
            settings |= _compiled(projection.profile.rows / len(parts), view.aggregates)
        passes.append(
            NodeScan(
                [[_numbered(0, _packed(sql, rows, projection))] for rows in parts],
                sql.select(projection.parts(1)[0]),
                [sql.packing],
                [sql],
                parameters,
                settings,
                portable=projection.portable and projection.pages >= _SHARED_PAGES,
            )
        )
    return passes


def node_blocks(projection: Projection) -> list[ViewBlock]:
    profile = projection.profile
    blocks = [
        ViewBlock(f"numbers {slots[0]}", width=len(slots), columns=tuple(slots))
        for slots in projection.chunks
    ]
    for name, slots in projection.patterns.items():
        levels = 2 ** len(slots) if slots[0] in profile.with_nulls else 1
        blocks.append(ViewBlock(f"nulls {slots[0]}", levels=levels, field=name))
    for feature, name in projection.categories.items():
        levels = int(profile.distinct_count(projection.texts[name]))
        blocks.append(ViewBlock(f"category {feature}", levels=levels, field=name))
    return blocks


def by_every_key(projection: Projection) -> View:
    """The one view that leaves all joining to the client."""
    blocks = node_blocks(projection)
    fields = [*projection.keys.values(), *(block.field for block in blocks if block.field)]
    return View(()).extended(fields, (), *((block, block) for block in blocks))


def view_problem(
    projection: Projection,
    children: Sequence[ChildStats],
    below: Sequence[ViewBlock],
    connections: int,
) -> ViewProblem:
    profile, blocks = projection.profile, node_blocks(projection)
    distinct = {name: profile.distinct_count(text) for name, text in projection.texts.items()}
    distinct |= {block.field: block.levels or 1 for block in blocks if block.field}
    sharded = projection.on_shards
    ranges = projection.node.shards if sharded else _ranges(projection, connections)
    for name, text in projection.texts.items() if sharded else ():
        if projection.node.is_distributed_by(text):
            distinct[name] = max(distinct[name] / ranges, 1)
    clustered = frozenset(n for n, text in projection.texts.items() if text in profile.clustered)
    cells = projection.node.cells
    blocks += below
    longest = max((v.length for v in projection.node.values if isinstance(v, Element)), default=0)
    return ViewProblem(
        profile.rows, ranges, distinct, clustered, cells, children, blocks, sharded, longest
    )


def _text_bytes(projection: Projection) -> float | None:
    """In a row, if that is known. A table that was not sampled is taken to be all text."""
    profile = projection.profile
    if all(field.carrier != "text" for field in projection.fields.values()):
        return 0
    if profile.text_bytes is None and projection.is_scan:
        return projection.pages * _PAGE_BYTES / max(profile.rows, 1)
    return profile.text_bytes


def _block_rows(packing: Packing, projection: Projection) -> int:
    return ceil(packing.block_rows * projection.block_scale)


def _ranges(projection: Projection, connections: int) -> int:
    return connections if projection.portable and projection.pages >= _SHARED_PAGES else 1


def _slices(projection: Projection, blocks: int) -> int:
    """How many pieces each block is packed in, so that the server's buffers stay small."""
    values = projection.profile.rows * len(projection.fields)
    table = projection.scanned.stored if projection.scanned else None
    if values < _WORTH_SLICING or table is None or table.partitions:  # each would be planned
        return 1
    return max(min(ceil(values / blocks / _SLICE_VALUES), table.longest // blocks), 1)


def _packed(sql: ViewSql, rows: str, projection: Projection) -> str:
    return sql.packing.select(sql.select(rows), _block_rows(sql.packing, projection))


def _numbered(result: int, packed: str) -> str:
    return f"SELECT {result}, * FROM ({packed}) result"


def _shift(projection: Projection, slot: int, shift: float) -> str:
    if abs(shift) < TINY and projection.fields[projection.numbers[slot]].carrier == "float8":
        shift = TINY
    return f"'{float(shift)!r}'::float8"


def _on_shards(sql: ViewSql, projection: Projection, parameters: list[Parameter]) -> NodeScan:
    settings = _settings([sql], projection)
    if (shipping := projection.profile.shipping) is not None:
        select, shown = on_partitions(sql.grouping, projection, shipping)
        settings["cpu_operator_cost"] = "0"  # so that what counts is the rows that are fetched
    else:
        select = shown = on_workers(sql.grouping, projection)
    packed = _numbered(0, sql.packing.select(select, _block_rows(sql.packing, projection)))
    return NodeScan([[packed]], shown, [sql.packing], [sql], parameters, settings)


def _one_statement(
    views: Sequence[View], projection: Projection, known: dict[int, str], write: type[ViewSql]
) -> NodeScan:
    """Every view over one evaluation, whose first usable values serve as the shifts."""
    chosen = {
        f"x{slot}": f"coalesce((SELECT {name}::float8 FROM once WHERE abs({name}::float8)"
        f" BETWEEN 1e-80 AND 1e150 LIMIT 1), {_shift(projection, slot, 0)})"
        for slot, name in projection.numbers.items()
        if slot not in known
    }
    shifts = {slot: f"(SELECT x{slot} FROM shifts)" for slot in projection.numbers} | known
    parameters: list[Parameter] = []
    sqls = [write(view, projection, shifts, parameters) for view in views]
    packing = Packing([Field(name, "float8") for name in chosen])
    results = [_packed(sql, "TABLE once", projection) for sql in sqls] + [
        packing.select("TABLE shifts")
    ]
    head = (
        f"WITH once AS MATERIALIZED ({projection.parts(1)[0]}),\nshifts AS MATERIALIZED"
        f" (SELECT {', '.join(f'{sql} AS {name}' for name, sql in chosen.items()) or 1})\n"
    )
    statement = head + "\nUNION ALL\n".join(_numbered(*each) for each in enumerate(results))
    shown = head + "\n-- and, in the same statement:\n".join(s.select("TABLE once") for s in sqls)
    packings = [*(sql.packing for sql in sqls), packing]
    return NodeScan([[statement]], shown, packings, sqls, parameters, _settings(sqls, projection))


def _settings(sqls: Sequence[ViewSql], projection: Projection) -> dict[str, str]:
    settings = {"work_mem": f"{WORK_MEM >> 20}MB", "hash_mem_multiplier": "2"}
    if projection.profile.citus:
        settings["plan_cache_mode"] = "force_custom_plan"  # it can make no other kind
    elif any(sql.view.keyed != set(sql.view.children) for sql in sqls):
        settings["plan_cache_mode"] = "force_generic_plan"  # else each use of an array is a copy
    if any(sql.joins for sql in sqls):
        # PostgreSQL has no statistics on a message, and a wrong guess here is very costly.
        settings |= {"enable_nestloop": "off", "enable_mergejoin": "off"}
    return settings


def _compiled(rows: float, aggregates: int) -> dict[str, str]:
    optimise = "0" if rows >= 2 * _COMPILED_ROWS and aggregates < 100 else "-1"
    return {
        "jit_above_cost": "0",
        "jit_inline_above_cost": optimise,
        "jit_optimize_above_cost": optimise,
    }
