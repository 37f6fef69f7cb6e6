"""The peers of graph models: gensim to train, and then pickled vectors in NumPy."""

import pickle
import time
from typing import Any

import numpy as np
import psycopg

from benchmarks.harness import Clock, programs
from benchmarks.suites.operations import quality
from benchmarks.suites.operations.task import EDGES, LABELS, TAGS, Task


def train(task: Task, clock: Clock, imports: bool = False) -> float:
    """gensim runs as a program. Its start is taken off the time, unless `imports` count."""
    output = task.file("npz")
    queries = [EDGES, TAGS] if task.model == "category_embedding" else [EDGES]
    command = task.peers_python, "-m", "benchmarks.peers.embeddings", "deepwalk", task.dsn, output
    with clock:
        start = time.perf_counter()
        working = float(programs.run(*command, *queries))
        starting = time.perf_counter() - start - working
        with np.load(output) as found:
            saved = _save(task, found["ids"].tolist(), found["vectors"])
    if not imports:
        clock.seconds -= starting
    if task.model == "node_classifier":
        return quality.of_labels(task, zip(*_classified(saved)[:2], strict=True))
    return quality.of_vectors(task, saved["ids"], saved["vectors"])


def train_as_script(task: Task, clock: Clock) -> float:
    return train(task, clock, imports=True)


def stand_in(task: Task, clock: Clock) -> None:
    """Save joinfit's vectors, which have the same shape, for a peer whose training was stopped."""
    import joinfit

    with joinfit.connect(task.dsn) as db:
        ids, vectors = db.model(task.name).embeddings()
    _save(task, list(map(str, ids)), np.array(vectors))


def predict(task: Task, clock: Clock) -> None:
    saved = _saved(task)
    with clock:
        _classified(saved)


def nearest(task: Task, clock: Clock) -> None:
    """Search as gensim's `most_similar` does."""
    saved = _saved(task)
    with clock:
        _nearest(saved)


def load_and_nearest(task: Task, clock: Clock) -> None:
    with clock:
        _nearest(_saved(task))


def write_labels(task: Task, clock: Clock) -> None:
    with psycopg.connect(task.dsn) as connection, clock:
        rows = zip(*_classified(_saved(task)), strict=True)
        _write(connection, {"vertex": "text", "label": "int4", "probability": "float8"}, rows)


def write_vectors(task: Task, clock: Clock) -> None:
    import pyarrow as pa

    from benchmarks.peers.arrow import connect

    with connect(task.dsn) as connection, connection.cursor() as cursor, clock:
        saved = _saved(task)
        vectors = saved["vectors"]
        ends = np.arange(len(vectors) + 1) * vectors.shape[1]
        table = {"vertex": saved["ids"], "vector": pa.ListArray.from_arrays(ends, vectors.ravel())}
        cursor.adbc_ingest("scores", pa.table(table), "replace")
        connection.commit()


def _save(task: Task, ids: list[str], vectors: Any) -> dict[str, Any]:
    saved = {"ids": ids, "vectors": vectors}
    if task.model == "node_classifier":
        from sklearn.linear_model import LogisticRegression

        with psycopg.connect(task.dsn, autocommit=True) as connection:
            labels = {str(vertex): label for vertex, label in connection.execute(LABELS)}
        known = np.array([vertex in labels for vertex in ids])
        classes = [labels[vertex] for vertex in ids if vertex in labels]
        saved |= {"head": LogisticRegression().fit(vectors[known], classes), "known": known}
    task.file("pickle").write_bytes(pickle.dumps(saved))
    return saved


def _saved(task: Task) -> Any:
    return pickle.loads(task.file("pickle").read_bytes())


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
