"""joinfit's side of each path."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

import joinfit
from benchmarks.harness import Clock, programs
from benchmarks.suites.operations import quality
from benchmarks.suites.operations.task import MOST_SECONDS, Task


def train(task: Task, clock: Clock) -> float | None:
    with joinfit.connect(task.dsn) as db:
        with clock:
            model = db.train(task.name, task.query, replace=True, **task.options)
        return _quality(task, model)


def train_by_default(task: Task, clock: Clock) -> float | None:
    with joinfit.connect(task.dsn) as db:
        with clock:
            model = db.train(f"{task.name}_defaults", task.query, replace=True, **task.defaults)
        found = _quality(task, model)
        db.drop(model.name)
        return found


def explain(task: Task, clock: Clock) -> None:
    with joinfit.connect(task.dsn) as db, clock:
        db.explain(task.query, **task.options)


def predict(task: Task, clock: Clock) -> None:
    with _stored(task) as model, clock:
        if task.is_graph:
            model.predict_vertices()
        else:
            model.predict(task.select(*task.features))


def evaluate(task: Task, clock: Clock) -> None:
    with _stored(task) as model, clock:
        model.evaluate(task.query)


def load(task: Task, clock: Clock) -> None:
    with joinfit.connect(task.dsn) as db, clock:
        _ready(task, db)


def export(task: Task, clock: Clock) -> None:
    with joinfit.connect(task.dsn) as db, clock:
        db.export_model(task.name, task.file("joinfit"))


def report(task: Task, clock: Clock) -> None:
    with joinfit.connect(task.dsn) as db, clock:
        db.model(task.name).report()


def embeddings(task: Task, clock: Clock) -> None:
    with joinfit.connect(task.dsn) as db, clock:
        db.model(task.name).embeddings()


def nearest(task: Task, clock: Clock) -> None:
    with _stored(task) as model:
        ids, _ = model.embeddings()
        with clock:
            model.nearest(ids[0])


def command_train(task: Task, clock: Clock) -> float | None:
    _command(task, clock, "run", "-")
    with _stored(task) as model:
        return _quality(task, model)


def command_explain(task: Task, clock: Clock) -> None:
    _command(task, clock, "explain", "-")


def command_export(task: Task, clock: Clock) -> None:
    _command(task, clock, "export", task.name, "-o", task.file("joinfit"))


def command_report(task: Task, clock: Clock) -> None:
    _command(task, clock, "report", task.name, "-o", task.file("html"))


def sql_train(task: Task, clock: Clock) -> float | None:
    # The job ends by itself once nobody waits for it.
    statement = task.statement.replace("OPTIONS (", f"OPTIONS (timeout = {MOST_SECONDS}, ")
    with joinfit.connect(task.dsn) as db, psycopg.connect(task.dsn, autocommit=True) as connection:
        with clock:
            [(job,)] = connection.execute("SELECT joinfit.submit(%s)", (statement,))
            db.wait(job)
        return _quality(task, db.model(task.name))


def sql_predict(task: Task, clock: Clock) -> None:
    """A call for each row is meant for few rows, so it scores the fresh ones at every size."""
    if task.is_graph:
        scores = f"SELECT * FROM joinfit.predict_vertices('{task.name}')"
    else:
        function = "predict_class" if task.label == "class" else "predict"
        rows = task.select("id", *task.features, table="fresh")
        scores = f"SELECT id, joinfit.{function}('{task.name}', q.*) FROM ({rows}) q"
    _sql(task, clock, f"DROP TABLE IF EXISTS scores; CREATE TABLE scores AS {scores}")


def sql_predict_into(task: Task, clock: Clock) -> None:
    with _stored(task) as model, psycopg.connect(task.dsn, autocommit=True) as connection:
        connection.execute("DROP TABLE IF EXISTS scores")
        with clock:
            model.predict_into("scores", task.select("id", *task.features), id_columns=["id"])


def sql_embeddings(task: Task, clock: Clock) -> None:
    vectors = f"SELECT * FROM joinfit.embeddings('{task.name}')"
    _sql(task, clock, f"DROP TABLE IF EXISTS scores; CREATE TABLE scores AS {vectors}")


def sql_nearest(task: Task, clock: Clock) -> None:
    with _stored(task) as model:
        vertex = model.embeddings()[0][0]
    _sql(task, clock, f"SELECT * FROM joinfit.nearest('{task.name}', '{vertex}'::text)")


def _ready(task: Task, db: Any) -> Any:
    """Load the stored model. A table model is decoded on first use, which is part of loading it."""
    model = db.model(task.name)
    if not task.is_graph:
        assert model.predictor
    return model


@contextmanager
def _stored(task: Task) -> Iterator[Any]:
    with joinfit.connect(task.dsn) as db:
        yield _ready(task, db)


def _command(task: Task, clock: Clock, *arguments: object) -> None:
    with clock:
        programs.run(programs.JOINFIT, *arguments, "--dsn", task.dsn, given=task.statement.encode())


def _sql(task: Task, clock: Clock, statement: str) -> None:
    with psycopg.connect(task.dsn, autocommit=True) as connection, clock:
        connection.execute(statement.encode())


def _quality(task: Task, model: Any) -> float | None:
    if task.model == "node_classifier":
        return quality.of_labels(task, (row[:2] for row in model.predict_vertices()))
    if task.is_graph:
        return quality.of_vectors(task, *model.embeddings())
    rows = task.select(*task.features, table="fresh")
    return quality.of_predictions(task, model.predict(f"{rows} ORDER BY id"))
