"""Store, find, list and drop models by name.

A version of a model is one row of `joinfit.model_version`, whose JSON columns are called its
*documents*. Its weights, vertices and arrays, which may be large, are its *parts*, and `parts.py`
keeps them in tables of their own. `chosen.py` says how a statement knows the version to use.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from psycopg import Cursor
from psycopg.errors import UniqueViolation

from joinfit.engine.frames import Rows
from joinfit.engine.options import suggestion
from joinfit.engine.record import Record
from joinfit.engine.registry import schema
from joinfit.engine.registry.chosen import CHOSEN, VERSION_ID
from joinfit.engine.registry.parts import first_parts, read_parts, write_parts
from joinfit.errors import ModelExists, QueryError, RegistryError, TrainingError
from joinfit.sql.connection import Connection, translated_errors
from joinfit.sql.quoting import literal
from joinfit.sql.session import Session
from joinfit.sql.transactions import SqlWithParameters, writing, writing_at_once

T = TypeVar("T")

FORMAT = 2  # of a stored record; raised when an older client would misread one
LONGEST_NAME = 255

TEXTS = ("model_type", "query", "plan")
SETTINGS = ("search_path", "time_zone")
DOCUMENTS = ("options", "parameters", "metrics", "counts", "notices", "timings")
_FIELDS = SETTINGS + TEXTS + DOCUMENTS

# This is asked along with the revision, so it must run on any: a table may not be there yet.
_MAY_INSERT = """(
SELECT bool_and(has_any_column_privilege(to_regclass('joinfit.model' || part), 'INSERT'))
FROM unnest('{"",_version,_weight_block,_vertex,_array}'::text[]) part)
"""
_NEW_MODEL = "INSERT INTO joinfit.model AS m (name) VALUES (%s)"
_OR_NEXT_VERSION = """
ON CONFLICT (name, owner)
DO UPDATE SET last_version = m.last_version + 1, current_version = m.last_version + 1
"""
_OR_NEXT_VERSION_HELD_BACK = """
ON CONFLICT (name, owner)
DO UPDATE SET last_version = m.last_version + 1, held_back = m.held_back || (m.last_version + 1)
"""
_INSERT_VERSION = f"""
INSERT INTO joinfit.model_version (model_id, version, format, {", ".join(_FIELDS)}, fingerprint)
SELECT id, last_version, {FORMAT},
       coalesce(%s, current_setting('search_path')), coalesce(%s, current_setting('TimeZone')),
       {", ".join(["%s"] * len(TEXTS + DOCUMENTS))}, %s
FROM joinfit.model WHERE name = %s AND owner = current_user::text
RETURNING version, search_path, time_zone, set_config('{CHOSEN}', id::text, true)
"""
_CHOOSE_VERSION = f"""
SELECT set_config('{CHOSEN}', coalesce(max(v.id), 0)::text, true)
FROM joinfit.model m JOIN joinfit.model_version v ON v.model_id = m.id
WHERE m.id = (SELECT joinfit._model_id(%s)) AND v.version = coalesce(%s::bigint, m.current_version)
"""
_READ_VERSION = f"""
SELECT v.format, m.name, v.version, {", ".join(f"{field}::text" for field in _FIELDS)}
FROM joinfit.model m JOIN joinfit.stored_version v ON v.model_id = m.id
WHERE v.id = {VERSION_ID}
"""
_LIST_MODELS = """
SELECT name, owner, version, model_type, created_at, metrics::text
FROM joinfit.models ORDER BY name, owner
"""
_LIST_VERSIONS = """
SELECT version, is_current, model_type, created_at, metrics::text, counts::text, timings::text,
       statement
FROM joinfit.versions
WHERE (name, owner) =
    (SELECT name, owner FROM joinfit.model WHERE id = (SELECT joinfit._model_id(%s)))
ORDER BY version
"""
_SHARED_PARTS = """
SELECT joinfit._shared_options(%s::json),
       ARRAY(SELECT name FROM unnest(%s::text[]) name WHERE joinfit._is_shared_array(name))
"""
_MAX_LISTED_DEPTH = 8
# What the schema's functions raise about a model: no such thing, several, not yours, a bad value.
_REFUSALS = ("42704", "42P09", "42501", "22023")


class ModelSummary(NamedTuple):
    """A stored model's current version, in brief."""

    name: str
    owner: str
    version: int
    model_type: str
    created_at: datetime
    metrics: dict[str, Any]


class Version(NamedTuple):
    """One of a model's versions, in brief."""

    version: int
    is_current: bool
    model_type: str
    created_at: datetime
    metrics: dict[str, Any]
    counts: dict[str, int]
    timings: dict[str, float]
    statement: str | None  # None if it is withheld


@contextmanager
def reported_as_damage(name: str) -> Iterator[None]:
    """Report a failure to read a model as damage: a file or another role may have made it."""
    try:
        yield
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise RegistryError(f"model {name!r} is damaged: {error!r:.200}") from error


def _is_name(name: str) -> bool:
    return name.isprintable() and 0 < len(name) <= LONGEST_NAME


def check_name(name: object) -> str:
    """Return `name` if a model can be called that, or else raise RegistryError."""
    if not (isinstance(name, str) and _is_name(name)):
        raise RegistryError(
            f"a model's name is 1 to {LONGEST_NAME} printable characters, not {name!r:.80}"
        )
    return name


class Registry:
    """The models that a session's role can see. It writes and drops only the role's own."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def users(self) -> list[str]:
        """Return the roles that may use the registry, besides its owner."""
        with self._session.connection() as connection:
            return schema.users(connection)

    def migrate(self, grantees: Iterable[str] | None) -> str | None:
        """Create or upgrade the schema, open it to some roles, and return its earlier revision."""
        with self._session.connection() as connection:
            return schema.migrate(connection, grantees)

    def migration_sql(self, grantees: Iterable[str] | None) -> str:
        """Return the SQL that `migrate` would run."""
        with self._session.connection() as connection:
            return schema.migration_sql(connection, grantees)

    def check_can_store(self, name: str, *, overwrite: bool) -> None:
        """Raise now what `store` would raise after training."""
        with self._session.connection() as connection:
            try:
                taken, allowed, owner = schema.prepare_for_writing(
                    connection,
                    f"EXISTS (SELECT FROM {_own_model_sql(name)})",
                    _MAY_INSERT,
                    _qualifying_owner_sql(name),
                )
            except RegistryError as error:
                raise RegistryError(
                    f"{error}; db.train(None, ...) trains without storing"
                ) from None
        if not allowed:
            raise RegistryError("this role's right to insert into the joinfit tables was revoked")
        if owner and not taken:
            raise RegistryError(
                f"{name!r} already means the model {name[len(owner) + 1 :]!r} of role {owner}:"
                " to replace that, give its name alone, as that role"
            )
        if taken and not overwrite:
            raise _exists(name)

    def store(
        self, name: str, record: Record, *, overwrite: bool, held_back: str | None = None
    ) -> Record:
        """Publish a record in one transaction, as a new model or as a model's next version.

        The version becomes current, unless `held_back` gives a reason why it must not.
        """
        claim = _NEW_MODEL
        if overwrite:
            claim += _OR_NEXT_VERSION_HELD_BACK if held_back else _OR_NEXT_VERSION
        with self._session.connection() as connection:
            record = replace(record, plan=schema.storable(connection, record.plan))
            values = [getattr(record, field) for field in SETTINGS + TEXTS] + documents(record)
            values.append(str(record.parameters.get("fingerprint", "")) or None)
            try:
                with writing_at_once(connection):
                    connection.execute(claim.encode(), (name,))
                    inserted = connection.execute(_INSERT_VERSION.encode(), (*values, name))
                    with reported_as_damage(name):
                        write_parts(connection, record)
            except UniqueViolation as error:
                if error.diag.table_name != "model":
                    raise
                raise _exists(name) from None
            [(version, path, zone, _)] = inserted
        return replace(record, name=name, version=version, search_path=path, time_zone=zone)

    def load(self, name: str, version: int | None = None, *, with_parts: bool = True) -> Record:
        """Read a version, by default the current one, of the model that a name means.

        Without its parts, the record has no weights, vertices or arrays, and is quick to read.
        """

        def build(_chosen: object, found: Cursor[Any], *parts: Cursor[Any]) -> Record:
            if not found.rowcount:
                raise RegistryError(f"model {name!r} has no version {version}")
            [(stored_format, *values)] = found
            if stored_format > FORMAT:
                raise RegistryError(f"model {name!r} was stored by a newer joinfit: upgrade")
            fields = dict(zip(("name", "version", *_FIELDS), values, strict=True))
            with self._session.connection() as connection, reported_as_damage(name):
                record = Record(
                    **fields | {field: json.loads(fields[field]) for field in DOCUMENTS}
                )
                if with_parts:
                    read_parts(connection, record, parts)
            return record

        queries: list[SqlWithParameters] = [(_CHOOSE_VERSION, (name, version)), (_READ_VERSION, ())]
        if with_parts:
            queries += first_parts()
        return self._read(name, queries, build)

    def load_for_scoring(self, name: str, version: int | None = None) -> Record:
        """Read only what every reader of a shared model gets. sql/schema/sharing.sql lists that."""
        record = self.load(name, version)
        with self._session.connection() as connection:
            [(options, shared)] = connection.execute(
                _SHARED_PARTS, (json.dumps(record.options), list(record.arrays))
            )
        arrays = {array_name: record.arrays[array_name] for array_name in shared}
        return replace(record, query="", plan="", options=options, arrays=arrays)

    def drop(self, name: str, *, if_exists: bool) -> bool:
        """Delete a model with all its versions, and say whether there was one."""
        delete = f"DELETE FROM {_own_model_sql(check_name(name))}".encode()
        with self._session.connection() as connection:
            dropped = schema.is_present(connection) and connection.execute(delete).rowcount
        if not dropped and not if_exists:
            return bool(self.call("drop", name))  # it says what the name means instead
        return bool(dropped)

    def listing(self) -> Rows[ModelSummary]:
        """List the current version of each model that this role can see."""
        with self._session.connection() as connection:
            rows: list[Any] = schema.read(connection, [(_LIST_MODELS, ())], list) or []
        return Rows(
            (ModelSummary._make([*row[:5], _parse_for_listing(row[5])]) for row in rows),
            ModelSummary._fields,
        )

    def versions(self, name: str) -> Rows[Version]:
        """List the kept versions of a model, oldest first."""
        rows: list[Any] = self._read(name, [(_LIST_VERSIONS, (name,))], list)
        listed = ([*row[:4], *map(_parse_for_listing, row[4:7]), row[7]] for row in rows)
        return Rows(map(Version._make, listed), Version._fields)

    def call(self, function: str, name: str, *given: str | int | None) -> Any:
        """Call one of the schema's functions that take a model's name, and return its result."""
        arguments = [name, *(str(argument) for argument in given if argument is not None)]
        query = f"SELECT joinfit.{function}({', '.join(['%s'] * len(arguments))})"
        with self._connection_for(name) as connection:
            if not schema.is_present(connection):
                raise self._missing(name)
            with writing(connection):
                [(result,)] = connection.execute(query.encode(), arguments)
        return result

    def _read(self, name: str, queries: Sequence[SqlWithParameters], build: Callable[..., T]) -> T:
        with self._connection_for(name) as connection:
            result = schema.read(connection, queries, build)
        if result is None:
            raise self._missing(name)
        return result

    @contextmanager
    def _connection_for(self, name: str) -> Iterator[Connection]:
        """Yield the connection for work on a model, turning refusals into RegistryErrors."""
        check_name(name)
        with self._session.connection() as connection:
            try:
                with translated_errors():
                    yield connection
            except QueryError as error:
                if error.sqlstate not in _REFUSALS:
                    raise
                # The schema suggests a name that differs in case. Here a near one will also do.
                if str(error).startswith("there is no model") and "did you mean" not in str(error):
                    raise self._missing(name) from None
                raise RegistryError(str(error)) from None

    def _missing(self, name: str) -> RegistryError:
        names = dict.fromkeys(model.name for model in self.listing() if _is_name(model.name))
        hint = suggestion(name, names) if names else "none is stored"
        return RegistryError(f"there is no model {name!r}: {hint}")


def _own_model_sql(name: str) -> str:
    """Return the FROM and WHERE text that finds this role's own model of a name."""
    return f"joinfit.model WHERE name = {literal(name)} AND owner = current_user::text"


def _qualifying_owner_sql(name: str) -> str:
    """Return SQL for the owner, if `name` is the 'owner.name' of the user's or a team's model."""
    return f"""(SELECT min(owner) FROM joinfit.model WHERE {"." in name}
        AND owner || '.' || name = {literal(name)}
        AND pg_has_role(to_regrole(quote_ident(owner)), 'USAGE'))"""


def _parse_for_listing(document: str) -> Any:
    """Parse a document for a listing, with null for whatever is too deep or too large.

    Another role may have written it, and must not be able to break this role's listings.
    """

    def bounded(value: Any, depth: int) -> Any:
        if depth > _MAX_LISTED_DEPTH or (isinstance(value, float) and not math.isfinite(value)):
            return None
        if isinstance(value, dict):
            return {key: bounded(member, depth + 1) for key, member in value.items()}
        return [bounded(member, depth + 1) for member in value] if type(value) is list else value

    def number(digits: str) -> float:
        return int(digits) if len(digits) < 19 else float(digits)  # as a frame's int64 holds

    return bounded(json.loads(document, parse_int=number), 0)


def _exists(name: str) -> ModelExists:
    return ModelExists(
        f"model {name!r} exists: use CREATE OR REPLACE MODEL, replace=True from Python,"
        " or --replace to import"
    )


def documents(record: Record) -> list[str]:
    """Return the JSON text of each of a record's DOCUMENTS."""
    # JSON has no NaN, and a metric can be undefined in a sound model: it is stored as null.
    metrics = json.loads(json.dumps(record.metrics), parse_constant=lambda _: None)
    storable = replace(record, metrics=metrics)
    try:
        return [
            json.dumps(getattr(storable, field), ensure_ascii=False, allow_nan=False)
            for field in DOCUMENTS
        ]
    except ValueError:
        raise TrainingError("the model holds NaN or infinity, so it was not stored") from None
