"""`polynomial_reg` against scikit-learn on the materialised join."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from joinfit.engine.design.polynomial import PolynomialDesign
from joinfit.engine.models.polynomial import estimator
from joinfit.errors import DataError, LimitError, OptionError
from tests.engine.join.monomials.reference import Expansion, reported, weighted
from tests.engine.join.reference import Join, section
from tests.engine.join.shop import STAR

PLACEMENTS = pytest.mark.parametrize("execution", ["database", "client"])
REVIEWED = """
SELECT s.y, s.qty, s.channel, i.price, r.stars, r.source, t.area
FROM sales s JOIN items i USING (item) LEFT JOIN reviews r USING (item) JOIN stores t USING (store)
"""


def train(db, query, name=None, **options):
    fixed = {"model_type": "polynomial_reg", "label": "y", "l2_reg": 0.01, "eval_fraction": 0}
    return db.train(name, query, **fixed | options)


def fitted(join, degree=2, l2_reg=0.01, weights=None, fit_intercept=True, **options):
    """A function from rows to scikit-learn's predictions, and the terms that it has."""
    expansion = Expansion(join, degree, weights, fit_intercept=fit_intercept, **options)
    ridge = Ridge(l2_reg * len(join.label), fit_intercept=fit_intercept, solver="cholesky")
    ridge.fit(expansion.matrix(join)[1].toarray()[:, 1:], join.label, expansion.weights)
    return lambda rows: ridge.predict(expansion.matrix(rows)[1][:, 1:]), expansion


def labelled(query):
    return f"SELECT * FROM ({query}) q WHERE y IS NOT NULL"


@PLACEMENTS
@pytest.mark.parametrize(
    ("query", "options"),
    [
        (STAR, {}),
        (STAR, {"degree": 1}),
        (STAR, {"fit_intercept": False}),
        (REVIEWED, {"degree": 3}),
        (REVIEWED, {"standardize": False, "l2_reg": 1.0}),
    ],
)
def test_it_is_ridge_on_the_monomials(db, pg, shop, execution, query, options):
    model = train(db, query, execution=execution, **options)
    pg.execute(f"CREATE TABLE joined AS {labelled(query)}")
    join = Join.of(pg, "TABLE joined")
    predict, expansion = fitted(join, **options)
    np.testing.assert_allclose(model.predict("TABLE joined"), predict(join), atol=1e-6)

    terms, raw = expansion.matrix(join, raw=True)
    lead = options.get("fit_intercept", True)
    own = reported(model)
    assert own.keys() == set(terms[not lead :]) | {((), ())}
    np.testing.assert_allclose(raw @ [own[term] for term in terms], predict(join), atol=1e-6)


def test_numbers_alone_give_polynomial_features(db, pg, shop):
    query = """
        SELECT y, id::float8, price, stock
        FROM sales JOIN items USING (item) WHERE y > 0 ORDER BY id
    """
    y, *x = np.array(pg.execute(query).fetchall(), float).T
    h = PolynomialFeatures(4).fit_transform(StandardScaler().fit_transform(np.transpose(x)))
    expected = Ridge(0.01 * len(y)).fit(h, y).predict(h)
    np.testing.assert_allclose(train(db, query, degree=4).predict(query), expected, atol=1e-8)


@PLACEMENTS
def test_a_known_polynomial_is_recovered_in_its_own_units(db, pg, execution):
    pg.execute("""
        CREATE TABLE t AS SELECT i % 17 + 100 AS "a*b", i % 5 / 4.0 AS z
        FROM generate_series(1, 200) i
    """)
    query = 'SELECT 3 + 2 * "a*b" - "a*b" * z + 0.5 * z * z AS y, * FROM t'
    model = train(db, query, l2_reg=0, execution=execution)
    expected = {"(intercept)": 3, '"a*b"': 2, "z": 0, '"a*b"^2': 0, '"a*b"*z': -1, "z^2": 0.5}
    assert {row.feature: row.weight for row in model.weights()} == pytest.approx(expected, abs=1e-7)
    assert model.record.parameters["effects"][0] == ["z", None, pytest.approx(-38.0, abs=0.1)]


@PLACEMENTS
def test_held_out_rows_take_the_training_means_and_levels(db, pg, shop, execution):
    query = """
        SELECT y, id::float8, qty, area,
               CASE WHEN id < 1100 THEN channel ELSE 'new' END AS channel, kind
        FROM sales JOIN stores USING (store) JOIN items USING (item) WHERE y > 0 ORDER BY id
    """
    join = Join.of(pg, query)
    later = join.numbers["id"] >= 900
    split = {"split_column": "id", "eval_from": 900, "eval_fraction": None, "execution": execution}
    tested, _ = fitted(join.where(~later))
    errors = (tested(join) - join.label)[later]
    for refit, predict in ((False, tested), (True, fitted(join)[0])):
        model = train(db, query, refit=refit, **split)
        assert (model.metrics["on"], model.metrics["rows"]) == ("held-out rows", later.sum())
        assert model.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), 1e-8)
        np.testing.assert_allclose(model.predict(query), predict(join), atol=1e-7)


@PLACEMENTS
@pytest.mark.parametrize("weight", ["s.id % 4 / 2.0", "r.stars * 1e-9"])
def test_sample_weights(db, pg, shop, execution, weight):
    query = (
        f"SELECT y, qty, channel, source, {weight} AS w FROM sales s JOIN reviews r USING (item)"
    )
    model = train(db, query, sample_weight="w", execution=execution)
    pg.execute(f"CREATE TABLE joined AS {labelled(query)} AND w > 0")
    join, weights = weighted(Join.of(pg, "TABLE joined"), "w")
    predict, _ = fitted(join, weights=weights)
    np.testing.assert_allclose(model.predict("TABLE joined"), predict(join), atol=1e-8)
    [(unlabelled,)] = pg.execute(
        f"SELECT count(*) FROM ({query}) q WHERE y IS NULL AND w > 0".encode()
    )
    counts = model.record.counts
    assert (counts["rows"], counts["null_label_rows"]) == (len(weights), unlabelled)


@PLACEMENTS
def test_determined_categories_are_not_summed(db, pg, shop, helped, execution):
    query = """
        SELECT y, qty, channel, c.city, country, continent
        FROM sales JOIN stores USING (store) JOIN cities c USING (city) WHERE y > 0
    """
    model = train(db, query, execution=execution)
    assert section(model.record.plan, "Categories that determine others").count("->") == 2
    pg.execute(f"CREATE TABLE joined AS {query}")
    join = Join.of(pg, "TABLE joined")
    np.testing.assert_allclose(model.predict("TABLE joined"), fitted(join)[0](join), atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"degree": 3}, {"fit_intercept": False}, {"l2_reg": None}])
def test_iteration_gives_the_direct_solution(db, shop, helped, monkeypatch, options):
    query = """SELECT y, qty, channel, kind, c.city, country FROM sales JOIN items USING (item)
               JOIN stores USING (store) JOIN cities c USING (city)"""
    direct, seen, identities = train(db, query, **options), [], PolynomialDesign.identities

    def checked(design):
        rows, system = identities(design), design.system
        weights = np.append(
            np.zeros(system.number_count), rows.T @ np.sin(np.arange(rows.shape[0]))
        )
        seen.append(abs(system.dot(weights)).max() / system.rows)
        return rows

    monkeypatch.setattr(estimator, "_DIRECT_TERMS", 0)
    monkeypatch.setattr(PolynomialDesign, "identities", checked)
    iterated = train(db, query, **options)
    assert max(seen) < 1e-10
    assert iterated.l2_reg == direct.l2_reg
    assert reported(iterated) == pytest.approx(reported(direct), abs=1e-7)


def test_with_no_penalty_the_weights_have_least_norm(db, pg, shop):
    query = """
        SELECT y, id::float8, CASE WHEN channel <> 'channel 0' THEN qty END AS qty, channel
        FROM sales WHERE y > 0 ORDER BY id
    """
    join = Join.of(pg, query)
    h = Expansion(join, 2).matrix(join)[1].toarray()
    expected = h @ np.linalg.lstsq(h, join.label, 1e-9)[0]
    np.testing.assert_allclose(train(db, query, l2_reg=0).predict(query), expected, atol=1e-7)


def test_the_penalty_is_chosen_and_the_stored_model_scores_in_sql(db, pg, shop):
    model = train(db, STAR, "curved", l2_reg=None, eval_fraction=None)
    assert model.metrics["rmse"] < train(db, STAR, l2_reg=10, eval_fraction=None).metrics["rmse"]
    pg.execute(f"CREATE TABLE joined AS {STAR}")
    in_sql = [row[-1] for row in pg.execute(db.model("curved").to_sql("TABLE joined").encode())]
    np.testing.assert_allclose(in_sql, model.predict("TABLE joined"), atol=1e-9)


@PLACEMENTS
def test_numbers_far_from_zero_and_tiny_ones(db, pg, execution):
    pg.execute("""
        CREATE TABLE d AS SELECT i AS k, CASE WHEN i < 50 THEN 4e9::float8 + i ELSE 0 END AS x
        FROM generate_series(0, 499) i;
        ALTER TABLE d ADD PRIMARY KEY (k);
        CREATE TABLE f AS
        SELECT i % 50 AS k, (ARRAY[0, 0, 1e-200, 1, 0, 2, 0])[1 + i % 7]::float8 AS z
        FROM generate_series(1, 2000) i
    """)
    query = "SELECT (k - 20) ^ 2 + z AS y, x, z FROM f JOIN d USING (k)"
    model = train(db, query, l2_reg=0, execution=execution)
    assert model.evaluate(query)["rmse"] < 1e-5


@PLACEMENTS
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE stores SET area = 'NaN' WHERE store = 1", '"area" holds NaN'),
        ("UPDATE sales SET y = 'Infinity' WHERE id < 30", '"y" holds NaN'),
        ("UPDATE cities SET people = people * 1e-80", '"people" are too small'),
        ("UPDATE cities SET people = people * 1e100", '"people" are too large'),
        ("UPDATE sales SET y = NULL", "nothing to train on"),
        ("DELETE FROM items", "nothing to train on"),
    ],
)
def test_unusable_values_are_named(db, pg, shop, execution, change, message):
    pg.execute(change)
    with pytest.raises(DataError, match=message):
        train(db, STAR, execution=execution)


@PLACEMENTS
def test_bad_values_in_rows_that_are_left_out_do_no_harm(db, pg, shop, execution):
    before = train(db, STAR, execution=execution).metrics["rmse"]
    pg.execute("""
        INSERT INTO stores VALUES (50, 'city 1', 'NaN'), (51, 'city 1', 'Infinity');
        INSERT INTO sales (id, store, item) VALUES (5000, 51, 1)
    """)
    assert train(db, STAR, execution=execution).metrics["rmse"] == pytest.approx(before, 1e-9)
    with pytest.raises(DataError, match="sample weight"):
        train(db, "SELECT y, id, qty FROM sales", sample_weight="qty", execution=execution)


def test_limits(db, pg, shop):
    wide = ", ".join(f"sin(id * {i}) AS x{i}" for i in range(1, 60))
    with pytest.raises(LimitError, match="lower the degree"):
        train(db, f"SELECT y, {wide} FROM sales", degree=5)
    with pytest.raises(LimitError, match="memory_limit"):
        train(db, "SELECT y, qty, id::text, channel FROM sales", memory_limit="100kB")
    many = ", ".join(f"id % {i} = 0 AS c{i}" for i in range(2, 40))
    with pytest.raises(LimitError, match="38 categories"):
        train(db, f"SELECT y, {many} FROM sales")
    with pytest.raises(OptionError, match="degree"):
        train(db, STAR, degree=0)


def test_database_reads_only_aggregates_and_dimensions(db, shop):
    plan = db.explain(REVIEWED, model_type="polynomial_reg", label="y", execution="database")
    read = [line for line in plan.splitlines() if "reads its rows" in line]
    assert all("one row for each key" in line for line in read)
    assert plan.count("PostgreSQL computes") == 2
