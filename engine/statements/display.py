"""Results as text for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from psycopg import Cursor

from joinfit.engine.fitted.model import Model
from joinfit.engine.record import Record
from joinfit.engine.statements.parser import DropModel, Statement
from joinfit.engine.statements.script import Result


def result_text(statement: Statement, result: Result, most_rows: int | None = None) -> str:
    if isinstance(result, Cursor):
        return _rows_text(result, most_rows)
    if isinstance(result, Model):
        return record_text(result.record)
    return result or ("DROP MODEL" if isinstance(statement, DropModel) else "CREATE MODEL")


def record_text(record: Record) -> str:
    lines = [f"CREATE MODEL {record.name}: {record.model_type}, version {record.version}"]
    if record.counts:
        lines.append(f"  {_pairs(record.counts)}")
    if record.metrics:
        lines.append(f"  {metrics_text(record.metrics)}")
    return "\n".join(lines)


def metrics_text(metrics: Mapping[str, Any]) -> str:
    figures = _pairs({name: value for name, value in metrics.items() if name != "on"})
    return f"{figures} (on {metrics['on']})" if figures and "on" in metrics else figures


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} {value:{',' if isinstance(value, int) else '.4g'}}"
        for name, value in values.items()
        if isinstance(value, int | float)
    )


def _rows_text(cursor: Cursor[Any], most_rows: int | None) -> str:
    """Rows as the server printed them, so that every type shows, and shows as it does in psql."""
    result = cursor.pgresult
    if result is None or not cursor.description:
        return cursor.statusmessage or ""
    rows = (
        [(result.get_value(i, j) or b"").decode(errors="replace") for j in range(result.nfields)]
        for i in range(result.ntuples)[:most_rows]
    )
    text = table([column.name for column in cursor.description], rows)
    cut = most_rows is not None and result.ntuples > most_rows
    return f"{text}\n(the first {most_rows} of {result.ntuples:,} rows)" if cut else text
