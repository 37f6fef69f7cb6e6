"""What is trained: a query on a dataset, and the routes that can finish it."""

from dataclasses import dataclass, replace

from benchmarks.tables.datasets import favorita, housing, real, retailer, tiny, tpch

L2_REG = 1e-3

_SUMS = ("duckdb", "flat_sql", "flat_sql_no_jit")


@dataclass(frozen=True)
class Workload:
    dataset: str
    query: str
    tables: tuple[str, ...]
    label: str
    categorical: tuple[str, ...] = ()  # the number columns that are categories
    nullable: tuple[str, ...] = ()  # the number features that hold NULLs, which peers must be told
    peers: tuple[str, ...] = ("export", *_SUMS, "madlib")  # those run by default


_retailer = Workload(
    "retailer", retailer.QUERY, retailer.TABLES, "inventoryunits", retailer.CATEGORICAL
)
_favorita = Workload(
    "favorita",
    favorita.QUERY,
    favorita.TABLES,
    "unit_sales",
    favorita.CATEGORICAL,
    peers=("export", *_SUMS),
)
_housing = Workload("housing", housing.QUERY, housing.TABLES, "price", peers=("housing_by_hand",))

WORKLOADS = {
    "tiny": Workload("tiny", tiny.QUERY, tiny.TABLES, "amount"),
    "flights": Workload(
        "flights",
        real.FLIGHTS_QUERY,
        real.FLIGHTS_TABLES,
        "arr_delay",
        nullable=("plane_year", "temp", "wind_speed"),
    ),
    "movielens": Workload(
        "movielens",
        real.MOVIELENS_QUERY,
        real.MOVIELENS_TABLES,
        "rating",
        ("userid",),
        peers=("export", *_SUMS),
    ),
    "lahman": Workload(
        "lahman",
        real.LAHMAN_QUERY,
        real.LAHMAN_TABLES,
        "inducted",
        nullable=("e",),
        peers=(*_SUMS, "madlib"),
    ),
    "tpch": Workload("tpch", tpch.QUERY, tpch.TABLES, "l_extendedprice"),
    "retailer_1m": replace(_retailer, dataset="retailer_1m"),
    "retailer": _retailer,
    "retailer_shuffled": replace(_retailer, dataset="retailer_shuffled"),
    "retailer_item": replace(
        _retailer,
        query=retailer.ITEM_QUERY,
        categorical=("ksn", *retailer.CATEGORICAL),
        peers=("duckdb",),
    ),
    "retailer_86m": replace(_retailer, dataset="retailer_86m", peers=("duckdb",)),
    "favorita": _favorita,
    "favorita_shuffled": replace(_favorita, dataset="favorita_shuffled"),
    "housing_2m": replace(_housing, dataset="housing_2m", peers=(*Workload.peers, *_housing.peers)),
    "housing": _housing,
    "housing_shuffled": replace(_housing, dataset="housing_shuffled"),
}
