"""Every model type and operation, through each interface, beside its peer or its floor.

A case is named SIZE/SCHEMA/MODEL. By default each model type runs every operation on one schema,
and trains and predicts on the others. The models stay in the database, for the next run.
"""

import gc
import math
import pkgutil
import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from psycopg.conninfo import make_conninfo

import joinfit
from benchmarks.datasets import ensure_loaded
from benchmarks.datasets.shapes import SCHEMAS, SIZES
from benchmarks.harness import Case, Clock, Figures, Route, Suite, Table, programs
from benchmarks.harness.results import Result
from benchmarks.harness.timer import measure
from benchmarks.link import link_to
from benchmarks.suites.operations import graph_peers, ours, table_peers
from benchmarks.suites.operations.catalogue import INTERFACES, OPERATIONS, Side, operations_of
from benchmarks.suites.operations.task import MOST_SECONDS, SETUPS, Task

_PATIENCE = 3  # a peer is stopped once it has taken this many times joinfit's time
_LEAST_LIMIT = 2.0  # seconds: on a small input the peer finishes, and shows its quality
_GENSIM_START = 3.0  # seconds that its clock runs, but which are not counted
_INSTANT = 0.05  # seconds: a gap counts any shorter time as this, so that it ranks what is felt
_SPARE_TRIPS = 10
_NEED_TORCH = ("graphs", "sample", "ranked_script")
_PEER_LIBRARIES = ("sklearn.linear_model", "sklearn.ensemble", "sklearn.naive_bayes", "lightgbm")
_REPORT_LIBRARIES = ("matplotlib.figure", "matplotlib.style", "matplotlib.backends.backend_svg")


@cache
def _import_libraries(is_peer: bool, is_graph: bool) -> None:
    """Import all that a side may need, so that no import is timed."""
    warnings.simplefilter("ignore")
    for name in _PEER_LIBRARIES if is_peer else _REPORT_LIBRARIES:
        import_module(name)
    if not is_peer:
        _import_package("joinfit.engine", with_torch=is_graph)
        if is_graph:
            import_module("joinfit.graph.fitting")
    gc.freeze()  # or one collection of all these modules would fall on either side, by chance


def _import_package(name: str, with_torch: bool) -> None:
    for module in pkgutil.iter_modules(getattr(import_module(name), "__path__", [])):
        if with_torch or module.name not in _NEED_TORCH:
            _import_package(f"{name}.{module.name}", with_torch)


def _run_side(side: Side, task: Task, is_peer: bool, clock: Clock) -> Figures:
    _import_libraries(is_peer, task.is_graph)
    quality = side(task, clock)
    return {} if quality is None else {"Quality": quality}


def _route(side: Side, task: Task, is_peer: bool = False) -> Route:
    grace = _GENSIM_START if side is graph_peers.train else 0
    return Route(partial(_run_side, side, task, is_peer), is_peer=is_peer, grace=grace)


def _limit(route: str, seconds: Mapping[str, float]) -> float:
    if route == "joinfit" or "joinfit" not in seconds:
        return MOST_SECONDS
    return max(min(_PATIENCE * seconds["joinfit"], MOST_SECONDS), _LEAST_LIMIT)


def _ensure_models(db: Any, task: Task) -> None:
    """See that both sides have a model. If one cannot be trained, its operations will say so."""
    routes = {}
    if all(model.name != task.name for model in db.models()):
        routes["joinfit"] = _route(ours.train, task)
    if not task.file("pickle").exists():
        peers = graph_peers if task.is_graph else table_peers
        routes["peer"] = _route(peers.stand_in, task, is_peer=True)
    measure(Case(task.name, routes, _limit), budget=0)


def cases(name: str, options: Namespace) -> Iterator[Case]:
    size, schema, model = name.split("/")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        task = Task(model, schema, size, "", folder, options.peers_python)
        operations = [
            operation
            for operation in operations_of(task, options.everything)
            if operation.name in options.operations and operation.interface in options.interfaces
        ]
        if not operations:
            return
        ensure_loaded(options.dsn, dataset := f"{schema}_{size}")
        # The server gives up the query of a process that has been stopped.
        settings = f"-csearch_path=bench_{dataset} -cclient_connection_check_interval=200"
        timed = task = replace(task, dsn=make_conninfo(options.dsn, options=settings))
        db = stack.enter_context(joinfit.connect(task.dsn))
        db.migrate()
        links, suffix = [], ""
        if options.delay:
            links = [stack.enter_context(link_to(task.dsn, options.delay / 1000))]
            timed, suffix = replace(task, dsn=links[0].dsn), f"/{options.delay}ms"

        for operation in operations:
            if operation.name not in ("train", "train_defaults", "explain"):
                _ensure_models(db, task)
            peer = operation.peer_name
            if model == "factorization_machine" and "floor" not in peer:
                peer = f"floor: ridge; {peer}"
            routes = {
                "joinfit": _route(operation.ours, timed),
                peer: _route(operation.peer, timed, is_peer=True),
            }
            title = f"{name}/{operation.name}/{operation.interface}{suffix}"
            case = Case(title, routes, _limit, links, runs_programs=True)
            if operation.ours is ours.sql_train:
                lean = [] if task.is_graph else ["--lean"]
                with programs.idle_worker(options.dsn, "--checkpoints", folder, *lean) as worker:
                    yield replace(case, worker=worker)
            else:
                yield case
        if any(stored.name == task.name for stored in db.models()):
            db.prune(task.name)


def _gap(result: Result, peer: Result) -> float:
    """Divide joinfit's time by the peer's. A failure on either side ranks first."""
    if result.error or peer.error:
        return math.inf
    return max(result.seconds, _INSTANT) / max(peer.seconds, _INSTANT)


def summaries(results: list[Result]) -> list[Table]:
    """Tabulate the gaps with the worst first, their summary, round trips, and growth with size."""
    own = {result.case: result for result in results if result.route == "joinfit"}
    pairs = [(own[r.case], r) for r in results if r.route != "joinfit" and r.case in own]
    gaps, trips, kinds = [], [], defaultdict(list)
    for result, peer in sorted(pairs, key=lambda pair: _gap(*pair), reverse=True):
        size, _, _, operation, interface, *delay = result.case.split("/")
        times = {"Case": result.case, "joinfit": result.seconds_text(), "Peer": peer.seconds_text()}
        if not delay:
            gaps.append({"Gap": f"{_gap(result, peer):.2f}"} | times)
            if "floor" not in peer.route and size != "huge":
                kinds[f"{size}/{operation}/{interface}"].append((_gap(result, peer), times))
        elif "Round trips" in result.figures and "Round trips" in peer.figures:
            extra = result.figures["Round trips"] - peer.figures["Round trips"]
            verdict = "too many" if extra > _SPARE_TRIPS else ""
            trips.append({"Extra round trips": extra, "Verdict": verdict} | times)
    trips.sort(key=lambda row: row["Extra round trips"], reverse=True)
    summary = [
        {
            "Kind": kind,
            "Paths": len(paths),
            "Slower": sum(gap > 1 for gap, _ in paths),
            "Median gap": f"{median(gap for gap, _ in paths):.2f}",
            "Worst": f"{paths[0][0]:.1f}",
        }
        | paths[0][1]
        for kind, paths in sorted(kinds.items())
    ]
    return [gaps, summary, trips, _growth(own)]


def _growth(results: Mapping[str, Result]) -> Table:
    rows = []
    for case, huge in results.items():
        large = results.get(case.replace("huge/", "large/"))
        if case.startswith("huge/") and large and not (large.error or huge.error):
            bound = "over " if huge.stopped else ""
            time, memory = huge.seconds / large.seconds, huge.growth / max(large.growth, 1)
            ratios = {"Time over large's": f"{bound}{time:.1f}", "Memory": f"{bound}{memory:.1f}"}
            rows.append({"Case": case} | ratios)
    return rows


SUITE = Suite(
    cases,
    [
        f"{size}/{schema}/{model}"
        for size in SIZES
        for schema in SCHEMAS
        for model, setup in SETUPS.items()
        if (schema == "graph") == (setup.home == "graph")
    ],
    ["small/*", "large/*"],
    {
        "--operations": {"nargs": "+", "choices": OPERATIONS, "default": OPERATIONS},
        "--interfaces": {"nargs": "+", "choices": INTERFACES, "default": INTERFACES},
        "--everything": {"action": "store_true", "help": "every operation on every schema"},
        "--delay": {"type": int, "default": 0, "help": "of the link, in ms there and back"},
        **programs.PEERS_PYTHON,
    },
    summaries,
    seconds=0.75,  # a run of under a quarter of a second is mostly a new process's page faults
    allows_beside=False,
)
