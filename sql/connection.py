"""Open connections to PostgreSQL, and translate the driver's errors into joinfit's."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from joinfit.errors import ConnectionFailed, Error, QueryError, QueryTooLarge

Connection = psycopg.Connection[tuple[Any, ...]]

CONNECT_TIMEOUT = 10  # seconds, unless the DSN or PGCONNECT_TIMEOUT gives another
_KEEPALIVE_SECONDS = 60  # a firewall may silently drop a link that is idle during a long fit

# It quotes nothing, because any part of a string that was not understood may be the password.
_MALFORMED = (
    "the connection string is malformed: write postgresql://user:password@host:port/database,"
    " with any @ / % or space in a part percent-encoded, or host=... dbname=... user=..."
)
_STRAY_AT_SIGN = re.compile(r"\w+://(?:[^@/]*@)?+[^?]*@")
# The settings made by SET, except those that drivers and poolers make for their own sake.
_SESSION_SETTINGS = """
SELECT name, setting FROM pg_settings
WHERE source = 'session'
  AND name !~ '^(application_name|client_encoding|DateStyle|standard_conforming|transaction_)'
UNION ALL SELECT 'role', current_user WHERE current_user <> session_user
"""
# The SQLSTATEs with which the server closes a connection: a shutdown, a crash or an idle timeout.
_SERVER_GONE = ("57P01", "57P02", "57P03", "57P04", "57P05", "25P03")
_EXCERPT = re.compile(r"^(LINE \d+: )(.*)\n( *\^)$", re.MULTILINE)


def conninfo_of(target: object) -> str:
    """Return the libpq connection string for a DSN, a URL, or a SQLAlchemy URL or Engine.

    None gives an empty string, so that libpq goes by the PG* environment variables.
    """
    if target is None or isinstance(target, str):
        return _checked(target or "")
    # SQLAlchemy is slow to import. A caller who passes one of its objects has imported it already.
    if sqlalchemy := sys.modules.get("sqlalchemy"):
        if isinstance(target, sqlalchemy.URL):
            return _url_conninfo(target)
        if isinstance(target, sqlalchemy.Engine):
            return _engine_conninfo(target)
    raise ConnectionFailed(
        f"cannot connect to a {type(target).__name__}:"
        " give a DSN, a URL, or a SQLAlchemy URL or Engine"
    )


def open_connection(conninfo: str) -> Connection:
    """Connect in autocommit mode, without the prepared statements that poolers cannot follow."""
    given = conninfo_to_dict(conninfo)
    timeout = given.get("connect_timeout")
    try:
        return psycopg.connect(
            conninfo,
            autocommit=True,
            prepare_threshold=None,
            client_encoding="UTF8",
            fallback_application_name="joinfit",
            connect_timeout=timeout or os.environ.get("PGCONNECT_TIMEOUT") or CONNECT_TIMEOUT,
            keepalives_idle=given.get("keepalives_idle", _KEEPALIVE_SECONDS),
        )
    except (psycopg.Error, UnicodeError) as error:
        reason = re.sub("^connection (failed|is bad): ", "", str(error).partition("\n")[0])
        raise ConnectionFailed(f"cannot connect to PostgreSQL: {reason}") from None


@contextmanager
def translated_errors() -> Iterator[None]:
    """Raise the driver's errors as joinfit's, with the server's own words."""
    try:
        yield
    except psycopg.Error as error:
        raise _translated(error) from None


def _translated(error: psycopg.Error) -> Error:
    report = error.diag
    message = report.message_primary or str(error).partition("\n")[0]
    lost = error.sqlstate is None and isinstance(error, psycopg.OperationalError)
    remote = "remote SQL command" in (report.context or "")
    if remote and (error.sqlstate in _SERVER_GONE or str(error.sqlstate).startswith("08")):
        cause = message.partition("\n")[0]
        return QueryError(f"the connection to a shard was lost: {cause}", error.sqlstate)
    if lost or error.sqlstate in _SERVER_GONE:
        return ConnectionFailed(f"the connection to PostgreSQL was lost: {message}")
    lines = [message]
    if excerpt := _EXCERPT.search(str(error)):
        # Its line number is dropped: it counts in the SQL that was sent, not in the user's.
        lines += [f"  {excerpt[2]}", f"  {excerpt[3][len(excerpt[1]) :]}"]
    for heading, text in (("DETAIL", report.message_detail), ("HINT", report.message_hint)):
        if text:
            lines.append(f"{heading}: {text}")
    # The parser reports an overflow of its own stack as a syntax error.
    too_large = str(error.sqlstate).startswith("54") or message.startswith("memory exhausted")
    error_class = QueryTooLarge if too_large else QueryError
    return error_class("\n".join(lines), error.sqlstate, int(report.statement_position or 0))


def _checked(dsn: str) -> str:
    """Return a DSN in libpq's form, or refuse one that libpq would misread.

    A misread DSN can put the password in the host or database name, which error messages quote.
    """
    dsn = re.sub(r"^(postgres(?:ql)?)\+\w+://", r"\1://", dsn.strip())
    try:
        values = {name: str(value) for name, value in conninfo_to_dict(dsn).items()}
    except (psycopg.Error, UnicodeError):
        raise ConnectionFailed(_MALFORMED) from None
    shown = " ".join(values.get(name, "") for name in ("host", "hostaddr", "dbname", "user"))
    if (
        _STRAY_AT_SIGN.match(dsn)
        or re.search(r"(?i)(password|pwd)=|://", shown)
        or not re.fullmatch(r"[0-9,]*", values.get("port", ""))
    ):
        raise ConnectionFailed(_MALFORMED)
    return dsn


def _url_conninfo(url: Any) -> str:
    if url.get_backend_name() != "postgresql":
        raise ConnectionFailed(f"joinfit needs PostgreSQL, not {url.get_backend_name()}")
    values = url.translate_connect_args(username="user", database="dbname")
    values.update({name: ",".join(given) for name, given in url.normalized_query.items()})
    try:
        return _checked(make_conninfo(**values))
    except psycopg.Error:
        raise ConnectionFailed(_MALFORMED) from None


def _engine_conninfo(engine: Any) -> str:
    """Copy one of the engine's connections, since its URL omits `connect_args` and any SET."""
    if engine.driver not in ("psycopg", "psycopg2"):
        return _url_conninfo(engine.url)
    try:
        with closing(engine.raw_connection()) as pooled:
            info, cursor = pooled.driver_connection.info, pooled.cursor()
            values = info.get_parameters() if engine.driver == "psycopg" else info.dsn_parameters
            cursor.execute(_SESSION_SETTINGS)
            settings = [f"-c{name}={value}" for name, value in cursor.fetchall()]
            escaped = [re.sub(r"[\\ ]", r"\\\g<0>", setting) for setting in settings]
            options = [values.get("options", ""), *escaped]
            values = {**values, "password": info.password, "options": " ".join(options).strip()}
    except (engine.dialect.dbapi.Error, sys.modules["sqlalchemy"].exc.SQLAlchemyError) as error:
        reason = str(error).partition("\n")[0]
        raise ConnectionFailed(f"the engine cannot connect to PostgreSQL: {reason}") from None
    return make_conninfo(**{name: value for name, value in values.items() if value})
