"""Tree models beside exporting the join to LightGBM or scikit-learn, at equal settings."""

import argparse
import time
from dataclasses import dataclass, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
import psycopg

from benchmarks.tables.datasets import dataset_dsn, ensure_loaded
from benchmarks.tables.measure import Measurement, in_new_process, measure
from benchmarks.tables.problem import Problem, scan
from benchmarks.tables.server import benchmark_server
from benchmarks.tables.workloads import WORKLOADS

OURS: dict[str, dict[str, Any]] = {
    "boosted_trees": {"trees": 100, "max_depth": 6, "min_leaf_rows": 20, "l2_reg": 1},
    "decision_tree": {"max_depth": 8, "min_leaf_rows": 5},
    "random_forest": {"trees": 100, "max_depth": 10, "min_leaf_rows": 5},
}
LIGHTGBM: dict[str, dict[str, Any]] = {
    "boosted_trees": {"lambda_l2": 1},
    "decision_tree": {"learning_rate": 1},
    "random_forest": {
        "boosting": "rf",
        "bagging_fraction": 0.632,
        "bagging_freq": 1,
        "feature_fraction_bynode": 1 / 3,
    },
}


@dataclass(frozen=True)
class TreeProblem(Problem):
    model_type: str = ""


def with_joinfit(problem: TreeProblem, **options: Any) -> str:
    import joinfit
    from joinfit.engine.progress import Progress

    workload = problem.workload
    with joinfit.connect(problem.dsn, progress=Progress()) as db:
        options |= {"label": workload.label, "categorical": workload.categorical}
        model = db.train(
            None,
            workload.query,
            model_type=problem.model_type,
            **OURS[problem.model_type],
            **options,
        )
    stages = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in model.record.timings.items())
    return f"RMSE {model.metrics['rmse']:.4f} on {model.metrics['on']}; {stages}"


def with_lightgbm(problem: TreeProblem, **choices: Any) -> str:
    import lightgbm
    import pyarrow as pa

    start, own = time.perf_counter(), OURS[problem.model_type]
    table, label = _export(problem)
    exported = time.perf_counter()
    settings = (
        LIGHTGBM[problem.model_type]
        | choices
        | {"objective": "l2", "metric": "rmse", "verbose": -1}
    )
    settings |= {"max_depth": own["max_depth"], "num_leaves": 2 ** own["max_depth"]}
    settings |= {"min_data_in_leaf": own["min_leaf_rows"]}
    data = lightgbm.Dataset(table, label, categorical_feature=problem.categoricals, params=settings)
    del table
    data.construct()
    pa.default_memory_pool().release_unused()
    booster = lightgbm.train(settings, data, own.get("trees", 1), keep_training_booster=True)
    [(_, _, error, *_)] = booster.eval_train()
    return _outcome(error, start, exported)


def with_scikit_learn(problem: TreeProblem) -> str:
    """Its trees have no categoricals, so it splits on the levels' codes."""
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.tree import DecisionTreeRegressor

    start, own = time.perf_counter(), OURS[problem.model_type]
    table, label = _export(problem)
    exported = time.perf_counter()
    x = np.array([column.to_numpy() for column in table.columns], np.float32).T
    forest = partial(RandomForestRegressor, own.get("trees"), max_features=1 / 3, n_jobs=-1)
    kind = DecisionTreeRegressor if problem.model_type == "decision_tree" else forest
    model = kind(max_depth=own["max_depth"], min_samples_leaf=own["min_leaf_rows"]).fit(x, label)
    return _outcome(np.sqrt(np.mean((model.predict(x) - label) ** 2)), start, exported)


def _export(problem: Problem) -> tuple[Any, Any]:
    from benchmarks.tables.routes.arrow import connect, encoded, read_arrow, selection

    with connect(problem.dsn) as connection:
        table = read_arrow(connection, selection(problem.types, problem.rows))
    for name in problem.categoricals:
        table = table.set_column(table.column_names.index(name), name, [encoded(table[name])[0]])
    return table.drop_columns(problem.workload.label), table[problem.workload.label].to_numpy()


def _outcome(error: float, start: float, exported: float) -> str:
    stages = f"export {exported - start:.1f} s, fit {time.perf_counter() - exported:.1f} s"
    return f"RMSE {error:.4f} on training rows; {stages}"


joinfit_on_all_rows = partial(with_joinfit, eval_fraction=0)
lightgbm_by_row = partial(with_lightgbm, force_row_wise=True)
lightgbm_by_column = partial(with_lightgbm, force_col_wise=True)

# A function of this module, and what it imports. No route's imports are timed.
_OUR_MODULES = ("joinfit.engine.database", "joinfit.engine.models.trees")
_ARROW = "benchmarks.tables.routes.arrow"
ROUTES = {
    "joinfit": ("joinfit_on_all_rows", _OUR_MODULES),
    "defaults": ("with_joinfit", _OUR_MODULES),
    "lightgbm_rows": ("lightgbm_by_row", (_ARROW, "lightgbm")),
    "lightgbm_columns": ("lightgbm_by_column", (_ARROW, "lightgbm")),
    "sklearn": ("with_scikit_learn", (_ARROW, "sklearn.ensemble")),
}


_ORDERS = {"ordered": "", "shuffled": "ORDER BY random()"}


def _measure(route: str, problem: TreeProblem, budget: float) -> Measurement:
    function, modules = ROUTES[route]
    for module in modules:
        resolve_name(module)
    return measure(f"{__name__}:{function}", problem, budget)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="retailer", choices=WORKLOADS)
    parser.add_argument("--dsn", help="a server to use in place of the embedded one")
    parser.add_argument("--model", default="boosted_trees", choices=OURS)
    parser.add_argument("--routes", nargs="+", default=list(ROUTES)[:4], choices=ROUTES)
    parser.add_argument("--flat", choices=_ORDERS, help="store the join as one table first")
    parser.add_argument("--budget", type=float, default=20, help="seconds to repeat a route for")
    arguments = parser.parse_args()
    if "sklearn" in arguments.routes and arguments.model == "boosted_trees":
        parser.error("the sklearn route is for decision_tree and random_forest")
    workload = WORKLOADS[arguments.workload]
    with benchmark_server(arguments.dsn) as server:
        in_new_process(ensure_loaded, server, workload.dataset)
        dsn = dataset_dsn(server, workload.dataset)
        if arguments.flat:
            flat = f"bench_flat.{arguments.workload}_{arguments.flat}"
            rows = f"{workload.query} {_ORDERS[arguments.flat]}"
            with psycopg.connect(dsn, autocommit=True) as connection:
                connection.execute("CREATE SCHEMA IF NOT EXISTS bench_flat")
                connection.execute(f"CREATE TABLE IF NOT EXISTS {flat} AS {rows}")
                connection.execute(f"VACUUM ANALYZE {flat}")
            workload = replace(workload, query=f"SELECT * FROM {flat}", tables=(flat,))
        problem = replace(TreeProblem.describe(dsn, workload), model_type=arguments.model)
        scan(problem)
        for route in arguments.routes:
            found = in_new_process(_measure, route, problem, arguments.budget)
            print(
                f"{route:17}{found.seconds:8.2f} s{found.megabytes:7.0f} MB  {found.answer}",
                flush=True,
            )


if __name__ == "__main__":
    main()
