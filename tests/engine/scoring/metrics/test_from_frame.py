"""A data frame is evaluated as the query that it came from; and other calls that users try."""

import pytest

import joinfit

ROWS = """
SELECT CASE WHEN i % 11 > 0 THEN {} END AS y, i % 7 AS x, 'k' || i % {} AS k, i % 4 AS w
FROM generate_series(1, 400) i"""


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize(
    ("model_type", "label", "later"),
    [
        ("linear_reg", "sin(i) + i % 7", None),
        ("logistic_reg", "i % 7 + i % 3 > 4", None),
        ("naive_bayes", "i % 3 * 5", "i % 4 * 5"),
        ("decision_tree", "'c' || i % 3", "'c' || i % 4"),
    ],
)
def test_a_frame_has_the_metrics_of_its_query(db, library, model_type, label, later):
    model = db.train(
        None, ROWS.format(label, 5), model_type=model_type, label="y", sample_weight="w"
    )
    query = ROWS.format(later or label, 6)
    frame = getattr(db.execute(query), f"to_{library}")()
    found, expected = model.evaluate(frame), model.evaluate(query)
    assert found.keys() == expected.keys()
    for name in found.keys() - {"on", "confusion", "baseline"}:
        assert found[name] == pytest.approx(expected[name]), name
    with pytest.raises(joinfit.Error, match='no column "y"'):
        model.evaluate(frame[["x", "k"]])
    with pytest.raises(joinfit.Error, match="nothing to evaluate"):
        model.evaluate(frame[:0])


def test_a_call_of_another_kind_of_model_names_this_ones(db):
    table = db.train(None, ROWS.format("i", 5), model_type="linear_reg", label="y")
    edges = "SELECT i % 5, i % 7 FROM generate_series(1, 30) i"
    graph = db.train(None, edges, model_type="node_embedding", dim=4, steps=2)
    for name in ("predict", "evaluate", "weights", "to_sql"):
        with pytest.raises(joinfit.Error, match=f"no {name}: it has embeddings, .*nearest"):
            getattr(graph, name)
    with pytest.raises(joinfit.Error, match=r"no nearest: it has .*predict"):
        table.nearest(1)
    assert not hasattr(table, "nearest")


@pytest.mark.parametrize("kind", ["int", "numeric", "float8"])
def test_the_greater_number_is_the_positive_class(db, kind):
    query = f"SELECT (2 + i % 2 * 8)::{kind} AS y, i % 2 AS x FROM generate_series(1, 40) i"
    db.train("m", query, model_type="logistic_reg", label="y", replace=True)
    [(chance,)] = db.execute("SELECT joinfit.predict('m', t.*) FROM (SELECT 1 AS x) t")
    assert chance > 0.5


def test_a_split_column_that_is_a_feature_gets_a_notice(db):
    split = {"model_type": "linear_reg", "label": "y", "split_column": "x", "eval_from": 5}
    for ids in ([], ["x"]):
        model = db.train(None, ROWS.format("i", 5), id_columns=ids, **split)
        assert any("is also a feature" in notice for notice in model.notices) == (not ids)
