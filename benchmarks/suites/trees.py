"""Tree models, beside exporting the join to LightGBM or scikit-learn at equal settings."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import psycopg

from benchmarks import ours
from benchmarks.datasets import ensure_loaded
from benchmarks.datasets.workloads import WORKLOADS, Workload
from benchmarks.harness import Case, Check, Route, Suite, peer
from benchmarks.peers.problem import Problem

_SETTINGS = {
    "boosted_trees": {"trees": 100, "max_depth": 6, "min_leaf_rows": 20, "l2_reg": 1},
    "decision_tree": {"max_depth": 8, "min_leaf_rows": 5},
    "random_forest": {"trees": 100, "max_depth": 10, "min_leaf_rows": 5},
}
_ORDERS = {"ordered": "", "shuffled": "ORDER BY random()"}
_OPTIONS = {
    "--model": {"default": "boosted_trees", "choices": _SETTINGS},
    "--flat": {"choices": _ORDERS, "help": "store the join as one table first"},
}


def _as_one_table(server: str, name: str, order: str) -> Workload:
    workload, table = WORKLOADS[name], f"flat_{name}_{order}"
    with psycopg.connect(ensure_loaded(server, workload.dataset), autocommit=True) as connection:
        rows = f"{workload.query} {_ORDERS[order]}"
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} AS {rows}")
        connection.execute(f"VACUUM ANALYZE {table}")
    return replace(workload, query=f"SELECT * FROM {table}", tables=(table,))


def cases(name: str, options: Namespace) -> Iterator[Case]:
    workload, title = WORKLOADS[name], f"{name}/{options.model}"
    if options.flat:
        workload, title = _as_one_table(options.dsn, name, options.flat), f"{title}/{options.flat}"
    problem = Problem.prepare(options.dsn, workload)
    settings = {"model_type": options.model} | _SETTINGS[options.model]
    defaults = partial(ours.regression, problem, **settings)
    # Bins and random draws differ between the tools, so their errors are only close.
    checks = [Check.no_higher("RMSE", ["lightgbm_rows", "lightgbm_columns"], 0.05)]
    routes = {
        "joinfit": Route(partial(defaults, eval_fraction=0), checks),
        "defaults": Route(defaults),
        "lightgbm_rows": peer("trees:with_lightgbm", problem, settings, force_row_wise=True),
        "lightgbm_columns": peer("trees:with_lightgbm", problem, settings, force_col_wise=True),
    }
    if options.model != "boosted_trees":
        routes["sklearn"] = peer("trees:with_sklearn", problem, settings, by_default=False)
    yield Case(title, routes)


SUITE = Suite(cases, list(WORKLOADS), ["retailer"], _OPTIONS, seconds=20)
