"""An array that is fetched once for each row gives what its elements do as columns."""

import numpy as np
import pytest

from joinfit.errors import DataError
from tests.engine.join.reference import Join, assert_weights, train

LENGTH = 40
TABLES = f"""
CREATE TABLE d AS SELECT k, CASE WHEN k > 0 THEN
    ARRAY(SELECT nullif(round(sin(k * j)::numeric, 1), 0.5) FROM generate_series(1, {LENGTH}) j)
END::{{}} AS v FROM generate_series(0, 59) k;
CREATE TABLE f AS SELECT i, i % 64 AS k, cos(i) AS y FROM generate_series(1, 500) i;
"""
ELEMENTS = ", ".join(f'v[{i}] AS "v[{i}]"' for i in range(1, LENGTH + 1))
SOURCES = ["f JOIN d USING (k)", "f LEFT JOIN d USING (k)", "(SELECT *, k AS i, k AS y FROM d) t"]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("execution", "kind"), [("client", "real[]"), ("database", "numeric[]")])
def test_training_and_scoring(db, pg, source, execution, kind):
    pg.execute(TABLES.format(kind))
    query, flat = (f"SELECT y, {own} FROM {source} ORDER BY i" for own in ("v", ELEMENTS))
    join, model = Join.of(pg, flat), train(db, query, execution=execution)
    assert_weights(model, join.ridge(0.1))
    expected = join.predict(join.ridge(0.1))
    np.testing.assert_allclose(model.predict(query), expected, atol=1e-8)
    np.testing.assert_allclose(np.ravel(db.execute(model.to_sql(query))), expected, atol=1e-8)
    trees = (train(db, each, model_type="decision_tree").predict(each) for each in (query, flat))
    np.testing.assert_allclose(*trees)


@pytest.mark.parametrize("other", ["v[2:]", "array_prepend(0::real, v)", "ARRAY[v, v]", "'{}'"])
def test_another_shape_is_refused(db, pg, other):
    pg.execute(TABLES.format("real[]"))
    model = train(db, "SELECT k AS y, v FROM d WHERE k > 0")
    query = f"SELECT k AS y, CASE WHEN k = 30 THEN {other} ELSE v END AS v FROM d WHERE k > 0"
    for use in (model.predict, lambda query: train(db, query)):
        with pytest.raises(DataError, match="not a list of 40"):
            use(query)


@pytest.mark.parametrize("model_type", ["linear_reg", "decision_tree"])
def test_a_bad_shape_is_named_while_the_server_is_still_sending(db, pg, model_type):
    pg.execute("""DROP TABLE IF EXISTS many; CREATE TABLE many AS
        SELECT i AS k, i % 7 AS y, ARRAY[i, i % 3] AS v FROM generate_series(1, 300000) i""")
    model = train(db, "SELECT y, v FROM many WHERE k < 100", model_type=model_type)
    query = "SELECT y, CASE WHEN k = 30 THEN v[:1] ELSE v END AS v FROM many"
    for use in (model.predict, model.evaluate, lambda q: train(db, q, model_type=model_type)):
        with pytest.raises(DataError, match="not a list of 2"):
            use(query)
