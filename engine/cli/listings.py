"""Format the lists of models and of jobs that the command line prints."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from joinfit.engine.registry import ModelSummary
from joinfit.engine.statements.display import table
from joinfit.engine.statements.summary import headline_text
from joinfit.engine.worker.queue import JobState

_MAX_CELL_LENGTH = 255  # one long cell pads every line of a listing


def models_text(models: Sequence[ModelSummary]) -> str:
    """Return a table with a line for each model."""
    rows = [
        (
            model.name,
            model.owner,
            model.version,
            model.model_type,
            f"{model.created_at:%Y-%m-%d %H:%M}",
            headline_text(model.metrics),
        )
        for model in models
    ]
    header = "name", "owner", "version", "type", "trained", "quality"
    return _listing(header, rows) if rows else "no models are stored"


def jobs_text(jobs: Sequence[JobState]) -> str:
    """Return a table with a line for each job."""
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
    """Return a listing as JSON, with times in ISO 8601 and durations in seconds."""

    def plain(value: datetime | timedelta) -> object:
        return value.isoformat() if isinstance(value, datetime) else value.total_seconds()

    return json.dumps([row._asdict() for row in rows], indent=2, default=plain)


def _listing(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out a table. Other roles wrote some of its text, so control characters are removed."""

    def shown(cell: object) -> str:
        text = re.sub(r"[\0-\x1f\x7f-\x9f]+", " ", str(cell))
        return text if len(text) <= _MAX_CELL_LENGTH else f"{text[:_MAX_CELL_LENGTH]}..."

    return table(header, (list(map(shown, row)) for row in rows))
