import pickle

import numpy as np
import pytest
from sklearn.utils.validation import check_is_fitted

from joinfit.engine.frames import Rows
from joinfit.errors import DataError
from tests.engine.join.reference import train
from tests.engine.models.linear.helpers import sales

COLUMNS = "y, x, z, at, kind, nullif(k % 4, 0) AS code, x > 50 AS high, ARRAY[noise, w] AS pair"


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_pipeline_predicts_the_same_from_a_data_frame(pg, db, library):
    model = train(db, sales(COLUMNS) + " WHERE kind IS DISTINCT FROM 'c'", categorical="code")
    query = sales(COLUMNS) + " ORDER BY id"
    cursor = pg.execute(query)
    rows = Rows(cursor.fetchall(), [column.name for column in cursor.description])
    frame = getattr(rows, f"to_{library}")()
    pipeline = pickle.loads(pickle.dumps(model.to_sklearn()))
    check_is_fitted(pipeline)
    np.testing.assert_allclose(pipeline.predict(frame), model.predict(query), atol=1e-9)
    assert pipeline.score(frame, frame["y"]) == pytest.approx(model.evaluate(query)["r2"])
    names = list(pipeline[0].get_feature_names_out())
    weight = next(row.weight for row in model.weights() if row.category == "b")
    assert pipeline[-1].coef_[names.index("kind=b")] == weight
    with pytest.raises(DataError, match="data frame"):
        pipeline.predict(np.zeros((2, 7)))


def test_weights_become_data_frames(db):
    weights = train(db, sales("y, x, kind")).weights()
    assert list(weights.to_pandas().columns) == ["feature", "category", "weight"]
    assert weights.to_pandas().weight.tolist() == [row.weight for row in weights]
    assert weights.to_polars().rows() == weights


def test_no_rows_keep_their_columns():
    rows = Rows([], ["a", "b"])
    assert list(rows.to_pandas().columns) == rows.to_polars().columns == ["a", "b"]
