"""Time one peer, from connecting to vectors. This runs in the peers' own environment.

Each takes 10 walks of 80 from every vertex, a window of 10, 128 dimensions and one epoch of
skip-gram with 5 negatives, on every core. Usage: run_peer.py PEER DSN TABLE OUTPUT
"""

import io
import os
import sys
import time
from tempfile import NamedTemporaryFile

import numpy as np
import psycopg
from fastnode2vec import Graph, Node2Vec
from gensim.models import Word2Vec
from pecanpy.pecanpy import FirstOrderUnweighted
from scipy.sparse import csr_array

CORES = len(os.sched_getaffinity(0))
WALKS, LENGTH, WINDOW, DIM = 10, 80, 10, 128


def gensim(text):
    """DeepWalk, with its walks taken by NumPy all at once."""
    edges = np.loadtxt(io.BytesIO(text), np.int64, ndmin=2)
    both = np.concatenate([edges, edges[:, ::-1]])
    graph = csr_array((np.ones(len(both)), both.T))
    degrees, rng = np.diff(graph.indptr), np.random.default_rng(0)
    steps = [np.concatenate([rng.permutation(np.flatnonzero(degrees)) for _ in range(WALKS)])]
    for _ in range(LENGTH - 1):
        steps.append(graph.indices[graph.indptr[steps[-1]] + rng.integers(degrees[steps[-1]])])
    # With integers for words, gensim scores far lower.
    words = np.arange(len(degrees)).astype(str).astype(object)
    walks = words[np.column_stack(steps)].tolist()
    model = Word2Vec(
        walks, vector_size=DIM, window=WINDOW, min_count=0, sg=1, workers=CORES, epochs=1
    )
    return model.wv.index_to_key, model.wv.vectors


def pecanpy(text):
    """In the mode that its authors give for unweighted graphs with p = q = 1."""
    with NamedTemporaryFile() as file:
        file.write(text)
        file.flush()
        graph = FirstOrderUnweighted(p=1, q=1, workers=CORES)
        graph.read_edg(file.name, weighted=False, directed=False)
    return graph.nodes, graph.embed(DIM, WALKS, LENGTH, WINDOW, epochs=1)


def fastnode2vec(text):
    edges = [line.split() for line in text.decode().splitlines()]
    graph = Graph(edges, directed=False, weighted=False, verbose=False)
    model = Node2Vec(graph, dim=DIM, walk_length=LENGTH, window=WINDOW, workers=CORES)
    model.train(epochs=WALKS, verbose=False)
    return model.wv.index_to_key, model.wv.vectors


def main(name, dsn, table, output):
    peer = {"gensim": gensim, "pecanpy": pecanpy, "fastnode2vec": fastnode2vec}[name]
    peer(b"0\t1\n1\t2\n")  # whatever Numba can compile once is not timed
    start = time.perf_counter()
    query = f"COPY (SELECT src, dst FROM {table} WHERE src <> dst) TO STDOUT"
    with psycopg.connect(dsn) as connection, connection.cursor().copy(query) as copy:
        text = b"".join(copy)
    ids, vectors = peer(text)
    seconds = time.perf_counter() - start
    np.savez(output, ids=np.array(ids).astype(np.int64), vectors=vectors, seconds=seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
