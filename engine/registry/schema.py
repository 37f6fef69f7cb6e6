"""Finding the joinfit schema, and creating or upgrading it."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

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
    """Whether there is a registry. One that this client cannot read is an error."""
    _, revision = _inspect(connection)
    if revision not in (None, HEAD):
        raise RegistryError("the joinfit schema is older than this joinfit: run `joinfit migrate`")
    return revision is not None


def prepare_for_writing(connection: Connection) -> None:
    """Make sure that models can be stored, creating the registry if this is its first use."""
    state, revision = _inspect(connection)
    if state.read_only:
        raise RegistryError(f"cannot store a model on a read-only connection; {_UNSTORED}")
    if revision != HEAD:
        migrate(connection)


def migrate(connection: Connection, grantees: Iterable[str] = ()) -> str | None:
    """Bring the schema up to date, and open it to some roles. Returns its earlier revision."""
    from joinfit.migrations.script import upgrade_sql  # Alembic takes half a second to import

    with writing(connection):
        # A client that loses a race waits here, and then finds the winner's schema.
        connection.execute(f"SELECT pg_advisory_xact_lock({_LOCK})")
        state, revision = _inspect(connection)
        roles = [sql.Identifier("public" if role == "PUBLIC" else role) for role in grantees]
        if revision == HEAD and not roles:
            return revision
        if not (state.may_alter if state.owner else state.may_create):
            raise RegistryError(
                f"role {state.user} may not set up the joinfit schema:"
                f" have {state.owner or 'the owner of the database'} run `joinfit migrate`;"
                f" {_UNSTORED}"
            )
        if state.owner is None:
            connection.execute("CREATE SCHEMA joinfit")
        if revision != HEAD:
            with _ALEMBIC:
                script = upgrade_sql(revision)
            connection.execute(script.encode())
        for role in roles:
            connection.execute(sql.SQL("GRANT USAGE ON SCHEMA joinfit TO {}").format(role))
    return revision


@contextmanager
def writing(connection: Connection) -> Iterator[None]:
    """A transaction that sees what it waited for, whatever the session's default isolation."""
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        yield


@contextmanager
def reading(connection: Connection) -> Iterator[None]:
    """One snapshot, so that a model is read whole even if it is dropped meanwhile."""
    outermost = connection.info.transaction_status == TransactionStatus.IDLE
    with connection.transaction():
        if outermost:
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield


def _inspect(connection: Connection) -> tuple[_State, str | None]:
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
        return state, None
    [(revision,)] = connection.execute("SELECT max(version_num) FROM joinfit.alembic_version")
    if revision is None:
        raise RegistryError("joinfit.alembic_version is empty: restore it with the schema's tables")
    if revision > HEAD:
        raise RegistryError(
            f"the joinfit schema is at revision {revision}, and this joinfit knows only {HEAD}:"
            " upgrade joinfit"
        )
    return state, revision
