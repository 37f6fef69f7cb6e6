"""Tree models on the exported join. Each takes joinfit's options, and uses equal settings."""

import time
from typing import Any

import lightgbm
import numpy as np
import pyarrow as pa
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from benchmarks.harness import Figures
from benchmarks.peers.arrow import encoded, read_join
from benchmarks.peers.problem import Problem

_LIGHTGBM: dict[str, dict[str, Any]] = {
    "boosted_trees": {"lambda_l2": 1},
    "decision_tree": {"learning_rate": 1},
    "random_forest": {
        "boosting": "rf",
        "bagging_fraction": 0.632,
        "bagging_freq": 1,
        "feature_fraction_bynode": 1 / 3,
    },
}


def with_lightgbm(problem: Problem, options: dict[str, Any], **layout: bool) -> Figures:
    table, label, export_seconds = _export(problem)
    settings = {
        "objective": "l2",
        "metric": "rmse",
        "verbose": -1,
        "max_depth": options["max_depth"],
        "num_leaves": 2 ** options["max_depth"],
        "min_data_in_leaf": options["min_leaf_rows"],
        **_LIGHTGBM[options["model_type"]],
        **layout,
    }
    data = lightgbm.Dataset(table, label, categorical_feature=problem.categoricals, params=settings)
    del table
    data.construct()
    pa.default_memory_pool().release_unused()
    booster = lightgbm.train(settings, data, options.get("trees", 1), keep_training_booster=True)
    [(_, _, error, *_)] = booster.eval_train()
    return {"RMSE": error, "Export seconds": export_seconds}


def with_sklearn(problem: Problem, options: dict[str, Any]) -> Figures:
    """scikit-learn's trees have no categoricals, so they split on the levels' codes."""
    table, label, export_seconds = _export(problem)
    x = np.array([column.to_numpy() for column in table.columns], np.float32).T
    if options["model_type"] == "decision_tree":
        model = DecisionTreeRegressor()
    else:
        model = RandomForestRegressor(options["trees"], max_features=1 / 3, n_jobs=-1)
    model.set_params(max_depth=options["max_depth"], min_samples_leaf=options["min_leaf_rows"])
    errors = model.fit(x, label).predict(x) - label
    return {"RMSE": np.sqrt(np.mean(errors**2)), "Export seconds": export_seconds}


def _export(problem: Problem) -> tuple[pa.Table, Any, float]:
    """Return the features with their categories as codes, the label, and the seconds it took."""
    start = time.perf_counter()
    table, label = read_join(problem), problem.workload.label
    for name in problem.categoricals:
        table = table.set_column(table.column_names.index(name), name, [encoded(table[name])[0]])
    return table.drop_columns(label), table[label].to_numpy(), round(time.perf_counter() - start, 1)
