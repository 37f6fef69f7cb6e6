"""Results as text for a terminal."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from psycopg import Cursor

from joinfit.engine.models.base import Model
from joinfit.engine.record import Record
from joinfit.engine.registry import Listing
from joinfit.engine.script import Result
from joinfit.engine.statements.parser import DropModel, Statement
from joinfit.engine.worker.queue import JobState

_WIDEST = 255  # characters of a listing's cell, to which every other line is padded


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


def models_text(models: Sequence[Listing]) -> str:
    rows = [(*m[:4], f"{m.created_at:%Y-%m-%d %H:%M}", metrics_text(m.metrics)) for m in models]
    header = "name", "owner", "version", "type", "trained", "metrics"
    return _listing(header, rows) if rows else "no models are stored"


def jobs_text(jobs: Sequence[JobState]) -> str:
    rows = [
        (
            job.id,
            job.status,
            job.owner,
            f"{job.submitted_at:%Y-%m-%d %H:%M}",
            "" if job.duration is None else f"{job.duration.total_seconds():.1f}",
            ", ".join(job.models),
            (job.error if job.status == "failed" else job.progress) or "",
        )
        for job in jobs
    ]
    header = "id", "status", "owner", "submitted", "seconds", "models", "progress or error"
    return _listing(header, rows) if rows else "there are no jobs"


def json_text(rows: Sequence[Listing] | Sequence[JobState]) -> str:
    def plain(value: datetime | timedelta) -> object:
        return value.isoformat() if isinstance(value, datetime) else value.total_seconds()

    return json.dumps([row._asdict() for row in rows], indent=2, default=plain)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _listing(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A line for each row. Other roles wrote some of this text, so no control character passes."""

    def shown(cell: object) -> str:
        text = re.sub(r"[\0-\x1f\x7f-\x9f]+", " ", str(cell))
        return text if len(text) <= _WIDEST else f"{text[:_WIDEST]}..."

    return table(header, (list(map(shown, row)) for row in rows))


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
