"""The Retailer schema of the factorised learning papers, with synthetic values."""

from typing import Any

import numpy as np
import psycopg

from benchmarks.datasets.writing import effect, levels, sales, write_table

STORES, ZIPS, ITEMS, WEATHER_DAYS = 1317, 1302, 5618, 881
SELLING_STORES, SELLING_DAYS, SOLD_ITEMS = 1298, 124, 3647

RIVALS = ("supertarget", "target", "walmart", "walmartsupercenter")
CENSUS_SHARES = {
    "white": 0.7,
    "asian": 0.05,
    "pacific": 0.002,
    "black": 0.12,
    "occupiedhouseunits": 0.38,
    "houseunits": 0.42,
    "families": 0.26,
    "households": 0.38,
    "husbwife": 0.19,
    "males": 0.49,
    "females": 0.51,
    "householdschildren": 0.12,
    "hispanic": 0.16,
}
CATEGORICAL = ("subcategory", "category", "categorycluster", "rain", "snow", "thunder")
TABLES = ("inventory", "location", "census", "item", "weather")

_FEATURES = ", ".join(
    [
        "rgn_cd, clim_zn_nbr, tot_area_sq_ft, sell_area_sq_ft, avghhi",
        *(f"{rival}distance, {rival}drivetime" for rival in RIVALS),
        "population, medianage",
        *CENSUS_SHARES,
        "prize, maxtemp, mintemp, meanwind",
        *CATEGORICAL,
    ]
)
_JOIN = """FROM inventory JOIN location USING (locn) JOIN census USING (zip)
JOIN item USING (ksn) JOIN weather USING (locn, dateid)"""
QUERY = f"SELECT inventoryunits, {_FEATURES}\n{_JOIN}"
ITEM_QUERY = f"SELECT inventoryunits, ksn, {_FEATURES}\n{_JOIN}"


def load(connection: psycopg.Connection[Any], rows: int, shuffled: bool = False) -> None:
    rng = np.random.default_rng(0)

    population = rng.lognormal(10, 0.7, ZIPS)
    census = {"population": population.astype(int), "medianage": rng.normal(38, 5, ZIPS).round(1)}
    for name, share in CENSUS_SHARES.items():
        census[name] = (population * share * rng.lognormal(0, 0.2, ZIPS)).astype(int)
    zips = np.sort(rng.choice(np.arange(1000, 99999), ZIPS, replace=False))
    write_table(connection, "census", {"zip": zips, **census}, "zip")

    area = rng.normal(95_000, 20_000, STORES)
    location = {
        "rgn_cd": 1 + levels(rng, 3, STORES),
        "clim_zn_nbr": 1 + levels(rng, 6, STORES),
        "tot_area_sq_ft": area.astype(int),
        "sell_area_sq_ft": (area * rng.uniform(0.6, 0.9, STORES)).astype(int),
        "avghhi": rng.lognormal(11, 0.3, STORES).astype(int),
    }
    for rival in RIVALS:
        distance = rng.lognormal(2, 1, STORES)
        location[f"{rival}distance"] = distance.round(2)
        location[f"{rival}drivetime"] = (distance * rng.uniform(1, 3, STORES)).round(2)
    zip_of, locns = levels(rng, ZIPS, STORES), np.arange(1, STORES + 1, dtype=np.int32)
    write_table(connection, "location", {"locn": locns, "zip": zips[zip_of], **location}, "locn")

    subcategory = levels(rng, 31, ITEMS)
    category = levels(rng, 10, 31)[subcategory]
    item = {
        "subcategory": subcategory,
        "category": category,
        "categorycluster": levels(rng, 8, 10)[category],
        "prize": rng.lognormal(2.5, 1, 267).round(2)[levels(rng, 267, ITEMS)],
    }
    ksns = np.sort(rng.choice(9_000_000, ITEMS, replace=False)).astype(np.int32)
    write_table(connection, "item", {"ksn": ksns, **item}, "ksn")

    place, day = np.divmod(np.arange(STORES * WEATHER_DAYS), WEATHER_DAYS)
    warmth = rng.normal(65, 9, STORES)[place] + 20 * np.sin(day / 58) + rng.normal(0, 6, len(day))
    wet = rng.random(len(day)) < 0.3
    weather = {
        "rain": (wet & (warmth > 40)).astype(int),
        "snow": (wet & (warmth < 45)).astype(int),
        "maxtemp": warmth.astype(int),
        "mintemp": (warmth - rng.uniform(5, 30, len(day))).astype(int),
        "meanwind": rng.gamma(3, 2.5, len(day)).round(1),
        "thunder": (wet & (rng.random(len(day)) < 0.25)).astype(int),
    }
    keys = {"locn": locns[place], "dateid": day + 1}
    write_table(connection, "weather", {**keys, **weather}, "locn, dateid")

    store, week, sold = sales(rng, rows, SELLING_STORES, SELLING_DAYS, SOLD_ITEMS)
    sold = np.sort(rng.choice(ITEMS, SOLD_ITEMS, replace=False)).astype(np.int32)[sold]
    units = (effect(rng, location) + effect(rng, census)[zip_of])[store]
    units += (effect(rng, item, CATEGORICAL) + rng.normal(size=ITEMS))[sold]
    units += effect(rng, weather, CATEGORICAL)[store * WEATHER_DAYS + 7 * week]
    units += rng.normal(0, 3, len(units))
    inventory = {
        "locn": locns[store],
        "dateid": 7 * week + 1,
        "ksn": ksns[sold],
        "inventoryunits": np.maximum(200 + 8 * units, 0).astype(np.int32),
    }
    order = rng.permutation(len(units)) if shuffled else None
    write_table(connection, "inventory", inventory, "locn, dateid, ksn", order)
