"""`naive_bayes` against scikit-learn on the materialised join."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.naive_bayes import CategoricalNB, GaussianNB

from joinfit.engine.models.bayes import tallies
from joinfit.errors import DataError
from tests.engine.join.reference import Join
from tests.engine.join.shop import SHOP

# The cast makes the row's key a feature, where it would otherwise be an id.
QUERY = """
SELECT CASE WHEN y < 12 THEN 'low' WHEN y < 22 THEN 'fair' WHEN y >= 22 THEN 'high' END AS class,
       s.id::float8, s.qty, s.channel, i.price, i.kind, t.area, r.stars, r.source,
       0.5 + s.id % 3 AS w
FROM sales s JOIN items i USING (item) JOIN stores t USING (store) LEFT JOIN reviews r USING (item)
"""
ROUTES = {
    "database": {"execution": "database"},
    "client": {"execution": "client"},
    "sampled": {"max_listed_rows": 100},
}


@pytest.fixture(scope="module")
def dsn(new_database):
    return new_database(f"""{SHOP}
        INSERT INTO reviews SELECT item, stars + 1, source FROM reviews, generate_series(1, 2);
        CREATE TABLE joined AS SELECT * FROM ({QUERY}) q WHERE class IS NOT NULL;
        CREATE TABLE t AS SELECT i % 2 = 0 AS class, 7 AS same, NULL::int AS nothing,
          4e9 + i % 2 * 100 + i % 7 AS far, i % 2 * (i % 5) AS flat, 'level ' || i % 3 AS c
        FROM generate_series(1, 210) i
    """)


@pytest.fixture
def join(pg):
    return Join.of(pg, "TABLE joined", label="id")


def train(db, query=QUERY, name=None, **options):
    fixed = {"model_type": "naive_bayes", "label": "class", "eval_fraction": 0}
    return db.train(name, query, **fixed | options)


def probabilities(join, trained=slice(None), weights=None, priors=None, standardize=True):
    """Of every row, from one Gaussian and one categorical model of the `trained` rows."""
    y = join.categories["class"][trained].astype(str)
    x = np.column_stack([v for name, v in join.numbers.items() if name != "w" or weights is None])
    weights = np.ones(len(y)) if weights is None else weights[trained]
    means = np.ma.average(np.ma.masked_invalid(x[trained]), axis=0, weights=weights).data
    x = np.where(np.isnan(x), means, x) - means
    x /= x[trained].std(axis=0) if standardize else 1
    columns = [v.astype(str) for name, v in join.categories.items() if name != "class"]
    codes = np.column_stack([np.unique(v, return_inverse=True)[1] for v in columns])
    gaussian = GaussianNB(priors=priors).fit(x[trained], y, weights)
    categorical = CategoricalNB(fit_prior=False).fit(codes[trained], y, weights)
    joint = gaussian.predict_joint_log_proba(x) + categorical.predict_joint_log_proba(codes)
    return softmax(joint, axis=1)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("weighted", [False, True])
def test_it_agrees_with_scikit_learn(db, join, route, weighted):
    model = train(db, sample_weight="w" if weighted else None, **ROUTES[route])
    expected = probabilities(join, weights=join.numbers["w"] if weighted else None)
    assert model.classes == ["fair", "high", "low"]
    assert ("sampled" in model.metrics) == (route == "sampled")
    np.testing.assert_allclose(model.predict_proba("TABLE joined"), expected, atol=1e-9)


def test_raw_numbers_share_one_floor_of_variance(db, join, monkeypatch):
    monkeypatch.setattr(tallies, "_MAX_GATHERED", 0)
    found = train(db, standardize=False).predict_proba("TABLE joined")
    np.testing.assert_allclose(found, probabilities(join, standardize=False), atol=1e-10)


@pytest.mark.parametrize("route", ROUTES)
def test_held_out_rows(db, join, route):
    split = {"split_column": "id", "eval_from": 900, "eval_fraction": None} | ROUTES[route]
    later = join.numbers["id"] >= 900
    tested = probabilities(join, ~later)
    for refit, expected in ((False, tested), (True, probabilities(join))):
        model = train(db, refit=refit, **split)
        np.testing.assert_allclose(model.predict_proba("TABLE joined"), expected, atol=1e-9)
    if route != "sampled":
        loss = log_loss(join.categories["class"][later].astype(str), tested[later])
        assert model.metrics["log_loss"] == pytest.approx(loss, 1e-8)


@pytest.mark.parametrize("fraction", [0, 0.3])
@pytest.mark.parametrize(
    "query",
    [
        QUERY,
        "SELECT coalesce(stars, 0) > 2 AS class, qty FROM sales LEFT JOIN reviews USING (item)",
        "SELECT y > 5 AS class, qty FROM sales UNION ALL SELECT DISTINCT stars > 2, qty"
        " FROM reviews JOIN sales USING (item)",
    ],
    ids=range(3),
)
def test_the_database_measures_the_rows_that_the_client_does(db, query, fraction):
    found, expected = (
        train(db, query, execution=execution, eval_fraction=fraction).metrics
        for execution in ("database", "client")
    )
    for name in ("on", "rows", "accuracy", "log_loss"):
        assert found[name] == pytest.approx(expected[name])
    unlisted = train(db, query, execution="database", max_listed_rows=10)
    assert any("no metrics" in notice for notice in unlisted.notices)


def test_class_weights_change_the_priors(db, pg, join):
    model = train(db, name="balanced", class_weight="balanced")
    expected = probabilities(join, priors=np.full(3, 1 / 3))
    np.testing.assert_allclose(model.predict_proba("TABLE joined"), expected, atol=1e-9)
    stored = db.model("balanced")
    assert [w.weight for w in stored.weights() if w.feature == "(prior)"] == pytest.approx(
        [1 / 3] * 3
    )
    cursor = pg.execute(stored.to_sql("TABLE joined").encode())
    place = [column.name for column in cursor.description].index("prediction")
    assert [row[place] for row in cursor] == model.predict("TABLE joined").tolist()


def test_a_class_that_no_training_row_has_is_never_predicted(db):
    query = "SELECT CASE WHEN id > 1150 THEN 'late' ELSE channel END AS class, id, qty FROM sales"
    model = train(db, query, split_column="id", eval_from=1000, eval_fraction=None, refit=False)
    assert model.predict_proba(query)[:, model.classes.index("late")].max() < 1e-300


@pytest.mark.parametrize("execution", ["database", "client"])
def test_awkward_columns(db, execution):
    model = train(db, "TABLE t", execution=execution)
    assert {'column "same" is constant', 'column "nothing" is NULL in every row'} <= {
        *model.notices
    }
    far = [w.weight for w in model.weights() if w.feature == "far" and w.output == "true"]
    assert far == pytest.approx([4e9 + 3, 4 + 1e-9 * 2504], abs=1e-7)
    assert (
        model.evaluate("SELECT class, same, nothing, far, flat, 'unseen' AS c FROM t")["accuracy"]
        == 1
    )
    with pytest.raises(DataError, match="two classes"):
        train(db, "SELECT * FROM t WHERE class", execution=execution)
    with pytest.raises(DataError, match='"far" are too large'):
        train(db, "SELECT class, far::float8 * 1e160 AS far FROM t")
