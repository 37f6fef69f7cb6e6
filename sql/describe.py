"""Having PostgreSQL validate a query and report its columns, without running it."""

from dataclasses import dataclass

from joinfit.sql.snapshot import Snapshot


@dataclass(frozen=True)
class Column:
    """A result column. A domain is reported as its base type."""

    name: str
    type_oid: int
    type_name: str  # as in pg_type: "int4", "_float8"
    type_sql: str  # as written in a cast: "integer", "double precision[]"
    category: str  # pg_type.typcategory
    table_oid: int  # 0 unless the column comes straight from a table or view
    attnum: int


def describe(snapshot: Snapshot, query: str) -> list[Column]:
    """The columns of `query`. An invalid query raises the server's own error."""
    result = snapshot.connection.execute(f"SELECT * FROM (\n{query}\n) q LIMIT 0".encode()).pgresult
    assert result is not None
    columns = []
    for i in range(result.nfields):
        oid = result.ftype(i)
        [row] = snapshot.rows(
            "SELECT typname::text, format_type(oid, NULL), typcategory::text"
            f" FROM pg_type WHERE oid = {oid}"
        )
        name = (result.fname(i) or b"").decode()
        columns.append(Column(name, oid, *row, result.ftable(i), result.ftablecol(i)))
    return columns
