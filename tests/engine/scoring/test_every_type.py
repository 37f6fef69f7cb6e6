"""Each table model type scores alike in Python and in SQL."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from joinfit.engine.model_types import TABLE_TYPES
from tests.engine.scoring.rows import CATEGORICAL, LABELS, NEW_ROWS, assert_routes_agree, training

ONLY_CLASSES = ("logistic_reg", "svm", "naive_bayes")
SMALL = {"trees": 4, "max_depth": 4, "rank": 2, "components": 3, "l2_reg": 0.1}


def cases():
    for model_type in TABLE_TYPES:
        declared = {option.name for option in TABLE_TYPES[model_type].options}
        options = {name: value for name, value in SMALL.items() if name in declared}
        if "label" not in declared:
            yield model_type, "number", options | {"id_columns": ["id", "y"]}
            continue
        options |= {"label": "y", "id_columns": ["id"]}
        labels = ["number"] * (model_type not in ONLY_CLASSES)
        labels += ["two", "three"] * ("positive_class" in declared)
        yield from ((model_type, label, options) for label in labels)
        if "group_by" in declared:
            yield model_type, "number", options | {"group_by": ["code"]}


@pytest.mark.parametrize(("model_type", "label", "options"), list(cases()))
def test_python_frames_and_sql_agree(db, pg, model_type, label, options):
    query = training(LABELS[label])
    db.train("m", query, model_type=model_type, categorical=CATEGORICAL, replace=True, **options)
    model = db.model("m")
    assert_routes_agree(pg, model)

    weights = pg.execute("SELECT * FROM joinfit.weights('m')").fetchall()
    assert weights == [(*row, None)[:4] for row in model.weights()]

    scores = model.scores(NEW_ROWS)
    assert np.ptp(scores) > 0
    cursor = pg.execute(NEW_ROWS.replace("mood", "mood::text").encode(), binary=True)
    columns = dict(
        zip((c.name for c in cursor.description), zip(*cursor, strict=True), strict=True)
    )
    assert_allclose(model.scores(pd.DataFrame(columns)), scores, 1e-9, 1e-11)
    assert_allclose(model.scores(pl.DataFrame(columns).lazy()), scores, 1e-9, 1e-11)
