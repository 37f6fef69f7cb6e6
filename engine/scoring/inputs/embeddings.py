"""Make sure that a model scores with the embeddings it was trained on.

Retraining a graph model gives other vectors, on which a table model's weights mean nothing. So the
table model records a fingerprint of each graph model's vectors. Where its query calls
joinfit.embeddings, the call is pinned to that fingerprint. Elsewhere the fingerprint is checked.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

from joinfit.engine.job import Job
from joinfit.errors import DataError, QueryError
from joinfit.planner.bind.definitions import Definitions
from joinfit.planner.bind.embeddings import (
    EmbeddingsCall,
    calls_in,
    calls_in_stored_views,
    calls_in_views,
)
from joinfit.planner.parse.text import Unsupported
from joinfit.sql.catalog import Catalog
from joinfit.sql.quoting import literal
from joinfit.sql.session import Session
from joinfit.sql.snapshot import Snapshot

Fingerprints = Mapping[str, str]  # by the name of a graph model
Checks = Sequence[str]  # SQL conditions that are true, or raise an error

_EMBEDDINGS_CHANGED = "55000"  # the SQLSTATE that the checks raise


def pin(job: Job, trained: Fingerprints) -> Checks:
    """Edit the job's query to read the trained versions, and return checks for where it cannot."""
    if not trained:
        return []

    def read(
        snapshot: Snapshot,
    ) -> tuple[list[EmbeddingsCall], list[EmbeddingsCall], list[tuple[str, EmbeddingsCall]]]:
        catalog = Catalog(snapshot)
        with suppress(Unsupported):
            Definitions(job.query, catalog)  # which loads the views that the query reads
        return calls_in(job.query, catalog), calls_in_views(catalog), calls_in_stored_views(catalog)

    in_query, in_views, in_stored_views = job.read(read)
    calls = [*in_query, *in_views, *(call for _, call in in_stored_views)]
    called = {call.model for call in calls}
    wanted = _under_called_names(trained, called)
    _refuse_other_fingerprints(calls, wanted)

    def needs_pin(call: EmbeddingsCall) -> bool:
        return call.model in wanted and not call.fingerprint

    for call in filter(needs_pin, reversed(in_query)):  # from the end, so that offsets hold
        argument = f", fingerprint => {literal(wanted[call.model])}"
        job.query = job.query[: call.end] + argument + job.query[call.end :]

    # A view's text cannot be edited. And with no call at all, the vectors were copied to a table.
    unpinned = {call.model for call in in_views if needs_pin(call)} | (wanted.keys() - called)
    checks = list(are_current({name: wanted[name] for name in wanted if name in unpinned}))
    for view, call in in_stored_views:
        if needs_pin(call):
            arguments = ", ".join(map(literal, (view, call.model, wanted[call.model])))
            checks.append(f"joinfit.check_stored_embeddings({arguments})")
    return checks


def are_current(trained: Fingerprints) -> Checks:
    """Return a check that the graph models' current embeddings are still the trained ones."""
    return [f"joinfit.check_embeddings({literal(json.dumps(trained))})"] if trained else []


def check(session: Session, checks: Checks) -> None:
    """Run the checks now, and raise DataError if the embeddings have changed."""
    if not checks:
        return
    try:
        with session.connection() as connection:
            connection.execute(f"SELECT {' AND '.join(checks)}".encode())
    except QueryError as error:
        raise DataError(str(error)) if error.sqlstate == _EMBEDDINGS_CHANGED else error from None


def guarded(source: str, checks: Checks) -> str:
    """Wrap a relation or sub-select so that it runs the checks whenever it is read."""
    condition = " AND ".join(checks)
    return f"(SELECT * FROM {source} q WHERE (SELECT {condition}))" if checks else source


def _under_called_names(trained: Fingerprints, called: set[str]) -> Fingerprints:
    """Let one graph model stand in for another, as it does once it is imported under a new name."""
    wanted = dict(trained)
    missing, unknown = wanted.keys() - called, called - wanted.keys()
    if len(missing) == len(unknown) == 1:
        wanted[unknown.pop()] = wanted.pop(missing.pop())
    return wanted


def _refuse_other_fingerprints(calls: list[EmbeddingsCall], wanted: Fingerprints) -> None:
    for name, fingerprint in wanted.items():
        given = {call.fingerprint for call in calls if call.model == name}
        if given and not given & {None, fingerprint}:
            raise DataError(
                f"the query reads other embeddings of {name!r} than this model was trained on:"
                " give joinfit.embeddings no fingerprint"
            )
