"""Find the joinfit schema, and create or upgrade it.

The schema has two parts. Its tables follow the revisions in migrations/, and a client refuses a
revision newer than its own. Its functions, views and policies come from sql/schema/, and are
stamped with the release that applied them and a hash of their text. A client applies its own when
the hash differs, unless the stamp is of a later release: those it uses as they are.
"""

import re
import shlex
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg import sql
from psycopg.errors import InsufficientPrivilege

from joinfit.errors import RegistryError
from joinfit.migrations import BASELINE, HEAD
from joinfit.sql.connection import Connection
from joinfit.sql.schema import definitions, digest
from joinfit.sql.transactions import SqlWithParameters, reading, writing

T = TypeVar("T")

_LOCK = int.from_bytes(b"joinfit")
_ALEMBIC_LOCK = threading.Lock()  # Alembic keeps the migration under way in a global

# The schema's owner can put code in it that its users then run. So it must be the user's own,
# or belong to a role that has the database anyway, or to one that nobody logs in as.
_ACCESS = """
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
# The stamp is a comment, because that can be asked for at any revision without an error.
_INSTALLED = """
SELECT max(version_num),
       pg_catalog.obj_description('joinfit.alembic_version'::regclass, 'pg_class'){}
FROM joinfit.alembic_version
"""
_WRITE_STAMP = "\nCOMMENT ON TABLE joinfit.alembic_version IS 'joinfit {}, definitions {}';\n\n"
_STAMP = re.compile(r"joinfit (?P<release>\S+), definitions (?P<digest>\w+)")
_ASCII_DRAWING = str.maketrans("│├└─", "|+`-")


class _Access(NamedTuple):
    """What the current role may do with the schema."""

    user: str
    read_only: bool
    may_create: bool
    owner: str | None  # None where there is no schema
    trusted: bool
    may_use: bool
    may_alter: bool
    migrated: bool
    users: list[str]  # the roles that it is open to, besides its owner


class _Installed(NamedTuple):
    """Which tables and definitions a database has. Both are None if it has no registry."""

    revision: str | None = None
    stamp: str | None = None

    @property
    def is_current(self) -> bool:
        """Whether this client can use the schema without changing it."""
        stamp = _STAMP.fullmatch(self.stamp or "")
        if self.revision != HEAD or not stamp:
            return False
        if stamp["digest"] == digest():
            return True
        return _release_numbers(stamp["release"]) > _release_numbers(_release())


def _release() -> str:
    from importlib.metadata import version  # slow to import, and seldom needed

    return version("joinfit")


def _release_numbers(release: str) -> list[int]:
    """Return the major, minor and patch numbers of a release, in a form that sorts."""
    return [int(number) for number in re.findall(r"\d+", release)[:3]]


def is_present(connection: Connection) -> bool:
    """Return whether there is a registry. An older one is upgraded first, if this role may."""
    _, installed, _ = _inspect(connection)
    if installed.revision is None:
        return False
    if not installed.is_current:
        migrate(connection)
    return True


def prepare_for_writing(connection: Connection, *questions: str) -> Sequence[Any]:
    """Make sure that models can be stored, creating the registry if this is its first use.

    `questions` are SQL expressions about the registry, which are answered in the same round trip.
    """
    access, installed, answers = _inspect(connection, questions)
    if access.read_only:
        raise RegistryError("cannot store a model or a job on a read-only connection")
    if not installed.is_current:
        migrate(connection)
        _, _, answers = _inspect(connection, questions)
    return answers


def users(connection: Connection) -> list[str]:
    """Return the roles that may use the registry, besides its owner."""
    return _access(connection).users


def migrate(connection: Connection, grantees: Iterable[str] | None = ()) -> str | None:
    """Bring the schema up to date, and open it to some roles.

    With `grantees` None it is opened to all, unless its users have been chosen already.
    Returns the revision that the schema had before.
    """
    with writing(connection):
        # A client that loses a race waits here, and then finds the winner's schema.
        connection.execute(f"SELECT pg_advisory_xact_lock({_LOCK})")
        access, installed, _ = _inspect(connection)
        script = _script(access, installed, grantees)
        if not script:
            return installed.revision
        if access.read_only or not (access.may_alter if access.owner else access.may_create):
            raise _cannot_migrate(access, installed)
        try:
            connection.execute(script.encode())
        except InsufficientPrivilege as error:
            raise _cannot_migrate(access, installed, f" ({error.diag.message_primary})") from None
    return installed.revision


def _cannot_migrate(access: _Access, installed: _Installed, detail: str = "") -> RegistryError:
    who = "a read-only connection" if access.read_only else f"role {access.user}"
    if installed.is_current:
        return RegistryError(
            f"{who} may not open the joinfit schema to others{detail}: that is for {access.owner}"
        )
    problem = (
        f"the joinfit schema is older than this joinfit, and {who} may not upgrade it"
        if installed.revision
        else f"{who} may not set up the joinfit schema"
    )
    owner = access.owner or "the owner of the database"
    return RegistryError(f"{problem}{detail}: have {owner} run `joinfit migrate`")


def migration_sql(connection: Connection | None, grantees: Iterable[str] | None) -> str:
    """Return the script that `migrate` would run. With no connection it is for a new database."""
    access, installed = (None, _Installed()) if connection is None else _inspect(connection)[:2]
    return f"BEGIN;\n\n{_script(access, installed, grantees)}\nCOMMIT;\n"


def _script(access: _Access | None, installed: _Installed, grantees: Iterable[str] | None) -> str:
    has_schema = access and access.owner
    if grantees is None:
        already_chosen = access and access.users
        grantees = [] if already_chosen else ["public"]
    parts = []
    if not has_schema:
        parts.append(_CREATE)
    if not installed.is_current:
        stamp = _WRITE_STAMP.format(_release(), digest())
        parts += [_SET_UP, _revisions_after(installed.revision), definitions(), stamp, _RESTORE]
    for role in grantees:
        name = sql.Identifier("public" if role == "PUBLIC" else role).as_string()
        parts.append(f"GRANT USAGE ON SCHEMA joinfit TO {name};\n")
    return "".join(parts)


def _revisions_after(revision: str | None) -> str:
    if revision == HEAD:
        return ""
    from joinfit.migrations.script import upgrade_sql  # Alembic takes half a second to import

    with _ALEMBIC_LOCK:
        return upgrade_sql(revision)


def read(
    connection: Connection, queries: Sequence[SqlWithParameters], build: Callable[..., T]
) -> T | None:
    """Run the queries and return `build(*cursors)`, or None if there is no registry.

    The queries and any that `build` runs share a snapshot, so a model is read whole even if it is
    dropped meanwhile. They travel with the check of the revision, which nearly always passes.
    """
    if not _access(connection).migrated:
        return None
    with (
        suppress(psycopg.ProgrammingError),
        reading(connection, [(_INSTALLED.format(""), ()), *queries]) as (installed, *answers),
    ):
        if _Installed(*installed.fetchall()[0]).is_current:
            return build(*answers)
    if not is_present(connection):
        return None
    with reading(connection, queries) as answers:
        return build(*answers)


def storable(connection: Connection, text: str) -> str:
    """Return text with a plan's tree drawn in ASCII, if the database is not in Unicode."""
    is_unicode = connection.info.parameter_status("server_encoding") == "UTF8"
    return text if is_unicode else text.translate(_ASCII_DRAWING)


def _access(connection: Connection) -> _Access:
    [row] = connection.execute(_ACCESS)
    access = _Access(*row)
    if access.owner and not access.trusted:
        raise RegistryError(
            f"the joinfit schema belongs to role {access.owner}, and serves only that role:"
            " a shared one must belong to the owner of the database, or to a role without LOGIN"
        )
    if access.owner and not access.may_use:
        raise RegistryError(
            f"role {access.user} may not use the joinfit schema:"
            f" have {access.owner} run `joinfit migrate --grant {shlex.quote(access.user)}`"
        )
    return access


def _inspect(
    connection: Connection, questions: Sequence[str] = ()
) -> tuple[_Access, _Installed, Sequence[Any]]:
    """Return this role's access, what is installed, and the answers to some SQL expressions."""
    access = _access(connection)
    if not access.migrated:
        return access, _Installed(), ()
    asked = "".join(f", {question}" for question in questions)
    [(revision, stamp, *answers)] = connection.execute(_INSTALLED.format(asked).encode())
    if revision is None:
        raise RegistryError("joinfit.alembic_version is empty: restore it with the schema's tables")
    if revision > HEAD:
        raise RegistryError(
            f"the joinfit schema is at revision {revision}, and this joinfit knows only {HEAD}:"
            " upgrade joinfit"
        )
    if revision < BASELINE:
        raise RegistryError(
            f"the joinfit schema is at revision {revision}, from before the first release, and"
            " cannot be upgraded: run DROP SCHEMA joinfit CASCADE, and"
            " train its models again"
        )
    return access, _Installed(revision, stamp), answers
