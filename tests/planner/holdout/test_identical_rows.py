"""A table with no key and only coarse columns gets held-out metrics that hold on new rows."""

import pytest

VISITS = """SELECT device, town, 'r' || town_id % 9 AS region, (town_id + i % 3) % 40 AS age,
        random() < 0.1 + 0.1 * (i % 4) + 0.3 * sin(town_id) ^ 2 AS bought
    FROM generate_series(1, 30000) i, LATERAL (SELECT i % 397 AS town_id) t,
        LATERAL (SELECT 'd' || i % 4 AS device, 't' || town_id AS town) named"""


@pytest.mark.parametrize("model_type", ["logistic_reg", "boosted_trees"])
@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("SELECT bought, device, town FROM visits", {}),
        ("SELECT bought, town FROM visits", {}),
        ("SELECT bought, town, region FROM visits", {}),
        ("SELECT bought, device, town, age FROM visits", {}),
        (
            "SELECT bought, device, town, count(*) AS n FROM visits GROUP BY 1, 2, 3",
            {"sample_weight": "n"},
        ),
    ],
)
def test_independent_rows_are_measured_as_new_ones_would_be(pg, db, model_type, query, options):
    pg.execute(f"""SELECT setseed(0.4);
        CREATE TABLE visits AS {VISITS}; CREATE TABLE fresh AS {VISITS}; ANALYZE""")
    model = db.train(None, query, model_type=model_type, label="bought", **options)
    on_new_rows = model.evaluate("TABLE fresh")["roc_auc"]
    assert model.metrics["roc_auc"] == pytest.approx(on_new_rows, abs=0.04)


@pytest.mark.parametrize(("sources", "levels"), [(1000, 20), (3000, 30), (300, 12)])
def test_copies_in_crowded_groups_do_not_leak(pg, db, sources, levels):
    pg.execute(f"""SELECT setseed(0.4);
        CREATE TABLE people AS SELECT random() < 0.5 AS y, 'a' || floor(random() * {levels}) AS a,
            'b' || floor(random() * {levels}) AS b FROM generate_series(1, {sources});
        CREATE TABLE copied AS SELECT people.* FROM people, generate_series(1, 20); ANALYZE""")
    model = db.train(None, "TABLE copied", model_type="boosted_trees", label="y", eval_fraction=0.3)
    assert model.metrics["roc_auc"] < 0.62
