"""Which queries are factorised, what the plan says of the rest, and that all are exact."""

import re
from contextlib import closing

import psycopg
import pytest

from joinfit.sql.session import Session
from tests.engine.join.reference import assert_exact, section
from tests.engine.join.shop import SHOP, STAR

OBJECTS = """
CREATE VIEW priced AS SELECT s.*, i.price FROM sales s JOIN items i USING (item);
CREATE VIEW placed AS SELECT p.y, p.price, t.area FROM priced p JOIN stores t USING (store);
CREATE VIEW guarded WITH (security_barrier) AS SELECT * FROM items WHERE stock > 0;
CREATE MATERIALIZED VIEW rated AS SELECT item, avg(stars) AS stars FROM reviews GROUP BY 1;
CREATE SCHEMA other;
CREATE TABLE other.items AS SELECT item, 2 * price AS price FROM items;
CREATE TABLE parent (item int PRIMARY KEY, weight int NOT NULL);
CREATE TABLE child () INHERITS (parent);
INSERT INTO parent SELECT item, stock FROM items;
INSERT INTO child SELECT item, stock + 1 FROM items;
CREATE FUNCTION twice(x numeric) RETURNS numeric LANGUAGE sql AS 'SELECT 2 * x' IMMUTABLE;
"""
SALES = "SELECT s.y, s.qty, i.price FROM sales s"
ITEMS = "FROM sales s JOIN items i USING (item)"

FACTORISED = {
    "snowflake": STAR,
    "many-to-many": "SELECT y, stars, source FROM sales JOIN reviews USING (item)",
    "composite key": "SELECT y, temp FROM sales s JOIN weather w USING (store, day)",
    "left": f"{SALES} LEFT JOIN items i ON i.item = s.item AND i.stock > 1 AND s.qty > 2",
    "right": f"{SALES} RIGHT OUTER JOIN items i USING (item)",
    "left chain": "SELECT y, area, people FROM sales LEFT JOIN stores USING (store)"
    " LEFT JOIN cities USING (city)",
    "anti": f"{SALES} LEFT JOIN items i USING (item) WHERE i.item IS NULL",
    "self": "SELECT a.y, b.y AS before FROM sales a JOIN sales b ON b.id = a.id - 1",
    "cross": f"{SALES} CROSS JOIN items i",
    "natural": "SELECT y, temp, area FROM sales NATURAL JOIN weather NATURAL JOIN stores",
    "comma": f"{SALES}, items i, stores t WHERE s.item = i.item AND t.store = s.store",
    "comma then using": "SELECT y, stars, i.price FROM items i, sales JOIN reviews USING (item)"
    " WHERE i.item = qty",
    "nested using": "SELECT y, item, stars, price"
    " FROM (sales JOIN reviews USING (item)) JOIN items USING (item)",
    "expression keys": f"{SALES} JOIN items i ON i.item % 7 = abs(s.qty - 3)",
    "exists": f"SELECT y, price {ITEMS} WHERE EXISTS (SELECT FROM reviews r WHERE r.item = s.item)",
    "in": f"SELECT y, price {ITEMS} WHERE s.store IN (SELECT store FROM stores WHERE area > 20)",
    "view": "SELECT y, price, temp FROM priced JOIN weather USING (store, day)",
    "view of a view": "SELECT * FROM placed",
    "materialised view": "SELECT y, stars FROM sales JOIN rated USING (item)",
    "cte": f"WITH p AS (SELECT y, store, price {ITEMS}) SELECT y, price, area"
    " FROM p JOIN stores USING (store)",
    "cte that hides a table": "WITH items (item, price) AS (SELECT item, stars FROM reviews)"
    f" SELECT y, price {ITEMS}",
    "sub-select": f"SELECT q.* FROM (SELECT y, qty, price {ITEMS}) q WHERE q.price > 3",
    "renamed columns": "SELECT y, cost FROM sales JOIN items AS i (k, cost) ON k = item",
    "product": f"SELECT y, s.qty * i.price AS revenue {ITEMS}",
    "product over many-to-many": "SELECT s.y * r.stars - 2 * s.qty AS y, r.stars + s.qty AS x"
    " FROM sales s JOIN reviews r USING (item)",
    "any expression over a key": f"SELECT y, greatest(qty, price) AS x {ITEMS}",
    "union all": f"SELECT y, price {ITEMS} UNION ALL SELECT stars, stock"
    " FROM reviews JOIN items USING (item)",
    "order by": f"SELECT y, price {ITEMS} ORDER BY day DESC, 2",
    "schemas": "SELECT y, other.items.price FROM public.sales JOIN other.items USING (item)",
    "inheritance": "SELECT y, weight FROM sales JOIN parent USING (item)",
    "only": "SELECT y, weight FROM sales JOIN ONLY parent USING (item)",
    "between": f"SELECT y {ITEMS} WHERE qty BETWEEN 2 AND 8 AND price NOT BETWEEN 3 AND 4",
    "own function": f"SELECT y, twice(price) {ITEMS}",
    "comments": "SELECT y /* , ( /* ' */ */, price -- ) '\nFROM sales JOIN items USING (item) -- ;",
    "rare functions": "SELECT y, log10(price::float8 + 1) AS a, to_hex(stock) AS b, |/ stock AS c,"
    f""" jsonb_build_object('', kind)->>'' AS d, extract(dow FROM day) AS e {ITEMS}""",
    "typed literals": "SELECT y, day - DATE '2024-01-01' AS a, price::double precision b,"
    f" day + INTERVAL '1' day AS c, day::timestamp AT TIME ZONE 'UTC' AS d {ITEMS}",
}

# The query, and what the plan must give as the only thing that is not factorised.
MERGED = {
    "cycle": (
        "SELECT y, price, stars, area FROM sales s JOIN items i USING (item)"
        " JOIN reviews r ON r.stars = i.stock AND r.item = s.qty JOIN stores t USING (store)",
        r"[sir] and [sir] are joined by PostgreSQL, because the join has a cycle",
    ),
    "inequality": (
        f"SELECT y, stars, area {ITEMS} JOIN stores t USING (store)"
        " JOIN reviews r ON r.stars > i.stock + 3",
        r"i and r are joined by PostgreSQL, because .* is not an equality",
    ),
    "no sum of products": (
        "SELECT y, greatest(qty, stars) AS x, area"
        " FROM sales s JOIN reviews r USING (item) JOIN stores t USING (store)",
        r"s and r are joined by PostgreSQL, because greatest.* needs columns from each",
    ),
    "aggregate": (
        "SELECT y, r.mean FROM sales JOIN"
        " (SELECT item, avg(stars) AS mean FROM reviews GROUP BY item) r USING (item)",
        r"r is read as one table, because it aggregates",
    ),
    "window": (
        "SELECT y, place FROM sales JOIN"
        " (SELECT item, rank() OVER (ORDER BY price) AS place FROM items) r USING (item)",
        r"r is read as one table, because it has a window function",
    ),
    "materialised cte": (
        f"WITH i AS MATERIALIZED (SELECT * FROM items) {SALES} JOIN i USING (item)",
        r"i is read as one table, because it is materialised",
    ),
    "recursive cte": (
        "WITH RECURSIVE n (item, f) AS (SELECT 1, 1 UNION ALL SELECT item + 1, f + item FROM n"
        " WHERE item < 20) SELECT y, f FROM sales JOIN n USING (item)",
        r"n is read as one table",
    ),
    "barrier view": (
        f"{SALES} JOIN guarded i USING (item)",
        r"i is read as one table, because it is a view",
    ),
    "lateral": (
        f"SELECT y, price, w.temp {ITEMS} LEFT JOIN LATERAL (SELECT temp FROM weather"
        " WHERE store = s.store AND day < s.day ORDER BY day DESC LIMIT 1) w ON true",
        r"w is read as one table.*\ns and w are joined by PostgreSQL, because w is LATERAL",
    ),
    "full": (
        f"{SALES} FULL JOIN items i USING (item) LEFT JOIN stores t USING (store)",
        r"s and i is read as one table, because it is a FULL JOIN",
    ),
    "function": (
        "SELECT y, n FROM sales JOIN generate_series(1, 5) n ON n = qty",
        r"n is read as one table, because it is a function",
    ),
    "values": (
        "SELECT y, w FROM sales JOIN (VALUES (1, 0.5), (2, 7)) v (qty, w) USING (qty)",
        r"v is read as one table",
    ),
    "float keys": (
        "SELECT y, price FROM sales s JOIN items i ON s.qty::float8 = i.stock",
        r"s and i are joined by PostgreSQL, because only PostgreSQL can compare",
    ),
    "group by": (f"SELECT avg(y) AS y, kind, channel {ITEMS} GROUP BY 2, 3", r".* aggregates"),
    "distinct": (f"SELECT DISTINCT qty AS y, kind {ITEMS}", r".* has DISTINCT"),
    "limit": (f"SELECT y, price {ITEMS} ORDER BY id LIMIT 70 OFFSET 5", r".* has LIMIT"),
    "union": ("SELECT qty AS y FROM sales UNION SELECT stars FROM reviews", r".* set operation"),
    "set-returning": (f"SELECT y, generate_series(1, stock) AS n {ITEMS}", r".* set-returning"),
}

# However these are planned, PostgreSQL's reading of them must be kept.
TRICKY = [
    f"SELECT y, price {ITEMS} WHERE qty > 7 OR stock = 1 AND price > 5",
    f"SELECT y, price {ITEMS} WHERE NOT qty > 7 AND NOT stock = qty",
    f"SELECT y, price {ITEMS} WHERE qty = stock IS NOT TRUE",
    f"SELECT y, price {ITEMS} WHERE CASE WHEN qty > 1 AND stock > 1 THEN true END AND qty < 9",
    f"SELECT y, price {ITEMS} WHERE qty = ANY (ARRAY[stock, 2])",
    f"SELECT y, price {ITEMS} WHERE qty BETWEEN SYMMETRIC 8 AND stock AND true",
    f"SELECT y, price {ITEMS} WHERE (qty, stock) = (3, 3) OR (qty > 5)",
    f"{SALES} JOIN items i ON (s.item, s.qty) = (i.item, i.stock)",
    f"{SALES} JOIN items i ON s.item OPERATOR(pg_catalog.=) i.item",
    f"{SALES} JOIN items i ON s.item = i.item ISNULL OR s.item = i.item",
    f"{SALES} JOIN items i JOIN reviews r ON r.item = i.item ON i.item = s.item",
    f"{SALES} LEFT JOIN items i JOIN reviews r USING (item) USING (item)",
    f"{SALES} LEFT JOIN items i ON false",
    f"{SALES} LEFT JOIN items i ON s.qty = 3",
    f"{SALES} JOIN items i USING (item) AS j WHERE j.item > 3",
    "SELECT j.y, j.price FROM (sales JOIN items USING (item)) j",
    "SELECT y, one FROM sales LEFT JOIN (SELECT item, 1 AS one FROM items) i USING (item)",
    "SELECT y, price FROM sales s LEFT JOIN items i USING (item) WHERE i IS NOT NULL",
    f"SELECT y, (i).price, (i.*).stock, to_jsonb(i)->>'kind' AS kind {ITEMS}",
    "SELECT r.stars AS y, r.stars / i.item AS a, r.stars % i.item AS b, -r.stars ^ 2 * stock AS c,"
    " r.stars - (stock - price) AS d, r.stars * stock / 2 AS e, (r.stars * price)::int AS f,"
    " r.stars * price::int AS g, 2 ^ r.stars * stock AS h, r.stars * -stock AS k,"
    " r.stars + stock << 1 AS l, r.stars * (price / 3)::numeric(4, 1) AS m, @ r.stars - stock AS n"
    " FROM reviews r JOIN items i ON r.stars = i.stock",
    "SELECT s.y, s.y::real * r.stars::real AS a, (s.y + 1e9) - (r.stars + 1e9) AS b,"
    " s.day + r.stars AS c, s.y::numeric::money * r.stars / 3 > '1' AS d"
    " FROM sales s JOIN reviews r USING (item)",
    f"SELECT y, (SELECT max(stars) FROM reviews WHERE item = s.item) AS best {ITEMS}",
    f"SELECT y, (SELECT max(stars + stock) FROM reviews s WHERE s.item = i.item) AS best {ITEMS}",
    f"SELECT (SELECT max(s.qty)) AS y {ITEMS}",
    f"SELECT count(*) AS y {ITEMS} HAVING true",
    f"SELECT 1 AS y {ITEMS} ORDER BY count(*)",
    f"SELECT y, price {ITEMS} ORDER BY generate_series(1, 2)",
    f"SELECT y, sum(qty) OVER w AS sold {ITEMS} WINDOW w AS (PARTITION BY kind)",
    f"SELECT y, price AS id {ITEMS} ORDER BY id, s.id FETCH FIRST 40 ROWS ONLY",
    f"SELECT y, -id AS id {ITEMS} ORDER BY (id) LIMIT 40",
    f"SELECT y, -id AS id, row_number() OVER (ORDER BY id) AS n {ITEMS} ORDER BY id LIMIT 40",
    f"SELECT y, -id AS id, rank() OVER w AS n {ITEMS} WINDOW w AS (ORDER BY id DESC)",
    "SELECT qty AS y FROM sales UNION ALL SELECT stars FROM reviews ORDER BY 1 LIMIT 300",
    "SELECT qty AS y FROM sales UNION ALL SELECT stars FROM reviews EXCEPT SELECT 3",
    "SELECT qty AS y FROM sales UNION SELECT 77 UNION ALL SELECT stars FROM reviews",
    "SELECT qty AS y FROM sales UNION ALL SELECT stars FROM reviews INTERSECT SELECT 3",
    "(SELECT y, day FROM sales ORDER BY id LIMIT 9) UNION ALL (SELECT 1, '2024-03-01' FROM items)",
    "SELECT y, qty FROM sales UNION ALL SELECT NULL, NULL FROM items UNION ALL VALUES (1, 2.5)",
    "SELECT qty AS y, id + 16777217 AS x FROM sales UNION ALL SELECT 1, 1::real FROM items"
    " UNION ALL SELECT 2, 2::float8 FROM items",
    "SELECT y, channel::char(3) AS c FROM sales UNION ALL SELECT 1, kind::char(9) FROM items",
    "SELECT y, qty::numeric(3, 0) AS x FROM sales UNION ALL SELECT 1, price FROM items",
    "TABLE placed",
    "SELECT 1 AS y, 2 AS x",
    "SELECT ALL y, n, place FROM sales, unnest(ARRAY[qty, 2]) WITH ORDINALITY u (n, place)",
    "SELECT y, a FROM sales, jsonb_to_record(jsonb_build_object('a', qty)) AS r (a int)",
    "SELECT y, x FROM sales s, LATERAL (SELECT s.qty * 2 AS x) d",
    "SELECT y, x FROM sales s, LATERAL (SELECT qty * stars x FROM reviews WHERE item = s.item) d",
    "WITH a AS (SELECT * FROM sales), b AS (WITH a AS (SELECT * FROM items) SELECT * FROM a)"
    " SELECT y, price FROM a JOIN b USING (item)",
    "WITH sales AS (SELECT * FROM sales WHERE qty > 4) SELECT sales.y, p.price"
    " FROM sales JOIN priced p USING (id)",
    "SELECT y, a.price, b.price AS other FROM sales JOIN items a USING (item)"
    " JOIN (SELECT a.item, a.price FROM other.items a) b USING (item)",
    "SELECT y, items.price, o.price AS other FROM sales JOIN items USING (item),"
    " other.items o WHERE o.item = qty",
    "SELECT y, public.items.price, other.items.price AS other"
    " FROM sales, public.items, other.items WHERE public.items.item = qty AND other.items.item = 1",
    f"SELECT y, s.tableoid::regclass::text AS origin, current_schema::text AS here {ITEMS}",
    f"""SELECT y, U&"pric\\0065", E'a\\'' || $q$ ) $q$ || kind AS k {ITEMS}""",
    f"SELECT y, substring(kind FROM 2 FOR stock) AS a, position('1' IN channel) AS b,"
    f" kind IS DISTINCT FROM channel AS c, trim(BOTH 'k' FROM kind) AS d {ITEMS}",
    f"SELECT y, make_date(year => 2000 + stock, month => 1, day => 1) AS made {ITEMS}",
    f'SELECT y, kind COLLATE "C" AS kind, left(channel, 9) AS left, qty AS from {ITEMS}',
]


@pytest.fixture(scope="module")
def plan_of(shared_dsn):
    with psycopg.connect(shared_dsn, autocommit=True) as pg, closing(Session(shared_dsn)) as own:
        pg.execute(SHOP + OBJECTS)
        yield lambda query: assert_exact(pg, own, query)


@pytest.mark.parametrize("shape", FACTORISED)
def test_usual_shapes_are_factorised(plan_of, shape):
    assert section(plan_of(FACTORISED[shape]), "Work that joinfit cannot speed up") == "none"


@pytest.mark.parametrize("shape", MERGED)
def test_only_what_must_be_is_merged(plan_of, shape):
    query, reason = MERGED[shape]
    assert re.fullmatch(f"{reason}.*", section(plan_of(query), "Work that joinfit cannot speed up"))


@pytest.mark.parametrize("query", TRICKY, ids=range(len(TRICKY)))
def test_any_select_is_exact(plan_of, query):
    plan_of(query)


@pytest.mark.parametrize(
    ("shape", "how"),
    [("product", "s looks up i"), ("product over many-to-many", "x is multiplied out")],
)
def test_a_plan_says_how_a_feature_that_spans_relations_is_kept_factorised(plan_of, shape, how):
    assert how in section(plan_of(FACTORISED[shape]), "Columns computed from several tables")


def test_a_plan_shows_its_order_passes_and_sql(plan_of):
    plan = plan_of(STAR)
    order = plan.split("\n\n")[0]
    assert order.startswith("How the tables join")
    assert all(name in order for name in ("item", "store", "city", "price", "people"))
    passes = dict(
        line.split(": ") for line in section(plan, "Times each table is read").splitlines()
    )
    assert passes.keys() == {"sales", "items", "stores", "cities"}
    assert "GROUP BY" in plan.split("\nThe main table\n")[1]
