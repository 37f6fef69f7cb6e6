"""Find where a query reads a graph model's vectors, directly or through views.

A table model's weights mean something only with the vectors that it was trained on. So training
records the fingerprint of each graph model that the query reads, and scoring checks it.

    SELECT ... FROM joinfit.embeddings('friends') e    reads the current version of `friends`

A materialised view holds the vectors of whichever version was current when it was filled.

A *fingerprint* identifies the vectors of one version of a graph model.
"""

from typing import NamedTuple

from joinfit.errors import DataError
from joinfit.planner import probes
from joinfit.planner.parse.expressions import Call, as_cast, as_string, cut_argument, search_calls
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes

_FUNCTION = "embeddings"
_PARAMETERS = ("model", "fingerprint")


class EmbeddingsCall(NamedTuple):
    """A call of `joinfit.embeddings` whose arguments are constants."""

    model: str
    fingerprint: str | None  # None reads the current version
    end: int  # the offset of its closing parenthesis


def calls_in(sql: str, server: ServerProbes) -> list[EmbeddingsCall]:
    """List the calls in the text of one query."""
    if _FUNCTION not in sql.lower():
        return []
    calls = []
    for call, end in search_calls(sql, _FUNCTION):
        arguments = _constant_arguments(call)
        if "model" not in arguments or call.schema not in ("joinfit", None):
            continue
        if call.schema or probes.embeddings_on_search_path(server):
            calls.append(EmbeddingsCall(arguments["model"], arguments.get("fingerprint"), end))
    return calls


def calls_in_views(server: ServerProbes) -> list[EmbeddingsCall]:
    """List the calls in the views that have been looked up."""
    definitions = {table.definition for table in server.tables.values() if table.definition}
    return [call for sql in sorted(definitions) for call in calls_in(sql, server)]


def calls_in_stored_views(server: ServerProbes) -> list[tuple[str, EmbeddingsCall]]:
    """List the calls that filled the materialised views that have been looked up, by view."""
    return [
        (name, call)
        for name, table in sorted(server.tables.items())
        for sql in table.stored_calls
        for call in calls_in(sql, server)
    ]


def fingerprints(sql: str, server: ServerProbes) -> dict[str, str]:
    """Return the fingerprint of each graph model that a planned query reads, by its name."""
    stored = calls_in_stored_views(server)
    calls = calls_in(sql, server) + calls_in_views(server)
    calls += [call for _, call in stored if call.fingerprint]
    by_model = {call.model: call.fingerprint for call in calls if call.fingerprint}
    if unpinned := sorted({call.model for call in calls if not call.fingerprint}):
        by_model |= probes.current_fingerprints(server, unpinned)
    for view, call in stored:
        if call.fingerprint:
            continue
        if fingerprint := _stored_fingerprint(view, call.model, by_model.get(call.model), server):
            by_model[call.model] = fingerprint
    return by_model


def _stored_fingerprint(
    view: str, model: str, elsewhere: str | None, server: ServerProbes
) -> str | None:
    """Return the fingerprint of a materialised view's vectors, if the server can tell it.

    `elsewhere` is the one that the rest of the query reads, which must be the same.
    """
    possible = probes.stored_fingerprints(server, view, model)
    if possible is None:
        return None
    if not possible:
        fault = "are of no known version"
    elif elsewhere and elsewhere not in possible:
        fault = "are not those that the rest of the query reads"
    else:
        return elsewhere or possible[0]
    raise DataError(
        f"{view} was filled before the last change to {model!r}, and its embeddings {fault}:"
        f" REFRESH MATERIALIZED VIEW {view}, after any that it reads"
    )


def _constant_arguments(call: Call) -> dict[str, str]:
    """Return a call's arguments by their names, or nothing unless all are string constants."""
    arguments = {}
    for parameter, argument in zip(_PARAMETERS, call.arguments, strict=False):
        name, value = cut_argument(argument)
        constant = _text_constant(value)
        if constant is None:
            return {}
        arguments[name or parameter] = constant
    return arguments


def _text_constant(value: SqlText) -> str | None:
    cast = as_cast(value)
    return _text_constant(cast.operand) if cast and cast.type_name == "text" else as_string(value)
