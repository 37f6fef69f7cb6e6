"""The synthetic Housing schema: six small tables on one key, whose join is huge."""

from typing import Any

import numpy as np
import psycopg

from benchmarks.datasets.writing import effect, write_table

POSTCODES = 25_000

# Each table's typical rows per postcode at scale 1, and its columns with their largest values.
_SCHEMA: dict[str, tuple[float, dict[str, int]]] = {
    "house": (
        20,
        {"livingarea": 300, "nbbedrooms": 6, "nbbathrooms": 3, "kitchensize": 40}
        | dict.fromkeys(("detached", "flat", "bungalow", "garden", "parking"), 1),
    ),
    "shop": (
        20,
        {"openinghoursshop": 24, "pricerangeshop": 5, "grocer": 1, "chemist": 1, "bakery": 1},
    ),
    "restaurant": (10, {"openinghoursrest": 24, "pricerangerest": 5}),
    "institution": (4, {"typeeducation": 3, "sizeinstitution": 2000}),
    "demographics": (
        0,
        {"averagesalary": 90_000, "crimesperyear": 500, "unemployment": 25, "nbhospitals": 3},
    ),
    "transport": (0, {"nbbuslines": 12, "nbtrainstations": 3, "distancecitycentre": 60}),
}

TABLES = tuple(_SCHEMA)
QUERY = (
    f"SELECT price, {', '.join(name for _, columns in _SCHEMA.values() for name in columns)}\n"
    f"FROM house {' '.join(f'JOIN {table} USING (postcode)' for table in TABLES[1:])}"
)


def load(connection: psycopg.Connection[Any], joined_rows: int, shuffled: bool = False) -> None:
    from scipy.optimize import brentq  # here, so that a timed script does not import it

    rng = np.random.default_rng(0)
    # A busy postcode has more of everything, which skews the join much further than any table.
    bustle = rng.lognormal(0, 0.3, POSTCODES)
    typical = np.array([rows for rows, _ in _SCHEMA.values()])[:, None]
    sizes = typical * bustle * rng.lognormal(0, 0.2, (len(TABLES), POSTCODES))

    def counts(scale: float) -> Any:
        return np.maximum(scale * sizes, 1).round().astype(int)

    scale = brentq(lambda scale: counts(scale).prod(axis=0).sum() - joined_rows, 0, 10)
    area_effect = np.zeros(POSTCODES)
    for table, count in reversed(list(zip(TABLES, counts(scale), strict=True))):
        postcode = np.repeat(np.arange(POSTCODES), count)
        rows, largest = _SCHEMA[table]
        columns = {name: rng.integers(0, top + 1, len(postcode)) for name, top in largest.items()}
        if table == "house":
            worth = effect(rng, columns) + area_effect[postcode] + rng.normal(0, 2, len(postcode))
            columns["price"] = (400_000 + 15_000 * worth).astype(int)
        else:
            area_effect += np.bincount(postcode, effect(rng, columns)) / count
        order = rng.permutation(len(postcode)) if shuffled else None
        key = None if rows else "postcode"
        write_table(connection, table, {"postcode": postcode + 1, **columns}, key, order)
