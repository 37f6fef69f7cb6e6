"""Storing, finding and dropping models by name."""

import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from joinfit.engine.options import suggestion
from joinfit.engine.record import Record
from joinfit.engine.registry import schema
from joinfit.engine.registry.parts import read_parts, write_parts
from joinfit.errors import ModelExists, RegistryError, TrainingError
from joinfit.sql.connection import Connection
from joinfit.sql.session import Session

FORMAT = 1  # of a stored record; raised when an older client would misread one
LONGEST_NAME = 255

_TEXTS = ("model_type", "query", "plan")
_DOCUMENTS = ("options", "parameters", "metrics", "counts", "notices", "timings")
_FIELDS = _TEXTS + _DOCUMENTS

_OWN = "name = %s AND owner = current_user::text"
_CLAIM_NAME = "INSERT INTO joinfit.model AS m (name) VALUES (%s) ON CONFLICT (name, owner)"
_NEXT_VERSION = "UPDATE SET last_version = m.last_version + 1, current_version = m.last_version + 1"
_INSERT_VERSION = f"""
INSERT INTO joinfit.model_version
    (model_id, version, format, search_path, time_zone, {", ".join(_FIELDS)})
VALUES (%s, %s, {FORMAT}, current_setting('search_path'), current_setting('TimeZone'),
        {", ".join(["%s"] * len(_FIELDS))})
RETURNING id
"""
_FIND = """
SELECT v.id, m.owner, m.owner = current_user::text
FROM joinfit.model m
JOIN joinfit.model_version v ON v.model_id = m.id AND v.version = m.current_version
WHERE m.name = %s
"""


class Listing(NamedTuple):
    """A stored model's current version, in brief."""

    name: str
    owner: str
    version: int
    model_type: str
    created_at: datetime
    metrics: dict[str, Any]


def check_name(name: object) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= LONGEST_NAME):
        raise RegistryError(
            f"a model's name is 1 to {LONGEST_NAME} printable characters, not {name!r:.80}"
        )
    return name


class Registry:
    """The models that a session's role can see. It writes and drops only the role's own."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def migrate(self, grantees: Iterable[str]) -> str | None:
        with self._session.connection() as connection:
            return schema.migrate(connection, grantees)

    def check_can_store(self, name: str, *, overwrite: bool) -> None:
        """Raise now what `store` would raise after training."""
        with self._session.connection() as connection:
            schema.prepare_for_writing(connection)
            [(taken, allowed)] = connection.execute(
                f"""SELECT EXISTS (SELECT FROM joinfit.model WHERE {_OWN}), bool_and(
                    has_any_column_privilege('joinfit.model' || part, 'INSERT'))
                FROM unnest('{{"",_version,_weight,_vertex,_array}}'::text[]) part""".encode(),
                (name,),
            )
        if not allowed:
            raise RegistryError("this role's right to insert into the joinfit tables was revoked")
        if taken and not overwrite:
            raise _exists(name)

    def store(self, name: str, record: Record, *, overwrite: bool) -> Record:
        """Publish a record in one transaction, as a new model or as a model's next version."""
        values = [getattr(record, field) for field in _TEXTS] + _documents(record)
        with self._session.connection() as connection, schema.writing(connection):
            action = _NEXT_VERSION if overwrite else "NOTHING"
            claim = f"{_CLAIM_NAME} DO {action} RETURNING id, current_version"
            claimed = connection.execute(claim.encode(), (name,)).fetchone()
            if claimed is None:
                raise _exists(name)
            [(version_id,)] = connection.execute(_INSERT_VERSION.encode(), (*claimed, *values))
            write_parts(connection, version_id, record)
        return replace(record, name=name, version=claimed[1])

    def load(self, name: str) -> Record:
        """The role's own model of this name, or else the only one that it can see."""
        check_name(name)
        with self._session.connection() as connection:
            if not schema.is_present(connection):
                raise self._missing(name)
            with schema.reading(connection):
                version_id = self._find(connection, name)
                [(stored_format, version, *values)] = connection.execute(
                    f"SELECT format, version, {', '.join(_FIELDS)}"
                    " FROM joinfit.model_version WHERE id = %s".encode(),
                    (version_id,),
                )
                if stored_format > FORMAT:
                    raise RegistryError(f"model {name!r} was stored by a newer joinfit: upgrade")
                fields = dict(zip(_FIELDS, values, strict=True))
                record = Record(name=name, version=version, **fields)
                read_parts(connection, version_id, record)
        return record

    def drop(self, name: str, *, if_exists: bool) -> bool:
        """Delete a model with all its versions, and say whether there was one."""
        check_name(name)
        with self._session.connection() as connection:
            delete = f"DELETE FROM joinfit.model WHERE {_OWN}".encode()
            dropped = schema.is_present(connection) and connection.execute(delete, (name,)).rowcount
        if not dropped and not if_exists:
            raise self._missing(name)
        return bool(dropped)

    def listing(self) -> list[Listing]:
        with self._session.connection() as connection:
            if not schema.is_present(connection):
                return []
            query = f"SELECT {', '.join(Listing._fields)} FROM joinfit.models ORDER BY name, owner"
            return [Listing(*row) for row in connection.execute(query.encode(), binary=True)]

    def _find(self, connection: Connection, name: str) -> int:
        visible = connection.execute(_FIND, (name,)).fetchall()
        found = [row for row in visible if row[2]] or visible
        if not found:
            raise self._missing(name)
        if len(found) > 1:
            owners = " and ".join(sorted(owner for _, owner, _ in found))
            raise RegistryError(f"{owners} each have a model {name!r}: choose one with SET ROLE")
        return int(found[0][0])

    def _missing(self, name: str) -> RegistryError:
        owners = {model.name: model.owner for model in self.listing()}
        if name in owners:
            return RegistryError(f"model {name!r} belongs to role {owners[name]}: SET ROLE to it")
        hint = suggestion(name, owners) if owners else "none is stored"
        return RegistryError(f"there is no model {name!r}: {hint}")


def _exists(name: str) -> ModelExists:
    return ModelExists(
        f"model {name!r} exists: use CREATE OR REPLACE MODEL, or replace=True from Python"
    )


def _documents(record: Record) -> list[str]:
    # JSON has no NaN, and a metric can be undefined in a sound model: it is stored as null.
    metrics = json.loads(json.dumps(record.metrics), parse_constant=lambda _: None)
    storable = replace(record, metrics=metrics)
    try:
        return [
            json.dumps(getattr(storable, field), ensure_ascii=False, allow_nan=False)
            for field in _DOCUMENTS
        ]
    except ValueError:
        raise TrainingError("the model holds NaN or infinity, so it was not stored") from None
