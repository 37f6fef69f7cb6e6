"""A join with a column of every awkward type, and a check that all routes score it alike."""

from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from joinfit.engine.registry import Registry
from joinfit.engine.trainer import TrainingRequest
from joinfit.sql.session import Session

TABLES = r"""
SELECT setseed(0.5);
CREATE TYPE mood AS ENUM ('low', 'high');
CREATE DOMAIN reading AS real;
CREATE TABLE shop AS
SELECT s AS shop, (random() * 9)::reading AS size,
       (ARRAY['O''Hare', 'c:d', '', 'NULL', NULL, 'a"b\c', E'é\n%s', 'null', '$1', 'x ', 'y', 'z'])
           [1 + s % 12] AS "Town's ""name"" %",
       (ARRAY['a', 'bb', NULL])[1 + s % 3]::char(4) AS code, (s % 2 = 0) AS open,
       (s % 4 * 0.50)::numeric AS band, (ARRAY['low', 'high'])[1 + s % 7 % 2]::mood AS mood
FROM generate_series(1, 30) s;
CREATE TABLE sale AS
SELECT id, 1 + id * 7 % 30 AS shop, nullif(id % 9, 0) AS count,
       CASE WHEN id % 11 > 0 THEN random() END AS x1, round(random()::numeric, 1) AS price,
       timestamptz '2020-01-01 00:00:00.25+02' + random() * interval '200 hours' AS sold,
       date '2021-05-01' + id % 5 AS day, (id % 6) * interval '1 mon 1.5 sec' AS wait,
       CASE WHEN id % 13 > 0 THEN ARRAY[random(), nullif(id % 4, 0)]::real[] END AS pair,
       nullif(id % 14, 0) - 3 AS slot, (id % 10) * 1000000000000 AS serial, 1 + id % 3 AS w,
       random() AS noise
FROM generate_series(1, 600) id;
ALTER TABLE shop ADD PRIMARY KEY (shop);
ALTER TABLE sale ADD PRIMARY KEY (id);
ANALYZE;
"""

COLUMNS = """id, count, x1, price, sold, day, wait, pair, slot, serial,
    size, "Town's ""name"" %", code, open, band, mood"""
CATEGORICAL = ["slot", "serial", "band", "day"]
AMOUNT = "(2 * coalesce(x1, 2) + price + size / 5 + open::int + noise)"
LABELS = {
    "number": AMOUNT,
    "two": f"{AMOUNT} > 3.5",
    "three": f"(ARRAY['it''s', 'mid', 'top'])[1 + width_bucket({AMOUNT}, '{{3, 4}}'::float8[])]",
}
# It has levels that training has not, and other columns in another order.
NEW_ROWS = f"""SELECT 1 AS extra, size, {COLUMNS.replace("size,", "")}
FROM sale JOIN shop USING (shop) WHERE id <= 90 ORDER BY id"""


def labelled(label, extra=""):
    return f"SELECT {label} AS y, {extra} {COLUMNS} FROM sale JOIN shop USING (shop)"


def training(label):
    return f"{labelled(label)} WHERE shop % 12 <> 11 AND slot IS DISTINCT FROM 4"


def stored(dsn, name, predictor, **fields):
    """A model of a predictor that no training made."""
    options = TrainingRequest.check(
        "SELECT", {"model_type": "linear_reg", "id_columns": "id"}
    ).options
    record = replace(predictor.record(**fields), model_type="poisson_reg", options=options)
    with closing(Session(dsn)) as session:
        Registry(session).store(name, record, overwrite=True)


def assert_routes_agree(pg, model, query=NEW_ROWS):
    """Python, both forms of to_sql, and the functions."""

    def called(function):
        sql = f"SELECT joinfit.{function}('{model.name}', t.*) FROM ({query}) t"
        return [value for (value,) in pg.execute(sql.encode())]

    def assert_close(found, wanted):
        assert_allclose(np.array(found, float).reshape(wanted.shape), wanted, 1e-9, 1e-11)

    predicted, classes = model.predict(query), model.predictor.classes
    chances = classes and model.predictor.link != "margin"
    for sql in {model.to_sql(query, id_columns=[], jit=jit) for jit in (True, False)}:
        rows = pg.execute(sql.encode()).fetchall()
        if classes is None:
            assert_close(rows, predicted)
        else:
            assert [row[0] for row in rows] == predicted.tolist()
        if chances:
            assert_close([row[1:] for row in rows], model.predict_proba(query))

    assert_close(called("scores"), model.scores(query))
    if classes is None:
        if predicted.ndim == 1:
            assert_close(called("predict"), predicted)
        return
    names = dict(zip(model.classes, classes.names, strict=True))
    assert called("predict_class") == [names[value] for value in predicted.tolist()]
    if chances:
        wanted = model.predict_proba(query)
        assert_close([[row[n] for n in classes.names] for row in called("predict_proba")], wanted)
        if len(classes) == 2:
            assert_close(called("predict"), wanted[:, classes.positive])
