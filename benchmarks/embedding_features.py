"""What an item's 128-column embedding adds to the time of ridge regression on Retailer."""

import argparse
import statistics
import time

import joinfit
from benchmarks.tables.datasets import dataset_dsn, ensure_loaded, retailer
from benchmarks.tables.server import benchmark_server
from benchmarks.tables.workloads import L2_REG
from joinfit.engine.database import Database

_EDGES = "SELECT ksn, locn FROM inventory WHERE dateid = 1"
_WITH = retailer.QUERY.replace("\nFROM", ", e.embedding\nFROM", 1)
_JOIN = "JOIN joinfit.embeddings('bench_items') e ON e.side = 'ksn' AND"
QUERIES = {
    "without": retailer.QUERY,
    "e.vertex = ksn::text": f"{_WITH} LEFT {_JOIN} e.vertex = ksn::text",
    "e.vertex::int = ksn": f"{_WITH} LEFT {_JOIN} e.vertex::int = ksn",
    "inner join": f"{_WITH} {_JOIN} e.vertex = ksn::text",
}


def seconds(db: Database, query: str) -> float:
    start = time.perf_counter()
    db.train(
        None,
        query,
        model_type="linear_reg",
        label="inventoryunits",
        categorical=retailer.CATEGORICAL,
        execution="client",
        l2_reg=L2_REG,
        eval_fraction=0,
    )
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.embedding_features", None, __doc__)
    parser.add_argument("--dsn", help="a database in which to create schemas named bench_*")
    with benchmark_server(parser.parse_args().dsn) as server:
        ensure_loaded(server, "retailer")
        with joinfit.connect(dataset_dsn(server, "retailer")) as db:
            db.train(
                "bench_items", _EDGES, model_type="node_embedding", bipartite=True, replace=True
            )
            for name, query in QUERIES.items():
                print(f"{name:22} {statistics.median(seconds(db, query) for _ in range(3)):.2f} s")
            db.drop("bench_items")


if __name__ == "__main__":
    main()
