-- The tables that the answers in fixtures/ were recorded on. Nothing in them is random.

CREATE TABLE cities (city text PRIMARY KEY, people float8 NOT NULL);
INSERT INTO cities SELECT 'city ' || i, 1000 + 37 * i FROM generate_series(0, 4) i;

CREATE TABLE stores (store int PRIMARY KEY, city text NOT NULL, area float8 NOT NULL);
INSERT INTO stores SELECT i, 'city ' || i % 5, 50 + i * i % 17 FROM generate_series(1, 20) i;

CREATE TABLE items (item int PRIMARY KEY, price float8 NOT NULL, kind text NOT NULL);
INSERT INTO items SELECT i, 1 + i * 7 % 31, 'kind ' || i % 3 FROM generate_series(1, 30) i;
CREATE VIEW cheap_items AS SELECT item, price FROM items WHERE price < 10;

CREATE TABLE reviews (item int NOT NULL, stars int NOT NULL);
INSERT INTO reviews SELECT 1 + i % 25, 1 + i * i % 7 % 5 FROM generate_series(1, 100) i;

CREATE TABLE stocks (store int NOT NULL, kind text NOT NULL, shelves int NOT NULL);
INSERT INTO stocks SELECT 1 + i % 20, 'kind ' || i % 3, i % 7 FROM generate_series(1, 50) i;

CREATE TABLE sales (
    id int PRIMARY KEY, store int NOT NULL, item int NOT NULL, day int NOT NULL,
    qty int NOT NULL, y float8 NOT NULL
);
INSERT INTO sales
SELECT i, 1 + i % 20, 1 + abs(hashint4(i)) % 30, i / 2, i % 7, abs(hashint4(-i)) % 1000
FROM generate_series(1, 200) i;

-- A stored join: each order's total is repeated on its four lines.
CREATE TABLE order_lines (line int PRIMARY KEY, order_id int NOT NULL, y float8 NOT NULL);
INSERT INTO order_lines SELECT i, i / 4, abs(hashint4(i / 4)) % 1000 FROM generate_series(0, 299) i;

-- Large enough to be sampled, to be read in ranges, and to be worth a semi-join.
CREATE TABLE visits (store int NOT NULL, item int NOT NULL, y float8 NOT NULL);
INSERT INTO visits
SELECT 1 + i % 20, 1 + abs(hashint4(i)) % 30, i % 101 FROM generate_series(1, 100000) i;

-- A table with two foreign partitions, whose server is this one again.
CREATE TABLE stored_2023 AS SELECT 2023 AS year, item, nullif(qty, 0) AS qty, y FROM sales;
CREATE TABLE stored_2024 AS SELECT 2024 AS year, item, nullif(qty, 0) AS qty, y FROM sales;
CREATE EXTENSION postgres_fdw;
DO $$ BEGIN
    EXECUTE format(
        'CREATE SERVER shard FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host %L, port %L, dbname %L)',
        btrim(current_setting('unix_socket_directories'), '"'),
        current_setting('port'), current_database());
    EXECUTE format('CREATE USER MAPPING FOR %I SERVER shard OPTIONS (user %L)', user, user);
END $$;
CREATE TABLE archive (year int, item int, qty int, y float8) PARTITION BY LIST (year);
CREATE FOREIGN TABLE archive_2023 PARTITION OF archive FOR VALUES IN (2023)
    SERVER shard OPTIONS (table_name 'stored_2023');
CREATE FOREIGN TABLE archive_2024 PARTITION OF archive FOR VALUES IN (2024)
    SERVER shard OPTIONS (table_name 'stored_2024');

-- With this target, ANALYZE reads every row, and so gives the same statistics each time.
SET default_statistics_target = 1000;
ANALYZE cities, stores, items, reviews, stocks, sales, order_lines, visits;
