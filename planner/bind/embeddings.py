"""Where a query reads a graph model's vectors, itself or through views of either kind."""

from typing import NamedTuple

from joinfit.errors import DataError
from joinfit.planner.probes import ServerProbes, summarise_samples
from joinfit.sql.lexer import tokens
from joinfit.sql.quoting import literal

_ON_PATH = (
    "SELECT to_regprocedure('embeddings(text)') = to_regprocedure('joinfit.embeddings(text)')"
)
_NOISE = {"MODEL", "FINGERPRINT", "=", ">", ":", "TEXT", ","}  # of named and cast arguments


class Call(NamedTuple):
    """Of `joinfit.embeddings`, with constants."""

    model: str
    fingerprint: str | None  # None reads the current version
    end: int  # where its closing bracket is


def calls_in(sql: str, server: ServerProbes) -> list[Call]:
    if "embeddings" not in sql.lower():
        return []
    found, calls = list(tokens(sql)), []
    keys = [token.text[1:-1].upper() if token.kind == "quoted" else token.key for token in found]
    for i in (i for i in range(2, len(keys)) if keys[i : i + 2] == ["EMBEDDINGS", "("]):
        end = keys.index(")", i)
        given = [found[at] for at in range(i + 2, end) if keys[at] not in _NOISE]
        if not given or any(token.kind != "string" for token in given):
            continue
        if (
            keys[i - 2] == "JOINFIT"
            if keys[i - 1] == "."
            else summarise_samples(server, [_ON_PATH])[0][0]
        ):
            model, *pinned = (_constant(token.text) for token in given)
            calls.append(Call(model, next(iter(pinned), None), found[end].start))
    return calls


def calls_in_views(server: ServerProbes) -> list[Call]:
    """In those that the catalog has been asked about."""
    definitions = {table.definition for table in server.tables.values() if table.definition}
    return [call for sql in sorted(definitions) for call in calls_in(sql, server)]


def calls_in_stored_views(server: ServerProbes) -> list[tuple[str, Call]]:
    """Those that filled each materialised view, with its name."""
    return [
        (name, call)
        for name, table in sorted(server.tables.items())
        for sql in table.stored_calls
        for call in calls_in(sql, server)
    ]


def fingerprints(sql: str, server: ServerProbes) -> dict[str, str]:
    """By model, of the vectors that a planned query reads."""
    stored = calls_in_stored_views(server)
    calls = calls_in(sql, server) + calls_in_views(server)
    calls += (call for _, call in stored if call.fingerprint)
    found = {call.model: call.fingerprint for call in calls if call.fingerprint}
    if current := sorted({call.model for call in calls if not call.fingerprint}):
        asked = (
            f"joinfit._fingerprint(joinfit._graph_version({literal(name)}))" for name in current
        )
        found |= zip(
            current, *summarise_samples(server, [f"SELECT {', '.join(asked)}"]), strict=True
        )
    for view, call in stored:
        if not call.fingerprint:
            found |= _stored(view, call.model, found.get(call.model), server)
    return found


def _stored(view: str, model: str, elsewhere: str | None, server: ServerProbes) -> dict[str, str]:
    """The fingerprint of a materialised view's vectors, which the rest of the query must share."""
    versions = f"joinfit._stored_versions({literal(view)}, {literal(model)})"
    each = "ARRAY(SELECT joinfit._fingerprint(id) FROM unnest(ids) id)"
    [(unknown, held)] = summarise_samples(
        server, [f"SELECT ids IS NULL, {each} FROM {versions} ids"]
    )
    if unknown:
        return {}
    if not held or (elsewhere and elsewhere not in held):
        raise DataError(
            f"{view} was filled before the last change to {model!r}, and its embeddings "
            + (
                "are not those that the rest of the query reads"
                if held
                else "are of no known version"
            )
            + f": REFRESH MATERIALIZED VIEW {view}, after any that it reads"
        )
    return {model: elsewhere or held[0]}


def _constant(text: str) -> str:
    if text[0] == "$":
        tag = text.index("$", 1) + 1
        return text[tag:-tag]
    return text.lstrip("eE")[1:-1].replace("''", "'")
