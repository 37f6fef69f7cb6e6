"""Edge queries that are self-joins, against the rows that PostgreSQL lists for them."""

import re
import tracemalloc

import numpy as np
import psycopg
import pytest

import joinfit
from joinfit.engine.graphs.run import GraphRun
from joinfit.errors import DataError, LimitError
from joinfit.graph import two_step
from joinfit.graph.adjacency import stored_neighbours
from joinfit.graph.links import hold_out_edges
from joinfit.graph.two_step import TwoStepGraph
from tests.graph.helpers import embed, purity, quick

SHOP = """
CREATE TYPE size AS ENUM ('small', 'medium', 'large', 'huge');
CREATE TABLE items AS
SELECT nullif(g / 4, 3) AS basket, nullif(abs(hashint4(g)) % 23, 5) AS product, g % 5 AS qty,
       g % 2 AS till, round(g / 4, g % 3) AS spelt,
       (enum_range(NULL::size))[1 + g * g % 7 % 4] AS size
FROM generate_series(1, 160) g;
INSERT INTO items VALUES (999, 99, 77, 0, 999);
CREATE TABLE orders AS SELECT g AS basket, g % 9 AS customer FROM generate_series(0, 35) g;
CREATE TABLE lines (
    id serial PRIMARY KEY, basket int, line int, product int, qty int, UNIQUE (basket, line));
INSERT INTO lines (basket, line, product, qty)
SELECT basket, nullif(row_number() OVER (PARTITION BY basket), 2), product, qty FROM items;
CREATE TABLE products AS SELECT g AS product, 'p' || g % 20 AS name FROM generate_series(0, 22) g;
ALTER TABLE products ADD PRIMARY KEY (product);
CREATE VIEW together AS SELECT a.product AS one, b.product AS other
FROM items a JOIN items b USING (basket) WHERE a.product < b.product;
CREATE TABLE grouped AS  -- nine products in ten are from the basket's group, basket % 4
SELECT g / 6 AS basket,
       abs(hashint4(g)) % 100 * 4 + CASE WHEN g % 10 = 0 THEN g / 10 ELSE g / 6 END % 4 AS product
FROM generate_series(0, 5999) g;
"""
PAIRS = "SELECT a.product, b.product FROM items a JOIN items b USING (basket)"
GROUPED = PAIRS.replace("items", "grouped") + " WHERE a.product <> b.product"
LINES = PAIRS.replace("items", "lines")
NAMES = """SELECT p.name, q.name FROM items a JOIN items b USING (basket)
           JOIN products p ON p.product = a.product JOIN products q ON b.product = q.product"""
UNLISTED = [
    PAIRS.replace("JOIN", "LEFT JOIN") + " WHERE a.qty > 1",
    PAIRS.replace("items b", "public.items b") + " WHERE NOT (a.product = b.product)",
    f"{PAIRS} WHERE a.product IS DISTINCT FROM b.product",
    """SELECT a.product, b.product FROM orders o JOIN items a USING (basket)
       JOIN items b USING (basket) WHERE o.customer > 2 AND a.product < b.product""",
    f"{LINES} WHERE a.id <> b.id",
    f"{LINES} WHERE a.line > b.line AND a.qty > 0 AND b.qty > 0",
    f"{LINES} JOIN orders o USING (basket) WHERE a.id < b.id AND customer > 2 AND basket < 30",
    f"{NAMES} WHERE a.product < b.product",
    f"{NAMES} WHERE p.product <> q.product",
    PAIRS,
    f"{PAIRS} WHERE a.product <> b.product",
    f"{PAIRS} WHERE b.product > a.product AND a.qty > 1 AND b.qty > 1 ORDER BY 1",
    f"{PAIRS} WHERE a.product != b.product AND a.qty > 2",
    f"{PAIRS} WHERE a.product < b.product AND a.qty > 1 AND b.qty IN (0, 1, 2)",
    f"{PAIRS} WHERE a.product >= b.product AND (a.qty = 1 OR a.till = 0)",
    f"{PAIRS} JOIN orders o USING (basket) WHERE o.customer > 2",
    "SELECT * FROM together",
    """SELECT x.product, y.product FROM items x, items y
       WHERE x.basket = y.basket AND y.till = x.till""",
    "SELECT a.product, b.product FROM items a JOIN items b ON a.spelt = b.spelt",
    f"{PAIRS.replace('product', 'size')} WHERE a.size < b.size AND a.qty > 2",
    """SELECT 'p' || a.product, 'p' || b.product
       FROM items a JOIN items b ON a.basket::text = b.basket::text
       WHERE 'p' || a.product < 'p' || b.product AND b.till = 1""",
    """WITH i AS (SELECT DISTINCT basket, product FROM items)
       SELECT a.product, b.product FROM i a JOIN i b USING (basket)""",
    """WITH i AS (SELECT * FROM items JOIN orders USING (basket))
       SELECT a.product, b.product FROM i a JOIN i b USING (customer)
       WHERE a.product < b.product""",
    f"{PAIRS} LEFT JOIN orders o ON o.basket = b.qty * 20 WHERE o.customer IS NULL",
]
LISTED = {
    PAIRS.replace("SELECT", "SELECT DISTINCT"): "has DISTINCT",
    f"{PAIRS} LIMIT 50": "LIMIT",
    f"{PAIRS} WHERE a.qty < b.qty": "more than equal keys",
    f"{PAIRS} WHERE a.product < b.product OR a.qty = 1": "more than equal keys",
    f"{PAIRS} WHERE a.product + 1 < b.product": "more than equal keys",
    f"{PAIRS} WHERE random() < 2": "volatile",
    f"{LINES} WHERE a.id < b.id AND a.qty > 1": "more than equal keys",
    f"{LINES} WHERE a.line IS DISTINCT FROM b.line": "more than equal keys",
    f"{LINES} WHERE a.id < b.id AND a.product < b.product": "not a self-join",
    f"{LINES} WHERE a.line < b.line".replace("(basket)", "(qty)"): "more than equal keys",
    PAIRS.replace("items a", "items a TABLESAMPLE BERNOULLI (99)"): "TABLESAMPLE|other rows",
    PAIRS.replace("b.product", "b.qty"): "not a self-join",
    f"{PAIRS} UNION ALL {PAIRS}": "not a self-join",
    "SELECT product, customer FROM items JOIN orders USING (basket)": "not a self-join",
}


@pytest.fixture(scope="module")
def shop(new_database):
    dsn = new_database()
    with psycopg.connect(dsn, autocommit=True) as pg, joinfit.connect(dsn) as db:
        pg.execute(SHOP)
        yield db, pg


@pytest.fixture
def graphs(monkeypatch):
    """The graph of each model that is trained."""
    found, finish = [], GraphRun.finish
    monkeypatch.setattr(
        GraphRun, "finish", lambda run, *a: found.append(run.named) or finish(run, *a)
    )
    return found


def dense(graph):
    return graph.multiplier()(np.eye(graph.size, dtype=np.float32))


@pytest.mark.parametrize("query", UNLISTED)
def test_the_graph_is_the_listed_multigraph(shop, graphs, query):
    db, pg = shop
    assert "Pairs: never listed" in db.explain(query, model_type="node_embedding")
    model = quick(db, query, "m", replace=True)
    graph, ids = graphs[0].graph, model.record.vertices.ids
    assert isinstance(graph, TwoStepGraph)

    listed = np.zeros((len(ids), len(ids)))
    for u, v in pg.execute(f"SELECT u::text, v::text FROM ({query}) q (u, v) WHERE u <> v"):
        listed[ids.index(u), ids.index(v)] += 1
    assert model.record.counts["rows"] == listed.sum()
    listed += listed.T
    assert listed.any(axis=1).all()
    assert dense(graph) == pytest.approx(listed / listed[listed > 0].mean(), abs=1e-5)
    assert graph.strengths == pytest.approx(dense(graph).sum(axis=1), rel=1e-5)
    assert graph.degrees.tolist() == (listed > 0).sum(axis=1).tolist()
    assert np.array_equal(graph.has_edges(np.argwhere(listed >= 0)), listed.ravel() > 0)
    for u, name in enumerate(ids):
        wanted = np.flatnonzero(listed[u]).tolist()
        assert graph.neighbours(u).tolist() == wanted
        assert set(stored_neighbours(model.record.arrays, u)) - {u} == set(wanted)
        if u % 8 == 0:
            new = {ids[v] for v in np.flatnonzero(listed[u] == 0)} - {name}
            found = pg.execute("SELECT vertex FROM joinfit.recommend('m', %s, 99)", [name])
            assert {row[0] for row in found} == new
            assert {str(match.vertex) for match in model.recommend(name, 99)} == new


@pytest.mark.parametrize("query", LISTED)
def test_anything_else_is_listed_and_explain_says_why(shop, query):
    assert re.search(rf"Pairs: listed \(.*({LISTED[query]})", quick(shop[0], query).record.plan)


def test_options_that_need_the_list(shop):
    def pairs(query=PAIRS, **options):
        return shop[0].explain(query, model_type="node_embedding", **options).splitlines()[1]

    for option in ("directed", "bipartite", "largest_component"):
        assert re.match(f"Pairs: listed .*{option}", pairs(**{option: True}))
    assert "weight is not a constant" in pairs(PAIRS.replace(" FROM", ", a.qty FROM"), weight="qty")
    assert "never listed" in pairs(PAIRS.replace(" FROM", ", 1 AS n FROM"), weight="n")


def test_a_side_that_fails_alone_is_listed(shop):
    query = """SELECT 1000 / (77 - a.qty) + a.product, 1000 / (77 - b.qty) + b.product
               FROM items a JOIN items b USING (basket) WHERE b.basket < 900 AND a.till >= 0"""
    assert "failed when read by itself: division by zero" in quick(shop[0], query).record.plan


@pytest.mark.parametrize("where", ["false", "a.product < b.product AND a.basket = 999"])
def test_a_join_with_no_pairs(shop, where):
    with pytest.raises(DataError, match="the graph has no edges"):
        quick(shop[0], f"{PAIRS} WHERE {where}")


def test_the_default_pipeline_equals_that_of_the_list(shop, graphs):
    listed = f"SELECT *, 1 AS n FROM ({GROUPED}) q (a, b) OFFSET 0"
    models = [
        embed(shop[0], query, dim=16, eval_fraction=0.1, **options)
        for query, options in [(GROUPED, {}), (listed, {"weight": "n"})]
    ]
    assert min(map(purity, models)) > 0.95
    assert models[0].metrics == pytest.approx(models[1].metrics, abs=0.02)
    (rest, held), (listed_rest, listed_held) = (hold_out_edges(g.graph, 0.1, 0) for g in graphs)
    assert np.array_equal(held, listed_held)
    assert dense(rest) == pytest.approx(dense(listed_rest), abs=1e-5)
    assert rest.strengths == pytest.approx(listed_rest.strengths)
    assert not rest.has_edges(held).any()


def test_other_model_types_and_row_order(shop):
    db, _ = shop
    tags = "SELECT g, g % 4 FROM generate_series(0, 399) g"
    model = embed(db, GROUPED, model_type="node_classifier", labels=tags, eval_fraction=0.5, dim=8)
    assert model.metrics["accuracy"] > 0.95
    assert len(quick(db, GROUPED, model_type="category_embedding", categories=tags).nearest(0)) == 3
    shuffled = f"WITH grouped AS (TABLE grouped ORDER BY hashint4(product)) {GROUPED}"
    assert np.array_equal(*(quick(db, query).embeddings()[1] for query in (GROUPED, shuffled)))


def test_a_vertex_with_many_keys_is_recommended_for_in_sql(shop):
    db, pg = shop
    query = """WITH i AS (SELECT g / 2 AS k, g % 2 * (g % 50) + g / 3000 * 60 AS v
                          FROM generate_series(0, 3100) s (g))
               SELECT a.v, b.v FROM i a JOIN i b USING (k)"""
    wanted = [str(match.vertex) for match in quick(db, query, "hub").recommend(0, 99)]
    assert [v for [v] in pg.execute("SELECT vertex FROM joinfit.recommend('hub', 0, 99)")] == wanted
    assert len(wanted) == 26
    assert "spans" in db.model("hub").record.arrays


def test_ten_billion_pairs_take_the_memory_of_their_table(shop, monkeypatch):
    monkeypatch.setattr(two_step, "SURVEY_STEPS", 10**7)
    query = """WITH i AS (SELECT g / 100000 AS k, g AS v FROM generate_series(0, 99999) s (g))
               SELECT a.v, b.v FROM i a JOIN i b USING (k)"""
    tracemalloc.start()
    model = quick(shop[0], query, dim=2, start="random", eval_fraction=0.1, timeout=30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    counts = model.record.counts
    assert counts["rows"] == 2 * counts["estimated_edges"] == 100_000 * 99_999
    assert 150_000 < counts["held_out_edges"] < 300_000
    assert peak < 100e6
    assert any("no AUC" in notice for notice in model.record.notices)
    with pytest.raises(LimitError, match="self-join"):
        quick(shop[0], query, memory_limit="4MB", timeout=30)
