"""Every spelling of a cast is planned alike, and gives PostgreSQL's values."""

import pytest

CASTS = ["({})::float8", "({})::double precision", "CAST({} AS float8)"]


@pytest.mark.parametrize("cast", CASTS)
def test_a_cast_of_a_product_over_two_tables(pg, exact, cast):
    pg.execute("""
        CREATE TABLE d AS SELECT i AS k, i % 7 AS a FROM generate_series(0, 19) i;
        CREATE TABLE f AS SELECT i % 20 AS k, nullif(i % 5, 0) AS b, sin(i) AS y
        FROM generate_series(1, 300) i""")
    exact(f"SELECT y, {cast.format('a * b')} AS x FROM f JOIN d USING (k)")


@pytest.mark.parametrize("cast", ["{}::float8", *CASTS])
def test_a_json_null_in_a_not_null_column_is_null(pg, exact, cast):
    if pg.info.server_version < 180000:
        pytest.skip("before PostgreSQL 18, the cast of a JSON null is an error")
    pg.execute("""
        CREATE TABLE t (y float8 NOT NULL, j jsonb NOT NULL);
        INSERT INTO t SELECT sin(i), coalesce(to_jsonb(nullif(i % 5, 0)), 'null')
        FROM generate_series(1, 300) i""")
    exact(f"SELECT y, {cast.format('j')} AS x FROM t")
