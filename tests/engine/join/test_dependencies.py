"""Functional dependencies save aggregates, and never change the model."""

import pytest

from tests.engine.join.reference import Join, assert_weights, section, train

pytestmark = pytest.mark.usefixtures("shop")
PLACES = (
    "SELECT y, qty, {} FROM sales {kind} JOIN stores USING (store) {kind} JOIN cities USING (city)"
)
CHAIN = PLACES.format("city, country, continent", kind="")


def listed(db, query, **options):
    plan = db.explain(query, model_type="linear_reg", label="y", **options)
    return set(section(plan, "Categories that determine others").splitlines())


@pytest.mark.parametrize("l2_reg", [0, 1e-9, 0.01])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("execution", ["database", "client"])
def test_the_model_equals_the_one_without_them(pg, db, l2_reg, fit_intercept, execution):
    options = {"l2_reg": l2_reg, "fit_intercept": fit_intercept}
    model = train(db, CHAIN, execution=execution, **options)
    assert section(model.record.plan, "Categories that determine others")
    assert_weights(model, Join.of(pg, CHAIN).ridge(**options), 1e-6)


def test_explain_lists_a_chain(db):
    assert listed(db, CHAIN) == {"city -> country", "country -> continent"}
    assert listed(db, PLACES.format("country, continent", kind="")) == {"country -> continent"}


def test_a_key_determines_its_tables_categories(pg, db):
    query = "SELECT y, s.item, kind FROM sales s JOIN items i ON i.item = s.item"
    assert listed(db, query, categorical=["item"]) == {"item -> kind"}
    expected = Join.of(pg, query, categorical=["item"]).ridge(0.1)
    assert_weights(train(db, query, categorical=["item"]), expected)


def test_one_row_breaks_a_dependency(pg, db):
    pg.execute("UPDATE cities SET continent = NULL WHERE city = 'city 7'")
    assert listed(db, CHAIN) == {"city -> country", "city -> continent"}
    assert_weights(train(db, CHAIN), Join.of(pg, CHAIN).ridge(0.1))


def test_padding_breaks_a_dependency(pg, db):
    """A NULL country has one continent in the table, and the padded rows give it another."""
    pg.execute("UPDATE cities SET country = NULL WHERE country = 'country 1'")
    inner, outer = (PLACES.format("country, continent", kind=kind) for kind in ("", "LEFT"))
    assert listed(db, inner) == {"country -> continent"}
    assert listed(db, outer) == set()
    for query in (inner, outer):
        assert_weights(train(db, query), Join.of(pg, query).ridge(0.1))


def test_one_that_holds_in_each_branch_need_not_hold_in_a_union(pg, db):
    query = f"{CHAIN} UNION ALL {PLACES.format('city, continent, country', kind='')}"
    assert_weights(train(db, query), Join.of(pg, query).ridge(0.1))


def test_levels_that_only_held_out_rows_have(pg, db):
    options = {"split_column": "city", "eval_from": "city 3", "eval_fraction": None}
    model = train(db, CHAIN, refit=False, **options)
    assert_weights(model, Join.of(pg, f"{CHAIN} WHERE city < 'city 3'").ridge(0.1))
