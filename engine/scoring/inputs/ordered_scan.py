"""Read a query's rows in their own order, and work on each block while the server reads on.

A large scan of one table is cut into ranges of pages, which several connections read side by side.
Any other query has an order only as a whole, so it comes through one COPY.
"""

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
from joinfit.planner.features.types import result_columns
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
_Unpack = Callable[[], dict[str, Values]]  # returns a block's fields by name
_Submit = Callable[[int, _Unpack, int], None]  # takes a block's number, its fields and its rows

_MIN_COST_TO_CUT = 3000  # in the planner's units: a scan of some 20 MB
_MAX_RANGE_PAGES, _MAX_RANGE_VALUES = 512, 1 << 23
_MAX_PAGE_ROWS = 291
_RANGES_PER_STATEMENT = 4


class OrderedScan:
    """A query whose rows are read in blocks. Only with `may_cut` are ranges of pages used."""

    def __init__(self, snapshot: Snapshot, query: str, may_cut: bool) -> None:
        self._snapshot, self._query = snapshot, query
        self.columns, plan = describe_and_plan(snapshot, query)
        self.expected_rows: float = plan["Plan Rows"]
        self._may_cut = may_cut and _is_long_scan(plan)

    def map(
        self,
        fields: Sequence[Field],
        select: Callable[[str], str],
        work: Callable[[int, dict[str, Values]], T],
    ) -> list[T]:
        """Call `work` on each block, on other threads, and return the results in the rows' order.

        `select` takes a sub-select of some of the rows, and returns a SELECT of the `fields` from
        it. `work` takes a block's number of rows, and its fields by name.
        """
        threads = available_cores()
        backlog = threading.Semaphore(2 * threads)  # bounds the blocks that wait in memory
        results: dict[int, Future[T]] = {}
        failures: list[BaseException] = []

        def run(unpack: _Unpack, rows: int) -> T:
            try:
                return work(rows, unpack())
            except BaseException as failure:
                failures.append(failure)
                raise
            finally:
                backlog.release()

        def submit(number: int, unpack: _Unpack, rows: int) -> None:
            backlog.acquire()
            results[number] = pool.submit(run, unpack, rows)
            if failures:  # so that the reading stops
                raise failures[0]

        with ThreadPoolExecutor(threads, "joinfit-score") as pool:
            ranges = []
            if self._may_cut:
                ranges = _range_queries(self._snapshot, self._query, self.columns, fields)
            if ranges:
                self._read_ranges(ranges, fields, select, submit)
            else:
                self._read_whole(fields, select, submit)
        return [results[number].result() for number in sorted(results)]

    def _read_ranges(
        self,
        ranges: list[str],
        fields: Sequence[Field],
        select: Callable[[str], str],
        submit: _Submit,
    ) -> None:
        packing = Packing(fields)
        # The SELECT is slow to write, so it is written once, around a placeholder.
        before, after = packing.select(select("\0")).split("\0")
        queries = [f"{before}({query}){after}" for query in ranges]

        def receive(numbers: Iterator[int], row: Row) -> None:
            _, rows, data = row
            if rows:
                submit(next(numbers), partial(packing.unpack, data), rows)

        serial = {"max_parallel_workers_per_gather": "0"}  # parallel workers would mix the rows
        tasks = []
        for start in range(0, len(queries), _RANGES_PER_STATEMENT):
            first, *others = queries[start : start + _RANGES_PER_STATEMENT]
            statement = BinaryStatement(first, settings=serial, portable=True, slices=others)
            tasks.append((statement, partial(receive, count(start))))
        self._snapshot.run(tasks)

    def _read_whole(
        self, fields: Sequence[Field], select: Callable[[str], str], submit: _Submit
    ) -> None:
        # OFFSET keeps the cost of scoring from making the plan parallel, which would mix the rows.
        query = select(f"(SELECT * FROM (\n{keeping_order(self._query)}\n) q OFFSET 0)")
        with closing(copying.copied(self._snapshot.connection, query)) as blocks:
            for number, (rows, data) in enumerate(blocks):
                submit(number, partial(copying.unpack, fields, rows, data), rows)


def _is_long_scan(plan: dict[str, Any]) -> bool:
    steps = [step["Node Type"] for step in shards.steps(plan)]
    return steps in (["Seq Scan"], ["Gather", "Seq Scan"]) and plan["Total Cost"] > _MIN_COST_TO_CUT


def _range_queries(
    snapshot: Snapshot, sql: str, columns: Sequence[Column], fields: Sequence[Field]
) -> list[str]:
    """Return queries whose rows, end to end, are the scan's. There are none if it cannot be cut."""
    catalog = Catalog(snapshot)
    try:
        query, *other_branches = resolve(sql, len(columns), catalog)
    except Unsupported:
        return []
    source = query.sources[0]
    table = source.stored
    if other_branches or query.indivisible or len(query.sources) > 1:
        return []
    if not (fields and table and table.readable and table.longest):
        return []
    # Other connections must compute the same values, in the same types.
    if any(text.stability > Stability.PORTABLE for text in query.texts):
        return []
    if [c.type_oid for c in result_columns(query, catalog)] != [c.type_oid for c in columns]:
        return []
    range_pages = min(_MAX_RANGE_PAGES, _MAX_RANGE_VALUES / (_MAX_PAGE_ROWS * len(fields)))
    range_count = ceil(table.longest / range_pages)
    conditions = page_ranges(source.relations[0].alias, table.longest, range_count)
    outputs = zip(query.outputs, columns, strict=True)
    items = [SqlText.of(text, "AS", identifier(column.name)) for text, column in outputs]
    return [
        replace(query, filters=[*query.filters, condition]).select(items).sql
        for condition in conditions
    ]
