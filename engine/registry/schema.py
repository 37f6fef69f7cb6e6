"""Finding the joinfit schema, and creating or upgrading it."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus

from joinfit.errors import RegistryError
from joinfit.migrations import HEAD
from joinfit.sql.connection import Connection

_LOCK = int.from_bytes(b"joinfit")
_ALEMBIC = threading.Lock()  # it keeps the migration under way in a global

# The schema's owner can put code in it that its users then run. So it must be the user's own,
# or belong to a role that has the database anyway, or to one that nobody logs in as.
_STATE = """
SELECT current_user, current_setting('transaction_read_only')::bool,
       has_database_privilege(d.oid, 'CREATE'), r.rolname,
       r.rolname IN (current_user, session_user) OR NOT r.rolcanlogin
           OR pg_has_role(r.oid, d.datdba, 'MEMBER'),
       has_schema_privilege(n.oid, 'USAGE'), pg_has_role(r.oid, 'USAGE'),
       EXISTS (SELECT FROM pg_catalog.pg_class
               WHERE relnamespace = n.oid AND relname = 'alembic_version')
FROM pg_catalog.pg_database d
LEFT JOIN pg_catalog.pg_namespace n ON n.nspname = 'joinfit'
LEFT JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
WHERE d.datname = current_database()
"""
# New objects must belong to the owner of the old ones, whoever upgrades them: a superuser's
# SECURITY DEFINER functions have no place in another role's schema. And names in them must be
# the catalog's, whatever the session's search path holds.
_SET_UP = """
SELECT pg_catalog.set_config('joinfit.old_' || name, pg_catalog.current_setting(name), true)
FROM pg_catalog.unnest(ARRAY['role', 'search_path']) name;
SET LOCAL search_path = pg_catalog, pg_temp;
SELECT set_config('role', pg_get_userbyid(coalesce(relowner, nspowner)), true)
FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid AND relname = 'model'
WHERE nspname = 'joinfit';

"""
_RESTORE = """SELECT set_config(name, current_setting('joinfit.old_' || name), true)
FROM unnest(ARRAY['role', 'search_path']) name;

"""
_UNSTORED = "db.train(None, ...) trains without storing"


class _State(NamedTuple):
    user: str
    read_only: bool
    may_create: bool
    owner: str | None  # None where there is no schema
    trusted: bool
    may_use: bool
    may_alter: bool
    migrated: bool


def is_present(connection: Connection) -> bool:
    """Whether there is a registry. An older one is upgraded, if it is this role's to alter."""
    state, revision, _ = _inspect(connection)
    if revision not in (None, HEAD):
        if state.read_only or not state.may_alter:
            raise RegistryError(
                "the joinfit schema is older than this joinfit:"
                f" have {state.owner} run `joinfit migrate`"
            )
        migrate(connection)
    return revision is not None


def prepare_for_writing(connection: Connection, *questions: str) -> Sequence[Any]:
    """Make sure that models can be stored, creating the registry if this is its first use.

    `questions` are SQL expressions about the registry, which are answered in the same round trip.
    """
    state, revision, answers = _inspect(connection, questions)
    if state.read_only:
        raise RegistryError(f"cannot store a model on a read-only connection; {_UNSTORED}")
    if revision != HEAD:
        migrate(connection)
        _, _, answers = _inspect(connection, questions)
    return answers


def migrate(connection: Connection, grantees: Iterable[str] = ()) -> str | None:
    """Bring the schema up to date, and open it to some roles. Returns its earlier revision."""
    with writing(connection):
        # A client that loses a race waits here, and then finds the winner's schema.
        connection.execute(f"SELECT pg_advisory_xact_lock({_LOCK})")
        state, revision, _ = _inspect(connection)
        script = _script(state.owner is not None, revision, grantees)
        if not script:
            return revision
        if not (state.may_alter if state.owner else state.may_create):
            raise RegistryError(
                f"role {state.user} may not set up the joinfit schema:"
                f" have {state.owner or 'the owner of the database'} run `joinfit migrate`;"
                f" {_UNSTORED}"
            )
        connection.execute(script.encode())
    return revision


def migration_sql(connection: Connection | None, grantees: Iterable[str]) -> str:
    """What `migrate` would run, as a script. With no connection, that for a new database."""
    has_schema, revision = False, None
    if connection is not None:
        state, revision, _ = _inspect(connection)
        has_schema = state.owner is not None
    return f"BEGIN;\n\n{_script(has_schema, revision, grantees)}\nCOMMIT;\n"


def _script(has_schema: bool, revision: str | None, grantees: Iterable[str]) -> str:
    parts = []
    if revision != HEAD:
        from joinfit.migrations.script import upgrade_sql  # Alembic takes half a second to import

        with _ALEMBIC:
            upgrade = upgrade_sql(revision)
        parts = ["" if has_schema else "CREATE SCHEMA joinfit;\n", _SET_UP, upgrade, _RESTORE]
    for role in grantees:
        name = sql.Identifier("public" if role == "PUBLIC" else role).as_string()
        parts.append(f"GRANT USAGE ON SCHEMA joinfit TO {name};\n")
    return "".join(parts)


@contextmanager
def writing(connection: Connection) -> Iterator[None]:
    """A transaction that sees what it waited for, whatever the session's default isolation."""
    outermost = is_idle(connection)
    with connection.transaction():
        if outermost:
            connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        yield


@contextmanager
def writing_at_once(connection: Connection) -> Iterator[None]:
    """The same in one round trip, for statements whose results are not read until it ends."""
    if not is_idle(connection):
        with connection.transaction():
            yield
        return
    try:
        with connection.pipeline() as pipeline:
            try:
                connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
                yield
                connection.execute("COMMIT")
            except psycopg.Error:
                with suppress(psycopg.Error):
                    pipeline.sync()  # or the driver logs the statements that it had to skip
                raise
    except BaseException:
        with suppress(psycopg.Error):
            connection.rollback()
        raise


@contextmanager
def reading(connection: Connection) -> Iterator[None]:
    """One snapshot, so that a model is read whole even if it is dropped meanwhile."""
    outermost = is_idle(connection)
    with connection.transaction():
        if outermost:
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield


def is_idle(connection: Connection) -> bool:
    return connection.info.transaction_status == TransactionStatus.IDLE


def _inspect(
    connection: Connection, questions: Sequence[str] = ()
) -> tuple[_State, str | None, Sequence[Any]]:
    [row] = connection.execute(_STATE)
    state = _State(*row)
    if state.owner and not state.trusted:
        raise RegistryError(
            f"the joinfit schema belongs to role {state.owner}, and serves only that role:"
            " a shared one must belong to the owner of the database, or to a role without LOGIN"
        )
    if state.owner and not state.may_use:
        raise RegistryError(
            f"role {state.user} may not use the joinfit schema:"
            f" have {state.owner} run `joinfit migrate`; {_UNSTORED}"
        )
    if not state.migrated:
        return state, None, ()
    asked = ", ".join(["max(version_num)", *questions])
    [(revision, *answers)] = connection.execute(
        f"SELECT {asked} FROM joinfit.alembic_version".encode()
    )
    if revision is None:
        raise RegistryError("joinfit.alembic_version is empty: restore it with the schema's tables")
    if revision > HEAD:
        raise RegistryError(
            f"the joinfit schema is at revision {revision}, and this joinfit knows only {HEAD}:"
            " upgrade joinfit"
        )
    return state, revision, answers
