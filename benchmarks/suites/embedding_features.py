"""What an item's 128-column embedding adds to the time of ridge regression on Retailer."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import joinfit
from benchmarks import ours
from benchmarks.datasets import retailer
from benchmarks.datasets.workloads import L2_REG, WORKLOADS
from benchmarks.harness import Case, Route, Suite
from benchmarks.peers.problem import Problem

_EDGES = "SELECT ksn, locn FROM inventory WHERE dateid = 1"
_WITH = retailer.QUERY.replace("\nFROM", ", e.embedding\nFROM", 1)
_JOIN = "JOIN joinfit.embeddings('bench_items') e ON e.side = 'ksn' AND"
_QUERIES = {
    "without": retailer.QUERY,
    "text_key": f"{_WITH} LEFT {_JOIN} e.vertex = ksn::text",
    "integer_key": f"{_WITH} LEFT {_JOIN} e.vertex::int = ksn",
    "inner_join": f"{_WITH} {_JOIN} e.vertex = ksn::text",
}
_RIDGE = {"model_type": "linear_reg", "execution": "client", "l2_reg": L2_REG, "eval_fraction": 0}


def cases(name: str, options: Namespace) -> Iterator[Case]:
    problem, routes = Problem.prepare(options.dsn, WORKLOADS[name]), {}
    for key, query in _QUERIES.items():
        joined = replace(problem, workload=replace(problem.workload, query=query))
        routes[key] = Route(partial(ours.regression, joined, **_RIDGE), runs=3)
    with joinfit.connect(problem.dsn) as db:
        db.train("bench_items", _EDGES, model_type="node_embedding", bipartite=True, replace=True)
        yield Case(name, routes)
        db.drop("bench_items")


SUITE = Suite(cases, ["retailer_1m", "retailer"], ["retailer"], allows_beside=False)
