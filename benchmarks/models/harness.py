"""What the model families' benchmarks share. A route is a function of a family's module."""

import argparse
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

from benchmarks.tables.datasets import dataset_dsn, ensure_loaded
from benchmarks.tables.measure import Measurement, in_new_process, measure
from benchmarks.tables.problem import Problem, scan
from benchmarks.tables.server import benchmark_server
from benchmarks.tables.workloads import WORKLOADS, Workload


@dataclass(frozen=True)
class ModelProblem(Problem):
    model_type: str = ""
    l1_reg: float = 0.0


def parser(
    description: str, routes: Collection[str], default: Sequence[str], workload: str = "retailer"
) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("workload", nargs="?", default=workload, choices=WORKLOADS)
    made.add_argument("--dsn", help="a server to use in place of the embedded one")
    made.add_argument("--routes", nargs="+", default=default, choices=routes)
    made.add_argument("--budget", type=float, default=10, help="seconds to repeat a route for")
    return made


@contextmanager
def loaded(server: str | None, workload: Workload) -> Iterator[str]:
    """The DSN of the workload's tables."""
    with benchmark_server(server) as running:
        in_new_process(ensure_loaded, running, workload.dataset)
        yield dataset_dsn(running, workload.dataset)


def warmed(dsn: str, workload: Workload, **fields: Any) -> ModelProblem:
    problem = replace(ModelProblem.describe(dsn, workload), **fields)
    scan(problem)
    return problem


def time_route(
    family: str, route: str, problem: Problem, budget: float, imports: Sequence[str] = ()
) -> Any:
    """Print a route's figures, and return its answer. Its `imports` are not timed."""
    name = f"benchmarks.models.{family}:{route}"
    found = in_new_process(_measure, name, imports, problem, budget)
    remark = found.answer if isinstance(found.answer, str) else ""
    print(f"{route:25}{found.seconds:8.2f} s{found.megabytes:7.0f} MB  {remark}", flush=True)
    return found.answer


def _measure(route: str, imports: Sequence[str], problem: Problem, budget: float) -> Measurement:
    """An answer that is a function is worked out after the clock has stopped."""
    for module in imports:
        resolve_name(module)
    found: Any = measure(route, problem, budget)
    return replace(found, answer=found.answer() if callable(found.answer) else found.answer)


def train(problem: ModelProblem, query: str | None = None, **options: Any) -> Any:
    import joinfit
    from joinfit.engine.progress import Progress

    workload = problem.workload
    options = {"model_type": problem.model_type, "categorical": workload.categorical} | options
    options["id_columns" if options["model_type"] == "pca" else "label"] = workload.label
    with joinfit.connect(problem.dsn, progress=Progress()) as db:
        return db.train(None, query or workload.query, **options)


def stages(model: Any) -> str:
    return ", ".join(f"{name} {seconds:.2f} s" for name, seconds in model.record.timings.items())
