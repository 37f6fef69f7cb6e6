"""Tree models beside exporting the join to LightGBM or scikit-learn, at equal settings."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import psycopg

from benchmarks.models.harness import (
    ModelProblem,
    loaded,
    parser,
    stages,
    time_route,
    train,
    warmed,
)
from benchmarks.tables.problem import Problem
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


def defaults(problem: ModelProblem, **options: Any) -> str:
    model = train(problem, **OURS[problem.model_type], **options)
    return f"RMSE {model.metrics['rmse']:.4f} on {model.metrics['on']}; {stages(model)}"


def with_lightgbm(problem: ModelProblem, **choices: Any) -> str:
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


def sklearn(problem: ModelProblem) -> str:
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
    times = f"export {exported - start:.1f} s, fit {time.perf_counter() - exported:.1f} s"
    return f"RMSE {error:.4f} on training rows; {times}"


joinfit = partial(defaults, eval_fraction=0)
lightgbm_rows = partial(with_lightgbm, force_row_wise=True)
lightgbm_columns = partial(with_lightgbm, force_col_wise=True)

_OUR_MODULES = ("joinfit.engine.database", "joinfit.engine.models.trees")
_ARROW = "benchmarks.tables.routes.arrow"
ROUTES = {  # and what each imports
    "joinfit": _OUR_MODULES,
    "defaults": _OUR_MODULES,
    "lightgbm_rows": (_ARROW, "lightgbm"),
    "lightgbm_columns": (_ARROW, "lightgbm"),
    "sklearn": (_ARROW, "sklearn.ensemble"),
}
_ORDERS = {"ordered": "", "shuffled": "ORDER BY random()"}


def main() -> None:
    own = parser(__doc__, ROUTES, list(ROUTES)[:4])
    own.add_argument("--model", default="boosted_trees", choices=OURS)
    own.add_argument("--flat", choices=_ORDERS, help="store the join as one table first")
    own.set_defaults(budget=20)
    arguments = own.parse_args()
    if "sklearn" in arguments.routes and arguments.model == "boosted_trees":
        own.error("the sklearn route is for decision_tree and random_forest")
    workload = WORKLOADS[arguments.workload]
    with loaded(arguments.dsn, workload) as dsn:
        if arguments.flat:
            flat = f"bench_flat.{arguments.workload}_{arguments.flat}"
            rows = f"{workload.query} {_ORDERS[arguments.flat]}"
            with psycopg.connect(dsn, autocommit=True) as connection:
                connection.execute("CREATE SCHEMA IF NOT EXISTS bench_flat")
                connection.execute(f"CREATE TABLE IF NOT EXISTS {flat} AS {rows}")
                connection.execute(f"VACUUM ANALYZE {flat}")
            workload = replace(workload, query=f"SELECT * FROM {flat}", tables=(flat,))
        problem = warmed(dsn, workload, model_type=arguments.model)
        for route in arguments.routes:
            time_route("trees", route, problem, arguments.budget, ROUTES[route])


if __name__ == "__main__":
    main()
