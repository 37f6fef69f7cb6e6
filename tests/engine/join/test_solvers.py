"""Every size of problem gets the same weights, whichever way it is solved."""

import numpy as np
import pytest

from joinfit.engine.optim import ridge
from tests.engine.join.reference import Join, assert_weights, train, weights_of

COLUMNS = {
    "small": "x, few",
    "one large category": "x, few, a",
    "two large categories": "x, few, a, b",
    "a determined category": "x, a, region",
    "a number that a category determines": "x, a, size",
    "categories alone": "a, b",
}


@pytest.fixture
def levels(pg):
    pg.execute("""
        SELECT setseed(0.5);
        CREATE TABLE d AS
        SELECT i AS k, 'a' || i AS a, 'r' || i % 70 AS region, 1000 * random() AS size
        FROM generate_series(0, 149) i;
        CREATE TABLE f AS
        SELECT k, x, 'f' || i % 3 AS few, 'b' || floor(120 * random() ^ 2) AS b,
               x / 100 + sin(k) + random() AS y
        FROM (SELECT i, floor(150 * random() ^ 2)::int AS k, 300 * random() AS x
              FROM generate_series(1, 900) i) drawn;
    """)


@pytest.mark.parametrize("columns", COLUMNS)
@pytest.mark.parametrize("l2_reg", [0, 1e-8, 1e-3])
@pytest.mark.usefixtures("levels")
def test_direct_and_iterative_solvers_agree_with_the_svd(pg, db, monkeypatch, columns, l2_reg):
    query = f"SELECT y, {COLUMNS[columns]} FROM f JOIN d USING (k)"
    join = Join.of(pg, query)
    assert_weights(train(db, query, l2_reg=l2_reg), join.ridge(l2_reg), 1e-5)
    for name in ("_DIRECT_LEVELS", "_DIRECT_LEVELS_UNPENALISED", "_DENSE_CORE"):
        monkeypatch.setattr(ridge, name, 10)
    for options in ({}, {"fit_intercept": False}, {"standardize": False}):
        model = train(db, query, l2_reg=l2_reg, **options)
        assert_weights(model, join.ridge(l2_reg, **options), 1e-5)


@pytest.mark.parametrize("l2_reg", [0, 1e-5])
@pytest.mark.parametrize("execution", ["database", "client"])
def test_a_category_that_is_unique_in_each_row(pg, db, l2_reg, execution):
    """Dense, its Σ would take 20 GB. Each level's weight is its row's residual, shrunk."""
    rows = 50_000
    pg.execute(f"CREATE TABLE t AS SELECT sin(i) + 3 AS y, i FROM generate_series(1, {rows}) i")
    model = train(db, "TABLE t", categorical=["i"], l2_reg=l2_reg, execution=execution)
    y, weights = np.sin(np.arange(rows) + 1) + 3, weights_of(model)
    found = [weights["i", str(i + 1)] for i in range(rows)]
    np.testing.assert_allclose(found, (y - y.mean()) / (1 + l2_reg * rows), atol=1e-8)
    assert weights["(intercept)", None] == pytest.approx(y.mean())
