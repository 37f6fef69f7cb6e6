"""The Favorita schema of the factorised learning papers, with synthetic values."""

from typing import Any

import numpy as np
import psycopg

from benchmarks.datasets.writing import effect, levels, named, sales, write_table

STORES, DAYS, ITEMS, SOLD_ITEMS = 54, 1684, 4100, 4036

CATEGORICAL = ("store", "cluster", "itemclass")  # the others are text or boolean
TABLES = ("sales", "stores", "items", "transactions", "oil", "holiday")
QUERY = """SELECT unit_sales, onpromotion, store, city, state, store_type, cluster,
  family, itemclass, perishable, transactions.transactions, oilprize,
  holiday_type, locale, locale_id, transferred
FROM sales JOIN stores USING (store) JOIN items USING (item)
JOIN transactions USING (date, store) JOIN oil USING (date) JOIN holiday USING (date)"""


def load(connection: psycopg.Connection[Any], rows: int, shuffled: bool = False) -> None:
    rng = np.random.default_rng(0)
    dates = np.datetime64("2013-01-01") + np.arange(DAYS)

    city = levels(rng, 22, STORES)
    stores = {
        "city": named("city", city),
        "state": named("state", levels(rng, 16, 22)[city]),
        "store_type": named("type", levels(rng, 5, STORES)),
        "cluster": levels(rng, 17, STORES),
    }
    write_table(connection, "stores", {"store": np.arange(1, STORES + 1), **stores}, "store")

    itemclass = levels(rng, 337, ITEMS)
    family = levels(rng, 33, 337)[itemclass]
    items = {
        "family": named("family", family),
        "itemclass": 1000 + itemclass,
        "perishable": (rng.random(33) < 0.25)[family],
    }
    numbers = np.sort(rng.choice(2_000_000, ITEMS, replace=False)).astype(np.int32)
    write_table(connection, "items", {"item": numbers, **items}, "item")

    day, store = np.divmod(np.arange(DAYS * STORES), STORES)
    visits = {"transactions": rng.poisson(rng.lognormal(7.3, 0.5, STORES)[store])}
    keys = {"date": dates[day], "store": store + 1}
    write_table(connection, "transactions", {**keys, **visits}, "date, store")

    oil = {"oilprize": (70 * np.exp(rng.normal(0, 0.015, DAYS).cumsum())).round(2)}
    write_table(connection, "oil", {"date": dates, **oil}, "date")

    # Some days have two holidays, which makes this join many-to-many.
    day = np.concatenate([np.arange(DAYS), rng.choice(DAYS, 31, replace=False)])
    place = levels(rng, 24, len(day))
    holiday = {
        "holiday_type": named("holiday", levels(rng, 6, len(day))),
        "locale": named("locale", levels(rng, 3, 24)[place]),
        "locale_id": named("place", place),
        "transferred": rng.random(len(day)) < 0.03,
    }
    write_table(connection, "holiday", {"date": dates[day], **holiday})

    store, day, item = sales(rng, rows, STORES, DAYS, SOLD_ITEMS)
    promoted = rng.random(len(day)) < 0.08
    units = effect(rng, stores, CATEGORICAL)[store] + effect(rng, items, CATEGORICAL)[item]
    units += effect(rng, visits)[day * STORES + store] + 2 * promoted
    units += (effect(rng, oil) + effect(rng, holiday)[:DAYS])[day] + rng.normal(0, 3, len(day))
    columns = {
        "date": dates[day],
        "store": store + 1,
        "item": numbers[item],
        "unit_sales": np.maximum(20 + units, 0).round(3),
        "onpromotion": promoted,
    }
    order = rng.permutation(len(day)) if shuffled else np.argsort(day, kind="stable")
    write_table(connection, "sales", columns, "date, store, item", order)
