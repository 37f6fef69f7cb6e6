import numpy as np
import pytest

from joinfit.errors import DataError
from tests.engine.join.reference import Join, assert_weights, train, weights_of
from tests.engine.models.linear.helpers import objectives, sales, standardised

COLUMNS = "y, x, z, area, kind, shop, region"


@pytest.mark.parametrize("execution", ["database", "client"])
@pytest.mark.parametrize("weight", ["id % 4", "k % 3", "(id + k) % 3"])
def test_a_whole_weight_repeats_its_row(db, execution, weight):
    query = sales(f"{COLUMNS}, {weight} AS n")
    model = train(db, query, sample_weight="n", execution=execution)
    repeated = train(db, f"SELECT {COLUMNS} FROM ({query}) q, generate_series(1, n)")
    assert_weights(model, weights_of(repeated))
    assert model.metrics["r2"] == pytest.approx(repeated.metrics["r2"], rel=1e-9)
    assert model.metrics["rmse"] == pytest.approx(repeated.metrics["rmse"], rel=1e-9)


def test_the_objective_is_scikit_learns(pg, db):
    query = sales(f"{COLUMNS}, w")
    join = Join.of(pg, query)
    weights = join.numbers.pop("w")
    model = train(db, query, sample_weight="w", l1_reg=0.01, l2_reg=0.01)
    ours, theirs = objectives(model, *standardised(join, weights), join.label, weights)
    assert ours == pytest.approx(theirs, rel=1e-9)


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_only_the_ratios_of_weights_matter_and_rows_are_counted_as_rows(db, scale):
    options = {"sample_weight": "w", "l2_reg": None, "eval_fraction": None}
    model = train(db, sales(f"{COLUMNS}, w * {scale} AS w"), **options)
    assert_weights(model, weights_of(train(db, sales(f"{COLUMNS}, w"), **options)))
    assert model.record.counts["refitted_rows"] == 900
    assert model.metrics["rows"] == model.record.counts["held_out_rows"]
    assert len(model.predict(sales(COLUMNS))) == 900


def test_a_null_becomes_the_weighted_mean_however_light_its_rows(db):
    rows = "(1, 1, 0.001), (2, 3, 0.003), (5, NULL, 100)"
    model = train(db, f"SELECT * FROM (VALUES {rows}) v (y, x, w)", sample_weight="w")
    found = model.predict("SELECT * FROM (VALUES (NULL), (2.5), (3)) v (x)")
    np.testing.assert_allclose(found[0], found[1])
    assert found[2] > found[1]


@pytest.mark.parametrize("bad", ["-1", "NULL", "'NaN'"])
def test_a_bad_weight_is_an_error(db, bad):
    with pytest.raises(DataError, match='"w"'):
        train(db, sales(f"y, x, CASE id WHEN 5 THEN {bad} ELSE w END AS w"), sample_weight="w")
