"""Time the factorisation machine of rank 8, beside exporting the join to xLearn.

Each route prints its RMSE. The peer's is worked out after its clock has stopped.
"""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.models.glm import FLAT, export, solved
from benchmarks.models.harness import ModelProblem, loaded, parser, time_route, train, warmed
from benchmarks.tables.workloads import L2_REG, WORKLOADS

RANK = 8
_BLOCK_ROWS = 8192


def defaults(problem: ModelProblem, **options: Any) -> str:
    model = train(problem, rank=RANK, **options)
    source = model.record.parameters["trained_on"]
    return f"RMSE {model.metrics['rmse']:.4f} on {model.metrics['on']}; {source}; {solved(model)}"


def ridge(problem: ModelProblem, **options: Any) -> str:
    metrics = train(problem, model_type="linear_reg", **options).metrics
    return f"RMSE {metrics['rmse']:.4f} on {metrics['on']}"


def xlearn(problem: ModelProblem) -> Any:
    """Ten epochs of AdaGrad on all cores. It reads only files."""
    import xlearn as xl

    os.environ.setdefault("USER", "xlearn")  # it crashes without one

    start, folder = time.perf_counter(), tempfile.TemporaryDirectory()
    x, y = export(problem, dense_columns=0)
    rows, stored, scores = (f"{folder.name}/{name}" for name in ("rows", "model", "scores"))
    _write_libsvm(rows, x, (y - y.mean()) / y.std())
    del x
    seconds, model = time.perf_counter() - start, xl.create_fm()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # it reports from C++
    model.setTrain(rows)
    model.setQuiet()
    model.fit({"task": "reg", "k": RANK, "lr": 0.2, "log": f"{folder.name}/log"}, stored)

    def predict() -> Any:
        with folder:
            model.setTest(rows)
            model.predict(stored, scores)
            return np.loadtxt(scores) * y.std() + y.mean()

    return partial(_outcome, predict, y, seconds)


def _write_libsvm(path: str, x: Any, y: Any) -> None:
    """With Arrow, which is several times faster at it than scikit-learn."""
    import pyarrow as pa
    from pyarrow import compute, csv

    def text(values: Any) -> Any:
        return pa.array(values, pa.float32() if values.dtype == float else None).cast(pa.string())

    places, values = x.indices.reshape(len(y), -1), x.data.reshape(len(y), -1)
    options = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")

    def lines(start: int) -> Any:
        rows, out = slice(start, start + _BLOCK_ROWS), pa.BufferOutputStream()
        pairs = zip(map(text, places[rows].T), map(text, values[rows].T), strict=True)
        columns = [text(y[rows]), *(compute.binary_join_element_wise(*p, ":") for p in pairs)]
        csv.write_csv(pa.table(columns, list(map(str, range(len(columns))))), out, options)
        return out.getvalue()

    with open(path, "wb") as file, ThreadPoolExecutor(os.cpu_count()) as pool:
        file.writelines(pool.map(lines, range(0, len(y), _BLOCK_ROWS)))


def _outcome(predict: Any, y: Any, export_seconds: float) -> str:
    rmse = np.sqrt(np.mean((predict() - y) ** 2))
    return f"RMSE {rmse:.4f} on training rows; export {export_seconds:.1f}"


joinfit = partial(defaults, l2_reg=L2_REG, eval_fraction=0)
in_database = partial(joinfit, execution="database")
on_relations = partial(joinfit, train_on="relations")
ridge_in_database = partial(ridge, l2_reg=L2_REG, eval_fraction=0, execution="database")

_OURS = ("joinfit", "defaults", "in_database", "on_relations", "ridge", "ridge_in_database")
_MODULES = ("database", "models.factorization", "models.linear")
ROUTES = dict.fromkeys(_OURS, tuple(f"joinfit.engine.{name}" for name in _MODULES))
ROUTES["xlearn"] = (FLAT, "scipy.sparse", "xlearn")


def main() -> None:
    own = parser(__doc__, ROUTES, ["joinfit", "defaults", "ridge_in_database"])
    own.add_argument("--ratings", action="store_true", help="of movielens: only user and film")
    own.add_argument("--where", help="a condition that leaves fewer rows, for a peer's sake")
    arguments = own.parse_args()
    workload = WORKLOADS["movielens" if arguments.ratings else arguments.workload]
    if arguments.ratings:
        query = "SELECT rating, userid, movieid FROM ratings"
        workload = replace(workload, query=query, categorical=("userid", "movieid"))
    if arguments.where:
        workload = replace(workload, query=f"{workload.query} WHERE {arguments.where}")
    with loaded(arguments.dsn, workload) as dsn:
        problem = warmed(dsn, workload, model_type="factorization_machine")
        for route in arguments.routes:
            time_route("factorization", route, problem, arguments.budget, ROUTES[route])


if __name__ == "__main__":
    main()
