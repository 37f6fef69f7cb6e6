"""A label that many rows share with no plain join is still split as one."""

import pytest

TABLES = """
CREATE TABLE films AS
SELECT i AS film, 'film ' || i AS title, hashint4(i) % 100 AS length FROM generate_series(1, 300) i;
CREATE TABLE rentals AS
SELECT i AS rental, 1 + i % 300 AS film, hashint4(i) AS paid, i / 300 AS day
FROM generate_series(0, 5999) i;
ALTER TABLE films ADD PRIMARY KEY (film);
ALTER TABLE rentals ADD PRIMARY KEY (rental);
CREATE TABLE keyless AS TABLE films;
CREATE INDEX ON keyless (film);
CREATE INDEX ON rentals (film);
CREATE FUNCTION length_of(int) RETURNS int LANGUAGE sql
AS 'SELECT length FROM films WHERE film = $1';
CREATE FUNCTION is_late(int) RETURNS int LANGUAGE sql AS 'SELECT ($1 > 9)::int';
ANALYZE
"""
LOOKED_UP = "(SELECT length FROM films f WHERE f.film = r.film)"
TOTAL = "sum(paid) OVER (PARTITION BY film)"
LABELS = [
    LOOKED_UP,
    f"coalesce({LOOKED_UP}, 0) - (SELECT avg(length) FROM films)",
    f"CASE WHEN r.film > 0 THEN {LOOKED_UP} END",
    "(SELECT max(length) FROM films f WHERE f.film = 1 + r.rental % 300)",
    "(SELECT length FROM films f WHERE f.film = r.film AND f.film > -r.day ORDER BY 1 LIMIT 1)",
    "(SELECT length FROM keyless f WHERE f.film = r.film AND f.film > -r.day)",
    "(SELECT length FROM rentals o JOIN films USING (film) WHERE o.rental = r.rental)",
    "(SELECT length FROM films f"
    " WHERE f.film = (SELECT o.film FROM rentals o WHERE o.rental = r.rental))",
    "EXISTS (SELECT FROM films f WHERE f.film = r.film AND length > 0)::int",
    "(film IN (SELECT f.film FROM films f WHERE length > 0))::int",
    "((film + 0) <> ALL (SELECT f.film FROM films f WHERE length > 0))::int",
    "length_of(film)",
    TOTAL,
    f"{TOTAL} / count(*) OVER ()",
    "count(*) FILTER (WHERE paid > 0) OVER (PARTITION BY rental % 300)",
    "first_value(paid) OVER (PARTITION BY film ORDER BY day)",
    "max(paid) OVER (PARTITION BY film ORDER BY day"
    " ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)",
    "sum(paid) OVER (ORDER BY film DESC)",
]
ROWS = "SELECT {} AS y, 'film ' || film AS title, paid FROM rentals r"
RECURSIVE = """
WITH RECURSIVE r AS (SELECT length::float8 AS y, title, 1 AS paid FROM films
                     UNION ALL SELECT {}, title, paid + 1 FROM r WHERE paid < 20)
SELECT * FROM r"""
AROUND = [
    "SELECT * FROM ({}) t",
    "WITH t AS MATERIALIZED ({}) SELECT * FROM t",
    "WITH RECURSIVE t AS ({}) SELECT * FROM t",
    "SELECT DISTINCT * FROM ({}) t",
    "SELECT max(y) AS y, title, paid FROM ({}) t GROUP BY title, paid",
    "SELECT t.* FROM (SELECT) one LEFT JOIN ({}) t ON true",
]
QUERIES = [
    *map(ROWS.format, LABELS),
    *(outer.format(ROWS.format(label)) for outer in AROUND for label in (LOOKED_UP, TOTAL)),
    *(ROWS.format(label).replace("SELECT", "SELECT DISTINCT", 1) for label in (LOOKED_UP, TOTAL)),
    ROWS.format("sum(paid) OVER b") + " WINDOW a AS (PARTITION BY film), b AS (a)",
    ROWS.format("sum(sum(day + paid % 9)) OVER (PARTITION BY film)") + " GROUP BY film, paid",
    ROWS.format("max(length) OVER (PARTITION BY rental)").replace("FROM", "FROM films JOIN")
    + " USING (film)",
    f"SELECT {LOOKED_UP} + k.length AS y, title, paid FROM rentals r JOIN keyless k USING (film)",
    RECURSIVE.format("y"),
    RECURSIVE.format("y * 1.001"),
    "SELECT l.* FROM films f,"
    " LATERAL (SELECT f.length AS y, f.title, paid FROM rentals r WHERE r.film = f.film) l",
    "SELECT l.* FROM rentals r,"
    " LATERAL (SELECT length y, title, r.paid FROM films f WHERE f.film = r.film) l",
    "SELECT length AS y, title, paid FROM rentals r LEFT JOIN LATERAL"
    " (SELECT * FROM films f WHERE f.film = r.film AND f.film > -r.day LIMIT 1) l ON true",
    ROWS.format("l.v") + f", LATERAL (SELECT {LOOKED_UP} AS v, r.day) l",
    ROWS.format("l.v")
    + ", LATERAL (SELECT max(length) v FROM films f WHERE f.film = 1 + r.rental % 300) l",
    "SELECT (f.film IS NULL)::int AS y, 'film ' || r.film AS title, paid"
    " FROM rentals r LEFT JOIN films f ON f.film = r.film AND length > 0",
    ROWS.format("v") + ", length_of(film) v",
    "SELECT y, title, paid FROM films, unnest(ARRAY[length]) y, generate_series(1, 20) paid",
    "SELECT length AS y, title, unnest(array_fill(1, ARRAY[20])) AS paid FROM films",
]


@pytest.fixture(scope="module")
def dsn(new_database):
    return new_database(TABLES)


def train(db, query, **options):
    return db.train(None, query, model_type="linear_reg", label="y", refit=False, **options)


def assert_films_are_whole(model):
    known = sum(row.feature == "title" for row in model.weights())
    assert model.record.counts["rows"] == 6000
    assert 300 < model.record.counts["held_out_rows"] == 20 * (300 - known) < 900
    assert "SQL failed" not in model.record.plan


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_no_held_out_film_was_trained_on(db, query):
    assert_films_are_whole(train(db, query))


@pytest.mark.parametrize("label", [LOOKED_UP, TOTAL])
def test_a_view_that_guards_its_tables_is_split_by_what_the_copies_share(db, pg, label):
    pg.execute("DROP VIEW IF EXISTS guarded")
    pg.execute(f"CREATE VIEW guarded WITH (security_barrier) AS {ROWS.format(label)}")
    assert_films_are_whole(train(db, "TABLE guarded"))
    assert_films_are_whole(train(db, "SELECT y % 5 AS y, title, paid FROM guarded"))


@pytest.mark.parametrize(
    "query",
    [
        ROWS.format("lead(paid, 1, 0) OVER (PARTITION BY film ORDER BY day)"),
        ROWS.format("sum(paid) OVER (PARTITION BY film ORDER BY day ROWS CURRENT ROW)"),
        ROWS.format("row_number() OVER (PARTITION BY film)"),
        ROWS.format("paid - avg(paid) OVER (PARTITION BY film)"),
        ROWS.format(f"day * {LOOKED_UP}"),
        ROWS.format("(SELECT o.day FROM rentals o WHERE o.rental = r.rental)"),
        ROWS.format("is_late(day)"),
        ROWS.format("(day IN (1, 2))::int"),
        f"SELECT paid - total AS y, day FROM (SELECT {TOTAL} AS total, * FROM rentals) t",
        f"SELECT day AS y, {TOTAL} AS total, {LOOKED_UP} FROM rentals r",
    ],
    ids=range(10),
)
def test_a_label_of_the_row_itself_is_split_by_its_key(db, query):
    plain = train(db, ROWS.format("day")).record.counts
    assert train(db, query).record.counts == plain


def test_a_lateral_label_of_few_values_is_split_by_the_outer_row(db):
    query = ROWS.format("l.v") + ", LATERAL (SELECT r.day * 2 AS v) l"
    for seed in range(4):
        assert 500 < train(db, query, seed=seed).record.counts["held_out_rows"] < 700


def test_rows_with_nothing_to_look_up_are_split_one_by_one(db):
    rows = "SELECT nullif(film % 2 * film, 0) AS film, paid, rental FROM rentals"
    query = f"SELECT coalesce({LOOKED_UP}, 0) AS y, paid FROM ({rows}) r"
    for seed in range(4):
        assert 400 < train(db, query, seed=seed).record.counts["held_out_rows"] < 800


@pytest.mark.parametrize("join", ["LEFT", "FULL"])
@pytest.mark.parametrize(
    "days", ["generate_series(1, 1000) day", "(SELECT film FROM films) d (day)"]
)
def test_the_padded_rows_of_a_panel_are_split_as_finely_as_the_others(db, join, days):
    sold = "SELECT film % 7 AS shop, rental % 997 AS day, sum(paid) FROM rentals WHERE paid > 0"
    query = f"""SELECT (sum IS NULL)::int AS y, day
                FROM generate_series(0, 7) shop CROSS JOIN {days}
                {join} JOIN ({sold} GROUP BY 1, 2) s USING (shop, day)"""
    for seed in range(4):
        counts = train(db, query, seed=seed).record.counts
        assert 0.08 < counts["held_out_rows"] / counts["rows"] < 0.12


def test_rows_that_sought_nothing_are_split_one_by_one(db):
    query = """SELECT coalesce(length, 0) AS y, paid FROM rentals r
               LEFT JOIN films f ON f.film = nullif(r.film % 2 * r.film, 0)"""
    for seed in range(4):
        assert 400 < train(db, query, seed=seed).record.counts["held_out_rows"] < 800


def test_a_recursive_series_repeats_nothing(db):
    query = """WITH RECURSIVE r (x, y) AS (SELECT 1, 0 UNION ALL
               SELECT x + 1, hashint4(x) % 2 FROM r WHERE x < 2000) TABLE r"""
    assert 150 < train(db, query).record.counts["held_out_rows"] < 250


@pytest.mark.parametrize(
    "query",
    [
        RECURSIVE.format("y").replace("title,", "").replace("length", "(length % 5)"),
        ROWS.format(f"{TOTAL} % 5").replace("title", "end").replace("AS end", "end"),
        ROWS.format("(SELECT length FROM generate_series(1, 1) length WHERE film > 0)"),
    ],
    ids=range(3),
)
def test_copies_that_nothing_tells_apart_give_nothing_away(db, query):
    model = train(db, query)
    assert model.metrics["on"] == "held-out rows"
    assert not (model.metrics["r2"] or 0) > 0.1
