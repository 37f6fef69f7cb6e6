"""Store a finished model exactly once, although the connection may be lost at any moment."""

import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir

from psycopg import Rollback

from joinfit.engine.record import Record
from joinfit.engine.registry.archive import write_archive
from joinfit.engine.registry.store import Registry
from joinfit.errors import ConnectionFailed, Error, RegistryError
from joinfit.sql.session import Session
from joinfit.sql.transactions import writing

_ATTEMPTS = 3


def store_once(
    session: Session,
    registry: Registry,
    name: str,
    record: Record,
    *,
    overwrite: bool,
    held_back: str | None = None,
) -> int | None:
    """Store a model that was just trained, and return its version.

    Call this inside `session.resumable()`, so that a lost connection is replaced. `held_back` is
    a reason why the version must not become the current one, if there is any.
    """
    attempt = 1
    while True:
        with session.bare_connection():
            pass  # a connection that cannot be replaced ends the attempts
        try:
            if attempt == 1:
                return registry.store(
                    name, record, overwrite=overwrite, held_back=held_back
                ).version
            return _store_unless_stored(session, registry, name, record, overwrite, held_back)
        except ConnectionFailed:
            if attempt == _ATTEMPTS:
                raise
        attempt += 1


def keep_unstored_model(error: Error, folder: Path) -> None:
    """If an error kept a model from being stored, write it to a file, and say so in the error.

    The file goes in `folder`, or among the temporary files if that cannot be written.
    """
    if error.model is None:
        return
    outcome = "could not be written to a file either"
    for place in (folder, Path(gettempdir())):
        path = place / f"unstored-{secrets.token_hex(4)}.joinfit"
        with suppress(Error, OSError):
            place.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_archive(error.model.record, path)
            outcome = f"is kept in {path}: store it with `joinfit import`"
            break
    error.args = (f"{error}\nThe model was trained, and {outcome}",)


def _store_unless_stored(
    session: Session,
    registry: Registry,
    name: str,
    record: Record,
    overwrite: bool,
    held_back: str | None,
) -> int | None:
    """Store a record again after a lost connection, unless the earlier attempt succeeded.

    The lost connection may have committed, or may still be about to. Storing again waits for that
    transaction, since both write the model's row. Only then is it certain whether there is an
    earlier copy, and if there is, the new one is rolled back.
    """
    try:
        with session.connection() as connection, writing(connection):
            version = registry.store(name, record, overwrite=overwrite, held_back=held_back).version
            if _first_copy(registry, name, record) != version:
                raise Rollback
    except Error:
        if _first_copy(registry, name, record) is None:
            raise
    return _first_copy(registry, name, record)


def _first_copy(registry: Registry, name: str, record: Record) -> int | None:
    """Return the first stored version of this very fit. No two fits have the same timings."""
    try:
        versions = registry.versions(name)
    except RegistryError:
        return None
    return next((stored.version for stored in versions if stored.timings == record.timings), None)
