"""Ridge regression over joins, from the query to the fitted model, beside every peer."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import psycopg

import joinfit
from benchmarks import ours
from benchmarks.datasets.workloads import L2_REG, WORKLOADS
from benchmarks.harness import Case, Check, Clock, Figures, Route, Suite, Table, peer, programs
from benchmarks.harness.results import Result
from benchmarks.peers.problem import Problem, linear_model, weight_distance

TOLERANCE = 1e-6  # between standardised weights, in standard deviations of the label

# A case, joinfit's route, a peer, and how many times as fast joinfit must be.
_SPEEDUPS = [
    *(
        (case, *speedup)
        for case in ("retailer", "retailer_shuffled")
        for speedup in (
            ("database", "export", 10),
            ("database", "duckdb", 2.2),
            ("client", "export", 20),
            ("client", "duckdb", 4),
        )
    ),
    ("lahman", "auto", "flat_sql", 50),
    ("lahman", "auto", "flat_sql_no_jit", 50),
    ("lahman", "auto", "duckdb", 10),
]
# A case and route, those that its time is divided by, and the most that the ratio may be.
_CEILINGS = [
    (("retailer_item", "auto"), ("retailer", "database"), 1.5),
    (("housing", "auto"), ("housing", "scans"), 25),
    (("housing_shuffled", "auto"), ("housing_shuffled", "scans"), 25),
    (("retailer_86m", "database"), ("retailer", "database"), 10),
    (("retailer_86m", "auto"), ("retailer", "auto"), 10),
    *(((case, "defaults"), (case, "auto"), 2) for case in WORKLOADS),
]
_MOST_MEGABYTES = {"retailer": 500, "retailer_86m": 1000}


def linear_reg(problem: Problem, clock: Clock, **options: Any) -> Figures:
    """Time joinfit from connecting to having the weights in hand."""
    workload = problem.workload
    options |= {"label": workload.label, "categorical": workload.categorical}
    ours.import_model_type(problem.dsn, "linear_reg")
    with clock, joinfit.connect(problem.dsn) as db:
        model = db.train(None, workload.query, model_type="linear_reg", **options)
        weights = list(model.weights())
    return {"RMSE": model.metrics["rmse"]} | linear_model(weights, {})


def _show_help(clock: Clock) -> None:
    with clock:
        programs.run(programs.JOINFIT, "--help")


def cases(name: str, options: Namespace) -> Iterator[Case]:
    if name == "help":
        yield Case(name, {"command": Route(_show_help, runs=3)})
        return
    problem = Problem.prepare(options.dsn, WORKLOADS[name])
    peers = {
        "export": peer("in_sklearn:ridge", problem),
        "duckdb": peer("in_duckdb:fit", problem),
        "flat_sql": peer("in_postgres:fit", problem),
        # Compiling hundreds of aggregates can take longer than it saves.
        "flat_sql_no_jit": peer("in_postgres:fit", problem, "SET jit = off"),
        "madlib": peer("in_postgres:fit_with_madlib", problem),
    }
    usual = set(problem.workload.peers)
    if "housing_by_hand" in usual:
        peers["housing_by_hand"] = peer("housing_by_hand:fit", problem)
    with psycopg.connect(problem.dsn) as connection:
        if connection.execute("SELECT to_regnamespace('madlib')").fetchone() == (None,):
            usual.discard("madlib")

    checks = [Check(list(peers), partial(weight_distance, problem.workload.label), TOLERANCE)]
    routes = {"scans": peer("problem:scan", problem)}
    for key, route in peers.items():
        routes[key] = replace(route, checks=checks, by_default=key in usual)
    fixed = partial(linear_reg, problem, l2_reg=L2_REG, eval_fraction=0)
    for execution in ("database", "client", "auto"):
        routes[execution] = Route(partial(fixed, execution=execution), checks)
    # It holds rows out and chooses its own penalty, so no peer has its answer.
    routes["defaults"] = Route(partial(linear_reg, problem))
    yield Case(name, routes)


def targets(results: list[Result]) -> list[Table]:
    """Work out the figures that joinfit is held to. A result with a check must have passed it."""
    valid = {
        (result.case, result.route): result
        for result in results
        if not result.error and (result.agrees or not result.verdict)
    }
    seconds = {key: result.seconds for key, result in valid.items()}
    rows = []

    def add(what: str, value: float, least: float = 0, most: float = 0) -> None:
        met = value >= least if least else value <= most
        bound = f"at least {least}" if least else f"at most {most}"
        verdict = "met" if met else "MISSED"
        rows.append({"Target": what, "Value": f"{value:.2f}", "Bound": bound, "Verdict": verdict})

    for case, route, other, factor in _SPEEDUPS:
        if (case, route) in seconds and (case, other) in seconds:
            add(f"{case}: {other} / {route}", seconds[case, other] / seconds[case, route], factor)
    for above, below, factor in _CEILINGS:
        if above in seconds and below in seconds:
            ratio = seconds[above] / seconds[below]
            add(f"{' '.join(above)} / {' '.join(below)}", ratio, most=factor)
    for case in ("flights", "tiny"):
        if (case, "auto") in seconds and (case, "export") in seconds:
            lag = 1000 * (seconds[case, "auto"] - seconds[case, "export"])
            add(f"{case}: auto − export, ms", lag, most=50)
    for case, limit in _MOST_MEGABYTES.items():
        if (case, "database") in valid:
            add(f"{case}: client's MB with database", valid[case, "database"].peak, most=limit)
    if ("help", "command") in seconds:
        add("joinfit --help, seconds", seconds["help", "command"], most=0.2)
    return [rows]


SUITE = Suite(cases, [*WORKLOADS, "help"], ["retailer"], summaries=targets, seconds=5)
