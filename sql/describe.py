"""Having PostgreSQL validate a query and report its columns, without running it."""

from dataclasses import dataclass

from joinfit.sql.snapshot import Snapshot

_TYPES = """
SELECT oid, typname::text, format_type(oid, -1), typcategory::text
FROM pg_type WHERE oid = ANY ('{%s}')
"""


@dataclass(frozen=True)
class Column:
    """A result column. A domain is reported as its base type."""

    name: str
    type_oid: int
    type_name: str  # as in pg_type: "int4", "_float8"
    type_sql: str  # as written in a cast that limits nothing: "integer", "bpchar"
    category: str  # pg_type.typcategory
    table_oid: int  # 0 unless the column comes straight from a table or view
    attnum: int


def no_rows(query: str) -> str:
    """A query with the same columns, which PostgreSQL checks but does not even plan."""
    return f"SELECT * FROM (SELECT * FROM (\n{query}\n) q OFFSET 0) q WHERE false"


def describe(snapshot: Snapshot, query: str) -> list[Column]:
    """The columns of `query`. An invalid query raises the server's own error."""
    result = snapshot.connection.execute(no_rows(query).encode()).pgresult
    assert result is not None
    oids = [result.ftype(i) for i in range(result.nfields)]
    types = {oid: names for oid, *names in snapshot.rows(_TYPES % ",".join(map(str, oids)))}
    return [
        Column(
            (result.fname(i) or b"").decode(),
            oid,
            types[oid][0],
            types[oid][1],
            types[oid][2],
            result.ftable(i),
            result.ftablecol(i),
        )
        for i, oid in enumerate(oids)
    ]
