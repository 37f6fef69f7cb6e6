"""Shards fetch an array anew for each use of an element, so long ones are best read whole."""

import pytest

from tests.engine.join.reference import Join, assert_weights, train


@pytest.mark.parametrize(("length", "execution"), [(150, "auto"), (34, "database")])
def test_a_long_array_on_shards(cluster, pg, db, length, execution):
    pg.execute(f"""CREATE TABLE t AS SELECT id, cos(id) AS y,
        ARRAY(SELECT 1e6 * (j = 2)::int + sin(id * j) FROM generate_series(1, {length}) j) AS v
        FROM generate_series(1, 400) id""")
    elements = ", ".join(f'v[{i}] AS "v[{i}]"' for i in range(1, length + 1))
    join = Join.of(pg, f"SELECT y, {elements} FROM t")
    cluster.spread("t")
    with cluster.watched() as queries:
        assert_weights(train(db, "SELECT y, v FROM t", execution=execution), join.ridge(0.1))
    assert any("v[2]" in query for query in queries) == (execution == "database")
