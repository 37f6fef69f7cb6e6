"""Read a session's settings as data, and set them again on another backend."""

from collections.abc import Iterable, Mapping

from joinfit.sql.quoting import literal

# Values by name, in the order in which to set them. The role comes last, because it may lack the
# right to set the others.
SessionSettings = dict[str, str]

# With this the server ends a query whose client has gone. A server on Windows cannot do that.
_WATCH_CLIENT = """
SELECT pg_catalog.set_config('client_connection_check_interval', '250ms', {local})
WHERE pg_catalog.current_setting('client_connection_check_interval') = '0'
  AND pg_catalog.version() !~* 'visual c|mingw|windows'"""
WATCH_CLIENT = _WATCH_CLIENT.format(local="true")  # until the transaction ends
WATCH_CLIENT_ALWAYS = _WATCH_CLIENT.format(local="false")

RESET = "SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL"  # ALL leaves out the other two

# PostgreSQL does not list custom settings, such as app.tenant. Their names are taken from the
# statements that were run, and from the bodies of the functions that those may have called.
_LIST = r"""
SELECT name, value FROM (
    SELECT 1, name, pg_catalog.current_setting(name) FROM pg_catalog.pg_settings
    WHERE source = 'session' AND name !~ '^transaction_'
    UNION
    SELECT 1, name, pg_catalog.current_setting(name, true) FROM (
        SELECT pg_catalog.unnest(ARRAY[{names}]::text[])
        UNION
        SELECT lower(found[1])
        FROM pg_catalog.pg_proc, regexp_matches(prosrc, {pattern}, 'gi') found
        WHERE oid >= 16384 AND prosrc ILIKE '%set%'
          AND pronamespace IS DISTINCT FROM pg_catalog.to_regnamespace('joinfit')
    ) custom (name) WHERE pg_catalog.current_setting(name, true) <> ''
    UNION SELECT 2, 'session_authorization', session_user::text
    UNION SELECT 3, 'role', pg_catalog.current_setting('role')
) setting (place, name, value) ORDER BY place
"""
CUSTOM_NAME = r"""(?:set_config\s*\(\s*'|set\s+(?:session\s+)?"?)(\w+(?:"?\."?\w+)+)"""


def listing(custom_names: Iterable[str]) -> str:
    """Return a query for the (name, value) of everything that the session has set, and its role."""
    names = ", ".join(map(literal, custom_names))
    return _LIST.format(names=names, pattern=literal(CUSTOM_NAME))


def applying(settings: Mapping[str, str | None], *, local: bool) -> str:
    """Return a statement that applies the settings. A value of None resets its setting.

    With `local`, they last only until the transaction ends.
    """
    calls = (
        f"pg_catalog.set_config({literal(name)}, {'NULL' if value is None else literal(value)},"
        f" {local})"
        for name, value in settings.items()
    )
    return f"SELECT {', '.join(calls)}"
