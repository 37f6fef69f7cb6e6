"""Training says when a model is no better than its baseline, or too good to be true."""

import pytest

import joinfit

TABLE = """
SELECT setseed(0.3);
CREATE TABLE t AS
SELECT a, b, y, y > 2 AS high, noise, noise > 0.7 AS coin, 'g' || i % 7 AS g, 'r' || i AS tag,
       y * 1.2 + 100 AS gross, 'band' || round(y * 4) AS band, (y > 2)::int * 5 + a / 10 AS fee,
       CASE WHEN y > 2 THEN random() END AS closed, CASE WHEN y > 2 THEN 'hi' ELSE 'lo' END AS word
FROM (SELECT *, 2 * a + 2 * b + random() / 100 AS y
      FROM (SELECT i, random() AS a, random() AS b, random() AS noise
            FROM generate_series(1, 3000) i) draws) labelled
ORDER BY y;
ANALYZE"""
REGRESSIONS = ["linear_reg", "polynomial_reg", "factorization_machine", "boosted_trees"]
CLASSIFIERS = [
    {"model_type": "logistic_reg"},
    {"model_type": "svm"},
    {"model_type": "naive_bayes"},
    {"model_type": "naive_bayes", "execution": "database"},
    {"model_type": "decision_tree"},
]


@pytest.fixture(scope="module")
def db(new_database):
    with joinfit.connect(new_database(TABLE)) as database:
        yield database


def notices(db, columns, words, **options):
    label = columns.split(",")[0]
    model = db.train(None, f"SELECT {columns} FROM t", label=label, **options)
    return [notice for notice in model.notices if words in notice]


@pytest.mark.parametrize("model_type", REGRESSIONS)
def test_a_regression_on_noise(db, model_type):
    assert notices(db, "noise, a, b, g", "no better than its baseline", model_type=model_type)
    assert not notices(db, "y, a, g", "no better than its baseline", model_type=model_type)


@pytest.mark.parametrize("options", CLASSIFIERS, ids=str)
def test_a_classifier_on_noise(db, options):
    assert notices(db, "coin, a, b, g", "no better than its baseline", **options)
    assert not notices(db, "high, a, g", "no better than its baseline", **options)


@pytest.mark.parametrize("model_type", REGRESSIONS)
@pytest.mark.parametrize("leak", ["gross", "band"])
def test_a_feature_that_gives_a_number_away(db, model_type, leak):
    [notice] = notices(db, f"y, a, g, {leak}, noise", "gives the label", model_type=model_type)
    assert f'"{leak}"' in notice


@pytest.mark.parametrize("options", CLASSIFIERS, ids=str)
@pytest.mark.parametrize("leak", ["fee", "word"])
def test_a_feature_that_gives_a_class_away(db, options, leak):
    [notice] = notices(db, f"high, a, g, {leak}, noise", "gives the label", **options)
    assert f'"{leak}"' in notice


def test_a_column_that_is_null_for_one_class(db):
    [notice] = notices(db, "high, a, closed", "gives the label", model_type="decision_tree")
    assert '"closed"' in notice


@pytest.mark.parametrize("model_type", REGRESSIONS)
def test_features_that_only_predict_well_together_are_not_accused(db, model_type):
    assert not notices(db, "y, a, b, g", "gives the label", model_type=model_type)


def test_a_level_for_each_row_is_not_accused(db):
    assert not notices(db, "y, a, b, tag", "gives the label", model_type="linear_reg")


@pytest.mark.parametrize("refit", [True, False])
def test_row_counts_add_up(db, refit):
    query = "SELECT CASE WHEN noise > 0.1 THEN y END AS y, a FROM t"
    model = db.train(None, query, model_type="linear_reg", label="y", refit=refit)
    counts = model.record.counts
    assert counts["training_rows"] + counts["held_out_rows"] == counts["rows"]
    assert counts["rows"] + counts["null_label_rows"] == 3000
    assert counts["held_out_rows"] == model.metrics["rows"]
    assert counts.get("refitted_rows") == (counts["rows"] if refit else None)
