"""Beside scikit-learn and statsmodels, on the materialised joins of real databases."""

import numpy as np
import psycopg
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from benchmarks.datasets import DATASETS
from tests.engine.models.glm import reference
from tests.engine.models.glm.reference import Flat
from tests.public_data import HAS_DATA, datasets, needs_data

# Slices, so that the flat matrix is quick to make. The benchmark checks the whole joins.
JOINS = {
    "flights": (
        {"two": "arr_delay > 15", "count": "air_time"},
        """dep_delay, distance, origin, carrier, seats, p.year, manufacturer, temp, visib
        FROM flights f JOIN planes p USING (tailnum) LEFT JOIN weather w USING (origin, time_hour)
        WHERE f.day = 1""",
    ),
    "lahman": (
        {"two": "salary > 1e6", "count": "hr"},
        """yearid, rbi, ab, pos, e, weight, bats, s.teamid
        FROM salaries s JOIN people USING (playerid) JOIN batting USING (playerid, yearid)
        JOIN fielding USING (playerid, yearid) WHERE yearid > 2012""",
    ),
    "movielens": (
        {"two": "rating >= 4", "count": "(2 * rating)::int"},
        """userid::text, movieid::text, genre
        FROM ratings JOIN movie_genres USING (movieid) WHERE userid < 40""",
    ),
}
L2 = 1e-4


@pytest.fixture(scope="module")
def dsn(new_database):
    dsn = new_database()
    with psycopg.connect(dsn) as connection:
        for name in JOINS if HAS_DATA else ["flights"]:
            DATASETS[name](connection)
    return dsn


@pytest.mark.parametrize("dataset", datasets(JOINS))
@pytest.mark.parametrize("label", ["two", "count"])
def test_the_same_objective_as_scikit_learn(pg, db, dataset, label):
    labels, rest = JOINS[dataset]
    query = f"SELECT {labels[label]} AS y, {rest}"
    flat = Flat(pg, query)
    if label == "two":
        model_type, loss = "logistic_reg", reference.logistic
        peer = LogisticRegression(C=1 / (L2 * len(flat.y)), solver="newton-cg", tol=1e-10)
    else:
        model_type, loss = "poisson_reg", reference.poisson
        peer = PoissonRegressor(alpha=L2, solver="newton-cholesky", tol=1e-10)
    peer.fit(flat.x, flat.y)
    model = db.train(None, query, model_type=model_type, label="y", l2_reg=L2)
    assert model.converged
    assert flat.objective(loss, L2, *flat.weights_of(model)) == pytest.approx(
        flat.objective(loss, L2, peer.intercept_, peer.coef_), rel=1e-7
    )


def test_the_same_unpenalised_weights_as_statsmodels(pg, db):
    query = """SELECT dep_time IS NULL AS y, f.month, distance, visib, precip
        FROM flights f LEFT JOIN weather USING (origin, time_hour) WHERE f.day = 8"""
    flat = Flat(pg, query)
    peer = sm.Logit(flat.y, sm.add_constant(flat.x.toarray())).fit(disp=False)
    model = db.train(None, query, model_type="logistic_reg", label="y", l2_reg=0)
    assert model.objective == pytest.approx(-peer.llf / len(flat.y), rel=1e-9)
    np.testing.assert_allclose(np.append(*flat.weights_of(model)), peer.params, atol=1e-4)


@needs_data
def test_the_factorisation_machine_beats_ridge_on_held_out_ratings(db):
    query = "SELECT rating AS label, userid::text, movieid::text FROM ratings"
    machine, ridge = (
        db.train(None, query, model_type=each, refit=False).metrics
        for each in ("factorization_machine", "linear_reg")
    )
    assert (machine["on"], machine["rows"]) == ("held-out rows", ridge["rows"])
    assert machine["rmse"] < 0.99 * ridge["rmse"]
