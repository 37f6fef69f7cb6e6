"""The paths: each operation through each interface that offers it, and what it is timed beside."""

from dataclasses import dataclass
from functools import partial

from benchmarks.paths import graph_peers, ours, plain_peers, table_peers
from benchmarks.paths.case import KINDS, Case
from benchmarks.paths.measure import Work

# On large inputs, only these are trained away from their home schema, unless all are asked for.
_EVERYWHERE = ("linear_reg", "logistic_reg", "boosted_trees")


@dataclass(frozen=True)
class Path:
    operation: str
    interface: str
    ours: Work
    peer: Work
    beside: str


def _script(work: Work) -> Work:
    return partial(plain_peers.as_script, f"{work.__module__}:{work.__name__}")


def _training(peer: Work, script: Work, tool: str) -> list[Path]:
    return [
        Path("train", "python", ours.train, peer, f"export, {tool}"),
        Path("train_defaults", "python", ours.train_by_default, peer, f"export, {tool} (one fit)"),
        Path("train", "sql", ours.sql_train, peer, f"export, {tool}"),
        Path("train", "cli", ours.command_train, script, f"script: export, {tool}"),
    ]


_ANY = [
    Path("explain", "python", ours.explain, plain_peers.explain, "floor: EXPLAIN"),
    Path("explain", "cli", ours.command_explain, _script(plain_peers.explain), "floor: script"),
    Path("load", "python", ours.load, plain_peers.load, "pickle"),
    Path("export", "python", ours.export, plain_peers.export, "pickle"),
    Path("export", "cli", ours.command_export, _script(plain_peers.export), "script: pickle"),
    Path("report", "python", ours.report, plain_peers.load, "floor: unpickle"),
    Path("report", "cli", ours.command_report, _script(plain_peers.load), "floor: script"),
]
_TABLES = [
    *_training(table_peers.train, _script(table_peers.train), "fit"),
    *_ANY,
    Path("predict", "python", ours.predict, table_peers.predict, "export, predict"),
    Path("predict_into", "sql", ours.sql_predict_into, table_peers.write_back, "export, COPY back"),
]
_LABELLED = [
    Path("evaluate", "python", ours.evaluate, table_peers.evaluate, "export, predict, metrics"),
    Path("predict", "sql", ours.sql_predict, table_peers.write_back_fresh, "export, COPY back"),
]
_GRAPHS = [
    *_training(graph_peers.train, graph_peers.train_as_script, "gensim"),
    *_ANY,
    Path("embeddings", "python", ours.embeddings, plain_peers.load, "pickle"),
    Path("embeddings", "sql", ours.sql_embeddings, graph_peers.write_vectors, "pickle, COPY"),
    Path("nearest", "python", ours.nearest, graph_peers.nearest, "NumPy"),
    Path("nearest", "sql", ours.sql_nearest, graph_peers.load_and_nearest, "pickle, NumPy"),
]
_CLASSIFIER = [
    Path("predict", "python", ours.predict, graph_peers.predict, "scikit-learn"),
    Path("predict", "sql", ours.sql_predict, graph_peers.write_labels, "scikit-learn, COPY"),
]

_ALL = _TABLES + _LABELLED + _GRAPHS
OPERATIONS = tuple(dict.fromkeys(path.operation for path in _ALL))
INTERFACES = tuple(dict.fromkeys(path.interface for path in _ALL))


def paths_of(case: Case, everything: bool) -> list[Path]:
    """Away from its home schema, a model type only trains and predicts, from Python."""
    home = KINDS[case.model].home
    if case.is_graph != (home == "graph"):
        return []
    if case.is_graph:
        return _GRAPHS + _CLASSIFIER * (case.model == "node_classifier")
    paths = _TABLES + _LABELLED * bool(case.label)
    if everything or case.schema == home:
        return paths
    if case.size != "small" and case.model not in _EVERYWHERE:
        return []
    return [path for path in paths if path.ours in (ours.train, ours.predict)]
