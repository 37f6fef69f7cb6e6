"""A label that a join repeats is split as one, even where the join is not taken apart."""

import pytest

import joinfit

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


def train(db, query):
    return db.train(None, query, model_type="linear_reg", label="y")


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
    assert not model.notices


@pytest.mark.parametrize("query", [JOIN.replace("SELECT", "SELECT DISTINCT"), "TABLE guarded"])
def test_a_notice_says_where_it_cannot_be(db, rentals, query):
    db.execute(f"CREATE VIEW guarded WITH (security_barrier) AS {JOIN}")
    assert any("split_by" in notice for notice in train(db, query).notices)


def test_a_recursive_query_is_a_relation_of_its_own(db, rentals):
    few = (
        "WITH RECURSIVE few (film) AS (SELECT 1 UNION ALL SELECT film + 1 FROM few WHERE film < 9)"
    )
    model = train(db, f"{few} {JOIN} JOIN few USING (film)")
    assert model.record.counts["rows"] == 9 * 20
    assert "few is one relation" in model.record.plan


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
