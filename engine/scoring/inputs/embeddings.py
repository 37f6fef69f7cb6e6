"""Scoring with the embeddings that a model was trained on. Weights mean nothing on any others."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

from joinfit.engine.job import Job
from joinfit.errors import DataError, QueryError
from joinfit.planner.bind.definitions import Definitions
from joinfit.planner.bind.embeddings import Call, calls_in, calls_in_stored_views, calls_in_views
from joinfit.planner.parse.text import Unsupported
from joinfit.sql.catalog import Catalog
from joinfit.sql.quoting import literal
from joinfit.sql.session import Session
from joinfit.sql.snapshot import Snapshot

Fingerprints = Mapping[str, str]  # by the name of a graph model
Checks = Sequence[str]  # conditions that are true, or raise an error

_CHANGED = "55000"


def pin(job: Job, trained: Fingerprints) -> Checks:
    """Have a job's query read the trained versions. Returns checks for where it cannot."""
    if not trained:
        return []

    def read(snapshot: Snapshot) -> tuple[list[Call], list[Call], list[tuple[str, Call]]]:
        catalog = Catalog(snapshot)
        with suppress(Unsupported):
            Definitions(job.query, catalog)
        return calls_in(job.query, catalog), calls_in_views(catalog), calls_in_stored_views(catalog)

    own, in_views, stored = job.read(read)
    unpinned = {call.model for call in in_views if not call.fingerprint}
    in_views += (call for _, call in stored)
    # One graph model may stand in for another, as it does once it is imported under a new name.
    called, wanted = {call.model for call in own + in_views}, dict(trained)
    if len(lacking := wanted.keys() - called) == len(others := called - wanted.keys()) == 1:
        wanted[others.pop()] = wanted.pop(lacking.pop())
    for call in reversed(own):
        if call.model in wanted and not call.fingerprint:
            added = f", fingerprint => {literal(wanted[call.model])}"
            job.query = job.query[: call.end] + added + job.query[call.end :]
    for name, fingerprint in wanted.items():
        read_of = {call.fingerprint for call in own + in_views if call.model == name}
        if read_of and not read_of & {None, fingerprint}:
            raise DataError(
                f"the query reads other embeddings of {name!r} than this model was trained on:"
                " give joinfit.embeddings no fingerprint"
            )
    unread = {name: each for name, each in wanted.items() if name in unpinned or name not in called}
    return [
        *are_current(unread),
        *(
            _is_stored(view, call.model, wanted[call.model])
            for view, call in stored
            if call.model in wanted and not call.fingerprint
        ),
    ]


def are_current(trained: Fingerprints) -> Checks:
    """For rows whose vectors may be the graph models' current ones."""
    return [f"joinfit.check_embeddings({literal(json.dumps(trained))})"] if trained else []


def check(session: Session, checks: Checks) -> None:
    if not checks:
        return
    try:
        with session.connection() as connection:
            connection.execute(f"SELECT {' AND '.join(checks)}".encode())
    except QueryError as error:
        raise DataError(str(error)) if error.sqlstate == _CHANGED else error from None


def guarded(source: str, checks: Checks) -> str:
    """A relation or sub-select that makes the checks whenever it is read."""
    every = " AND ".join(checks)
    return f"(SELECT * FROM {source} q WHERE (SELECT {every}))" if checks else source


def _is_stored(view: str, model: str, fingerprint: str) -> str:
    return f"joinfit.check_stored_embeddings({', '.join(map(literal, (view, model, fingerprint)))})"
