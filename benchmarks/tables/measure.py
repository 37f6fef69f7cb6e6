"""Timing one route, in a process of its own."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pkgutil import resolve_name
from typing import Any, TypeVar

from benchmarks.tables.problem import Answer, Problem

T = TypeVar("T")

_MOST_RUNS = 9


@dataclass
class Measurement:
    seconds: float  # the median over the runs
    runs: int
    megabytes: float  # the client's peak resident memory, libraries included
    answer: Answer | None


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(route: str, problem: Problem, budget: float) -> Measurement:
    """Time a route from connecting to the fitted model, again while `budget` seconds last."""
    run = resolve_name(route)
    times: list[float] = []
    while not times or (len(times) < _MOST_RUNS and sum(times) + times[-1] < budget):
        start = time.perf_counter()
        answer = run(problem)
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return Measurement(statistics.median(times), len(times), megabytes, answer)
