"""The paths: each operation through each interface that offers it, and what it is timed beside."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.harness import Clock
from benchmarks.suites.operations import graph_peers, ours, plain_peers, table_peers
from benchmarks.suites.operations.task import SETUPS, Task

# A side times what it does on the clock, and returns the quality of a model that it has trained.
Side = Callable[[Task, Clock], float | None]

# On large inputs, only these are trained away from their home schema, unless all are asked for.
_EVERYWHERE = ("linear_reg", "logistic_reg", "boosted_trees")


@dataclass(frozen=True)
class Operation:
    """One operation through one interface, with the two sides that are timed."""

    name: str
    interface: str
    ours: Side
    peer: Side
    peer_name: str


def _script(work: Side) -> Side:
    return partial(plain_peers.as_script, f"{work.__module__}:{work.__name__}")


def _training(peer: Side, script: Side, tool: str) -> list[Operation]:
    return [
        Operation("train", "python", ours.train, peer, f"export, {tool}"),
        Operation(
            "train_defaults", "python", ours.train_by_default, peer, f"export, {tool} (one fit)"
        ),
        Operation("train", "sql", ours.sql_train, peer, f"export, {tool}"),
        Operation("train", "cli", ours.command_train, script, f"script: export, {tool}"),
    ]


_ANY = [
    Operation("explain", "python", ours.explain, plain_peers.explain, "floor: EXPLAIN"),
    Operation(
        "explain", "cli", ours.command_explain, _script(plain_peers.explain), "floor: script"
    ),
    Operation("load", "python", ours.load, plain_peers.load, "pickle"),
    Operation("export", "python", ours.export, plain_peers.export, "pickle"),
    Operation("export", "cli", ours.command_export, _script(plain_peers.export), "script: pickle"),
    Operation("report", "python", ours.report, plain_peers.load, "floor: unpickle"),
    Operation("report", "cli", ours.command_report, _script(plain_peers.load), "floor: script"),
]
_TABLES = [
    *_training(table_peers.train, _script(table_peers.train), "fit"),
    *_ANY,
    Operation("predict", "python", ours.predict, table_peers.predict, "export, predict"),
    Operation(
        "predict_into", "sql", ours.sql_predict_into, table_peers.write_back, "export, COPY back"
    ),
]
_LABELLED = [
    Operation(
        "evaluate", "python", ours.evaluate, table_peers.evaluate, "export, predict, metrics"
    ),
    Operation(
        "predict", "sql", ours.sql_predict, table_peers.write_back_fresh, "export, COPY back"
    ),
]
_GRAPHS = [
    *_training(graph_peers.train, graph_peers.train_as_script, "gensim"),
    *_ANY,
    Operation("embeddings", "python", ours.embeddings, plain_peers.load, "pickle"),
    Operation("embeddings", "sql", ours.sql_embeddings, graph_peers.write_vectors, "pickle, COPY"),
    Operation("nearest", "python", ours.nearest, graph_peers.nearest, "NumPy"),
    Operation("nearest", "sql", ours.sql_nearest, graph_peers.load_and_nearest, "pickle, NumPy"),
]
_CLASSIFIER = [
    Operation("predict", "python", ours.predict, graph_peers.predict, "scikit-learn"),
    Operation("predict", "sql", ours.sql_predict, graph_peers.write_labels, "scikit-learn, COPY"),
]

_ALL = _TABLES + _LABELLED + _GRAPHS
OPERATIONS = tuple(dict.fromkeys(path.name for path in _ALL))
INTERFACES = tuple(dict.fromkeys(path.interface for path in _ALL))


def operations_of(task: Task, everything: bool) -> list[Operation]:
    """Away from its home schema, a model type only trains and predicts, from Python."""
    home = SETUPS[task.model].home
    if task.is_graph:
        return _GRAPHS + _CLASSIFIER if task.model == "node_classifier" else _GRAPHS
    paths = _TABLES + _LABELLED if task.label else _TABLES
    if everything or task.schema == home:
        return paths
    if task.size != "small" and task.model not in _EVERYWHERE:
        return []
    return [path for path in paths if path.ours in (ours.train, ours.predict)]
