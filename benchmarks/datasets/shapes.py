"""Schemas of five shapes, made by seeded SQL with a planted signal. Nothing is tuned on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import psycopg

SIZES = ("small", "large", "huge")
SMALL_ROWS = FRESH_ROWS = 2000
COMMUNITIES = 10

_NORMAL = "(random() + random() + random() - 1.5) * 2"
_WIDE = tuple(f"x{i}" for i in range(60))


@dataclass(frozen=True)
class Schema:
    """All but the graph have a table `fact` to train on, and a like table `fresh` to score on."""

    script: Callable[[int], str]
    large_rows: int
    joins: str = ""  # to the fact table, which is called f
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()

    def rows(self, size: str) -> int:
        return {"small": SMALL_ROWS, "large": self.large_rows, "huge": 10 * self.large_rows}[size]


def _facts(rows: int, columns: str, joins: str, signal: str, key: str = "i") -> str:
    """Make `fact` and `fresh`, with a number, a class and a count that follow from `signal`."""
    script = ""
    for table, first, last in (("fact", 1, rows), ("fresh", rows + 1, rows + FRESH_ROWS)):
        script += f"""
        CREATE TABLE {table} AS
        WITH f AS MATERIALIZED (
            SELECT {key} AS id, {columns}, {_NORMAL} / 2 AS noise
            FROM generate_series({first}, {last}) i
        )
        SELECT f.*, y AS amount, y > 0 AS class, floor(exp(y / 3) * 2)::int AS events
        FROM f {joins}, LATERAL (SELECT {signal} + noise AS y) s;
        ALTER TABLE {table} ADD PRIMARY KEY (id);"""
    return script


def _pick(count: int) -> str:
    return f"floor(random() * {count})::int"


def _wide(rows: int) -> str:
    numbers = ", ".join(f"{_NORMAL} AS {name}" for name in _WIDE)
    columns = f"{numbers}, 'kind ' || {_pick(8)} AS kind"
    return _facts(
        rows, columns, "", "x0 - x7 + x20 * x21 / 2 + sin(2 * x40) + (kind < 'kind 3')::int"
    )


_CHAIN = " ".join(f"JOIN t{i} USING (k{i})" for i in range(1, 10))


def _chain(rows: int) -> str:
    sizes = [max(rows // (4 * 2**i), 20) for i in range(10)]
    tables = "".join(
        f"""CREATE TABLE t{i} AS
        SELECT k AS k{i}, {_pick(sizes[i])} AS k{i + 1}, {_NORMAL} AS x{i}, 'g' || k % 6 AS g{i}
        FROM generate_series(0, {sizes[i - 1] - 1}) k;
        ALTER TABLE t{i} ADD PRIMARY KEY (k{i});"""
        for i in range(1, 10)
    )
    signal = "x0 + x1 * x2 / 2 - x5 + x9 / 2 + (g3 = 'g1')::int"
    return tables + _facts(rows, f"{_pick(sizes[0])} AS k1, {_NORMAL} AS x0", _CHAIN, signal)


_KEYS = "JOIN customers USING (customer) JOIN products USING (sku)"


def _keys(rows: int) -> str:
    customers, products = rows // 5, rows // 50
    tables = f"""
    CREATE TABLE customers AS
    SELECT md5('c' || k)::uuid AS customer, {_NORMAL} AS age, {_NORMAL} AS income,
        md5('r' || {_pick(30)})::uuid AS region
    FROM generate_series(0, {customers - 1}) k;
    CREATE TABLE products AS
    SELECT 'SKU-' || md5('p' || k) AS sku, {_NORMAL} AS price, 'brand ' || {_pick(20)} AS brand
    FROM generate_series(0, {products - 1}) k;
    ALTER TABLE customers ADD PRIMARY KEY (customer);
    ALTER TABLE products ADD PRIMARY KEY (sku);"""
    columns = f"""md5('c' || {_pick(customers)})::uuid AS customer,
        'SKU-' || md5('p' || {_pick(products)}) AS sku, {_NORMAL} AS discount"""
    signal = "discount - price + age * income / 2 + sin(hashtext(region::text))"
    return tables + _facts(rows, columns, _KEYS, signal, key="md5('f' || i)::uuid")


def _levels(rows: int) -> str:
    """Four rows in five bring a new level. The others, and the fresh rows, repeat common ones."""
    level = f"CASE WHEN i <= {rows * 4 // 5} THEN i ELSE {_pick(min(rows // 50, 1000))} END"
    columns = f"'item ' || {level} AS item, {_NORMAL} AS x0, {_NORMAL} AS x1"
    return _facts(rows, columns, "", "x0 - x1 / 2 + sin(hashtext(item))")


def _graph(rows: int) -> str:
    """Seven edges in ten stay within a community. A vertex has two of its community's tags."""
    vertices, each = rows // 10, rows // 10 // COMMUNITIES
    return f"""
    CREATE TABLE vertices AS
    SELECT md5(v::text)::uuid AS vertex, v % {COMMUNITIES} AS community, random() < 0.5 AS labelled
    FROM generate_series(0, {vertices - 1}) v;
    CREATE TABLE edges AS
    SELECT md5(v::text)::uuid AS src, md5(CASE
        WHEN random() < 0.7 THEN {_pick(each)} * {COMMUNITIES} + v % {COMMUNITIES}
        ELSE {_pick(vertices)} END::text)::uuid AS dst
    FROM generate_series(0, {vertices - 1}) v, generate_series(1, 10);
    CREATE TABLE tags AS
    SELECT vertex, community || '.' || {_pick(max(each // 20, 4))} AS tag, community
    FROM vertices, generate_series(1, 2);"""


SCHEMAS = {
    "wide": Schema(_wide, 200_000, "", _WIDE, ("kind",)),
    "chain": Schema(_chain, 300_000, _CHAIN, tuple(f"x{i}" for i in range(10)), ("g3", "g9")),
    "keys": Schema(
        _keys, 300_000, _KEYS, ("discount", "age", "income", "price"), ("region", "brand")
    ),
    "levels": Schema(_levels, 1_250_000, "", ("x0", "x1"), ("item",)),
    "graph": Schema(_graph, 200_000),
}


def _load(connection: psycopg.Connection[Any], schema: Schema, size: str) -> None:
    connection.execute(
        f"""SET work_mem = '256MB'; SET max_parallel_workers_per_gather = 0; SET jit = off;
        SELECT setseed(0.25); {schema.script(schema.rows(size))}"""
    )


DATASETS = {
    f"{name}_{size}": partial(_load, schema=schema, size=size)
    for name, schema in SCHEMAS.items()
    for size in SIZES
}
