"""A join of 1,000 rows, on which only fixed costs count."""

from typing import Any

import numpy as np
import psycopg

from benchmarks.datasets.writing import effect, levels, named, write_table

TABLES = ("orders", "customers", "products")
QUERY = """SELECT amount, quantity, age, region, price, kind
FROM orders JOIN customers USING (customer) JOIN products USING (product)"""


def load(connection: psycopg.Connection[Any]) -> None:
    rng = np.random.default_rng(0)
    customers = {"age": rng.integers(18, 90, 100), "region": named("region", levels(rng, 5, 100))}
    products = {"price": rng.lognormal(3, 1, 30), "kind": named("kind", levels(rng, 4, 30))}
    customer, product = levels(rng, 100, 1000), levels(rng, 30, 1000)
    quantity = rng.integers(1, 10, 1000)
    amount = effect(rng, customers)[customer] + effect(rng, products)[product] + quantity
    orders = {
        "id": np.arange(1000),
        "customer": customer,
        "product": product,
        "quantity": quantity,
        "amount": amount + rng.normal(size=1000),
    }
    write_table(connection, "customers", {"customer": np.arange(100), **customers}, "customer")
    write_table(connection, "products", {"product": np.arange(30), **products}, "product")
    write_table(connection, "orders", orders, "id")
