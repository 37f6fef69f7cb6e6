"""A small snowflake with NULLs and dangling keys, for tests that need no particular data."""

SHOP = """
SELECT setseed(0.25);

CREATE TABLE cities (city text PRIMARY KEY, country text, continent text, people float8);
INSERT INTO cities
SELECT 'city ' || i, 'country ' || i % 4, 'continent ' || i % 2, 1000 * random()
FROM generate_series(0, 7) i;

CREATE TABLE stores (store int PRIMARY KEY, city text, area float8);
INSERT INTO stores
SELECT i, 'city ' || i % 9, nullif(i % 7, 3) * 10 + random() FROM generate_series(1, 20) i;

CREATE TABLE items (item int PRIMARY KEY, price numeric, kind text, stock int);
INSERT INTO items
SELECT i, round(20 * random()::numeric, 2), nullif('kind ' || i % 5, 'kind 0'), i % 6
FROM generate_series(1, 30) i;

CREATE TABLE weather (store int, day date, temp float8, PRIMARY KEY (store, day));
INSERT INTO weather
SELECT s, DATE '2024-01-01' + d, 30 * random()
FROM generate_series(1, 20) s, generate_series(0, 29) d WHERE random() < 0.9;

CREATE TABLE reviews (item int, stars int, source text);
INSERT INTO reviews
SELECT 1 + i * i % 31, 1 + floor(5 * random()), 'site ' || i % 3 FROM generate_series(1, 80) i;

CREATE TABLE sales (
    id int PRIMARY KEY, store int, item int, day date, qty int, channel text, y float8
);
INSERT INTO sales
SELECT i, store, item, DATE '2024-01-01' + i % 30, nullif(qty, 0), 'channel ' || i % 3,
       CASE WHEN i % 50 > 0 THEN 2 * qty + item % 5 + store % 9 + i % 3 + 4 * random() END
FROM (
    SELECT i, nullif(floor(22 * random()), 0)::int AS store, 1 + floor(31 * random())::int AS item,
           floor(10 * random())::int AS qty
    FROM generate_series(1, 1200) i
) drawn;
ANALYZE cities, stores, items, weather, reviews, sales;
"""

STAR = """
SELECT s.y, s.qty, s.channel, i.price, i.kind, t.area, c.people, c.country
FROM sales s JOIN items i USING (item) JOIN stores t USING (store) LEFT JOIN cities c USING (city)
"""
