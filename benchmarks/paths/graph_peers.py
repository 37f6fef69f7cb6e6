"""The peers of graph models: gensim to train, and then pickled vectors in NumPy."""

import os
import pickle
import time
from pathlib import Path
from typing import Any

import numpy as np
import psycopg

from benchmarks.paths import programs, quality
from benchmarks.paths.case import EDGES, LABELS, TAGS, Case
from benchmarks.paths.measure import Clock

PYTHON = "JOINFIT_PEERS_PYTHON"  # the variable that names the interpreter which has gensim


def train(case: Case, clock: Clock, imports: bool = False) -> float:
    """gensim runs as a program. Its start is taken off the time, unless `imports` count."""
    if PYTHON not in os.environ:
        raise RuntimeError("gensim needs --peers-python")
    script, output = Path(__file__).with_name("deepwalk.py"), case.file("npz")
    tags = [TAGS] * (case.model == "category_embedding")
    with clock:
        start = time.perf_counter()
        working = float(programs.run(os.environ[PYTHON], script, case.dsn, EDGES, output, *tags))
        starting = time.perf_counter() - start - working
        with np.load(output) as found:
            saved = _save(case, found["ids"].tolist(), found["vectors"])
    if not imports:
        clock.seconds -= starting
    if case.model == "node_classifier":
        return quality.of_labels(case, zip(*_classified(saved)[:2], strict=True))
    return quality.of_vectors(case, saved["ids"], saved["vectors"])


def train_as_script(case: Case, clock: Clock) -> float:
    return train(case, clock, imports=True)


def stand_in(case: Case, clock: Clock) -> None:
    """For a peer whose training was stopped: joinfit's vectors, which have the same shape."""
    import joinfit

    with joinfit.connect(case.dsn) as db:
        ids, vectors = db.model(case.name).embeddings()
    _save(case, list(map(str, ids)), np.array(vectors))
    clock.seconds = float("inf")  # nothing was timed, so there is nothing to repeat


def predict(case: Case, clock: Clock) -> None:
    saved = _saved(case)
    with clock:
        _classified(saved)


def nearest(case: Case, clock: Clock) -> None:
    """As gensim's `most_similar` does it."""
    saved = _saved(case)
    with clock:
        _nearest(saved)


def load_and_nearest(case: Case, clock: Clock) -> None:
    with clock:
        _nearest(_saved(case))


def write_labels(case: Case, clock: Clock) -> None:
    with psycopg.connect(case.dsn) as connection, clock:
        rows = zip(*_classified(_saved(case)), strict=True)
        _write(connection, {"vertex": "text", "label": "int4", "probability": "float8"}, rows)


def write_vectors(case: Case, clock: Clock) -> None:
    import pyarrow as pa

    from benchmarks.tables.routes.arrow import connect

    with connect(case.dsn) as connection, connection.cursor() as cursor, clock:
        saved = _saved(case)
        vectors = saved["vectors"]
        ends = np.arange(len(vectors) + 1) * vectors.shape[1]
        table = {"vertex": saved["ids"], "vector": pa.ListArray.from_arrays(ends, vectors.ravel())}
        cursor.adbc_ingest("scores", pa.table(table), "replace")
        connection.commit()


def _save(case: Case, ids: list[str], vectors: Any) -> dict[str, Any]:
    saved = {"ids": ids, "vectors": vectors}
    if case.model == "node_classifier":
        from sklearn.linear_model import LogisticRegression

        with psycopg.connect(case.dsn, autocommit=True) as connection:
            labels = {str(vertex): label for vertex, label in connection.execute(LABELS)}
        known = np.array([vertex in labels for vertex in ids])
        classes = [labels[vertex] for vertex in ids if vertex in labels]
        saved |= {"head": LogisticRegression().fit(vectors[known], classes), "known": known}
    case.file("pickle").write_bytes(pickle.dumps(saved))
    return saved


def _saved(case: Case) -> Any:
    return pickle.loads(case.file("pickle").read_bytes())


def _classified(saved: dict[str, Any]) -> tuple[list[str], list[int], list[float]]:
    unknown = np.flatnonzero(~saved["known"])
    chances = saved["head"].predict_proba(saved["vectors"][unknown])
    labels = saved["head"].classes_[chances.argmax(axis=1)]
    return [saved["ids"][i] for i in unknown], labels.tolist(), chances.max(axis=1).tolist()


def _nearest(saved: dict[str, Any]) -> list[str]:
    vectors = saved["vectors"]
    cosines = vectors @ vectors[0] / np.linalg.norm(vectors, axis=1)
    return [saved["ids"][i] for i in np.argpartition(-cosines, 11)[:11]]


def _write(connection: psycopg.Connection[Any], types: dict[str, str], rows: Any) -> None:
    columns = ", ".join(f"{name} {kind}" for name, kind in types.items())
    connection.execute(f"DROP TABLE IF EXISTS scores; CREATE TABLE scores ({columns})".encode())
    with connection.cursor().copy("COPY scores FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)
    connection.commit()
