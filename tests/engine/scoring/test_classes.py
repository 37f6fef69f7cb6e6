import datetime
from uuid import UUID

import pytest
from numpy.testing import assert_allclose

from joinfit.errors import DataError, LimitError, OptionError
from tests.engine.scoring.rows import assert_routes_agree

ROWS = "SELECT noise, price FROM sale WHERE id < 20 ORDER BY id"


def train(db, label, name=None, **options):
    query = f"SELECT {label} AS label, noise, price FROM sale"
    return db.train(name, query, model_type="logistic_reg", eval_fraction=0, **options)


@pytest.mark.parametrize(
    ("label", "classes"),
    [
        ("noise > price", [False, True]),
        ("(noise > price)::int * 8 + 2", [2, 10]),
        ("(noise > price)::int::float8", [0.0, 1.0]),
        ("(noise > price)::int::text", ["0", "1"]),
        ("(ARRAY['high', 'low'])[1 + (noise > price)::int]::mood", ["high", "low"]),
        ("date '2020-01-01' + (noise > price)::int", [datetime.date(2020, 1, d) for d in (1, 2)]),
        ("lpad((noise > price)::int::text, 32, '0')::uuid", [UUID(int=0), UUID(int=1)]),
    ],
)
def test_predictions_are_the_labels_own_values(db, pg, label, classes):
    model = train(db, label, "labels", replace=True)
    assert [(type(c), c) for c in model.classes] == [(type(c), c) for c in classes]
    assert set(model.predict(ROWS).tolist()) == set(classes)
    assert_routes_agree(pg, model, ROWS)


def test_class_weights_from_python_and_sql(db):
    wanted = train(db, "noise > price", class_weight={True: 5}).scores(ROWS)
    assert (wanted > train(db, "noise > price").scores(ROWS)).mean() > 0.5
    for label, weights in (("noise > price", '{"true": 5}'), ("(noise > price)::int", {1.0: 5})):
        assert_allclose(train(db, label, class_weight=weights).scores(ROWS), wanted)


def test_the_threshold_is_on_the_positive_class(db):
    model = train(db, "noise + id % 2 > price", positive_class="FALSE", threshold=0.2)
    assert (model.predict(ROWS) == (model.predict_proba(ROWS)[:, 0] <= 0.2)).all()


@pytest.mark.parametrize(
    ("label", "options", "error", "words"),
    [
        ("'same'", {}, DataError, "'same' in every labelled row"),
        ("generate_series(id * 2, id * 2 + 1)", {}, LimitError, "1,200 classes"),
        ("id % 3", {"threshold": 0.3}, OptionError, "for two classes"),
        ("id % 2", {"positive_class": "yes"}, OptionError, "no class 'yes'"),
        ("id % 2", {"class_weight": {2: 1}}, OptionError, "no class '2'"),
        ("id % 2", {"class_weight": {1: -1}}, OptionError, "a positive weight"),
        ("id % 2", {"class_weight": "{1: 2"}, OptionError, "a positive weight"),
        ("id % 2", {"class_weight": "balance"}, OptionError, "did you mean 'balanced'"),
    ],
)
def test_refusals(db, label, options, error, words):
    with pytest.raises(error, match=words):
        train(db, label, **options)
