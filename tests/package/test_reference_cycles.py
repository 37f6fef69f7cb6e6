"""A job's data is freed when the job ends, and does not wait for the garbage collector."""

import gc

import pytest

from joinfit.engine.join.messages import Message
from joinfit.engine.join.rows.feature_table import FeatureTable


def data_in_memory():
    return sum(type(value) in (Message, FeatureTable) for value in gc.get_objects())


@pytest.mark.parametrize(
    "model_type", ["linear_reg", "logistic_reg", "naive_bayes", "boosted_trees"]
)
def test_training_leaves_no_data_in_a_reference_cycle(db, pg, model_type):
    pg.execute(
        """
        CREATE TABLE items AS SELECT item, sin(item) AS price FROM generate_series(0, 19) item;
        CREATE TABLE sales AS
        SELECT i % 20 AS item, cos(i) AS x, (sin(i * i) > 0)::int AS y
        FROM generate_series(1, 500) i
        """
    )
    query = "SELECT y, x, price FROM sales JOIN items USING (item)"
    gc.collect()
    gc.disable()
    try:
        before = data_in_memory()
        db.train(None, query, model_type=model_type, label="y")
        assert data_in_memory() == before
    finally:
        gc.enable()
