"""Changes that no snapshot hides: the query is read again, and the model is of one set of rows."""

import numpy as np
import pytest

import joinfit
from joinfit.errors import QueryError
from joinfit.sql.snapshot import ATTEMPTS, Snapshot, read_snapshot
from joinfit.sql.statement import Reader

TABLES = """
SELECT setseed(0.1);
CREATE TYPE mood AS ENUM ('low', 'high');
CREATE TABLE plain AS
SELECT 1 AS day, i % 50 AS a, i * 7 % 41 AS b, random() AS x, i % 50 / 9.0 + random() AS y,
       (enum_range(NULL::mood))[1 + i % 2] AS mood
FROM generate_series(1, 900) i;
CREATE TABLE parted (LIKE plain) PARTITION BY RANGE (day);
CREATE TABLE early PARTITION OF parted FOR VALUES FROM (0) TO (10);
INSERT INTO parted TABLE plain;
CREATE TABLE late AS SELECT 11 AS day, a, b + 9 AS b, x, y + 5 AS y, mood FROM plain LIMIT 300;
CREATE TABLE d AS SELECT i AS b, sin(i) AS z FROM generate_series(0, 60) i;
CREATE FUNCTION rate() RETURNS float8 LANGUAGE sql STABLE AS 'SELECT 1.0';
CREATE FUNCTION "Priced"(y float8) RETURNS float8 LANGUAGE plpgsql STABLE
AS 'BEGIN RETURN y * rate (); END';
CREATE OPERATOR ### (RIGHTARG = float8, FUNCTION = "Priced");
CREATE VIEW priced WITH (security_barrier) AS SELECT a, b, x, mood, "Priced"(y) AS y FROM plain;
DROP SCHEMA IF EXISTS live, staging, old CASCADE;
CREATE SCHEMA live; CREATE TABLE live.t AS TABLE plain;
CREATE SCHEMA staging; CREATE TABLE staging.t AS TABLE late;
"""
ATTACH = "ALTER TABLE parted ATTACH PARTITION late FOR VALUES FROM (10) TO (20)"
NEW_RATE = "CREATE OR REPLACE FUNCTION rate() RETURNS float8 LANGUAGE sql STABLE AS 'SELECT 3.0'"
CHANGES = {
    "a partition": ("parted", ATTACH),
    "a child": ("plain", "ALTER TABLE late INHERIT plain"),
    "a function in a view": ("priced", NEW_RATE),
    "an operator's function": ("(SELECT a, b, x, mood, ### y AS y FROM plain) f", NEW_RATE),
    "a schema": ("live.t", "ALTER SCHEMA live RENAME TO old; ALTER SCHEMA staging RENAME TO live"),
    "an enum": ("plain", "ALTER TYPE mood RENAME VALUE 'low' TO 'sad'"),
}
READERS = {
    "sums": {"model_type": "linear_reg", "execution": "database"},
    "page ranges": {"model_type": "linear_reg", "execution": "client"},
    "monomials": {"model_type": "polynomial_reg", "execution": "database"},
    "rows": {"model_type": "decision_tree"},
}


@pytest.fixture(autouse=True)
def tables(pg):
    pg.execute(TABLES)


@pytest.fixture
def after_first_pass(monkeypatch):
    """Gives a list of actions. One is taken after the first statement of each snapshot's passes."""
    actions, stream, seen = [], Reader.stream, set()

    def one_at_a_time(reader, *statements):
        for number, statement in enumerate(statements):
            yield from ((number, row) for _, row in stream(reader, statement))
            if actions and reader not in seen:
                seen.add(reader)
                actions.pop()()

    monkeypatch.setattr(Reader, "stream", one_at_a_time)
    return actions


def query_of(relation):
    return f"""SELECT y, x, z, mood, (a % 25)::text AS p, (b % 20)::text AS q
               FROM {relation} JOIN d USING (b)"""


@pytest.mark.usefixtures("page_ranges")
@pytest.mark.parametrize(
    ("change", "reader"),
    [(change, "sums") for change in CHANGES] + [("a partition", r) for r in list(READERS)[1:]],
)
def test_a_change_between_passes(pg, db, after_first_pass, change, reader):
    relation, statement = CHANGES[change]
    query, options = query_of(relation), {"label": "y", "max_connections": 1, **READERS[reader]}
    after_first_pass.append(lambda: pg.execute(statement))
    during = db.train(None, query, **options)
    assert not after_first_pass
    after = db.train(None, query, **options)
    assert during.record.counts == after.record.counts
    np.testing.assert_allclose(during.predict(query), after.predict(query), rtol=1e-6)


@pytest.mark.parametrize("change", CHANGES)
def test_any_reader_starts_again(pg, session, change):
    """Graphs and scoring go through the same snapshot."""
    relation, statement = CHANGES[change]
    query, readings = f"SELECT sum(y), max(mood::text) FROM {relation}", []

    def work(snapshot: Snapshot):
        snapshot.ask([(query, None)])
        readings.append(snapshot.rows(query))
        if len(readings) == 1:
            pg.execute(statement)
        return readings[-1]

    assert read_snapshot(session, work) == pg.execute(query, binary=True).fetchall()
    assert len(readings) == 2


def test_a_table_that_is_made_again_as_the_snapshot_begins(pg, session):
    remake = ["DROP TABLE late; CREATE TABLE late AS TABLE plain"]

    def work(snapshot):
        snapshot.rows("SELECT 1")
        if remake:
            pg.execute(remake.pop())
        return snapshot.rows("SELECT count(*) FROM late")

    assert read_snapshot(session, work) == [(900,)]


def test_changes_to_what_the_query_does_not_use_cost_no_second_reading(pg, session):
    readings = []

    def work(snapshot):
        snapshot.ask([("TABLE plain", None)])
        readings.append(1)
        pg.execute(f"{NEW_RATE}; {ATTACH}; ALTER SCHEMA live RENAME TO old")
        pg.execute("CREATE INDEX ON plain (a)")
        snapshot.rows("SELECT count(*) FROM plain")

    read_snapshot(session, work)
    assert len(readings) == 1


def test_a_definition_that_keeps_changing_is_an_error(pg, db, after_first_pass):
    after_first_pass += [lambda: pg.execute(NEW_RATE)] * ATTEMPTS
    with pytest.raises(QueryError, match=r"read 4 times, and each time function rate\(\) changed"):
        db.train(None, query_of("priced"), label="y", max_connections=1, **READERS["sums"])


def test_passes_that_disagree_for_no_known_cause_are_an_error(pg, dsn):
    pg.execute("""
        CREATE TABLE big AS SELECT i % 300 AS a, i * 7 % 311 AS b, i * 3 % 293 AS c, random() AS y
        FROM generate_series(1, 30000) i;
        CREATE FUNCTION coin(int) RETURNS bool LANGUAGE plpgsql STABLE
        AS 'BEGIN RETURN random() < 0.5; END'""")
    query = "SELECT y, a::text, b::text, c::text FROM big WHERE coin(a)"
    with joinfit.connect(dsn) as db, pytest.raises(QueryError, match="saw different rows"):
        db.train(None, query, label="y", **READERS["sums"])
