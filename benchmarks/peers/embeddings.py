"""Node embeddings by gensim, PecanPy and fastnode2vec, with 128 dimensions on every core.

This is a program, since it runs in the environment of requirements/graph-peers.txt:

    python -m benchmarks.peers.embeddings PEER DSN OUTPUT EDGES_QUERY [TAGS_QUERY]

It saves the ids and vectors to OUTPUT, and prints the seconds that it took without its imports.
The first three peers take 10 walks of 80 from every vertex, a window of 10, and one epoch of
skip-gram with 5 negatives. `deepwalk` has cheaper settings, for the suite of every path.
"""

import io
import os
import sys
import time
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
import psycopg
from gensim.models import Word2Vec
from scipy.sparse import csr_array

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
WALKS, LENGTH, WINDOW, DIM = 10, 80, 10, 128

Embedding = tuple[list[str], Any]  # the ids, and a row of floats for each


def gensim(text: bytes) -> Embedding:
    """Train DeepWalk on a graph whose vertices are small integers."""
    edges = np.loadtxt(io.BytesIO(text), np.int64, ndmin=2)
    walks = _walks(edges, LENGTH, np.random.default_rng(0))
    # With integers for words, gensim scores far lower.
    return _skipgram(np.arange(edges.max() + 1).astype(str), walks, window=WINDOW)


def pecanpy(text: bytes) -> Embedding:
    """Use the mode that PecanPy's authors give for unweighted graphs with p = q = 1."""
    from pecanpy.pecanpy import FirstOrderUnweighted

    with NamedTemporaryFile() as file:
        file.write(text)
        file.flush()
        graph = FirstOrderUnweighted(p=1, q=1, workers=CORES)
        graph.read_edg(file.name, weighted=False, directed=False)
    return graph.nodes, graph.embed(DIM, WALKS, LENGTH, WINDOW, epochs=1)


def fastnode2vec(text: bytes) -> Embedding:
    from fastnode2vec import Graph, Node2Vec

    edges = [line.split() for line in text.decode().splitlines()]
    graph = Graph(edges, directed=False, weighted=False, verbose=False)
    model = Node2Vec(graph, dim=DIM, walk_length=LENGTH, window=WINDOW, workers=CORES)
    model.train(epochs=WALKS, verbose=False)
    return model.wv.index_to_key, model.wv.vectors


def deepwalk(text: bytes, tags: bytes | None = None) -> Embedding:
    """Train DeepWalk on ids of any type. With `tags`, a walk's words are its vertices' tags."""
    rng, words = np.random.default_rng(0), {}
    walks = _walks(_numbered(text.decode().split(), words).reshape(-1, 2), 40, rng)
    if tags:
        pairs = tags.decode().split()
        vertices, words = _numbered(pairs[::2], words), {}
        memberships = csr_array((np.ones(len(vertices)), (vertices, _numbered(pairs[1::2], words))))
        walks = _step(memberships, walks, rng)
    return _skipgram(list(words), walks, window=5, negative=2, sample=0)


def _numbered(words: list[str], numbers: dict[str, int]) -> Any:
    return np.array([numbers.setdefault(word, len(numbers)) for word in words])


def _walks(edges: Any, length: int, rng: np.random.Generator) -> Any:
    """Take all the walks at once in NumPy, and return them with the shape (walks, length)."""
    both_ways = np.concatenate([edges, edges[:, ::-1]])
    graph = csr_array((np.ones(len(both_ways)), both_ways.T))
    starts = np.flatnonzero(np.diff(graph.indptr))
    steps = [np.concatenate([rng.permutation(starts) for _ in range(WALKS)])]
    for _ in range(length - 1):
        steps.append(_step(graph, steps[-1], rng))
    return np.column_stack(steps)


def _step(graph: csr_array, rows: Any, rng: np.random.Generator) -> Any:
    return graph.indices[graph.indptr[rows] + rng.integers(np.diff(graph.indptr)[rows])]


def _skipgram(words: Any, walks: Any, **settings: int) -> Embedding:
    sentences = np.array(words, object)[walks].tolist()
    model = Word2Vec(
        sentences, vector_size=DIM, min_count=0, sg=1, workers=CORES, epochs=1, **settings
    )
    return model.wv.index_to_key, model.wv.vectors


def main(name: str, dsn: str, output: str, *queries: str) -> None:
    peer = {peer.__name__: peer for peer in (gensim, pecanpy, fastnode2vec, deepwalk)}[name]
    if peer is not deepwalk:
        peer(b"0\t1\n1\t2\n")  # imports, and whatever Numba can compile once, are not timed
    start, texts = time.perf_counter(), []
    with psycopg.connect(dsn) as connection:
        for query in queries:
            with connection.cursor().copy(f"COPY ({query}) TO STDOUT") as copy:
                texts.append(b"".join(copy))
    ids, vectors = peer(*texts)
    print(time.perf_counter() - start)
    np.savez(output, ids=ids, vectors=vectors)


if __name__ == "__main__":
    main(*sys.argv[1:])
