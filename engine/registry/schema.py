"""Finding the joinfit schema, and creating or upgrading it."""

import shlex
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg import sql
from psycopg.errors import InsufficientPrivilege

from joinfit.errors import RegistryError
from joinfit.migrations import HEAD
from joinfit.sql.connection import Connection
from joinfit.sql.transactions import Query, reading, writing

T = TypeVar("T")

_LOCK = int.from_bytes(b"joinfit")
_ALEMBIC = threading.Lock()  # it keeps the migration under way in a global

# The schema's owner can put code in it that its users then run. So it must be the user's own,
# or belong to a role that has the database anyway, or to one that nobody logs in as.
_STATE = """
SELECT current_user, current_setting('transaction_read_only')::bool,
       has_database_privilege(d.oid, 'CREATE'),
       CASE r.rolname WHEN 'pg_database_owner' THEN pg_get_userbyid(d.datdba) ELSE r.rolname END,
       r.rolname IN (current_user, session_user) OR NOT r.rolcanlogin
           OR pg_has_role(r.oid, d.datdba, 'MEMBER'),
       has_schema_privilege(n.oid, 'USAGE'), pg_has_role(r.oid, 'USAGE'),
       EXISTS (SELECT FROM pg_catalog.pg_class
               WHERE relnamespace = n.oid AND relname = 'alembic_version'),
       ARRAY(SELECT coalesce(g.rolname::text, 'public') FROM pg_catalog.aclexplode(n.nspacl) a
             LEFT JOIN pg_catalog.pg_roles g ON g.oid = a.grantee
             WHERE a.privilege_type = 'USAGE' AND a.grantee <> n.nspowner ORDER BY 1)
FROM pg_catalog.pg_database d
LEFT JOIN pg_catalog.pg_namespace n ON n.nspname = 'joinfit'
LEFT JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
WHERE d.datname = current_database()
"""
# Row security stops the pg_dump of any role but the schema's owner. So a role that acts for the
# database's owner, as a superuser does, creates it for that owner, whose backups then go on.
_CREATE = """DO $$ BEGIN
    IF (SELECT pg_catalog.pg_get_userbyid(datdba) <> current_user
               AND pg_catalog.pg_has_role(datdba, 'USAGE')
        FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()) THEN
        CREATE SCHEMA joinfit AUTHORIZATION pg_database_owner;
    ELSE
        CREATE SCHEMA joinfit;
    END IF;
END $$;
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
_REVISION = "SELECT max(version_num){} FROM joinfit.alembic_version"
_ASCII_DRAWING = str.maketrans("│├└─", "|+`-")


class _State(NamedTuple):
    user: str
    read_only: bool
    may_create: bool
    owner: str | None  # None where there is no schema
    trusted: bool
    may_use: bool
    may_alter: bool
    migrated: bool
    users: list[str]  # the roles that it is open to, besides its owner


def is_present(connection: Connection) -> bool:
    """Whether there is a registry. An older one is upgraded, if it is this role's to alter."""
    _, revision, _ = _inspect(connection)
    if revision not in (None, HEAD):
        migrate(connection)
    return revision is not None


def prepare_for_writing(connection: Connection, *questions: str) -> Sequence[Any]:
    """Make sure that models can be stored, creating the registry if this is its first use.

    `questions` are SQL expressions about the registry, which are answered in the same round trip.
    """
    state, revision, answers = _inspect(connection, questions)
    if state.read_only:
        raise RegistryError("cannot store a model or a job on a read-only connection")
    if revision != HEAD:
        migrate(connection)
        _, _, answers = _inspect(connection, questions)
    return answers


def users(connection: Connection) -> list[str]:
    """The roles that may use the registry, besides its owner."""
    return _state(connection).users


def migrate(connection: Connection, grantees: Iterable[str] | None = ()) -> str | None:
    """Bring the schema up to date, and open it to some roles. Returns its earlier revision.

    None opens it to all, unless its users have been chosen already.
    """
    with writing(connection):
        # A client that loses a race waits here, and then finds the winner's schema.
        connection.execute(f"SELECT pg_advisory_xact_lock({_LOCK})")
        state, revision, _ = _inspect(connection)
        script = _script(state, revision, grantees)
        if not script:
            return revision
        if state.read_only or not (state.may_alter if state.owner else state.may_create):
            raise _cannot_migrate(state, revision)
        try:
            connection.execute(script.encode())
        except InsufficientPrivilege as error:
            raise _cannot_migrate(state, revision, f" ({error.diag.message_primary})") from None
    return revision


def _cannot_migrate(state: _State, revision: str | None, detail: str = "") -> RegistryError:
    who = "a read-only connection" if state.read_only else f"role {state.user}"
    if revision == HEAD:
        return RegistryError(
            f"{who} may not open the joinfit schema to others{detail}: that is for {state.owner}"
        )
    problem = (
        f"the joinfit schema is older than this joinfit, and {who} may not upgrade it"
        if revision
        else f"{who} may not set up the joinfit schema"
    )
    owner = state.owner or "the owner of the database"
    return RegistryError(f"{problem}{detail}: have {owner} run `joinfit migrate`")


def migration_sql(connection: Connection | None, grantees: Iterable[str] | None) -> str:
    """What `migrate` would run, as a script. With no connection, that for a new database."""
    state, revision = (None, None) if connection is None else _inspect(connection)[:2]
    return f"BEGIN;\n\n{_script(state, revision, grantees)}\nCOMMIT;\n"


def _script(state: _State | None, revision: str | None, grantees: Iterable[str] | None) -> str:
    has_schema = state and state.owner
    if grantees is None:
        grantees = [] if state and state.users else ["public"]
    parts = []
    if revision != HEAD:
        from joinfit.migrations.script import upgrade_sql  # Alembic takes half a second to import

        with _ALEMBIC:
            upgrade = upgrade_sql(revision)
        parts = ["" if has_schema else _CREATE, _SET_UP, upgrade, _RESTORE]
    for role in grantees:
        name = sql.Identifier("public" if role == "PUBLIC" else role).as_string()
        parts.append(f"GRANT USAGE ON SCHEMA joinfit TO {name};\n")
    return "".join(parts)


def read(connection: Connection, queries: Sequence[Query], build: Callable[..., T]) -> T | None:
    """What `build` makes of each query's cursor, or None if there is no registry.

    The queries and any that `build` runs share a snapshot, so a model is read whole even if it is
    dropped meanwhile. They travel with the check of the revision, which nearly always passes.
    """
    if not _state(connection).migrated:
        return None
    with (
        suppress(psycopg.ProgrammingError),
        reading(connection, [(_REVISION.format(""), ()), *queries]) as (revision, *answers),
    ):
        if revision.fetchall() == [(HEAD,)]:
            return build(*answers)
    if not is_present(connection):
        return None
    with reading(connection, queries) as answers:
        return build(*answers)


def storable(connection: Connection, text: str) -> str:
    """Text with a plan in it. A database in an encoding such as LATIN1 cannot hold its drawing."""
    is_unicode = connection.info.parameter_status("server_encoding") == "UTF8"
    return text if is_unicode else text.translate(_ASCII_DRAWING)


def _state(connection: Connection) -> _State:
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
            f" have {state.owner} run `joinfit migrate --grant {shlex.quote(state.user)}`"
        )
    return state


def _inspect(
    connection: Connection, questions: Sequence[str] = ()
) -> tuple[_State, str | None, Sequence[Any]]:
    state = _state(connection)
    if not state.migrated:
        return state, None, ()
    asked = "".join(f", {question}" for question in questions)
    [(revision, *answers)] = connection.execute(_REVISION.format(asked).encode())
    if revision is None:
        raise RegistryError("joinfit.alembic_version is empty: restore it with the schema's tables")
    if revision > HEAD:
        raise RegistryError(
            f"the joinfit schema is at revision {revision}, and this joinfit knows only {HEAD}:"
            " upgrade joinfit"
        )
    return state, revision, answers
