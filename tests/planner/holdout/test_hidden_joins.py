"""A label that a join repeats is split as one, even where the join is not taken apart."""

import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from tests.engine.join.reference import Join, assert_weights

JOIN = "SELECT f.length AS y, f.title, r.customer FROM films f JOIN rentals r USING (film)"


@pytest.fixture
def rentals(pg):
    """The title gives the label away, but only to a model that has seen that film."""
    pg.execute("""
        CREATE TABLE films AS
        SELECT i AS film, 'film ' || i AS title, hashint4(i) % 100 AS length
        FROM generate_series(1, 300) i;
        ALTER TABLE films ADD PRIMARY KEY (film);
        CREATE TABLE rentals AS
        SELECT i AS rental, 1 + i % 300 AS film, hashint4(i) AS customer
        FROM generate_series(1, 6000) i""")


def train(db, query, **options):
    return db.train(None, query, model_type="linear_reg", label="y", **options)


@pytest.mark.parametrize(
    "query",
    [
        f"WITH t AS MATERIALIZED ({JOIN}) SELECT * FROM t",
        f"WITH t AS MATERIALIZED ({JOIN}) SELECT * FROM (SELECT * FROM t OFFSET 0) u LIMIT 6000",
        JOIN.replace("SELECT", "SELECT DISTINCT ON (rental)"),
        "SELECT y, title, customer FROM ("
        + JOIN.replace(" FROM", ", row_number() OVER (PARTITION BY rental) AS n FROM")
        + ") t WHERE n = 1",
        f"SELECT t.* FROM (SELECT) one LEFT JOIN ({JOIN}) t ON true",
    ],
)
def test_the_key_is_carried_out(db, rentals, query):
    model, plain = train(db, query), train(db, JOIN)
    assert (model.metrics["rows"], model.metrics["rmse"]) == pytest.approx(
        (plain.metrics["rows"], plain.metrics["rmse"])
    )
    assert model.metrics["r2"] < 0.1
    assert "SQL failed" not in model.record.plan
    assert "Copies" not in model.record.plan


DISTINCT = JOIN.replace("SELECT", "SELECT DISTINCT")
FROM = "FROM films f JOIN rentals r USING (film)"
SUMMARIES = [
    DISTINCT,
    f"{DISTINCT} ORDER BY title, 1",
    f"{JOIN} GROUP BY y, 2, customer HAVING count(*) > 0 ORDER BY y LIMIT 9000",
    f"{JOIN} GROUP BY f.film, r.customer",
    f"SELECT y, title, customer FROM (SELECT 7 AS k, * FROM ({JOIN}) a) b GROUP BY k, 1, 2, 3",
    f"{JOIN} WHERE rental < 4000 UNION {JOIN} WHERE rental > 2000 ORDER BY y",
    f"{JOIN} EXCEPT {JOIN} WHERE rental < 0",
    f"{JOIN} INTERSECT ({JOIN} UNION ALL {JOIN})",
    f"{JOIN} WHERE rental < 4000 UNION ALL {DISTINCT} WHERE rental >= 4000",
    f"SELECT * FROM ({JOIN} WHERE rental < 4000 UNION ALL {JOIN} WHERE rental >= 4000) t",
    f"WITH t AS MATERIALIZED ({DISTINCT}) SELECT DISTINCT * FROM t",
    f"SELECT t.* FROM (SELECT) one LEFT JOIN (({DISTINCT}) t CROSS JOIN (SELECT) two) ON true",
]


@pytest.mark.parametrize(
    "query",
    [
        *SUMMARIES,
        f"SELECT avg(length) AS y, title, customer {FROM} GROUP BY title, customer",
        f"{DISTINCT} LIMIT 9000",
        f"{JOIN} EXCEPT ALL {JOIN} WHERE rental < 0",
        f"{JOIN} GROUP BY GROUPING SETS ((1, 2, 3))",
        "SELECT DISTINCT length AS y, title, generate_series(1, 20) AS customer FROM films",
        "SELECT l.*, customer FROM rentals r,"
        " LATERAL (SELECT length AS y, title FROM films f WHERE f.film = r.film) l",
        "SELECT length AS y, title, customer FROM (films NATURAL JOIN rentals) j",
        "TABLE guarded",
        "SELECT DISTINCT * FROM guarded",
        "TABLE twice_guarded",
    ],
)
def test_no_held_out_film_was_trained_on(db, pg, rentals, query):
    pg.execute(f"""
        ALTER TABLE films ALTER film TYPE text; ALTER TABLE rentals ALTER film TYPE text;
        CREATE VIEW guarded WITH (security_barrier) AS {JOIN};
        CREATE VIEW twice_guarded WITH (security_barrier) AS TABLE guarded UNION TABLE guarded""")
    model = train(db, query, refit=False)
    known = sum(row.feature == "title" for row in model.weights())
    assert model.record.counts["rows"] == 6000
    assert 300 < model.record.counts["held_out_rows"] == 20 * (300 - known) < 900
    assert model.metrics["r2"] < 0.1
    assert "SQL failed" not in model.record.plan


@pytest.mark.parametrize("kind", ["UNION", "UNION ALL", "INTERSECT", "EXCEPT"])
def test_a_set_operation_has_the_same_rows(db, pg, rentals, kind):
    side = f"SELECT length % 7 AS y, {{}} AS x {FROM} WHERE rental % {{}} = 0"
    sides = side.format("nullif(rental % 90, 0)", 2), side.format("nullif(rental % 60, 0)", 3)
    query = f"SELECT * FROM ({side.format('NULL', 5)} UNION {f' {kind} '.join(sides)}) t"
    model = train(db, query, l2_reg=0.1, eval_fraction=0.3)
    assert_weights(model, Join.of(pg, query).ridge(0.1))


def test_a_view_of_a_private_schema_is_split_by_a_key_that_it_shows(dsn, pg, rentals):
    role = f"reader_{pg.info.dbname}"
    pg.execute(f"""
        CREATE VIEW shown AS SELECT f.film, length AS y, customer {FROM};
        CREATE VIEW once AS SELECT customer AS y, length {FROM};
        CREATE SCHEMA private; ALTER TABLE films SET SCHEMA private;
        CREATE ROLE {role} LOGIN; GRANT SELECT ON shown, once TO {role}""")
    with joinfit.connect(make_conninfo(dsn, user=role)) as db:
        model = train(db, "TABLE shown", id_columns=["film"])
        assert "Rows that repeat a label are kept together by\n  film\n" in model.record.plan
        assert train(db, "TABLE once").record.counts["held_out_rows"]


@pytest.mark.parametrize(
    "query", ["TABLE guarded", "SELECT length AS y, customer FROM (films NATURAL JOIN rentals) j"]
)
def test_copies_that_share_only_their_label_give_nothing_away(db, pg, rentals, query):
    pg.execute(f"CREATE VIEW guarded WITH (security_barrier) AS SELECT length y, customer {FROM}")
    for length in ("hashint4(film)", "length % 9"):
        pg.execute(f"UPDATE films SET length = {length}")
        metrics = train(db, query).metrics
        assert metrics["on"] == "held-out rows"
        assert metrics["r2"] < 0.1


def test_a_recursive_query_is_a_relation_of_its_own(db, rentals):
    few = (
        "WITH RECURSIVE few (film) AS (SELECT 1 UNION ALL SELECT film + 1 FROM few WHERE film < 9)"
    )
    model = train(db, f"{few} {JOIN} JOIN few USING (film)")
    assert model.record.counts["rows"] == 9 * 20
    assert "few is read as one table" in model.record.plan


@pytest.mark.parametrize("word", ["case", "end"])
def test_a_column_may_be_called_by_a_keyword_with_no_as(db, rentals, word):
    model = train(db, JOIN.replace("r.customer", f"r.customer {word}"))
    assert word in {weight.feature for weight in model.weights()}


@pytest.mark.parametrize(
    ("changed", "column"),
    [("1 AS flag, day, x", "flag"), ("flag, 2000 AS day, x", "day"), ("flag, day, day AS x", "x")],
)
def test_scoring_refuses_a_column_of_another_kind(db, changed, column):
    rows = """SELECT i AS y, i % 2 = 0 AS flag, DATE '2024-01-01' + i % 7 AS day, i % 3 AS x
              FROM generate_series(1, 30) i"""
    model = train(db, rows)
    for score in (model.predict, model.evaluate):
        with pytest.raises(joinfit.Error, match=f'column "{column}" is .* trained on'):
            score(f"SELECT y, {changed} FROM ({rows}) t")


@pytest.mark.parametrize(
    "inner",
    [
        "SELECT DISTINCT a, b, c FROM visits",
        "SELECT DISTINCT a, b, c FROM visits ORDER BY 1, b, 3 LIMIT 90",
        "SELECT DISTINCT a, b, c FROM visits GROUP BY a, b, c, d",
        "SELECT DISTINCT a, b, max(c) OVER (PARTITION BY a) AS c FROM visits",
        "SELECT DISTINCT ON (a, b, c) a, b, c FROM visits",
        "SELECT a, b, c FROM visits GROUP BY 1, 2, 3",
        "SELECT a, b, c FROM visits GROUP BY a, b, c, d",
        "SELECT a, b, c FROM visits UNION SELECT b, a, c FROM visits",
    ],
)
@pytest.mark.parametrize("used", ["a AS y, b", "c AS y, a", "a AS y, b, c"])
def test_carrying_a_key_out_changes_no_row(db, pg, inner, used):
    pg.execute("""CREATE TABLE visits AS
        SELECT i % 7 AS a, i % 5 AS b, i % 3 AS c, i % 2 AS d FROM generate_series(1, 500) i""")
    query = f"SELECT {used} FROM ({inner}) t"
    model = train(db, query, l2_reg=0.1, eval_fraction=0.3)
    assert model.record.counts["rows"] == pg.execute(query.encode()).rowcount
    assert_weights(model, Join.of(pg, query).ridge(0.1))
