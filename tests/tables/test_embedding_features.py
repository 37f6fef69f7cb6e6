"""A stored model's embeddings join a feature query like any dimension."""

import pytest

from joinfit.errors import DataError
from tests.tables.reference import Join, assert_weights, section, train

SALES = """
CREATE TABLE sales AS
SELECT (i * 7 % 23 - 3)::int8 AS item, 'shop ' || i % 9 AS shop, sin(i) + i % 23 AS y
FROM generate_series(1, 3000) i;
"""


@pytest.mark.parametrize("execution", ["database", "client"])
@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_the_fit_is_that_of_the_materialised_join(db, pg, join, execution):
    pg.execute(SALES)
    edges = "SELECT item, shop FROM sales WHERE item < 15 AND y > 8"
    db.train("items", edges, model_type="node_embedding", dim=4, steps=5)
    rest = f"FROM sales {join} joinfit.embeddings('items') e ON e.vertex = item::text"
    model = train(db, f"SELECT y, shop, embedding {rest}", execution=execution)
    columns = ", ".join(f'embedding[{i}] AS "embedding[{i}]"' for i in range(1, 5))
    assert_weights(model, Join.of(pg, f"SELECT y, shop, {columns} {rest}").ridge(0.1))
    assert "joined by PostgreSQL" not in section(model.record.plan, "Not factorised")


def test_retrained_embeddings_are_refused(db, pg):
    pg.execute(SALES)
    graph = {"model_type": "node_embedding", "dim": 4, "steps": 5, "replace": True}
    db.train("it's", "SELECT item, shop FROM sales WHERE y > 8", **graph)
    query = "SELECT y, embedding FROM sales JOIN Joinfit.embeddings('it''s') ON vertex = item::text"
    train(db, query, "m")
    before = sorted(db.model("m").predict(query))
    db.train("it's", "SELECT item, shop FROM sales", **graph)
    for use in ("predict", "evaluate", "to_sql"):
        with pytest.raises(DataError, match="have changed"):
            getattr(db.model("m"), use)(query)
    db.rollback("it's")
    assert sorted(db.model("m").predict(query)) == before


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_an_integer_cast_to_text_matches_only_its_own_spelling(pg, exact, join):
    pg.execute(SALES + "INSERT INTO sales VALUES (-9223372036854775808, 'shop 0', 1)")
    spellings = ["7", "07", "+7", " 7", "7\n", "7.0", "-0", "0", "-3", "x", "", "٧", None]  # noqa: RUF001
    spellings += ["-9223372036854775808", "9223372036854775808"]
    pg.execute("CREATE TABLE names (name text, x serial)")
    pg.execute("INSERT INTO names SELECT unnest(%s::text[])", [spellings])
    plan = exact(f"SELECT y, x FROM sales {join} names ON item::text = name")
    assert "::int8" in plan
