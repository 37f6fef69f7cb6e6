from itertools import product

import numpy as np
import pytest

from joinfit.planner.physical import scans
from joinfit.sql.packing import Field, Packing
from tests.engine.join.reference import Join, assert_weights, train


def test_integers_that_share_a_word_come_back_exactly(pg):
    values = [None, -(2**31), 1 - 2**31, -1, 0, 1, 2**31 - 1]
    expected = list(product(values, values))
    pg.execute("CREATE TABLE t (a int, b int)")
    pg.cursor().executemany("INSERT INTO t VALUES (%s, %s)", expected)
    packing = Packing([Field("a", "int4"), Field("b", "int4")])
    [(_, _, data)] = pg.execute(packing.select("TABLE t"), binary=True)
    columns = (np.where(nulls, None, column) for column, nulls in packing.unpack(data).values())
    assert list(zip(*columns, strict=True)) == expected


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5])
def test_floats_that_share_a_word_come_back_exactly(pg, width):
    values = [None, np.nan, -np.inf, -1.5e308, -0.0, 5e-324, 2.5]
    read = np.array([np.nan, np.inf, *values[2:]])
    places = np.random.default_rng(0).integers(len(values), size=(300, width))
    names = [f"x{i}" for i in range(width)]
    pg.execute(f"CREATE TABLE t ({' float8, '.join(names)} float8)")
    rows = [[values[place] for place in row] for row in places]
    pg.cursor().executemany(f"INSERT INTO t VALUES ({', '.join(['%s'] * width)})", rows)
    packing = Packing([Field(name, "float8") for name in names])
    [(_, _, data)] = pg.execute(packing.select("TABLE t"), binary=True)
    found = np.column_stack([column for column, _ in packing.unpack(data).values()])
    np.testing.assert_array_equal(found, read[places])


def test_blocks_that_come_in_slices_are_the_same_blocks(db, pg, monkeypatch):
    pg.execute("""CREATE TABLE t AS
        SELECT cos(i) AS y, nullif(i % 7, 3) AS n, nullif(i % 5, 0)::text AS c, i, repeat('-', 900)
        FROM generate_series(1, 4000) i; ANALYZE t""")
    query = "SELECT y, n, c FROM t WHERE i NOT BETWEEN 500 AND 1500"  # some slices are empty
    whole = train(db, query, model_type="random_forest", trees=3).predict(query)
    monkeypatch.setattr(scans, "_WORTH_SLICING", 0)
    monkeypatch.setattr(scans, "_SLICE_VALUES", 500)
    sliced = train(db, query, model_type="random_forest", trees=3).predict(query)
    np.testing.assert_array_equal(sliced, whole)
    assert_weights(train(db, query, execution="client"), Join.of(pg, query).ridge(0.1))
