"""A factorisation machine on the exported join, with xLearn, which reads only files."""

import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import xlearn
from pyarrow import compute, csv

from benchmarks.harness import Figures
from benchmarks.peers.flat import matrix
from benchmarks.peers.problem import Problem

_BLOCK_ROWS = 8192


def fit(problem: Problem, rank: int) -> Callable[[], Figures]:
    """Run ten epochs of AdaGrad on all cores. The RMSE is worked out after the clock stops."""
    os.environ.setdefault("USER", "xlearn")  # it crashes without one
    start, folder = time.perf_counter(), tempfile.TemporaryDirectory()
    _, x, y, _ = matrix(problem, "C", dense_columns=0)
    rows, stored, scores = (f"{folder.name}/{name}" for name in ("rows", "model", "scores"))
    _write_libsvm(rows, x, (y - y.mean()) / y.std())
    del x
    export_seconds, model = round(time.perf_counter() - start, 1), xlearn.create_fm()
    model.setTrain(rows)
    model.setQuiet()
    model.fit({"task": "reg", "k": rank, "lr": 0.2, "log": f"{folder.name}/log"}, stored)

    def figures() -> Figures:
        with folder:
            model.setTest(rows)
            model.predict(stored, scores)
            errors = np.loadtxt(scores) * y.std() + y.mean() - y
        return {"RMSE": np.sqrt(np.mean(errors**2)), "Export seconds": export_seconds}

    return figures


def _write_libsvm(path: str, x: Any, y: Any) -> None:
    """Write the file with Arrow, which is several times faster at it than scikit-learn."""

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
