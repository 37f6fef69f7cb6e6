"""Running a pass, and handing on its blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from joinfit.engine.evaluator.levels import Levels
from joinfit.planner.features import Features
from joinfit.planner.passes import Pass
from joinfit.sql.crew import Task
from joinfit.sql.packing import Values
from joinfit.sql.snapshot import Snapshot
from joinfit.sql.statement import Binary, Row, Statement

# Takes the number of a view, the fields of a block, and its count of rows.
Use = Callable[[int, dict[str, Values], int], None]


@dataclass(frozen=True)
class Setting:
    """What the trees of one query share."""

    snapshot: Snapshot
    features: Features
    levels: Sequence[Levels]
    execution: str
    memory_limit: int


def task(
    each: Pass,
    sql: str,
    use: Use,
    shifts: dict[int, float],
    arrays: Sequence[Binary] = (),
    advance: Callable[[], None] = lambda: None,
) -> Task:
    """One of a pass's statements. Any shifts that it chooses go into `shifts`."""

    def consume(row: Row) -> None:
        result, block, count, data = row
        values = each.packings[result].unpack(data)
        if each.views and result == len(each.views):
            shifts.update({int(name[1:]): float(value.data[0]) for name, value in values.items()})
        elif count:
            use(result, values, count)
        if result == block == 0:
            advance()

    return Statement(sql, arrays, each.settings, each.portable), consume
