"""Timing a case's paths, each beside its peer."""

import gc
import importlib
import logging
import pkgutil
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import joinfit
from benchmarks.paths import graph_peers, ours, table_peers
from benchmarks.paths.case import Case
from benchmarks.paths.catalogue import Path
from benchmarks.paths.measure import CAP, Measurement, Work, measure
from benchmarks.paths.results import PATIENCE, Row

_LEAST_LIMIT = 2.0  # seconds: on a small input the peer finishes, and shows its quality
_GENSIM_START = 3.0  # seconds that its clock runs, but which are not counted
_PEERS = ("sklearn.linear_model", "sklearn.ensemble", "sklearn.naive_bayes", "lightgbm")
_DRAWING = (
    "matplotlib.figure",
    "matplotlib.style",
    "matplotlib.backends.backend_svg",
)  # a report imports these late
_NEEDS_TORCH = ("joinfit.graph", "joinfit.engine.models.graph", "joinfit.engine.sample")


def preload(graphs: bool) -> None:
    """Import both sides once, for the forked processes that time them."""
    warnings.simplefilter("ignore")
    logging.getLogger("joinfit").setLevel(logging.ERROR)
    for name in _PEERS + _DRAWING:
        importlib.import_module(name)
    _import_all("joinfit.engine", graphs)
    if graphs:
        importlib.import_module("joinfit.graph.fitting")
    gc.freeze()  # or one collection of all these modules would fall on either side, by chance


def _import_all(name: str, graphs: bool) -> None:
    module = importlib.import_module(name)
    for found in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        if graphs or not found.name.startswith(_NEEDS_TORCH):
            _import_all(found.name, graphs)


def compare(case: Case, paths: Sequence[Path], delay: int, worker: int | None) -> Iterator[Row]:
    """`delay` is in milliseconds. A model is trained once for all the operations that use it."""
    peers: dict[Work, Measurement] = {}
    unusable = None
    for path in paths:
        needs_model = path.operation not in ("train", "train_defaults", "explain")
        if needs_model and (unusable := unusable or _prepare(case)):
            own, peer = Measurement(error=f"no model: {unusable}"), Measurement()
        else:
            watched = worker if path.ours is ours.sql_train else None
            own = measure(path.ours, case, CAP, delay / 1000, watched)
            if path.ours is ours.train and (own.error or own.stopped):
                unusable = "it could not be trained"
            known = peers.get(path.peer)
            if not known or (known.stopped and (known.seconds or 0) < (own.seconds or 0)):
                peers[path.peer] = _measure_peer(path.peer, case, own, delay)
            peer = peers[path.peer]
        key = (case.model, case.schema, case.size, path.operation, path.interface, delay)
        floor = case.model == "factorization_machine" and "floor" not in path.beside
        yield Row(*key, f"floor: ridge; {path.beside}" if floor else path.beside, own, peer)
    with joinfit.connect(case.dsn) as db:
        if any(model.name == case.name for model in db.models()):
            db.prune(case.name)


def _measure_peer(work: Work, case: Case, own: Measurement, delay: int) -> Measurement:
    limit = max(min(PATIENCE * (own.seconds or CAP), CAP), _LEAST_LIMIT)
    peer = measure(work, case, limit + _GENSIM_START * (work is graph_peers.train), delay / 1000)
    return replace(peer, seconds=limit) if peer.stopped else peer


def _prepare(case: Case) -> str | None:
    """See that both sides have a model. The result says why joinfit has none."""
    with joinfit.connect(case.dsn) as db:
        stored = any(model.name == case.name for model in db.models())
    if not stored and ((trained := measure(ours.train, case)).error or trained.stopped):
        return trained.error or f"training took over {CAP:.0f} s"
    if not case.file("pickle").exists():
        measure((graph_peers if case.is_graph else table_peers).stand_in, case)
    return None
