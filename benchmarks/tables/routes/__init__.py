"""The ways from a query to a fitted ridge model. Each is a function of a `Problem`."""

_HERE = "benchmarks.tables.routes"

# Named rather than imported, so that each route's process holds only its own libraries.
PEERS = {
    "export": f"{_HERE}.export:fit",
    "duckdb": f"{_HERE}.in_duckdb:fit",
    "flat_sql": f"{_HERE}.in_postgres:fit",
    "flat_sql_no_jit": f"{_HERE}.in_postgres:fit_without_jit",
    "madlib": f"{_HERE}.in_postgres:fit_with_madlib",
    "housing_by_hand": f"{_HERE}.housing_by_hand:fit",
}
OURS = {
    "database": f"{_HERE}.with_joinfit:fit_in_database",
    "client": f"{_HERE}.with_joinfit:fit_in_client",
    "auto": f"{_HERE}.with_joinfit:fit_anywhere",
    "defaults": f"{_HERE}.with_joinfit:fit_with_defaults",
}
ROUTES = {"scans": "benchmarks.tables.problem:scan", **PEERS, **OURS}
