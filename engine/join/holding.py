"""Reading the nodes that the client holds whole."""

from collections.abc import Mapping
from functools import partial

from joinfit.engine.join.node_rows import Decoder, NodeRows
from joinfit.engine.join.reading import ScanContext, task
from joinfit.errors import LimitError
from joinfit.planner.emit.projection import Projection
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.tree.node import BYTES_PER_VALUE, Node
from joinfit.sql.packing import Values, concatenate

Blocks = list[tuple[dict[str, Values], int]]  # each with its count of rows


def hold(
    passes: Mapping[Projection, NodeScan], decoder: Decoder, setting: ScanContext
) -> dict[Node, NodeRows]:
    """Run the passes side by side."""
    sizes: list[int] = []

    def keep(node: Node, blocks: Blocks, _: int, values: dict[str, Values], count: int) -> None:
        blocks.append((values, count))
        sizes.append(sum(max(count * BYTES_PER_VALUE, v.data.nbytes) for v in values.values()))
        if sum(sizes) > setting.memory_limit:
            raise LimitError(
                f"{node.name} and the other relations below the root do not fit in memory_limit:"
                " raise it, or ANALYZE the tables so that the plan can allow for them"
            )

    # A list for each statement keeps the rows in one order, whichever ends first.
    kept: dict[Projection, list[Blocks]] = {p: [[] for _ in passes[p].statements] for p in passes}
    setting.snapshot.run(
        [
            task(each, sql, partial(keep, projection.node, blocks), decoder.shifts)
            for projection, each in passes.items()
            for sql, blocks in zip(each.statements, kept[projection], strict=True)
        ]
    )

    held = {}
    for projection, each in passes.items():
        packing = each.packings[0]
        blocks = [block for own in kept.pop(projection) for block in own] or [(packing.empty(), 0)]
        size = sum(count for _, count in blocks)
        values = {f.name: concatenate([b.pop(f.name) for b, _ in blocks]) for f in packing.fields}
        if each.views:
            held[projection.node] = decoder.groups(projection, each.views[0], values, size, False)
        else:
            held[projection.node] = decoder.rows(projection, values, size, False)
    return held
