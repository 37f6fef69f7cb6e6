"""Node embeddings, beside gensim, PecanPy and fastnode2vec."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from tempfile import NamedTemporaryFile

import numpy as np

from benchmarks.datasets import ensure_loaded
from benchmarks.harness import Case, Clock, Figures, Route, Suite, programs
from benchmarks.suites.graph_scores import edges_of, embed_and_score, macro_f1

_PAPER = {"preset": "paper", "sampler": "p_sampling", "batch_size": 16}
_OURS = {"default": {}, "paper": _PAPER, "paper_decay": _PAPER | {"schedule": "linear"}}


def _peer(python: str, name: str, dsn: str, graph: str, clock: Clock) -> Figures:
    edges = f"{edges_of(graph)} WHERE src <> dst"
    with NamedTemporaryFile(suffix=".npz") as output:
        with clock:
            command = python, "-m", "benchmarks.peers.embeddings", name, dsn, output.name, edges
            printed = programs.run(*command)
        clock.seconds = float(printed.split()[-1])
        with np.load(output.name) as found:
            return {"Macro-F1": macro_f1(dsn, graph, found["ids"].astype(int), found["vectors"])}


def cases(graph: str, options: Namespace) -> Iterator[Case]:
    dsn, routes = ensure_loaded(options.dsn, graph), {}
    for name, settings in _OURS.items():
        routes[name] = Route(partial(embed_and_score, dsn, graph, **settings), runs=3)
    for name in ("gensim", "pecanpy", "fastnode2vec"):
        work = partial(_peer, options.peers_python, name, dsn, graph)
        routes[name] = Route(work, is_peer=True, runs=1)
    yield Case(graph, routes, runs_programs=True)


SUITE = Suite(
    cases, ["blogcatalog3", "ppi", "cora"], ["blogcatalog3", "ppi"], programs.PEERS_PYTHON
)
