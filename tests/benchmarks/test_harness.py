"""The harness: it times routes apart and in turn, and reports a time only for a right answer."""

import os
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from benchmarks import suites
from benchmarks.__main__ import main
from benchmarks.datasets import ensure_loaded
from benchmarks.datasets.workloads import WORKLOADS
from benchmarks.harness import Case, Check, Route
from benchmarks.harness.results import Result, Results, markdown
from benchmarks.harness.timer import measure
from benchmarks.peers import flat
from benchmarks.peers.arrow import read_join
from benchmarks.peers.problem import INTERCEPT, Problem, linear_model, weight_distance
from benchmarks.suites.ridge import TOLERANCE


def write_name(log, name, megabytes, clock):
    with clock:
        np.ones(megabytes << 20, np.uint8)
    clock.seconds = [5, 1, 2][clock.run]
    with Path(log).open("a") as file:
        file.write(name)
    return lambda: {"Process": os.getpid(), "Last run": clock.run}


def sleep(clock):
    with clock:
        time.sleep(600)


def refuse(clock):
    with clock:
        raise ValueError("refused")


def die(clock):
    os._exit(1)


def test_routes_take_turns_in_processes_of_their_own(tmp_path):
    log = tmp_path / "log"
    routes = {
        "large": Route(partial(write_name, log, "a", 100), runs=3),
        "small": Route(partial(write_name, log, "b", 0)),
    }
    large, small = measure(Case("case", routes), budget=0)
    assert log.read_text() == "abaa"
    assert (large.seconds, large.times, large.figures["Last run"]) == (2, [5, 1, 2], 2)
    assert len({large.figures["Process"], small.figures["Process"], os.getpid()}) == 3
    assert large.growth > 90 > small.growth
    assert large.peak > small.peak + 90


def test_a_route_that_fails_or_overruns_does_not_stop_the_others():
    routes = {"slow": Route(sleep), "wrong": Route(refuse), "dead": Route(die)}
    results = measure(Case("case", routes, limit=lambda route, seconds: 0.5), budget=0)
    texts = [result.seconds_text() for result in results]
    assert texts == ["over 0.5", "ValueError: refused", "the process died"]


def fitted(route, slope, scales=None, extra=()):
    weights = [(*INTERCEPT, 1.0), ("price", None, slope), *extra]
    return Result("tiny", route, 1.25, [1.25], figures=linear_model(weights, scales or {}))


@pytest.mark.parametrize(
    ("ours", "counts"),
    [
        (fitted("auto", 2 + 1e-10), True),
        (fitted("auto", 2 + 1e-7), False),  # a small gap, but the feature's spread is large
        (fitted("auto", float("nan")), False),
        (fitted("auto", 2, extra=[("kind", "a", 0.0)]), False),
    ],
)
def test_a_time_counts_only_if_a_peer_agrees(tmp_path, ours, counts):
    check = Check(["export"], partial(weight_distance, "amount"), TOLERANCE)
    case, file = Case("tiny", {"auto": Route(die, [check])}), tmp_path / "results"
    Results("ridge", file).add(case, [ours])
    [stored] = Results("ridge", file).read()
    assert stored.agrees is None
    assert "unchecked" in stored.verdict

    reference = fitted("export", 2, {"price": (0, 1000), "amount": (5, 1)})
    Results("ridge", file).add(case, [reference])
    stored, _ = Results("ridge", file).read()
    assert stored.agrees is counts
    assert ("1.25" in markdown([stored.cells()])) is counts
    assert Results("lasso", file).read() == []


def test_the_command_checks_both_checkouts_against_a_peer(dsn, tmp_path, capsys):
    file = tmp_path / "results"
    command = f"ridge tiny --routes flat_sql client --runs 1 --results {file}".split()
    assert main([*command, "--dsn", dsn, "--beside", sys.executable]) == 0
    agreement = {result.route: result.agrees for result in Results("ridge", file).read()}
    assert agreement == {"flat_sql": True, "client": True, "client (beside)": True}
    printed = capsys.readouterr().out
    assert "Time over the other checkout's" in printed
    assert main([*command, "--show"]) == 0
    assert capsys.readouterr().out == printed


@pytest.mark.parametrize("name", suites.NAMES)
def test_every_suite_lists_its_cases_and_refuses_others(name, capsys):
    with pytest.raises(SystemExit, match="no case matches 'none'") as refusal:
        main([name, "none"])
    assert import_module(f"benchmarks.suites.{name}").SUITE.names[0] in str(refusal.value)


def test_the_inertia_of_given_clusters_is_that_of_the_peers_matrix(dsn):
    problem = Problem.prepare(dsn, WORKLOADS["tiny"])
    x = flat.matrix(problem)[1]
    clusters = np.digitize(x[:, 0] + x[:, -1], [-1, 0, 1]) + 1
    expected = sum(x[clusters == k].var(axis=0).sum() * np.sum(clusters == k) for k in range(1, 5))
    assert flat.inertia(problem, read_join(problem), clusters) == pytest.approx(expected)


def test_a_generated_join_has_its_stated_size(dsn, pg):
    for _ in range(2):
        ensure_loaded(dsn, "housing_2m")
    pg.execute("SET search_path = bench_housing_2m")
    [(rows,)] = pg.execute(f"SELECT count(*) FROM ({WORKLOADS['housing_2m'].query}) q")
    assert rows == pytest.approx(2e6, rel=0.01)
