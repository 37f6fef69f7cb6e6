"""joinfit's side of each path."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

import joinfit
from benchmarks.paths import programs, quality
from benchmarks.paths.case import Case
from benchmarks.paths.measure import CAP, Clock
from joinfit.engine.progress import Progress


def train(case: Case, clock: Clock) -> float:
    with _connect(case) as db:
        with clock:
            model = db.train(case.name, case.query, replace=True, **case.options)
        return _quality(case, model)


def train_by_default(case: Case, clock: Clock) -> float:
    with _connect(case) as db:
        with clock:
            model = db.train(f"{case.name}_defaults", case.query, replace=True, **case.defaults)
        found = _quality(case, model)
        db.drop(model.name)
        return found


def explain(case: Case, clock: Clock) -> None:
    with _connect(case) as db, clock:
        db.explain(case.query, **case.options)


def predict(case: Case, clock: Clock) -> None:
    with _stored(case) as model, clock:
        if case.is_graph:
            model.predict_vertices()
        else:
            model.predict(case.select(*case.features))


def evaluate(case: Case, clock: Clock) -> None:
    with _stored(case) as model, clock:
        model.evaluate(case.query)


def load(case: Case, clock: Clock) -> None:
    with _connect(case) as db, clock:
        _ready(case, db)


def export(case: Case, clock: Clock) -> None:
    with _connect(case) as db, clock:
        db.export_model(case.name, case.file("joinfit"))


def report(case: Case, clock: Clock) -> None:
    with _connect(case) as db, clock:
        db.model(case.name).report()


def embeddings(case: Case, clock: Clock) -> None:
    with _connect(case) as db, clock:
        db.model(case.name).embeddings()


def nearest(case: Case, clock: Clock) -> None:
    with _stored(case) as model:
        ids, _ = model.embeddings()
        with clock:
            model.nearest(ids[0])


def command_train(case: Case, clock: Clock) -> float:
    _command(case, clock, "run", "-")
    with _stored(case) as model:
        return _quality(case, model)


def command_explain(case: Case, clock: Clock) -> None:
    _command(case, clock, "explain", "-")


def command_export(case: Case, clock: Clock) -> None:
    _command(case, clock, "export", case.name, "-o", case.file("joinfit"))


def command_report(case: Case, clock: Clock) -> None:
    _command(case, clock, "report", case.name, "-o", case.file("html"))


def sql_train(case: Case, clock: Clock) -> float:
    # The job ends by itself once nobody waits for it.
    statement = case.statement.replace("OPTIONS (", f"OPTIONS (timeout = {CAP}, ")
    with _connect(case) as db, psycopg.connect(case.dsn, autocommit=True) as connection:
        with clock:
            [(job,)] = connection.execute("SELECT joinfit.submit(%s)", (statement,))
            db.wait(job)
        return _quality(case, db.model(case.name))


def sql_predict(case: Case, clock: Clock) -> None:
    """A call for each row is meant for few rows, so it scores the fresh ones at every size."""
    if case.is_graph:
        scores = f"SELECT * FROM joinfit.predict_vertices('{case.name}')"
    else:
        function = "predict_class" if case.label == "class" else "predict"
        rows = case.select("id", *case.features, table="fresh")
        scores = f"SELECT id, joinfit.{function}('{case.name}', q.*) FROM ({rows}) q"
    _sql(case, clock, f"DROP TABLE IF EXISTS scores; CREATE TABLE scores AS {scores}")


def sql_predict_into(case: Case, clock: Clock) -> None:
    with _stored(case) as model, psycopg.connect(case.dsn, autocommit=True) as connection:
        connection.execute("DROP TABLE IF EXISTS scores")
        with clock:
            model.predict_into("scores", case.select("id", *case.features), id_columns=["id"])


def sql_embeddings(case: Case, clock: Clock) -> None:
    vectors = f"SELECT * FROM joinfit.embeddings('{case.name}')"
    _sql(case, clock, f"DROP TABLE IF EXISTS scores; CREATE TABLE scores AS {vectors}")


def sql_nearest(case: Case, clock: Clock) -> None:
    with _stored(case) as model:
        vertex = model.embeddings()[0][0]
    _sql(case, clock, f"SELECT * FROM joinfit.nearest('{case.name}', '{vertex}'::text)")


def _connect(case: Case) -> Any:
    return joinfit.connect(case.dsn, progress=Progress())


def _ready(case: Case, db: Any) -> Any:
    """The stored model. A table model is decoded on its first use, which is part of loading it."""
    model = db.model(case.name)
    assert case.is_graph or model.predictor
    return model


@contextmanager
def _stored(case: Case) -> Iterator[Any]:
    with _connect(case) as db:
        yield _ready(case, db)


def _command(case: Case, clock: Clock, *arguments: object) -> None:
    with clock:
        programs.run(programs.JOINFIT, *arguments, "--dsn", case.dsn, given=case.statement.encode())


def _sql(case: Case, clock: Clock, statement: str) -> None:
    with psycopg.connect(case.dsn, autocommit=True) as connection, clock:
        connection.execute(statement.encode())


def _quality(case: Case, model: Any) -> float:
    if case.model == "node_classifier":
        return quality.of_labels(case, (row[:2] for row in model.predict_vertices()))
    if case.is_graph:
        return quality.of_vectors(case, *model.embeddings())
    rows = case.select(*case.features, table="fresh")
    return quality.of_predictions(case, model.predict(f"{rows} ORDER BY id"))
