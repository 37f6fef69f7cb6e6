"""The peers of table models: export with ADBC, and use the usual tool."""

import pickle
from typing import Any

import pyarrow as pa

from benchmarks.paths import quality
from benchmarks.paths.case import Case
from benchmarks.paths.estimators import Pipeline
from benchmarks.paths.measure import Clock
from benchmarks.paths.schemas import SCHEMAS
from benchmarks.tables.routes.arrow import connect, read_arrow

_STAND_IN_ROWS = 10_000


def train(case: Case, clock: Clock) -> float:
    with connect(case.dsn) as connection:
        with clock:
            pipeline = Pipeline(case, _export(case, connection, case.label))
            case.file("pickle").write_bytes(pickle.dumps(pipeline))
        fresh = _export(case, connection, table="fresh", order="ORDER BY id")
    return quality.of_predictions(case, pipeline.predict(fresh))


def stand_in(case: Case, clock: Clock) -> None:
    """For a peer whose training was stopped: a model with every level, fitted to few rows."""
    with connect(case.dsn) as connection:
        pipeline = Pipeline(case, _export(case, connection, case.label), _STAND_IN_ROWS)
    case.file("pickle").write_bytes(pickle.dumps(pipeline))
    clock.seconds = float("inf")  # nothing was timed, so there is nothing to repeat


def predict(case: Case, clock: Clock) -> None:
    pipeline = pickle.loads(case.file("pickle").read_bytes())
    with connect(case.dsn) as connection, clock:
        pipeline.predict(_export(case, connection))


def evaluate(case: Case, clock: Clock) -> None:
    """joinfit's classifiers also give the log loss and curves, which this leaves out."""
    from sklearn import metrics

    pipeline = pickle.loads(case.file("pickle").read_bytes())
    numbers = (metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error)
    classes = (metrics.accuracy_score, metrics.f1_score, metrics.roc_auc_score)
    with connect(case.dsn) as connection, clock:
        table = _export(case, connection, case.label)
        truth, predicted = table[case.label].to_numpy(), pipeline.predict(table)
        for metric in classes if case.label == "class" else numbers:
            metric(truth, predicted)


def write_back(case: Case, clock: Clock, table: str = "fact") -> None:
    pipeline = pickle.loads(case.file("pickle").read_bytes())
    with connect(case.dsn) as connection, connection.cursor() as cursor:
        cursor.execute("DROP TABLE IF EXISTS scores")
        connection.commit()
        with clock:
            rows = _export(case, connection, "id::text" if case.schema == "keys" else "id", table)
            outputs = pipeline.predict(rows).reshape(len(rows), -1).T
            scores = {f"score_{i}": output for i, output in enumerate(outputs)}
            cursor.adbc_ingest("scores", pa.table({"id": rows["id"]} | scores))
            connection.commit()


def write_back_fresh(case: Case, clock: Clock) -> None:
    write_back(case, clock, "fresh")


def _export(
    case: Case, connection: Any, also: str | None = None, table: str = "fact", order: str = ""
) -> pa.Table:
    schema = SCHEMAS[case.schema]
    columns = (*schema.numbers, *(f"{name}::text" for name in schema.categories))
    return read_arrow(connection, f"{case.select(also, *columns, table=table)} {order}")
