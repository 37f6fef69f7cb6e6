"""Record what a model's queries read, so that `retrain` can read the same or refuse.

A worker retrains in a session of its own. It has none of the first session's temporary tables,
custom settings or Python code, and without them a query may still run, but on other rows.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files

from joinfit.engine.job import Job
from joinfit.sql.describe import no_rows
from joinfit.sql.pipeline import Command
from joinfit.sql.quoting import literal
from joinfit.sql.snapshot import Snapshot

_USED = (files(__package__) / "inputs.sql").read_text(encoding="utf-8")
# A worker that logs in as this role starts with the settings of ALTER ROLE and ALTER DATABASE.
_SETTINGS_OF_THIS_SESSION = """
SELECT name FROM unnest(ARRAY[{names}]::text[]) name
WHERE coalesce(current_setting(name, true), '') <> coalesce((
    SELECT substr(entry, length(name) + 2)
    FROM pg_catalog.pg_db_role_setting, unnest(setconfig) entry, pg_catalog.pg_database d
    WHERE lower(split_part(entry, '=', 1)) = name
      AND setrole IN (0, to_regrole(quote_ident(current_user))::oid)
      AND setdatabase IN (0, d.oid) AND d.datname = current_database()
    ORDER BY setrole DESC, setdatabase DESC LIMIT 1), '')
ORDER BY name
"""
# The first group is missing if the argument is anything but one constant.
_SETTING = re.compile(
    r"""\bcurrent_setting"?\s*\(\s*
        (?: (?:e?'+|\$\w*\$) ([\w.]+) (?:'+|\$\w*\$) \s* (?:::\s*\w+\s*)? [,)] )?
      | \bshow\s+(\w+\.[\w.]+)""",
    re.IGNORECASE | re.VERBOSE,
)


@contextmanager
def recording_inputs(job: Job, queries: Mapping[str, str], snapshot: Snapshot) -> Iterator[None]:
    """Add what `retrain` needs to a job's facts, in the snapshot of the job's first read.

    `queries` has the model's query under "query", and any others under their options' names.
    The fact "columns" has the column names of each. "unrepeatable" describes each input that a
    worker would lack, in words for an error message.
    """
    commands: list[Command] = [(no_rows(query), None) for query in queries.values()]
    commands.append((_USED.format(queries=literal("\n".join(queries.values()))), ()))
    snapshot.postpone(commands)
    yield
    *descriptions, used = snapshot.postponed_results()

    job.facts["columns"] = {
        key: [name for name, *_ in description]
        for key, description in zip(queries, descriptions, strict=True)
    }
    temporary = {f"the temporary {kind} {name}" for kind, name, is_temp, _ in used if is_temp}
    settings = _session_settings(snapshot, " ".join(sql for *_, sql in used))
    code = [f"Python code as its {name}" for name, value in job.options.items() if callable(value)]
    job.facts["unrepeatable"] = [*sorted(temporary), *settings, *code]


def _session_settings(snapshot: Snapshot, sql: str) -> Iterator[str]:
    """Describe each custom setting that `sql` reads, and whose value a worker would not have."""
    names = {(called or shown).lower() for called, shown in _SETTING.findall(sql)}
    if "" in names:
        yield "a setting whose name is computed"
    if custom := {name for name in names if "." in name}:
        listed = ", ".join(map(literal, custom))
        for (name,) in snapshot.rows(_SETTINGS_OF_THIS_SESSION.format(names=listed)):
            yield f"the session's setting {name}"
