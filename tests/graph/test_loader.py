"""What a query's rows mean as a graph."""

import datetime
from decimal import Decimal
from itertools import pairwise
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joinfit.errors import DataError, LimitError, OptionError, QueryError
from joinfit.graph.adjacency import Graph
from tests.graph.helpers import edges_of, quick

IDS = {
    "bigint": [-(2**63), -1, 2**53 + 1, 2**63 - 1],
    "smallint": [-32768, 0, 7],
    "text": ["", "NULL", "O'Hare", "a\\b\n", 'c:d,"%s"', "Åland", "é" * 3000],
    "uuid": [UUID(int=1), UUID(int=2**128 - 1), UUID(int=2**70)],
    "numeric": [Decimal("-0.10"), Decimal("1"), Decimal("12345678901234567890123.5")],
    "float8": [0.1, 0.1 + 2**-56, 1e300],
    "date": [datetime.date(2020, 1, 2), datetime.date(2020, 2, 1)],
    "bytea": [b"", b"\0", b"\0\xff"],
}


def values(*rows):
    return f"SELECT * FROM (VALUES {', '.join(rows)}) edges (a, b, w)"


@pytest.mark.parametrize("kind", IDS)
def test_ids_come_back_exactly(db, pg, kind):
    ids = IDS[kind]
    path = set(pairwise(ids))
    pg.execute(f"CREATE TABLE e (a {kind}, b {kind})")
    pg.cursor().executemany("INSERT INTO e VALUES (%s, %s)", path)
    db.execute("SET DateStyle = 'German'; SET extra_float_digits = -5")
    quick(db, "SELECT * FROM e", "m", directed=True)
    model = db.model("m")
    found, vectors = model.embeddings()
    assert sorted(map(repr, found.tolist())) == sorted(map(repr, ids))
    assert (vectors.shape, vectors.dtype) == ((len(ids), 8), np.float32)
    assert edges_of(model) == path
    assert {match.vertex for match in model.nearest(ids[0], 99)} == set(ids[1:])


@pytest.mark.parametrize(
    ("a", "b", "rows"),
    [
        ("numeric", "numeric", "(1.0, 2), (2.00, 3), (3, 1.000)"),
        ("int", "numeric", "(1, 2.0), (2, 3.00), (3, 1)"),
        ("int2", "int8", "(1, 2), (2, 3), (3, 1)"),
        ("char(2)", "char(4)", "('a', 'b'), ('b', 'c'), ('c', 'a')"),
        ("float8", "float8", "(0, 1), (1, 2), (2, '-0')"),
        ("interval", "interval", "('1 day', '1 s'), ('1 s', '2 s'), ('2 s', '24 hours')"),
    ],
)
def test_postgresql_decides_which_ids_are_equal(db, pg, a, b, rows):
    pg.execute(f"CREATE TABLE e (a {a}, b {b}); INSERT INTO e VALUES {rows}")
    counts = quick(db, "SELECT * FROM e").record.counts
    assert (counts["vertices"], counts["edges"], counts["ids_at_both_ends"]) == (3, 3, 3)


def test_a_composite_key_and_an_enum_are_ids(db, pg):
    pg.execute("CREATE TYPE mood AS ENUM ('sad', 'glad')")
    query = (
        "SELECT (g, 'a b') AS k, m FROM generate_series(1, 2) g, unnest(enum_range(NULL::mood)) m"
    )
    assert quick(db, query).embeddings()[0].tolist() == ['(1,"a b")', '(2,"a b")', "glad", "sad"]


def test_the_rule_for_awkward_rows(planted):
    model = quick(
        planted,
        values(
            *("(1, 2, 1)", "(1, 2, 1)", "(2, 1, 1)", "(2, 3, 5)"),
            *("(NULL, 8, 1)", "(3, NULL, -1)", "(9, 9, 1)", "(3, 4, 0)"),
        ),
        weight="w",
    )
    assert edges_of(model) == {(1, 2), (2, 1), (2, 3), (3, 2)}
    assert model.record.counts == {
        "rows": 8,
        "null_end_rows": 2,
        "self_loop_rows": 1,
        "zero_weight_rows": 1,
        "repeated_rows": 2,
        "ids_without_edges": 2,
        "vertices": 3,
        "edges": 2,
        "ids_at_both_ends": 2,
    }
    said = " ".join(model.record.notices)
    for words in ("2 of 8 rows were left out for a NULL", "self-loops", "zero weight", "merged"):
        assert words in said


def test_null_ends_among_texts(planted):
    model = quick(planted, values("('x', NULL, 1)", "('', 'é', 1)", "(NULL, 'y', 1)"), weight="w")
    assert edges_of(model) == {("", "é"), ("é", "")}
    assert model.record.counts["null_end_rows"] == 2


def test_only_the_largest_component_on_request(planted):
    model = quick(planted, values("(1, 2, 0)", "(5, 6, 0)", "(7, 6, 0)"), largest_component=True)
    assert model.embeddings()[0].tolist() == [5, 6, 7]


@pytest.mark.parametrize("weight", ["-2", "'NaN'", "'Infinity'", "NULL"])
def test_a_bad_weight_names_its_row(planted, weight):
    with pytest.raises(DataError, match="the edge from x to z has a weight of"):
        quick(planted, values("('x', 'y', 1::float8)", f"('x', 'z', {weight})"), weight="w")
    assert quick(planted).record.counts["vertices"] == 600  # the session is still sound


@pytest.mark.parametrize(
    ("query", "options", "error", "words"),
    [
        ("SELECT 1", {}, QueryError, "two columns"),
        ("SELECT 1, 2 WHERE false", {}, DataError, "no rows"),
        ("SELECT 1, NULL::int", {}, DataError, "NULL end"),
        ("SELECT 'a', NULL::text", {}, DataError, "NULL end"),
        ("SELECT 1, 1", {}, DataError, "self-loop"),
        ("SELECT 1 a, 2 b, 3 w", {"weight": "v"}, OptionError, "a, b, w"),
        ("SELECT 1, 2, 'x' w", {"weight": "w"}, OptionError, "not a number"),
        ("SELECT 1, 2 / (g - 5) FROM generate_series(1, 9) g", {}, QueryError, "division by zero"),
    ],
)
def test_a_query_that_is_no_graph(planted, query, options, error, words):
    with pytest.raises(error, match=words):
        quick(planted, query, **options)


def test_odd_names_comments_and_many_blocks(planted):
    query = """SELECT 'v' || g % 1000 AS n, 'v' || g / 1000 + 5000 AS c0, 1 AS n, 2 AS "a%s:b"
               FROM generate_series(0, 149999) g -- last"""
    counts = quick(planted, query, weight="a%s:b").record.counts
    assert (counts["vertices"], counts["edges"]) == (1150, 150_000)


SHOP = """
CREATE TABLE users (id int PRIMARY KEY, boss int REFERENCES users);
CREATE TABLE admins (id int PRIMARY KEY REFERENCES users);
CREATE TABLE products (id int PRIMARY KEY);
CREATE TABLE t (buyer int REFERENCES users, helper int REFERENCES admins,
                product int REFERENCES products, plain int, other int, word text);
INSERT INTO users VALUES (7, 8), (8, 7); INSERT INTO admins VALUES (7), (8);
INSERT INTO products VALUES (7), (8);
INSERT INTO t VALUES (7, 8, 8, 7, 8, '8'), (8, 7, 7, 8, 7, '7');
"""


def test_sides_are_inferred_from_types_and_keys(db, pg):
    pg.execute(SHOP)
    for query, vertices in {
        "SELECT buyer, product FROM t": 4,
        "SELECT plain + 0 AS a, product FROM t": 2,
        "SELECT plain, word FROM t": 4,
        "SELECT u.id, p.id FROM users u, products p": 4,
        "SELECT buyer, helper FROM t": 2,
        "SELECT id, boss FROM users": 2,
        "SELECT plain, other FROM t": 2,
        "SELECT buyer, other + 0 FROM t": 2,
    }.items():
        assert quick(db, query).record.counts["vertices"] == vertices, query
    assert quick(db, "SELECT plain, word FROM t", bipartite=False).sides is None
    assert "2 ids stand at both ends" in quick(db, "SELECT plain, other FROM t").record.notices[-1]
    explained = db.explain("SELECT buyer, product FROM t", model_type="node_embedding")
    assert "bipartite (buyer refers to users.id and product to products.id)" in explained


FILMS = """
CREATE TABLE movies (movieid int PRIMARY KEY, sequel int);
INSERT INTO movies SELECT g, g + 1 FROM generate_series(1, 20) g;
CREATE TABLE e (userid int, movieid int REFERENCES movies, src int REFERENCES movies,
                similar_id int, movie_after int, far int);
INSERT INTO e SELECT g + 10, g, g, g % 20 + 1, g + 10, g + 100 FROM generate_series(1, 20) g;
CREATE VIEW inner_view AS SELECT movieid, userid FROM e;
CREATE MATERIALIZED VIEW outer_view AS SELECT userid, movieid FROM inner_view;
"""


def test_a_key_at_one_end_is_checked_against_names_and_ids(db, pg):
    pg.execute(FILMS)
    for query, vertices in {
        "SELECT userid, movieid FROM e": 40,
        "SELECT userid, m.movieid FROM e JOIN movies m USING (movieid)": 40,
        "SELECT * FROM outer_view": 40,
        "SELECT src, far FROM e": 40,  # no id is at both ends, so nothing is in doubt
        "SELECT movieid, sequel FROM movies": 21,
    }.items():
        assert quick(db, query).record.counts["vertices"] == vertices, query
    for ends in ("movieid, similar_id", "src, userid", "movie_after, movieid"):
        with pytest.raises(OptionError, match="ids stand at both ends: set bipartite"):
            quick(db, f"SELECT {ends} FROM e")
    assert quick(db, "SELECT movieid, similar_id FROM e", bipartite=False).sides is None


@pytest.mark.parametrize("name", ["target", "target_id", '"toId"', "cited_id", "seen"])
def test_dangling_links_do_not_make_two_sides(db, pg, name):
    pg.execute(f"""
        CREATE TABLE pages (page_id int PRIMARY KEY);
        INSERT INTO pages SELECT generate_series(0, 99);
        CREATE TABLE links (page_id int REFERENCES pages, {name} int);
        INSERT INTO links SELECT g % 100, g * 7 % 151 FROM generate_series(1, 400) g""")
    with pytest.raises(OptionError, match="set bipartite"):
        quick(db, "SELECT * FROM links")


def test_sides_need_no_right_beyond_the_query(db, pg):
    pg.execute(f"{FILMS}; GRANT SELECT ON outer_view TO pg_monitor")
    db.execute("SET ROLE pg_monitor")
    assert quick(db, "SELECT * FROM outer_view").record.counts["rows"] == 20
    pg.execute("GRANT SELECT ON e TO pg_monitor")
    with pytest.raises(OptionError, match="set bipartite"):
        quick(db, "SELECT userid, movieid FROM e")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        (([0, 2], [1]), "2 sources and 1 targets"),
        (([0.5], [1.5]), "whole numbers"),
        ((np.array([2**32]), [1]), "whole numbers"),
        (([-1], [1]), "whole numbers"),
        ((["a"], ["b"]), "whole numbers"),
        (([], []), "no edges"),
        (([0], [1], [-1]), "not negative"),
        (([0], [1], [1, 2]), "each edge needs a weight"),
    ],
)
def test_arrays_that_are_no_graph(arrays, words):
    with pytest.raises(DataError, match=words):
        Graph.from_edges(*arrays)


def test_arrays_lose_self_loops_and_zero_weights_as_rows_do():
    graph = Graph.from_edges([0, 1, 1], [1, 1, 2], [3, 5, 0])
    assert (graph.size, graph.indices.tolist()) == (3, [1, 0])


def test_reading_stops_at_the_memory_limit(planted):
    with pytest.raises(
        LimitError, match=r"reading the first [0-9,]+ edges .* memory_limit is 4 MB"
    ):
        quick(planted, "SELECT g, g + 1 FROM generate_series(1, 300000) g", memory_limit="4MB")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(1, 6), st.floats(0.01, 100)), min_size=1),
    st.booleans(),
    st.randoms(),
)
def test_csr_equals_a_dense_matrix_in_any_row_order(rows, directed, random):
    edges = [(u, (u + gap) % 7, weight) for u, gap, weight in rows]
    dense, found = np.zeros((2, 7, 7))
    for u, v, weight in edges:
        dense[u, v] += weight
    dense = dense if directed else dense + dense.T
    graph = Graph.from_edges(*zip(*edges, strict=True), size=7, directed=directed)
    found[graph.sources(), graph.indices] = graph.weights
    assert found == pytest.approx(dense / dense[dense > 0].mean())
    random.shuffle(edges)
    again = Graph.from_edges(*zip(*edges, strict=True), size=7, directed=directed)
    assert again.digest() == graph.digest()


def test_edges_are_read_with_the_servers_own_jit_threshold(db, pg):
    """A snapshot starts with JIT off, and a large read is faster with it."""
    [(threshold,)] = pg.execute("SHOW jit_above_cost")
    edges = f"SELECT 1 AS a, 2 AS b WHERE current_setting('jit_above_cost') = '{threshold}'"
    model = db.train(None, edges, model_type="node_embedding", steps=1)
    assert model.record.counts["edges"] == 1
