"""Boosted trees beside LightGBM on real databases, at equal settings and on the same rows."""

import lightgbm
import numpy as np
import pytest
from sklearn.metrics import log_loss

import joinfit
from benchmarks.datasets import dataset_dsn, ensure_loaded, real
from tests.public_data import datasets

_FOLD = "abs(hashtext(concat_ws(' ', {}))) % 5 AS fold"
CASES = {
    "flights": real.FLIGHTS_QUERY.replace(
        "f.arr_delay,", f"f.arr_delay AS y, {_FOLD.format('f.time_hour, f.carrier, f.flight')},"
    )
    + " WHERE f.arr_delay IS NOT NULL AND f.day % 3 = 0",
    "lahman": f"""SELECT ln(s.salary) AS y, {_FOLD.format("playerid, yearid")}, s.yearid, b.hr,
  b.rbi, b.ab, f.pos, f.e, p.weight, p.height, p.bats, p.birthcountry, t.w, t.attendance
FROM salaries s JOIN people p USING (playerid) JOIN teams t USING (yearid, teamid)
JOIN batting b USING (playerid, yearid) JOIN fielding f USING (playerid, yearid)
WHERE s.salary > 0""",
    "movielens": f"""SELECT (r.rating >= 4)::text AS y, {_FOLD.format("userid, movieid")},
  userid::text, movieid::text, g.genre FROM ratings r JOIN movie_genres g USING (movieid)""",
}
TREES = 50


@pytest.mark.parametrize("name", datasets(CASES))
def test_the_held_out_loss_is_within_a_hundredth_of_lightgbms(dsn, pg, frame, name):
    ensure_loaded(dsn, name)
    with joinfit.connect(dataset_dsn(dsn, name)) as db:
        split = {"id_columns": "fold", "split_column": "fold", "eval_from": 4, "refit": False}
        model = db.train(
            None, CASES[name], model_type="boosted_trees", label="y", trees=TREES, l2_reg=1, **split
        )

    pg.execute(f"SET search_path = bench_{name}")
    rows = frame(CASES[name])
    y, held = rows.pop("y"), rows.pop("fold") == 4
    binary = y.dtype == "category"
    y = y.cat.codes if binary else y
    settings = {"objective": "binary" if binary else "l2", "max_depth": 6, "num_leaves": 64}
    settings |= {"lambda_l2": 1, "num_threads": 1, "verbose": -1}
    peer = lightgbm.train(settings, lightgbm.Dataset(rows[~held], y[~held]), TREES)
    predicted = peer.predict(rows[held], num_threads=1)
    theirs = log_loss(y[held], predicted) if binary else np.mean((y[held] - predicted) ** 2)
    ours = model.metrics["log_loss"] if binary else model.metrics["rmse"] ** 2
    print(f"{name}: {ours:.5g} beside {theirs:.5g}")
    assert model.metrics["rows"] == held.sum()
    assert ours <= 1.01 * theirs
