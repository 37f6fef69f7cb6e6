"""Rewriting a sub-select to give its label's key changes no row, on tables full of repeats."""

from random import Random

import psycopg
import pytest

from joinfit.errors import Error
from tests.engine.join.reference import Join, assert_weights
from tests.engine.join.test_differential import CASES, SEED

TABLES = """SET jit = off;
CREATE TABLE u AS SELECT nullif(i % 7, 6) a, i % 5 b, nullif(i % 3, 0) c, i % 2 d
FROM generate_series(1, 260) i;
CREATE TABLE v AS SELECT i % 4 a, i % 6 b, i % 2 c, i % 3 d FROM generate_series(1, 30) i;
CREATE TABLE k AS SELECT i a, i % 3 b, i % 2 c, i d FROM generate_series(0, 4) i;
ALTER TABLE k ADD PRIMARY KEY (a); ANALYZE"""
LATERALS = (
    "z.a, z.b, z.c, z.d FROM v z WHERE z.a {} p.a ORDER BY 1, 2, 3, 4 LIMIT 2",
    "z.a, z.b, z.c, 1 d FROM v z WHERE z.a {} p.a",
    "z.b a, z.b, 1 c, 1 d FROM k z WHERE z.a {} p.a",
)
LABELS = (
    *["{}"] * 4,
    "coalesce({}, 0)",
    "(sum({}) OVER (PARTITION BY {}))::int",
    "(sum({}) OVER (ORDER BY {}))::int",
    "(SELECT max(z.b) FROM v z WHERE z.a = {})",
    "(SELECT z.b FROM k z WHERE z.a <= {} ORDER BY z.a DESC LIMIT 1)",
    "(SELECT DISTINCT z.b FROM v z WHERE z.a <= {} ORDER BY 1 DESC OFFSET 1 LIMIT 1)",
)
OUTSIDES = (
    "SELECT {} FROM ({}) t",
    "SELECT DISTINCT {} FROM ({}) t",
    "WITH t AS MATERIALIZED ({1}) SELECT {0} FROM t",
)


def random_select(rng, depth):
    """With columns a, b, c and d."""

    def source():
        return f"({random_select(rng, depth - 1)})" if depth else rng.choice("uvk")

    def distinct():
        return rng.choice(["", "", "DISTINCT"])

    if depth and rng.random() < 0.2:
        kind = rng.choice(["UNION", "UNION ALL", "EXCEPT", "EXCEPT ALL", "INTERSECT"])
        return f"{source()} {kind} {source()}"
    joined = rng.choice(["k", "v", source()])
    lateral = f"SELECT {distinct()} {rng.choice(LATERALS).format(rng.choice('=<'))}"
    join = rng.choice(
        [
            "",
            f"{rng.choice(['', 'LEFT', 'RIGHT', 'FULL'])} JOIN {joined} q ON p.b = q.a",
            f"LEFT JOIN LATERAL ({lateral}) q ON true",
        ]
    )
    a, b, c, d, e = (f"{rng.choice('pq' if join else 'p')}.{n}" for n in rng.choices("abcd", k=5))
    if rng.random() < 0.3:
        a = rng.choice([f"sum({a})::int", "count(*)::int", b])
        tail = f"GROUP BY {b}, {c}, {d}" + rng.choice(["", f", {e}", " HAVING count(*) > 1"])
    else:
        a, tail = rng.choice(LABELS).format(a, e), ""
    if rng.random() < 0.2:
        tail += " ORDER BY 1, 2, 3, 4 " + rng.choice(["", "LIMIT 40", "OFFSET 3"])
    items = f"{a} AS a, {b} AS b, {c} AS c, {d} AS d"
    return f"SELECT {distinct()} {items} FROM {source()} p {join} {tail}"


@pytest.mark.parametrize("number", range(max(CASES // 120, 1)))
def test_the_model_is_that_of_the_querys_rows(db, pg, number):
    rng, trained = Random(f"{SEED} {number}"), 0
    pg.execute(TABLES)
    while trained < 25:
        used = rng.choice(["a y, b", "a y, b, c, d", "b y, a", "coalesce(a, 0) y, c"])
        query = rng.choice(OUTSIDES).format(used, random_select(rng, rng.choice([0, 0, 1])))
        try:
            [(rows,)] = pg.execute(f"SELECT count(y) FROM ({query}) q".encode())
        except psycopg.errors.FeatureNotSupported:
            continue
        if not 20 < rows < 20_000:
            continue
        try:
            options = {"label": "y", "l2_reg": 0.1, "eval_fraction": 0.3}
            model = db.train(None, query, model_type="linear_reg", **options)
            assert "SQL failed" not in model.record.plan
            assert model.record.counts["rows"] == rows
            names = [item.split()[-1] for item in used.replace("(a, 0)", "").split(", ")]
            read = ", ".join(n for n in names if n not in model.predictor.features.row_keys)
            assert_weights(model, Join.of(pg, f"SELECT {read} FROM ({query}) q").ridge(0.1))
            trained += 1
        except BaseException as error:
            if not (isinstance(error, Error) and "eval_fraction" in str(error)):
                error.add_note(query)
                raise


def test_a_subselect_whose_key_is_needed_twice_is_rewritten_once(db, pg):
    """Its key tells apart both the rows of the LATERAL item and those that are padded."""
    pg.execute(TABLES)
    query = """SELECT coalesce(q.b, 0) y, p.d FROM (SELECT * FROM u ORDER BY 1, 2, 3, 4 LIMIT 250) p
        LEFT JOIN LATERAL (SELECT z.b FROM k z WHERE z.a = p.a) q ON true"""
    model = db.train(None, query, model_type="linear_reg", label="y", l2_reg=0.1)
    assert model.record.counts["rows"] == 250
    assert_weights(model, Join.of(pg, query).ridge(0.1))
