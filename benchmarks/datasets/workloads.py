"""The joins that table models are trained on."""

from dataclasses import dataclass, replace

from benchmarks.datasets import favorita, housing, real, retailer, tiny, tpch

L2_REG = 1e-3
WHERE_OPTION = {"--where": {"help": "a condition that leaves fewer rows, for a peer's sake"}}

_SUMS = ("duckdb", "flat_sql", "flat_sql_no_jit")


@dataclass(frozen=True)
class Workload:
    """A query on a dataset, with the roles of its columns."""

    dataset: str
    query: str
    tables: tuple[str, ...]
    label: str
    categorical: tuple[str, ...] = ()  # the number columns that are categories
    nullable: tuple[str, ...] = ()  # the number features that hold NULLs, which peers must be told
    peers: tuple[str, ...] = ("export", *_SUMS, "madlib")  # the ridge peers that can finish it

    def where(self, condition: str | None) -> "Workload":
        """Keep only the rows that meet a condition, if there is one."""
        return replace(self, query=f"{self.query} WHERE {condition}") if condition else self

    def with_label_above(self, threshold: float) -> "Workload":
        """Replace the label, which is the first column, by whether it is above a threshold."""
        first, rest = self.query.split(",", 1)
        value = first.removeprefix("SELECT ").removesuffix(f" AS {self.label}")
        return replace(self, query=f"SELECT ({value} > {threshold})::int AS {self.label},{rest}")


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
RETAILERS = [name for name in WORKLOADS if name.startswith("retailer")]
