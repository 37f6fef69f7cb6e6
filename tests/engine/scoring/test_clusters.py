"""A predictor with classes and no label gives a cluster's number on every route."""

import numpy as np
import pandas as pd
import pytest

from joinfit.engine.scoring.classes import Classes
from joinfit.engine.scoring.forms.polynomial.form import linear
from joinfit.engine.scoring.predictor import Predictor
from joinfit.errors import OptionError
from joinfit.planner.features.roles import Feature, Features
from tests.engine.scoring.rows import assert_routes_agree, stored

ROWS = "SELECT id, id - 3.0::float8 AS x FROM generate_series(1, 9) id ORDER BY id"
X = np.arange(1, 10) - 3.0


def nearest(centres):
    """The nearest centre c has the highest x c − c² / 2."""
    features = Features((Feature("", "number"), Feature("x", "number")), (), "none")
    slopes = np.array([np.zeros(len(centres)), centres])
    form = linear(np.zeros(2), np.zeros(2), -np.square(centres) / 2, slopes, [])
    return Predictor(features, [], form, "margin", Classes.numbered(len(centres)))


# Some rows lie half way between two centres.
@pytest.mark.parametrize("centres", [[0.0], [3.0], [0.0, 2.0], [2.0, 0.0], [4.0, 0.0, 2.0]])
def test_every_route_gives_the_number_of_the_nearest_cluster(db, dsn, pg, centres):
    stored(dsn, "clusters", nearest(centres))
    model = db.model("clusters")
    wanted = (1 + abs(X[:, None] - centres).argmin(axis=1)).tolist()

    assert model.predict(ROWS).dtype == np.int64
    assert model.predict(ROWS).tolist() == wanted
    assert model.predict(pd.DataFrame({"x": X})).tolist() == wanted
    assert_routes_agree(pg, model, ROWS)
    called = pg.execute(f"SELECT joinfit.predict('clusters', t.*) FROM ({ROWS}) t")
    assert [number for (number,) in called] == wanted
    model.predict_into("clustered", ROWS, "replace")
    written = pg.execute("SELECT prediction FROM clustered ORDER BY id")
    assert [number for (number,) in written] == wanted
    with pytest.raises(OptionError, match="no probabilities"):
        model.predict_proba(ROWS)
