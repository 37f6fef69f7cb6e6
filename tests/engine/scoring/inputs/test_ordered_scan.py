"""Queries of many blocks, by COPY and by ranges of pages."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from joinfit.engine.scoring.forms.forest import numpy_scorer
from joinfit.engine.scoring.inputs import ordered_scan
from joinfit.errors import DataError, QueryError
from joinfit.sql import copying
from joinfit.sql.packing import Field, Packing

ROWS = 6000
COLUMNS = "nullif(i % 7, 0) AS n, sin(i) AS x, nullif('g' || i % 5, 'g0') AS g, i % 3 = 0 AS b"


@pytest.fixture(params=["linear_reg", "boosted_trees"])
def model(request, db, pg):
    pg.execute(
        f"""CREATE TABLE IF NOT EXISTS long AS
        SELECT i, {COLUMNS} FROM generate_series(1, {ROWS}) i ORDER BY md5(i::text);
        CREATE OR REPLACE VIEW seen AS SELECT * FROM long WHERE i > 5; ANALYZE long""".encode()
    )
    query = "SELECT x + coalesce(n, 9) + b::int + length(coalesce(g, '')) AS label, n, x, g, b"
    return db.train(None, f"{query} FROM long", model_type=request.param, eval_fraction=0)


@pytest.fixture
def cuts(monkeypatch):
    """Small blocks. Gives the number of ranges of each scan that might have been cut."""
    monkeypatch.setattr(copying, "_BLOCK_BYTES", 5000)
    monkeypatch.setattr(ordered_scan, "_MIN_COST_TO_CUT", 0)
    monkeypatch.setattr(ordered_scan, "_MAX_RANGE_PAGES", 4)
    found, parts = [], ordered_scan._range_queries
    monkeypatch.setattr(
        ordered_scan, "_range_queries", lambda *a: found.append(parts(*a)) or found[-1]
    )
    return found


@pytest.mark.parametrize(
    ("query", "cut"),
    [
        ("SELECT * FROM long", True),
        ("SELECT b, g, x * 2 AS x, n, 1 AS one FROM seen s WHERE n > 3 OR i % 2 = 0", True),
        ("SELECT * FROM long WHERE i = 77", True),
        ("SELECT * FROM long WHERE i < 0", True),
        ("SELECT * FROM long ORDER BY x DESC", False),
        ("SELECT * FROM long ORDER BY i LIMIT 1", False),
        ("SELECT * FROM long LIMIT 0", False),
        ("SELECT * FROM long OFFSET 100", False),
        ("SELECT * FROM long WHERE random() < 2", False),
        ("SELECT * FROM long UNION ALL SELECT * FROM long WHERE false", False),
        ("SELECT a.* FROM long a JOIN long b USING (i)", False),
    ],
)
def test_predictions_are_in_the_order_of_the_querys_rows(db, model, cuts, query, cut):
    found = model.predict(query)
    assert any(len(parts) > 5 for parts in cuts) == cut
    frame = db.execute(query).to_pandas()
    assert_allclose(found, model.predict(frame) if len(frame) else [], 1e-12)


@pytest.mark.parametrize("order", ["", "ORDER BY i"])
def test_a_fault_among_many_rows_is_named_and_keeps_the_session(db, model, cuts, order):
    db.execute("SET work_mem = '5MB'")
    rows = "SELECT n, g, b, CASE WHEN i = 3000 THEN {} ELSE x END AS x FROM long " + order
    with pytest.raises(DataError, match='column "x" holds NaN'):
        model.predict(rows.format("'NaN'"))
    with pytest.raises(QueryError, match="division by zero"):
        model.predict(rows.format("1 / (i - 3000)"))
    assert db.execute("SHOW work_mem")[0][0] == "5MB"
    tiny, zero = (model.predict(rows.format(f"{x}::float8")) for x in ("4e-324", "0"))
    assert_allclose(tiny, zero, 1e-12)


def test_a_fault_is_found_in_one_run(db, model):
    db.execute("CREATE TEMP SEQUENCE IF NOT EXISTS runs; SELECT setval('runs', 1)")
    with pytest.raises(DataError, match='column "x" holds NaN'):
        model.predict("SELECT nextval('runs') AS n, 'NaN'::float8 AS x, 'g1' AS g, true AS b")
    assert db.execute("SELECT currval('runs')")[0][0] == 2


def test_a_copy_gives_what_packing_does(pg):
    fields = [Field(c[0] + c[-1], c) for c in ("int4", "int8", "float8", "text")]
    query = """SELECT i4::int4, i8::int8, f8::float8, tt FROM (VALUES
        (-2147483648, -9223372036854775808, 'NaN', ''), (NULL, NULL, NULL, NULL),
        (-1, 9223372036854775807, '-inf', 'é🚀'), (7, 0, '-0.25', '')) v (i4, i8, f8, tt)"""
    [(rows, data)] = copying.copied(pg, query)
    [(_, _, packed)] = pg.execute(Packing(fields).select(query).encode())
    found = copying.unpack(fields, rows, data)
    for name, (values, nulls) in Packing(fields).unpack(packed).items():
        assert_array_equal(found[name].nulls, nulls)
        present = slice(None) if nulls is None else ~nulls
        assert_array_equal(found[name].data[present], values[present])
    with pytest.raises(ValueError, match="fields"):
        copying.unpack(fields[::-1], rows, data)


def test_an_abandoned_copy_leaves_the_connection_fit_for_use(pg):
    blocks = copying.copied(pg, "SELECT generate_series(1, 1000000000)")
    next(blocks)
    blocks.close()
    assert pg.execute("SELECT 1").fetchone() == (1,)


def test_splits_that_search_their_levels_agree_with_those_that_have_bits(db, monkeypatch):
    query = "SELECT sin(i % 90) AS label, 'n' || i % 90 AS item FROM generate_series(1, 3000) i"
    model = db.train(None, query, model_type="boosted_trees", trees=5)
    rows = "SELECT 'n' || i AS item FROM generate_series(0, 99) i"
    with_bits = model.predict(rows)
    monkeypatch.setattr(numpy_scorer, "_MAX_BITS_PER_MEMBER", 4)
    assert_array_equal(model.predict(rows), with_bits)
    assert len(np.unique(with_bits)) > 20
