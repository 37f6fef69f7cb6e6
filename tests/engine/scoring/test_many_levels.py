"""Models whose levels fill many blocks and pages."""

import numpy as np
import pytest

from joinfit.engine.record import Record, Weight, Weights
from joinfit.engine.registry import weights as blocks
from joinfit.engine.report.rankings import rankings
from joinfit.engine.scoring.sql import lookups

# The levels hold whatever JSON, an array or a line could end at.
LEVEL = r"""(ARRAY['', E'\n', E'\r', '"', '\', '{,}', U&'\2028', U&'\0085', 'é🚀'])[i % 9 + 1]
    || CASE WHEN i > 8 THEN i::text WHEN i < 0 THEN NULL ELSE '' END"""
QUERY = f"SELECT sin(i) AS label, {LEVEL} AS item FROM generate_series(-1, 700) i ORDER BY i"


def test_every_route_finds_each_levels_own_weight(db, pg, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(blocks, "_BATCH_BLOCKS", 50)
    db.train("items", QUERY, model_type="linear_reg", l2_reg=1 / 702, eval_fraction=0, replace=True)
    model = db.model("items")
    labels, items = zip(*pg.execute(QUERY.encode()), strict=True)
    mean = np.mean(labels)
    halves = (np.array(labels) - mean) / 2  # the penalty weighs as much as a level's one row

    _, *weights = model.weights()
    assert {row.category: row.weight for row in weights} == pytest.approx(
        dict(zip(items, halves, strict=True))
    )
    listed = pg.execute("SELECT feature, category, weight FROM joinfit.weights('items')")
    assert listed.fetchall() == model.weights()
    assert model.predict(QUERY) == pytest.approx(mean + halves)
    for scores in (f"SELECT joinfit.predict('items', q.*) FROM ({QUERY}) q", model.to_sql(QUERY)):
        assert [score for (score,) in pg.execute(scores.encode())] == pytest.approx(mean + halves)


@pytest.mark.parametrize(
    ("level", "copies"),
    [
        ("'n' || i", 0),
        (r"repeat('\000', i % 3) || i", 0),
        ("repeat('x', i % 2 * 3000 + i % 5 * 200) || i", 0),  # alike in all that is indexed
        ("i - 200", 1),  # not in the order of their bytes
    ],
)
def test_levels_in_order_are_stored_once_and_all_are_found(db, pg, level, copies):
    rows = f"SELECT sin(i) AS label, {level} AS item FROM generate_series(1, {{}}) i ORDER BY i"
    options = {
        "categorical": ["item"],
        "keep_aggregates": False,
        "l2_reg": 0.01,
        "eval_fraction": 0,
    }
    trained = db.train("items", rows.format(900), model_type="linear_reg", replace=True, **options)
    assert sum(array.nbytes for array in trained.record.arrays.values()) < 100
    [(derived, blocks)] = db.execute(
        "SELECT coalesce(sum(cardinality(reals)), 0), count(*) FROM joinfit.model_weight_block"
        " WHERE version_id = joinfit._version_id('items') AND number IS NOT NULL"
    )
    assert (derived, blocks > 1) == (900 * copies, True)
    with_unseen = rows.format(1000)
    scores = pg.execute(f"SELECT joinfit.predict('items', q.*) FROM ({with_unseen}) q".encode())
    assert [score for (score,) in scores] == pytest.approx(trained.predict(with_unseen))
    assert db.model("items").predict(with_unseen).tolist() == trained.predict(with_unseen).tolist()


def test_columns_of_weights_read_as_rows():
    rows = [Weight("x", None, 1.5), Weight("g", "a", 2.0), Weight("g", None, -3.0)]
    weights = Weights.of(rows[:1], [], Weights.of_feature("g", ["a", None], np.array([2.0, -3.0])))
    assert list(weights) == rows
    assert (len(weights), weights[-1], list(weights[1:])) == (3, rows[-1], rows[1:])
    assert weights == rows
    assert weights != rows[::-1]
    assert not Weights.of()


def test_a_ranking_has_the_largest_levels_and_the_first_of_equals():
    values = np.random.default_rng(0).integers(-40, 40, 500).astype(float)
    levels = Weights.of_feature("g", map(str, range(500)), values)
    record = Record(
        {"features": {"categories": [{"column": "g"}]}, "scales": {"x": 10}},
        Weights.of([Weight("(intercept)", None, 99), Weight("x", None, 2)], levels),
    )
    of_numbers, of_levels = rankings(record)
    assert [(bar.weight.feature, bar.size) for bar in of_numbers.bars] == [("x", 20)]
    expected = sorted(levels, key=lambda row: -abs(row.weight))[:15]
    assert ([bar.weight for bar in of_levels.bars], of_levels.total) == (expected, 500)


def test_splits_on_many_levels_make_a_forests_pages_smaller(db, pg):
    query = "SELECT sin(i % 600) AS label, 'n' || i % 600 AS item FROM generate_series(1, 30000) i"
    model = db.train("wide", query, model_type="decision_tree", max_depth=6, replace=True)
    assert len(model.predictor.form.feature) < 200
    [(count,)] = pg.execute(
        "SELECT count(*) FROM joinfit.model_page"
        " WHERE page >= 0 AND version_id = joinfit._version_id('wide')"
    )
    assert count > 1
    rows = f"{query} ORDER BY i LIMIT 600"
    scores = pg.execute(f"SELECT joinfit.predict('wide', q.*) FROM ({rows}) q".encode())
    assert [score for (score,) in scores] == model.predict(rows).tolist()


@pytest.mark.parametrize("model_type", ["linear_reg", "naive_bayes", "boosted_trees"])
def test_predict_into_sends_many_levels_as_parameters(db, monkeypatch, model_type):
    monkeypatch.setattr(lookups, "_MAX_LITERAL_LEVELS", 10)
    label = "sin(i) > 0" if model_type == "naive_bayes" else "sin(i)"
    columns = f"i AS id, {LEVEL} || '%d $1' AS item, i % 40 AS near, i % 40 * 100000 AS far"
    rows = f"SELECT {label} AS label, {columns} FROM generate_series(-1, 60) i"
    model = db.train(
        None,
        f"{rows}, generate_series(1, 20) copies",
        model_type=model_type,
        id_columns=["id"],
        categorical=["near", "far"],
    )
    rows = rows.replace("60", "70") + " ORDER BY i"
    assert model.predict_into("many", rows, "replace") == 72
    for mode in ("append", "replace"):
        model.predict_into("many", rows, mode)
    found = [row[0] for row in db.execute("SELECT prediction FROM many ORDER BY id")]
    db.execute("DROP TABLE many")
    assert found == pytest.approx(model.predict(rows).tolist(), abs=1e-12)
    assert len(set(found)) > 1
