"""The peers of table models: export with ADBC, and use the usual tool."""

import pickle
from typing import Any

import pyarrow as pa

from benchmarks.datasets.shapes import SCHEMAS
from benchmarks.harness import Clock
from benchmarks.peers.arrow import connect, read_arrow
from benchmarks.suites.operations import quality
from benchmarks.suites.operations.pipeline import Pipeline
from benchmarks.suites.operations.task import Task

_STAND_IN_ROWS = 10_000


def train(task: Task, clock: Clock) -> float | None:
    with connect(task.dsn) as connection:
        with clock:
            pipeline = Pipeline(task, _export(task, connection, task.label))
            task.file("pickle").write_bytes(pickle.dumps(pipeline))
        fresh = _export(task, connection, table="fresh", order="ORDER BY id")
    return quality.of_predictions(task, pipeline.predict(fresh))


def stand_in(task: Task, clock: Clock) -> None:
    """Fit a model with every level to a few rows, for a peer whose training was stopped."""
    with connect(task.dsn) as connection:
        pipeline = Pipeline(task, _export(task, connection, task.label), _STAND_IN_ROWS)
    task.file("pickle").write_bytes(pickle.dumps(pipeline))


def predict(task: Task, clock: Clock) -> None:
    pipeline = pickle.loads(task.file("pickle").read_bytes())
    with connect(task.dsn) as connection, clock:
        pipeline.predict(_export(task, connection))


def evaluate(task: Task, clock: Clock) -> None:
    """joinfit's classifiers also give the log loss and curves, which this leaves out."""
    from sklearn import metrics

    pipeline = pickle.loads(task.file("pickle").read_bytes())
    numbers = (metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error)
    classes = (metrics.accuracy_score, metrics.f1_score, metrics.roc_auc_score)
    with connect(task.dsn) as connection, clock:
        table = _export(task, connection, task.label)
        truth, predicted = table[task.label].to_numpy(), pipeline.predict(table)
        for metric in classes if task.label == "class" else numbers:
            metric(truth, predicted)


def write_back(task: Task, clock: Clock, table: str = "fact") -> None:
    pipeline = pickle.loads(task.file("pickle").read_bytes())
    with connect(task.dsn) as connection, connection.cursor() as cursor:
        cursor.execute("DROP TABLE IF EXISTS scores")
        connection.commit()
        with clock:
            rows = _export(task, connection, "id::text" if task.schema == "keys" else "id", table)
            outputs = pipeline.predict(rows).reshape(len(rows), -1).T
            scores = {f"score_{i}": output for i, output in enumerate(outputs)}
            cursor.adbc_ingest("scores", pa.table({"id": rows["id"]} | scores))
            connection.commit()


def write_back_fresh(task: Task, clock: Clock) -> None:
    write_back(task, clock, "fresh")


def _export(
    task: Task, connection: Any, also: str | None = None, table: str = "fact", order: str = ""
) -> pa.Table:
    schema = SCHEMAS[task.schema]
    columns = (*schema.numbers, *(f"{name}::text" for name in schema.categories))
    return read_arrow(connection, f"{task.select(also, *columns, table=table)} {order}")
