"""Record the session settings that change what a value of some type means to a model.

A model knows each value of a category, or *level*, by its text. For most types no setting changes
that text, but money, ranges, arrays and composites are written as the session's settings say. So
training records those settings, and scoring refuses a session in which they differ.
"""

from joinfit.planner.probes import ServerProbes, evaluate
from joinfit.sql.changes import FIRST_USER_OID
from joinfit.sql.describe import Column

# For each setting, an expression whose text is the same in any two sessions that write alike.
# _check_settings, in sql/schema/features.sql, has the same expressions.
PROBES = {
    "DateStyle": "make_date(2001, 2, 3)::text",
    "IntervalStyle": "current_setting('IntervalStyle')",
    "TimeZone": "current_setting('TimeZone')",
    "bytea_output": "current_setting('bytea_output')",
    "lc_monetary": "(-1234.5)::money::text",
    "lc_monetary's decimal places": "scale(1::money::numeric)::text",
}
_DATE_RANGES = ("daterange", "datemultirange", "tsrange", "tsmultirange")
_SETTING_BY_TYPE = {
    **dict.fromkeys(
        (*_DATE_RANGES, *(f"_{name}" for name in (*_DATE_RANGES, "date", "timestamp"))), "DateStyle"
    ),
    "_interval": "IntervalStyle",
    "_bytea": "bytea_output",
    "money": "lc_monetary",
    "_money": "lc_monetary",
}


def of_levels(column: Column, server: ServerProbes) -> dict[str, str]:
    """Return the probe's result for each setting that would rename a category's levels."""
    if column.type_name in _SETTING_BY_TYPE:
        return _probe([_SETTING_BY_TYPE[column.type_name]], server)
    if column.category in ("C", "R") and column.type_oid >= FIRST_USER_OID:
        return _probe(list(PROBES), server)  # a composite or range may be made of any type
    return {}


def of_number(column: Column, server: ServerProbes) -> dict[str, str]:
    """Return the settings that a number depends on. The unit of money depends on the locale."""
    return _probe(["lc_monetary's decimal places"], server) if column.type_name == "money" else {}


def _probe(settings: list[str], server: ServerProbes) -> dict[str, str]:
    found = evaluate(server, [PROBES[name] for name in settings])
    return dict(zip(settings, found, strict=True))
