"""`evaluate` keeps the rows in the server if training did."""

import pytest

from joinfit.engine.scoring.metrics import from_query
from joinfit.errors import DataError
from tests.engine.scoring.rows import LABELS

CASES = [
    ("linear_reg", "number", {}),
    ("linear_reg", "number", {"group_by": "code"}),
    ("polynomial_reg", "number", {"l2_reg": 0.1, "degree": 1}),
    ("polynomial_reg", "number", {"l2_reg": 0.1}),
    ("factorization_machine", "number", {"l2_reg": 0.1, "rank": 2}),
    ("naive_bayes", "two", {"positive_class": False, "threshold": 0.7}),
    ("naive_bayes", "three", {}),
]


def rows(label, x="round(x1::numeric, 1)", w="w - 1"):
    return f"""SELECT CASE WHEN id % 17 > 0 THEN {label} END AS y, {x} AS x, day, code, open,
        {w} AS w FROM sale JOIN shop USING (shop)"""


def trained(db, model_type, label, options, execution="database"):
    select = f"{rows(LABELS[label])} WHERE code IS DISTINCT FROM 'bb'"
    return db.train(None, select, model_type=model_type, label="y", execution=execution, **options)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(("model_type", "label", "options"), CASES)
def test_the_metrics_are_those_of_the_rows(db, monkeypatch, model_type, label, options, weight):
    model = trained(db, model_type, label, options | {"sample_weight": weight})
    unseen = f"CASE WHEN id < 20 THEN 'new' ELSE {LABELS[label]} END"
    select = rows(unseen if label == "three" else LABELS[label])
    with monkeypatch.context() as patch:
        patch.setattr(from_query, "read_rows", lambda *_: pytest.fail("rows were read"))
        found = model.evaluate(select)
    model.record.options["execution"] = "client"
    wanted = model.evaluate(select)
    if model.predictor.is_linear:
        del wanted["mae"], wanted["baseline"]["mae"]
    for name in ("on", "confusion"):
        assert found.pop(name, None) == wanted.pop(name, None)
    assert found.pop("baseline") == pytest.approx(wanted.pop("baseline"), rel=1e-8)
    assert found == pytest.approx(wanted, rel=1e-8)


@pytest.mark.parametrize(("model_type", "label", "options"), [CASES[0], CASES[3], CASES[5]])
def test_bad_rows_get_the_usual_errors(db, model_type, label, options):
    model, y = trained(db, model_type, label, options | {"sample_weight": "w"}), LABELS[label]
    for select, message in [
        (f"{rows(y)} WHERE id < 0", "nothing to evaluate on"),
        (rows(y, x="'NaN'::float8"), 'column "x" holds NaN'),
        (rows(y, w="w - 2"), 'sample weight "w" is NULL, negative'),
    ]:
        with pytest.raises(DataError, match=message):
            model.evaluate(select)
