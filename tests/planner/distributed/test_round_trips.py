"""Round trips are counted, not timed. A managed database charges some 20 ms for each."""

import pytest

import joinfit
from benchmarks.link import link_to
from benchmarks.suites.round_trips import operations
from joinfit.planner.physical import scans
from joinfit.sql import parallel
from joinfit.sql.snapshot import read_snapshot
from joinfit.sql.statement import BinaryStatement
from tests.engine.join.reference import Join, assert_weights, train
from tests.engine.join.shop import SHOP, STAR

DELAY = 0.005
SPARE = 10  # round trips, over those of exporting the join


@pytest.fixture(autouse=True)
def shop(pg, monkeypatch):
    """With a statement for every few pages, as a large table has."""
    pg.execute(SHOP)
    pg.execute("CREATE VIEW doubled AS SELECT y, 2 * qty AS x, item FROM sales")
    monkeypatch.setattr(scans, "_SHARED_PAGES", 0)
    monkeypatch.setattr(scans, "_MAX_BLOCK_PAGES", 1)


@pytest.mark.parametrize(
    ("query", "options"),
    [
        (STAR, {}),
        (STAR, {"execution": "client"}),
        (STAR, {"model_type": "poisson_reg"}),
        (STAR, {"model_type": "factorization_machine", "max_iterations": 3}),
        (
            "SELECT y, qty + 1 AS x, temp, stars, source"
            " FROM sales JOIN weather USING (store, day) JOIN reviews USING (item)",
            {"execution": "database"},
        ),
        ("SELECT y, x + 1 AS x, price FROM doubled JOIN items i ON i.item + 0 = doubled.item", {}),
    ],
)
def test_few_more_than_an_export(dsn, query, options):
    runs, trips = operations(query, label="y", **options), {}
    runs["train and store"](dsn)  # the registry's first use creates it
    for name, run in runs.items():
        with link_to(dsn, DELAY) as link:
            run(link.dsn)
        trips[name] = link.round_trips
    export = trips.pop("export")
    trips["predict"] = trips.pop("load and predict") - trips["load"] + export - 1
    assert max(trips.values()) <= export + SPARE, trips


def test_a_helper_that_pays_takes_its_share_at_once(pg, dsn, monkeypatch):
    monkeypatch.setattr(parallel, "_SECONDS_SAVED_PER_PAGE", 1e6)
    with link_to(dsn, DELAY) as link, joinfit.connect(link.dsn) as db:
        assert_weights(train(db, STAR, execution="client"), Join.of(pg, STAR).ridge(0.1))
    assert 12 <= link.round_trips <= 18  # the helper's own are counted too


def test_settings_last_for_one_statement_of_a_pipeline(session):
    show, seen = "SELECT current_setting('work_mem')", []
    statements = [BinaryStatement(show, settings={"work_mem": "7MB"}), BinaryStatement(show)]
    with session.connection() as connection:
        connection.execute("SET work_mem = '3MB'")
    read_snapshot(session, lambda s: s.run([(each, seen.append) for each in statements]))
    assert seen == [("7MB",), ("3MB",)]


@pytest.mark.parametrize("failing", ["SELECT 1 / 0", "SELECT 1"])
def test_a_failure_ends_a_pipeline_and_spares_the_connection(session, failing):
    def refuse(row):
        raise joinfit.Error("refused")

    work = [(BinaryStatement(sql), refuse) for sql in (failing, "SELECT pg_sleep(600)")]
    with session.connection() as connection, pytest.raises(joinfit.Error, match=r"zero|refused"):
        read_snapshot(session, lambda snapshot: snapshot.run(work))
    assert connection.execute("SELECT 2").fetchall() == [(2,)]
