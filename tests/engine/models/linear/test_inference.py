import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from joinfit.errors import DataError, LimitError, OptionError
from tests.engine.join.reference import train
from tests.engine.models.linear.helpers import sales


def frame(pg, query):
    cursor = pg.execute(query)
    return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])


def by_name(model):
    return {(row.feature, row.category): row for row in model.summary()}


def assert_tests(rows, peer, names):
    for key, name in names.items():
        expected = [each[name] for each in (peer.params, peer.bse, peer.tvalues, peer.pvalues)]
        np.testing.assert_allclose(rows[key][-4:], expected, rtol=1e-7)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_numbers_are_tested_as_statsmodels_does(pg, db, fit_intercept, standardize):
    query = sales("y, x, noise, area")
    model = train(db, query, l2_reg=0, fit_intercept=fit_intercept, standardize=standardize)
    peer = smf.ols("y ~ x + noise + area" + " - 1" * (not fit_intercept), frame(pg, query)).fit()
    names = {(name, None): name for name in ("x", "noise", "area")}
    names |= {("(intercept)", None): "Intercept"} if fit_intercept else {}
    assert_tests(by_name(model), peer, names)


@pytest.mark.parametrize("weighted", [False, True])
def test_levels_are_tested_as_in_sum_coding(pg, db, weighted):
    query = sales("y, x, region, coalesce(kind, 'd') AS kind, w")
    role = {"sample_weight": "w"} if weighted else {"id_columns": "w"}
    data = frame(pg, query)
    peer = smf.wls("y ~ x + C(region, Sum) + C(kind, Sum)", data, weights=data.w**weighted).fit()
    names = {("(intercept)", None): "Intercept", ("x", None): "x"}
    names |= {("region", f"r{i}"): f"C(region, Sum)[S.r{i}]" for i in range(4)}
    names |= {("kind", level): f"C(kind, Sum)[S.{level}]" for level in "abc"}
    assert_tests(
        by_name(train(db, query, "summarised", l2_reg=0, replace=True, **role)), peer, names
    )
    assert_tests(by_name(db.model("summarised")), peer, names)


def test_a_number_that_others_determine_has_no_test_and_spoils_no_other(pg, db):
    query = sales("y, x, noise, 2 * noise AS twin, 7 AS c, area, shop, region, 'one' AS g")
    rows = by_name(train(db, query, l2_reg=0))
    for key in [("noise", None), ("twin", None), ("c", None), ("area", None), ("g", "one")]:
        assert rows[key][-3:] == (None, None, None)
    peer = smf.ols("y ~ x + noise + shop", frame(pg, query)).fit()
    assert_tests(rows, peer, {("x", None): "x"})


def test_a_fit_with_no_freedom_left_has_no_tests(db):
    model = train(db, "SELECT * FROM (VALUES (1, 2), (4, 3)) v (y, x)", l2_reg=0)
    assert [row.p_value for row in model.summary()] == [None, None]


@pytest.mark.parametrize("penalty", [{"l2_reg": None}, {"l2_reg": 0, "l1_reg": 0.1}])
def test_a_penalised_fit_is_refused_and_can_be_retuned(db, penalty):
    model = train(db, sales("y, x"), **penalty)
    with pytest.raises(OptionError, match="l2_reg = 0"):
        model.summary()
    assert model.retune(l2_reg=0, l1_reg=0).summary()[1].p_value < 1e-20


def test_too_many_levels_are_refused(db):
    query = "SELECT sin(i) AS y, (i % 3000)::text AS g FROM generate_series(1, 6000) i"
    with pytest.raises(LimitError, match="2,500 levels"):
        train(db, query, l2_reg=0).summary()


def test_a_constant_label_is_named_as_the_cause(db):
    with pytest.raises(DataError, match="because its label is constant"):
        train(db, "SELECT 1 AS y, i FROM generate_series(1, 9) i", l2_reg=0).summary()
