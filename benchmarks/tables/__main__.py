"""Time ridge regression over joins, from query text to fitted model, beside joinfit's peers.

Without --dsn, an embedded server keeps the data between runs, so that it is generated once.
"""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

import psycopg

from benchmarks.tables.datasets import dataset_dsn, ensure_loaded
from benchmarks.tables.measure import in_new_process, measure
from benchmarks.tables.problem import Problem, scan
from benchmarks.tables.results import Results
from benchmarks.tables.routes import OURS, ROUTES
from benchmarks.tables.server import benchmark_server
from benchmarks.tables.targets import target_lines
from benchmarks.tables.workloads import WORKLOADS
from joinfit import Error


def main() -> int:
    arguments = _parser().parse_args()
    results = Results(arguments.results)
    faults = 0
    with benchmark_server(arguments.dsn) as server:
        for name in arguments.workloads:
            workload = WORKLOADS[name]
            in_new_process(ensure_loaded, server, workload.dataset)
            if arguments.load_only:
                continue
            problem = Problem.describe(dataset_dsn(server, workload.dataset), workload)
            chosen = arguments.routes or ("scans", *workload.peers, *OURS)
            scan(problem)  # so that the first route finds the cache as warm as the others do
            for route in (route for route in ROUTES if route in chosen):
                if route == "madlib" and not _has_madlib(server):
                    print(f"{name:18} {route:16} not installed in this database")
                    continue
                if route == "housing_by_hand" and route not in workload.peers:
                    continue
                found = in_new_process(measure, ROUTES[route], problem, arguments.seconds)
                results.add(name, route, found)
                faults += bool(results.fault(name, route))
                print(results.line(name, route), flush=True)
    if not arguments.load_only:
        print("", *target_lines(results, list(WORKLOADS)), sep="\n")
    return 1 if faults else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)

    def add_names(flag: str, known: Iterable[str], default: list[str]) -> None:
        text = f"any of {', '.join(known)}"
        parser.add_argument(flag, nargs="*", choices=known, default=default, metavar="X", help=text)

    add_names("--workloads", WORKLOADS, ["retailer"])
    add_names("--routes", ROUTES, [])
    parser.add_argument("--dsn", help="a database in which to create schemas named bench_*")
    parser.add_argument("--results", type=Path, help="a JSON file that gathers several runs")
    parser.add_argument("--seconds", type=float, default=5, help="time for repeating each route")
    parser.add_argument("--load-only", action="store_true", help="generate the data and stop")
    return parser


def _has_madlib(server: str) -> bool:
    with psycopg.connect(server) as connection:
        return connection.execute("SELECT to_regnamespace('madlib')").fetchone() != (None,)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Error as error:
        sys.exit(str(error))
