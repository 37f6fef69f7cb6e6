"""The lasso and PCA beside scikit-learn, on the materialised joins of real databases."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

from benchmarks.datasets import DATASETS
from tests.engine.join.reference import Join, train
from tests.engine.models.linear.helpers import objectives, standardised
from tests.public_data import datasets

# Slices, so that the dense matrix is quick to make. The benchmark checks the whole joins.
QUERIES = {
    "flights": """
        SELECT arr_delay AS y, dep_delay, distance, origin, carrier, seats, p.year, manufacturer,
               temp, visib
        FROM flights f JOIN planes p USING (tailnum) LEFT JOIN weather w USING (origin, time_hour)
        WHERE f.day = 1""",
    "lahman": """
        SELECT ln(nullif(salary, 0)) AS y, yearid, hr, rbi, ab, pos, e, weight, bats, s.teamid
        FROM salaries s JOIN people USING (playerid) JOIN batting USING (playerid, yearid)
        JOIN fielding USING (playerid, yearid) WHERE yearid > 2010""",
    "movielens": """
        SELECT rating AS y, userid::text, genre, tag
        FROM ratings JOIN movie_genres USING (movieid)
        JOIN (SELECT movieid, tag FROM tags) t USING (movieid)
        WHERE userid < 25 AND movieid < 400""",
}


@pytest.fixture
def dsn(new_database):
    return new_database()


@pytest.mark.parametrize("dataset", datasets(QUERIES))
def test_the_same_objective_and_spectrum(pg, db, dataset):
    with pg.transaction():
        pg.execute("SET LOCAL session_replication_role = replica")  # foreign keys slow a load
        DATASETS[dataset](pg)
    pg.execute("ANALYZE")
    query = QUERIES[dataset]
    join = Join.of(pg, query)
    names, x, scales = standardised(join)
    penalty = 1e-3 * join.label.std()
    for l2_reg in (0, 0.01):
        model = train(db, query, l1_reg=penalty, l2_reg=l2_reg)
        ours, theirs = objectives(model, names, x, scales, join.label, precompute=True, tol=1e-8)
        assert ours == pytest.approx(theirs, rel=1e-7)

    labelled = f"SELECT * FROM ({query}) q WHERE y IS NOT NULL"
    model = db.train(None, labelled, model_type="pca", id_columns="y", eval_fraction=0)
    expected = PCA(10, svd_solver="covariance_eigh").fit(x - x.mean(axis=0)).explained_variance_
    np.testing.assert_allclose(model.explained_variance, expected, rtol=1e-9)
