"""Show the results of statements as text for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from psycopg import Cursor

from joinfit.engine.fitted.model import Model
from joinfit.engine.statements.parser import DropModel, Statement
from joinfit.engine.statements.script import Result
from joinfit.engine.statements.summary import record_text


def result_text(statement: Statement, result: Result, max_rows: int | None = None) -> str:
    """Return what to print for a statement: rows, a model's summary, a plan or a command tag."""
    if isinstance(result, Cursor):
        return _rows_text(result, max_rows)
    if isinstance(result, Model):
        return record_text(result.record)
    return result or ("DROP MODEL" if isinstance(statement, DropModel) else "CREATE MODEL")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out rows in aligned columns, under a header and a rule."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _rows_text(cursor: Cursor[Any], max_rows: int | None) -> str:
    """Show rows in the server's own text, so that every type looks as it does in psql."""
    result = cursor.pgresult
    if result is None or not cursor.description:
        return cursor.statusmessage or ""
    rows = (
        [(result.get_value(i, j) or b"").decode(errors="replace") for j in range(result.nfields)]
        for i in range(result.ntuples)[:max_rows]
    )
    text = table([column.name for column in cursor.description], rows)
    truncated = max_rows is not None and result.ntuples > max_rows
    return f"{text}\n(the first {max_rows} of {result.ntuples:,} rows)" if truncated else text
