"""The lists of models and of jobs, as the command line prints them."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from joinfit.engine.registry import ModelSummary
from joinfit.engine.statements.display import metrics_text, table
from joinfit.engine.worker.queue import JobState

_WIDEST = 255  # characters of a listing's cell, to which every other line is padded


def models_text(models: Sequence[ModelSummary]) -> str:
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


def json_text(rows: Sequence[ModelSummary] | Sequence[JobState]) -> str:
    def plain(value: datetime | timedelta) -> object:
        return value.isoformat() if isinstance(value, datetime) else value.total_seconds()

    return json.dumps([row._asdict() for row in rows], indent=2, default=plain)


def _listing(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A line for each row. Other roles wrote some of this text, so no control character passes."""

    def shown(cell: object) -> str:
        text = re.sub(r"[\0-\x1f\x7f-\x9f]+", " ", str(cell))
        return text if len(text) <= _WIDEST else f"{text[:_WIDEST]}..."

    return table(header, (list(map(shown, row)) for row in rows))
