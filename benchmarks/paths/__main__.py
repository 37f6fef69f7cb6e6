"""Time every path beside its peer or its floor, and print them with the worst gap first.

By default each model type runs every operation on one schema, and trains and predicts on others.
The inputs and models stay in the database, for the next run. Progress goes to standard error.
"""

import argparse
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from psycopg.conninfo import make_conninfo

import joinfit
from benchmarks.paths import graph_peers, ours, results
from benchmarks.paths.case import Case
from benchmarks.paths.catalogue import INTERFACES, OPERATIONS, paths_of
from benchmarks.paths.compare import compare, preload
from benchmarks.paths.programs import idle_worker
from benchmarks.paths.schemas import SCHEMAS, SIZES, ensure_loaded, namespace
from benchmarks.tables.server import benchmark_server
from joinfit.engine.models import MODEL_TYPES


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    if arguments.peers_python:
        os.environ[graph_peers.PYTHON] = arguments.peers_python
    rows = []
    for row in () if arguments.show else _run(arguments):
        print(results.line(results.cells(row)), file=sys.stderr, flush=True)
        rows.append(row)
        if arguments.results:
            results.add(arguments.results, row)
    print(results.markdown(results.read(arguments.results) if arguments.results else rows))


def _run(arguments: argparse.Namespace) -> Iterator[results.Row]:
    with ExitStack() as stack:
        server = stack.enter_context(benchmark_server(arguments.dsn))
        folder = Path(stack.enter_context(TemporaryDirectory()))
        plan = {}
        for size, schema, model in product(arguments.sizes, arguments.schemas, arguments.models):
            # The server gives up the query of a process that has been stopped.
            settings = (
                f"-csearch_path={namespace(schema, size)} -cclient_connection_check_interval=200"
            )
            case = Case(model, schema, size, make_conninfo(server, options=settings), folder)
            if paths := [
                path
                for path in paths_of(case, arguments.everything)
                if path.operation in arguments.operations and path.interface in arguments.interfaces
            ]:
                plan[case] = paths

        graphs, worker = any(case.is_graph for case in plan), None
        preload(graphs)
        with joinfit.connect(server) as db:
            db.migrate()
        if any(path.ours is ours.sql_train for paths in plan.values() for path in paths):
            worker = stack.enter_context(idle_worker(server, folder, lean=not graphs))
        for case, paths in plan.items():
            ensure_loaded(server, case.schema, case.size)
            yield from compare(case, paths, arguments.delay, worker)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paths", description=__doc__)
    parser.add_argument("--dsn", help="a database to use, in place of the embedded server's")
    for name, choices in (
        ("--schemas", tuple(SCHEMAS)),
        ("--models", tuple(MODEL_TYPES)),
        ("--operations", OPERATIONS),
        ("--interfaces", INTERFACES),
    ):
        parser.add_argument(name, nargs="+", choices=choices, default=choices)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES[:2])
    parser.add_argument("--everything", action="store_true", help="every path on every schema")
    parser.add_argument("--delay", type=int, default=0, help="of the link, in ms there and back")
    parser.add_argument("--peers-python", help="a Python with requirements/graph-peers.txt")
    parser.add_argument("--results", type=Path, metavar="FILE", help="JSON that gathers runs")
    parser.add_argument("--show", action="store_true", help="only print what --results holds")
    return parser


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its processes are stopped
    main()
