"""Run the statements of a node scan, and unpack the blocks that PostgreSQL sends back.

A *node scan* is the SQL that reads one relation of a join tree. It returns the relation's rows, or
else *views*, which are GROUP BY aggregates of them. A *block* is a batch of those results, packed
into one row of the statement.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.node_rows import Decoder, NodeRows
from joinfit.errors import LimitError
from joinfit.planner.emit.projection import Projection
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.tree.node import BYTES_PER_VALUE, Node
from joinfit.sql.packing import Values, concatenate, end_to_end
from joinfit.sql.parallel import ReadTask
from joinfit.sql.statement import BinaryStatement, BinaryValue, Row


class FetchedBlock(NamedTuple):
    """One block of a node scan's results, as an array for each field."""

    view: int  # its index among the node scan's views; 0 for a node scan that reads rows
    fields: dict[str, Values]
    size: int  # rows


def read_task(
    node_scan: NodeScan,
    queries: Sequence[str],
    on_block: Callable[[FetchedBlock], None],
    shifts: dict[int, float],
    parameters: Sequence[BinaryValue] = (),
    advance: Callable[[], None] = lambda: None,
) -> ReadTask:
    """Return a task that runs one of a node scan's statements, and calls `on_block` for each block.

    A statement with several `queries` returns one block, in a slice from each query. If the SQL
    chooses shifts of its own, they are written into `shifts`.
    """
    sql, *more_slices = queries
    slices: list[Row] = []

    def consume(row: Row) -> None:
        result, block_number, size, data = row
        if more_slices:
            slices.append(row)
            if len(slices) < len(queries):
                return
            _, _, sizes, packed = zip(*slices, strict=True)
            size, data = sum(sizes), end_to_end(list(packed))
            slices.clear()
        fields = node_scan.packings[result].unpack(data)
        if node_scan.views and result == len(node_scan.views):
            # The result after the views holds the shifts. A field's name is a letter and a column.
            shifts.update({int(name[1:]): float(value.data[0]) for name, value in fields.items()})
        elif size:
            on_block(FetchedBlock(result, fields, size))
        if result == 0 and block_number == 0:
            advance()

    statement = BinaryStatement(
        sql, parameters, node_scan.settings, node_scan.portable, more_slices
    )
    return statement, consume


def fetch_whole(
    node_scans: Mapping[Projection, NodeScan], decoder: Decoder, context: ScanContext
) -> dict[Node, NodeRows]:
    """Run some node scans in parallel, and return all the rows of each one's node."""
    block_bytes: list[int] = []

    def keep(node: Node, blocks: list[FetchedBlock], block: FetchedBlock) -> None:
        blocks.append(block)
        decoded = block.size * BYTES_PER_VALUE
        block_bytes.append(sum(max(decoded, field.data.nbytes) for field in block.fields.values()))
        if sum(block_bytes) > context.memory_limit:
            raise LimitError(
                f"{node.name} and the other relations below the root do not fit in memory_limit:"
                " raise it, or ANALYZE the tables so that the plan can allow for them"
            )

    # A list for each statement keeps the rows in one order, whichever statement ends first.
    received: dict[Projection, list[list[FetchedBlock]]] = {}
    tasks = []
    for projection, node_scan in node_scans.items():
        received[projection] = [[] for _ in node_scan.statements]
        for queries, blocks in zip(node_scan.statements, received[projection], strict=True):
            on_block = partial(keep, projection.node, blocks)
            tasks.append(read_task(node_scan, queries, on_block, decoder.shifts))
    context.snapshot.run(tasks)

    rows = {}
    for projection, node_scan in node_scans.items():
        fields, size = _concatenate(node_scan, received[projection])
        if node_scan.views:
            view = node_scan.views[0]
            rows[projection.node] = decoder.groups(projection, view, fields, size, root=False)
        else:
            rows[projection.node] = decoder.rows(projection, fields, size, root=False)
    return rows


def _concatenate(
    node_scan: NodeScan, by_statement: list[list[FetchedBlock]]
) -> tuple[dict[str, Values], int]:
    """Join a node scan's blocks into one, and free each field of theirs as soon as it is copied."""
    packing = node_scan.packings[0]
    blocks = [block for blocks in by_statement for block in blocks]
    if not blocks:
        blocks = [FetchedBlock(0, packing.empty(), 0)]
    fields = {
        field.name: concatenate([block.fields.pop(field.name) for block in blocks])
        for field in packing.fields
    }
    return fields, sum(block.size for block in blocks)
