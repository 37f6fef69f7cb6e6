"""Keys, names, values and sizes that break systems like this one."""

import numpy as np
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit.errors import DataError, QueryError
from tests.engine.join.reference import Join, assert_weights, section, train, weights_of
from tests.engine.join.shop import STAR
from tests.extensions import need_extension

EXECUTIONS = pytest.mark.parametrize("execution", ["database", "client"])
JOINED = "SELECT f.y, d.x FROM f JOIN d ON f.k = d.k"


def two_tables(pg, left_type, left_keys, right_type, right_keys):
    pg.execute(f"CREATE TABLE f (k {left_type}, y float8); CREATE TABLE d (k {right_type}, x int)")
    for table, keys in (("f", left_keys), ("d", right_keys)):
        rows = [(key, 1 + i * i) for i, key in enumerate([*keys, None])]
        pg.cursor().executemany(f"INSERT INTO {table} VALUES (%s, %s)", rows)


@pytest.mark.parametrize(
    "keys",
    [
        ("int", ["1", "2", "-1"], "bigint", ["1", "4294967298", "-1", "1"]),
        ("bigint", [str(-(2**63)), str(2**63 - 1)], "bigint", [str(2**63 - 1), str(-(2**63)), "0"]),
        ("int", [str(-(2**31)), "0"], "int", [str(-(2**31)), str(1 - 2**31)]),
        ("numeric", ["1.0", "10", "NaN", "0.0"], "numeric", ["1.00", "1e1", "NaN", "-0"]),
        ("float8", ["0", "NaN", "0.1"], "real", ["-0", "NaN", "0.1"]),
        ("char(4)", ["a", "b ", "c"], "char(2)", ["a ", "b"]),
        ("char(4)", ["a", "b ", "c"], "text", ["a ", "b"]),
        ("char(4)", ["a", "b ", "c"], "varchar", ["a ", "b"]),
        ("varchar", ["a", "b ", "c"], "text", ["a ", "b", "c"]),
        ("text", ["", "\x01", "\\N", "é"], "name", ["", "\x01", "\\N", "é", "e"]),
        ("date", ["2020-01-01", "infinity"], "date", ["2020-01-01", "-infinity", "infinity"]),
        ("date", ["2020-01-01"], "timestamptz", ["2020-01-01", "2020-01-01 00:00:00.000001"]),
        ("interval", ["1 day", "1 month"], "interval", ["24 hours", "30 days"]),
        ("jsonb", ['{"a": 1.0}'], "jsonb", ['{"a":1}', "1"]),
        ("bytea", ["\\x00", "\\x0000"], "bytea", ["\\x00"]),
        ("int[]", ["{1,2}", "{NULL}"], "int[]", ["{1,2}", "{NULL}", "{}"]),
    ],
    ids=lambda keys: f"{keys[0]} {keys[2]}",
)
def test_keys_match_as_postgresql_matches_them(pg, exact, keys):
    two_tables(pg, *keys)
    assert "fail" not in exact(JOINED)
    exact(JOINED.replace("JOIN", "LEFT JOIN"))


def test_citext_keys_match_in_any_case(pg, exact):
    need_extension(pg, "citext")
    pg.execute("CREATE EXTENSION citext")
    two_tables(pg, "citext", ["Ab", "c"], "citext", ["aB", "AB", "C"])
    exact(JOINED)


def test_keys_match_by_their_collation(pg, exact):
    try:
        pg.execute(
            "CREATE COLLATION loose"
            " (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
        )
    except psycopg.NotSupportedError:
        pytest.skip("this build of PostgreSQL has no ICU")
    two_tables(pg, "text COLLATE loose", ["Ab", "é", "ab"], "text", ["aB", "AB", "e"])
    exact(JOINED)
    exact("SELECT y, k FROM f")


@pytest.mark.parametrize(
    "constraint",
    [
        "CREATE UNIQUE INDEX ON d (k) WHERE x > 1",
        "CREATE UNIQUE INDEX ON d (k, (x + 1))",
        "CREATE UNIQUE INDEX ON d (x) INCLUDE (k)",
        "ALTER TABLE d ADD UNIQUE (x); ALTER TABLE f ADD FOREIGN KEY (k) REFERENCES d (x)"
        " NOT VALID",
    ],
)
def test_no_key_is_assumed_without_proof(pg, exact, constraint):
    two_tables(pg, "int", "1123", "int", "112")
    pg.execute(constraint)
    exact("SELECT f.y, greatest(f.y, d.x) AS x, f.k FROM f JOIN d USING (k)", categorical=["k"])
    exact("SELECT f.y FROM f JOIN d ON f.k = d.x")


def test_an_index_that_failed_to_build_proves_nothing(pg, exact):
    two_tables(pg, "int", "1123", "int", "112")
    with pytest.raises(pg.IntegrityError):
        pg.execute("CREATE UNIQUE INDEX CONCURRENTLY ON d (k)")
    exact("SELECT f.y, greatest(f.y, d.x) AS x FROM f JOIN d USING (k)")


@pytest.mark.usefixtures("shop")
def test_expressions_see_the_padding_of_an_outer_join(exact):
    query = (
        "SELECT y, coalesce(stock, -5) AS a, stock IS NULL AS b, coalesce(kind, 'none') AS c"
        " FROM sales s LEFT JOIN items i ON i.item = s.item"
    )
    for condition in ("", " AND stock > 2", " WHERE stock > 2", " WHERE coalesce(stock, 9) > 2"):
        assert section(exact(query + condition), "Work that joinfit cannot speed up") == "none"


@pytest.mark.parametrize("bad", ["1.0 / d.x", "ln(d.x)", "(d.x::text || '/1/2020')::date"])
@EXECUTIONS
def test_an_expression_fails_only_if_the_plain_query_does(pg, db, exact, bad, execution):
    pg.execute("""
        CREATE TABLE d AS SELECT i AS k, i AS x FROM generate_series(0, 5) i;
        CREATE TABLE f AS SELECT 1 + i % 5 AS k, i::float8 AS y FROM generate_series(1, 40) i;
    """)
    query = f"SELECT f.y, {bad} AS x FROM f JOIN d USING (k)"
    exact(query)
    pg.execute("INSERT INTO f VALUES (0, 1)")
    with pytest.raises(pg.DataError) as plain:
        pg.execute(query)
    with pytest.raises(QueryError) as raised:
        train(db, query, execution=execution)
    assert plain.value.diag.message_primary in str(raised.value)


@pytest.mark.parametrize("bad", ["NaN", "Infinity", "-Infinity"])
@pytest.mark.parametrize("place", ["sales SET y", "items SET price", "stores SET area"])
@pytest.mark.usefixtures("shop")
def test_nan_and_infinity_are_refused_by_name(pg, db, place, bad):
    key = "store" if "stores" in place else "item"
    pg.execute(f"UPDATE {place} = '{bad}' WHERE {key} = 4")
    query = (
        "SELECT y, qty, price, area FROM sales JOIN items USING (item) JOIN stores USING (store)"
    )
    for execution in ("database", "client"):
        with pytest.raises(DataError, match=f'"{place.split()[-1]}"'):
            train(db, query, execution=execution)


def test_nan_in_a_row_that_is_left_out_does_no_harm(pg, exact):
    pg.execute("""
        CREATE TABLE d (k int, x float8);
        INSERT INTO d VALUES (1, 2), (2, 5), (3, 'NaN'), (4, 'Infinity');
        CREATE TABLE f (k int, y float8, z float8);
        INSERT INTO f VALUES (1, 1, 1), (1, 4, 2), (2, 3, 7), (2, 0, 0), (9, 'NaN', 'NaN');
    """)
    exact("SELECT y, z, x FROM f JOIN d USING (k)")
    pg.execute("INSERT INTO f VALUES (3, NULL, 1), (1, NULL, 'NaN')")
    exact("SELECT y, z, x FROM f JOIN d USING (k)")


def test_any_names_work(pg, db, exact):
    long = "l" * 62
    pg.execute(f'''
        CREATE TABLE "Fact s" AS
        SELECT i % 4 AS "K""ey", i * i % 11 AS y, i AS count, i % 3 AS s, i % 2 = 0 AS c,
               i % 5 AS c0,
               i % 7 AS "{long}a", i % 9 AS "{long}b", 'v' || i % 3 AS "100%s", i % 6 AS ":x $1"
        FROM generate_series(1, 60) i;
        CREATE TABLE "{long}t" AS
        SELECT i AS "K""ey", i * i AS "Y", 'é' || i AS "select", -i AS "a.b", i % 2 AS "?column?"
        FROM generate_series(0, 3) i;
    ''')
    for a, b in [("q", "s"), ("cell", "k0"), ('"A"', "a"), (f"{long}1", f"{long}2")]:
        query = f'''
            SELECT * FROM "Fact s" {a} JOIN (SELECT * FROM "{long}t") {b} USING ("K""ey")
            WHERE "100%s" NOT LIKE '%s:x%' AND count % 17 > 0'''
        assert section(exact(query), "Work that joinfit cannot speed up") == "none"
    model = train(db, query, "names")
    join = Join.of(pg, query)
    assert_weights(db.model("names"), join.ridge(0.1))
    np.testing.assert_allclose(model.predict(query), join.predict(join.ridge(0.1)))


@EXECUTIONS
def test_every_level_stays_distinct(pg, db, execution):
    levels = [
        "c:d",
        "O'Hare",
        "",
        " ",
        "NULL",
        None,
        "y2",
        "\\N",
        '"{,}',
        "\x01",
        "\n",
        "日本",
        "é",
    ]
    pg.execute('CREATE TABLE t (y float8, g text, gy2 float8, "(intercept)x" int)')
    rows = [(i * i % 17, levels[i % 13], i % 5, i % 2) for i in range(90)]
    pg.cursor().executemany("INSERT INTO t VALUES (%s, %s, %s, %s)", rows)
    train(db, "TABLE t", "levels", execution=execution)
    join, model = Join.of(pg, "TABLE t"), db.model("levels")
    assert_weights(model, join.ridge(0.1))
    np.testing.assert_allclose(model.predict("TABLE t"), join.predict(join.ridge(0.1)))


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_in_another_encoding(pg, server, encoding):
    name = f"in_{encoding.lower()}"
    pg.execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
    dsn = make_conninfo(server, dbname=name)
    with psycopg.connect(dsn, client_encoding="UTF8") as own, joinfit.connect(dsn) as db:
        two_tables(own, "text", "éèéÿ", "text", "éèÿe")
        own.commit()
        query = 'SELECT y, k AS "clé", x FROM f JOIN d USING (k) ORDER BY y'
        join = Join.of(own, query)
        for execution in ("database", "client"):
            model = train(db, query, execution=execution)
            assert_weights(model, join.ridge(0.1))
            np.testing.assert_allclose(model.predict(query), join.predict(join.ridge(0.1)))


@pytest.mark.parametrize(
    "setting",
    [
        "extra_float_digits = -10",
        "standard_conforming_strings = off",
        "bytea_output = escape",
        "array_nulls = off",
        "transform_null_equals = on",
        "quote_all_identifiers = on",
        "enable_hashagg = off",
        "enable_seqscan = off",
        "search_path = pg_catalog, public",
        "default_transaction_isolation = serializable",
    ],
)
@pytest.mark.usefixtures("shop", "page_ranges")
def test_the_sessions_settings_do_not_change_the_model(pg, db, setting):
    query = f"{STAR} JOIN reviews USING (item) WHERE y IS NOT NULL ORDER BY s.id"
    join = Join.of(pg, query)
    db.execute(f"SET {setting}")
    for execution in ("database", "client"):
        model = train(db, query, execution=execution, eval_fraction=0.2)
        assert_weights(model, join.ridge(0.1))
        assert section(model.record.plan, "Work that joinfit cannot speed up") == "none"
    np.testing.assert_allclose(model.predict(query), join.predict(join.ridge(0.1)))


def test_products_neither_overflow_nor_lose_precision(pg, exact):
    pg.execute("""
        CREATE TABLE f AS
        SELECT i % 3 AS k, (2147483647 * sin(i))::int AS y, (32767 * cos(i))::int2 AS small,
               (9e18 * sin(2 * i))::int8 AS large, (16777216 + 1e6 * sin(3 * i))::real AS single,
               1e-200::float8 * (i % 2) + i % 2 * (i % 4 - 1) AS tiny
        FROM generate_series(1, 3000) i;
        CREATE TABLE d AS SELECT i % 3 AS k, (-2147483648 + 4e8 * i)::int AS x
        FROM generate_series(0, 9) i;
    """)
    assert "fail" not in exact("SELECT * FROM f JOIN d USING (k)")


@pytest.mark.parametrize("copies", [4, 7])
@EXECUTIONS
def test_a_join_may_have_more_rows_than_an_integer_counts(pg, db, copies, execution):
    pg.execute("CREATE TABLE t AS SELECT 1 AS k, i AS x FROM generate_series(1, 1000) i")
    joins = " ".join(f"JOIN t t{i} USING (k)" for i in range(1, copies))
    query = f"SELECT 3 * t.x + 2 * t1.x + 5 AS y, t.x AS a, t1.x AS b, t2.x AS c FROM t {joins}"
    model = train(db, query, "huge", l2_reg=0, execution=execution)
    assert db.model("huge").record.counts["rows"] == pytest.approx(1000**copies)
    np.testing.assert_allclose([row.weight for row in model.weights()], [5, 3, 2, 0], atol=1e-8)


@pytest.mark.parametrize(
    "x",
    [
        "4e9::float8 + v",
        "4000000000 + v::int8",
        "TIMESTAMPTZ '2096-01-01Z' + v * INTERVAL '1 s'",
        "CASE WHEN id > 900 THEN 4e9::float8 + v END",
    ],
)
@EXECUTIONS
def test_a_large_offset_does_not_spoil_the_slope(pg, db, x, execution):
    pg.execute("""
        CREATE TABLE d AS SELECT i AS id, i * 37 % 101 AS v FROM generate_series(1, 1000) i;
        CREATE TABLE f AS SELECT id, 3 * v + 1e9 AS y FROM d, generate_series(1, 3) WHERE id > 900;
    """)
    for tables in (
        f"f JOIN (SELECT id, {x} AS x FROM d) d USING (id)",
        f"(SELECT y, {x} AS x FROM f JOIN d USING (id) OFFSET 0) q",
    ):
        model = train(db, f"SELECT y, x FROM {tables}", l2_reg=0, execution=execution)
        assert weights_of(model)["x", None] == pytest.approx(3, rel=1e-10)


@EXECUTIONS
def test_values_that_the_join_drops_do_not_spoil_the_slope(pg, db, execution):
    pg.execute("""
        CREATE TABLE d AS SELECT i AS id, CASE WHEN i > 990 THEN i ELSE 1e15 * i END::float8 AS x
        FROM generate_series(1, 1000) i;
        CREATE TABLE f AS SELECT id, 3 * x AS y FROM d, generate_series(1, 300) WHERE id > 990;
    """)
    model = train(db, "SELECT y, x FROM f JOIN d USING (id)", l2_reg=0, execution=execution)
    assert weights_of(model)["x", None] == pytest.approx(3, rel=1e-10)


@pytest.mark.parametrize("extra", ["0.1", "NULL::float8", "qty", "'one'::text", "channel"])
@pytest.mark.parametrize("l2_reg", [0, None])
@pytest.mark.usefixtures("shop")
def test_a_useless_column_is_named_and_does_no_harm(pg, db, extra, l2_reg):
    query = f"SELECT y, qty, channel, {extra} AS extra FROM sales"
    model = train(db, query, l2_reg=l2_reg)
    assert_weights(model, Join.of(pg, query).ridge(model.l2_reg))
    assert any('"extra"' in notice for notice in model.record.notices)


@pytest.mark.parametrize("width", [57, 130])
def test_many_numeric_features(pg, exact, width):
    columns = ", ".join(
        f"nullif(i * {j + 2} % 101, {j % 2 * 500 + 1}) AS x{j}" for j in range(width)
    )
    pg.execute(f"""
        CREATE TABLE f AS SELECT i % 3 AS k, sin(i) AS y, {columns} FROM generate_series(1, 200) i;
        CREATE TABLE d AS SELECT i AS k, 'level ' || i AS g FROM generate_series(0, 2) i;
    """)
    exact("SELECT * FROM f JOIN d USING (k)")


@pytest.mark.usefixtures("shop")
@EXECUTIONS
def test_too_few_rows(pg, db, execution):
    query = "SELECT y, qty, price, kind FROM sales JOIN items USING (item) WHERE"
    with pytest.raises(DataError, match="no rows"):
        train(db, f"{query} price < 0", execution=execution)
    with pytest.raises(DataError, match='"y" is NULL'):
        train(db, f"{query} y IS NULL", execution=execution)
    for rows in (1, 2, 5):
        few = f"{query} id <= {rows}"
        join = Join.of(pg, few)
        assert len(join.label) == rows
        for l2_reg in (0, None):
            model = train(db, few, l2_reg=l2_reg, eval_fraction=None, execution=execution)
            assert_weights(model, join.ridge(model.l2_reg))


@pytest.mark.usefixtures("shop")
def test_a_label_must_be_a_number_or_a_boolean(pg, db):
    with pytest.raises(QueryError, match=r'"y".*number'):
        train(db, "SELECT channel AS y, qty FROM sales")
    expected = Join.of(pg, "SELECT (y > 15)::int AS y, qty FROM sales").ridge(0.1)
    assert_weights(train(db, "SELECT y > 15 AS y, qty FROM sales"), expected)
