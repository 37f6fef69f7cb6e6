"""A column that is constant but for rounding is constant, and a narrow one is not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.engine.training.model_types import REGRESSIONS, every_type, scores, train

ROUNDED = {
    "vat": "net * 1.2 / net",
    "vat4": "(net::real * 1.2::real) / net::real",
    "fee": "(net + 0.3) - net",
    "large": "(sin(a) ^ 2 + cos(a) ^ 2) * -1e15",
    "seldom": "CASE WHEN id % 9 = 0 THEN net * 0.7 / net END",
}
ROUNDED_COLUMNS = ", ".join(f"{sql} AS {name}" for name, sql in ROUNDED.items())


@every_type
def test_rounding_is_not_learnt_from(db, name):
    model = train(db, name, f"a, {ROUNDED_COLUMNS}")
    changed = ", ".join(f"({sql}) * 1.01 AS {column}" for column, sql in ROUNDED.items())
    assert_allclose(scores(model, f"a, {changed}"), scores(model, f"a, {ROUNDED_COLUMNS}"), 1e-9)
    for column in ROUNDED.keys() - {"seldom"}:  # a tree may still split on its being NULL
        assert f'column "{column}" is constant' in model.notices


CANCELLING = {
    "zero": "net * 0.1 * 10 - net",
    "decimal": "-net::numeric / 7 * 7 + CAST(net AS numeric)",
    "promoted": "100 * (net::real * 1.2::real / nullif(net::real, 0))::double precision",
    "two": "(exp(a) + b) - b - exp(a)",
}


@every_type
def test_rounding_of_any_size_is_constant_where_the_columns_cancel(db, name):
    noise = ", ".join(f"{sql} AS {column}" for column, sql in CANCELLING.items())
    ordinary = ", ".join(f"{sql} + 0.5 AS {column}" for column, sql in CANCELLING.items())
    model = train(db, name, f"a, {noise}")
    assert_allclose(scores(model, f"a, {ordinary}"), scores(model, f"a, {noise}"), 1e-9)
    for column in CANCELLING:
        assert f'column "{column}" is constant' in model.notices


@pytest.mark.parametrize("execution", ["client", "database"])
def test_columns_cancel_across_a_join_and_a_subselect(db, execution):
    query = """SELECT y AS label, a, total - net - hour AS rest FROM (
        SELECT y, a, net, hour, net + hour AS total FROM t JOIN visits USING (id)) joined"""
    model = db.train(None, query, model_type="linear_reg", execution=execution)
    assert 'column "rest" is constant' in model.notices


@pytest.mark.parametrize(
    "varying",
    [
        "(a + a) * 1e-18",
        "(id - id / 7 * 7)::float8",
        "net - net::int",
        "net - net::numeric(8, 0)",
        "net::real + 1e9 + net::real",
        "a - -a",
        "a / 2 * a - a / (2 * a)",
    ],
)
def test_columns_that_only_seem_to_cancel_are_a_feature(db, varying):
    assert train(db, "linear", f"{varying} AS x", label=varying).metrics["r2"] > 0.99


def test_a_column_may_be_constant_in_one_group_only(db):
    columns = "a, CASE half WHEN 0 THEN net * 1.2 / net ELSE b END AS x"
    for l2_reg in (0, 0.01):  # the groups are solved one by one, and all at once
        weights = train(db, "groups", columns, l2_reg=l2_reg).weights()
        slopes = {row.output: row.weight for row in weights if row.feature == "x"}
        assert slopes["0"] == 0
        assert slopes["1"] != 0


@pytest.mark.parametrize(
    "narrow",
    [
        "4e9 + 50 * a",
        "timestamp '2024-01-01' + a * interval '2 seconds'",
        "1.7e9 + a / 100",
        "1000000000000000 + (a * 20)::int8",
        "(1000 + a / 10)::real",
    ],
)
@pytest.mark.parametrize("name", ["linear", "poisson", "decision_tree"])
def test_a_narrow_column_far_from_0_is_a_feature(db, name, narrow):
    assert train(db, name, f"{narrow} AS x", label="5 + a").metrics["r2"] > 0.95


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_label_that_is_constant_but_for_rounding_has_no_r2(db, name):
    model = train(db, name, "a, b", label=ROUNDED["vat"])
    assert model.metrics["r2"] is None
    assert_allclose(model.predict("TABLE t"), 1.2)


@pytest.mark.parametrize("execution", ["client", "database"])
@pytest.mark.parametrize("name", ["linear", "polynomial"])
def test_nor_has_it_in_evaluate(db, name, execution):
    model = train(db, name, "a", execution=execution)
    assert model.evaluate(f"SELECT {ROUNDED['vat']} AS label, * FROM t")["r2"] is None


def test_a_sample_does_not_magnify_rounding(db):
    encoded = db.sample(f"SELECT {ROUNDED_COLUMNS} FROM t").encoded()
    assert np.array_equal(encoded.encoding.scales, np.ones(len(ROUNDED)))
