"""Time joinfit beside its peers. `python -m benchmarks SUITE --help` lists a suite's cases."""

import argparse
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

from benchmarks import suites
from benchmarks.datasets import DATASETS, ensure_loaded
from benchmarks.harness import Case, Route, Suite
from benchmarks.harness.results import BESIDE, Results, beside_rows, markdown
from benchmarks.harness.timer import measure
from joinfit import Error
from joinfit.sql.embedded import Server, kept_folder

# Loading writes no WAL. Nothing that bears on a query differs from a stock server but its buffers.
_SERVER_SETTINGS = {"shared_buffers": "4GB", "wal_level": "minimal", "max_wal_senders": "0"}
_DSN_HELP = "a scratch database that keeps the datasets, in place of the embedded server"


def main(argv: Sequence[str]) -> int:
    """Run a command line. The exit status is 1 if a route failed, or gave a wrong answer."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=[*suites.NAMES, "load"], help="`load` only loads data")
    name = parser.parse_args(argv[:1]).suite
    if name == "load":
        return _load(argv[1:])

    module = import_module(f"{suites.__name__}.{name}")
    suite: Suite = module.SUITE
    options = _parse(name, module.__doc__, suite, argv[1:])
    results = Results(name, options.results)
    succeeded = options.show or _run(suite, options, results)
    rows = results.read()
    tables = [[row.cells() for row in rows], beside_rows(rows), *suite.summaries(rows)]
    print("\n\n".join(markdown(table) for table in tables if table))
    return 0 if succeeded else 1


def _load(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks load")
    parser.add_argument("datasets", nargs="+", choices=DATASETS)
    parser.add_argument("--dsn", help=_DSN_HELP)
    options = parser.parse_args(argv)
    with _server(options.dsn) as server:
        for dataset in options.datasets:
            ensure_loaded(server, dataset)
    return 0


def _parse(name: str, about: str | None, suite: Suite, argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(f"python -m benchmarks {name}", description=about)
    parser.epilog = f"Cases: {', '.join(suite.names)}"
    add = parser.add_argument
    add("cases", nargs="*", default=suite.default or suite.names, help="names, or patterns with *")
    add("--routes", nargs="+", help="only these routes; patterns with * are allowed")
    add("--runs", type=int, help="run each route exactly this many times")
    add("--seconds", type=float, default=suite.seconds, help="time for repeating each route")
    add("--results", type=Path, metavar="FILE", help="a file that gathers several runs")
    add("--show", action="store_true", help="only print what --results holds")
    if suite.needs_server:
        add("--dsn", help=_DSN_HELP)
    if suite.allows_beside:
        add("--beside", metavar="PYTHON", help="also time the joinfit of this interpreter")
    for flag, settings in suite.options.items():
        add(flag, **settings)
    parser.set_defaults(beside=None)
    options = parser.parse_args(argv)
    if options.beside and not shutil.which(options.beside):
        parser.error(f"cannot run {options.beside}")
    options.cases = _matching(options.cases, suite.names, "case")
    return options


def _matching(patterns: Sequence[str], names: Sequence[str], noun: str) -> list[str]:
    """Return the names that match, in the order of the patterns. Each pattern must match one."""
    chosen = []
    for pattern in patterns:
        matches = [name for name in names if fnmatchcase(name, pattern)]
        if not matches:
            sys.exit(f"no {noun} matches {pattern!r}: choose from {', '.join(names)}")
        chosen += matches
    return list(dict.fromkeys(chosen))


@contextmanager
def _server(dsn: str | None) -> Iterator[str]:
    """Use the given server, or else an embedded one that keeps its data between runs."""
    if dsn is not None:
        yield dsn
        return
    embedded = Server(kept_folder("benchmarks"))
    with embedded.started(_SERVER_SETTINGS):
        yield embedded.dsn


def _run(suite: Suite, options: argparse.Namespace, results: Results) -> bool:
    succeeded = True
    with _server(options.dsn) if suite.needs_server else nullcontext() as options.dsn:
        for name in options.cases:
            with closing(suite.cases(name, options)) as cases:
                for case in cases:
                    chosen = replace(case, routes=_chosen_routes(case, options))
                    measured = measure(chosen, options.seconds)
                    results.add(case, measured)
                    for result in measured:
                        print(result.case, result.route, result.seconds_text(), file=sys.stderr)
                        succeeded = succeeded and not result.fault
    return succeeded


def _chosen_routes(case: Case, options: argparse.Namespace) -> dict[str, Route]:
    """Apply --routes, --runs and --beside to the routes of a case."""
    if options.routes:
        names = _matching(options.routes, list(case.routes), f"route of {case.name}")
    else:
        names = [name for name, route in case.routes.items() if route.by_default]
    routes = {}
    for name in names:
        route = case.routes[name]
        routes[name] = replace(route, runs=options.runs or route.runs)
        if options.beside and not route.is_peer:
            routes[name + BESIDE] = replace(routes[name], python=options.beside)
    return routes


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it stops its processes
    try:
        sys.exit(main(sys.argv[1:]))
    except Error as error:
        sys.exit(str(error))
