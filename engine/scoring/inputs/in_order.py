"""Working on a query's rows in their own order, a block at a time, while the server reads on."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count
from math import ceil
from typing import Any, TypeVar

from joinfit.cores import available_cores
from joinfit.planner.bind.resolve import resolve
from joinfit.planner.emit.projection import page_ranges
from joinfit.planner.features.values import result_columns
from joinfit.planner.parse.ordering import keeping_order
from joinfit.planner.parse.text import SqlText, Stability, Unsupported
from joinfit.sql import copying, shards
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column, describe_and_plan
from joinfit.sql.packing import Field, Packing, Values
from joinfit.sql.quoting import identifier
from joinfit.sql.snapshot import Snapshot
from joinfit.sql.statement import BinaryStatement, Row

T = TypeVar("T")

_WORTH_CUTTING = 3000  # in the planner's units: a scan of some 20 MB
_MOST_PAGES, _MOST_VALUES = 512, 1 << 23  # in a range
_PAGE_ROWS = 291  # at most
_SLICES = 4  # ranges that a connection takes at a time


class InOrder:
    """A large scan of one table is cut into ranges of pages, which connections pack side by side.

    Any other query has an order only as a whole, and comes by COPY.
    """

    def __init__(self, snapshot: Snapshot, query: str, may_cut: bool) -> None:
        self._snapshot, self._query = snapshot, query
        self.columns, plan = describe_and_plan(snapshot, query)
        self.expected_rows: float = plan["Plan Rows"]
        self._cut = may_cut and _is_long_scan(plan)

    def map(
        self,
        fields: Sequence[Field],
        select: Callable[[str], str],
        work: Callable[[int, dict[str, Values]], T],
    ) -> list[T]:
        """`work` of each block, on other threads. `select` gives the fields of a sub-select."""
        threads, packing = available_cores(), Packing(fields)
        room, results = threading.Semaphore(2 * threads), dict[int, Future[T]]()
        failures: list[BaseException] = []

        def run(unpack: Callable[[], dict[str, Values]], rows: int) -> T:
            try:
                return work(rows, unpack())
            except BaseException as failure:
                failures.append(failure)
                raise
            finally:
                room.release()

        def submit(number: int, unpack: Callable[[], dict[str, Values]], rows: int) -> None:
            room.acquire()
            results[number] = pool.submit(run, unpack, rows)
            if failures:
                raise failures[0]

        def packed(numbers: Iterator[int], row: Row) -> None:
            _, rows, data = row
            if rows:
                submit(next(numbers), partial(packing.unpack, data), rows)

        with ThreadPoolExecutor(threads, "joinfit-score") as pool:
            if parts := self._cut and _parts(self._snapshot, self._query, self.columns, fields):
                before, after = packing.select(select("\0")).split("\0")  # it is slow to write
                packs = [f"{before}({part}){after}" for part in parts]
                self._snapshot.run(
                    [
                        (_statement(packs[first : first + _SLICES]), partial(packed, count(first)))
                        for first in range(0, len(packs), _SLICES)
                    ]
                )
            else:
                # The fence keeps our cost from making the plan parallel, which would mix the rows.
                whole = select(f"(SELECT * FROM (\n{keeping_order(self._query)}\n) q OFFSET 0)")
                with closing(copying.copied(self._snapshot.connection, whole)) as blocks:
                    for number, (rows, data) in enumerate(blocks):
                        submit(number, partial(copying.unpack, fields, rows, data), rows)
        return [results[number].result() for number in sorted(results)]


def _statement(slices: list[str]) -> BinaryStatement:
    serial = {"max_parallel_workers_per_gather": "0"}
    return BinaryStatement(slices[0], settings=serial, portable=True, slices=slices[1:])


def _is_long_scan(plan: dict[str, Any]) -> bool:
    kinds = [step["Node Type"] for step in shards.steps(plan)]
    return kinds in (["Seq Scan"], ["Gather", "Seq Scan"]) and plan["Total Cost"] > _WORTH_CUTTING


def _parts(
    snapshot: Snapshot, sql: str, columns: Sequence[Column], fields: Sequence[Field]
) -> list[str]:
    """Queries whose rows, end to end, are the scan's. There are none if it cannot be cut."""
    catalog = Catalog(snapshot)
    try:
        query, *others = resolve(sql, len(columns), catalog)
    except Unsupported:
        return []
    table = query.sources[0].stored
    if others or query.indivisible or len(query.sources) > 1 or not (table and table.readable):
        return []
    if not (fields and table.longest) or any(t.stability > Stability.PORTABLE for t in query.texts):
        return []
    if [c.type_oid for c in result_columns(query, catalog)] != [c.type_oid for c in columns]:
        return []
    pages = min(_MOST_PAGES, _MOST_VALUES / (_PAGE_ROWS * len(fields)))
    ranges = page_ranges(
        query.sources[0].relations[0].alias, table.longest, ceil(table.longest / pages)
    )
    named = zip(query.outputs, columns, strict=True)
    items = [SqlText.of(text, "AS", identifier(column.name)) for text, column in named]
    return [replace(query, filters=[*query.filters, each]).select(items).sql for each in ranges]
