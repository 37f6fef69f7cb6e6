"""DeepWalk with gensim. This runs in the environment of requirements/graph-peers.txt.

Usage: deepwalk.py DSN EDGES OUTPUT [TAGS]. With TAGS, a walk's words are its vertices' categories.
"""

import os
import sys
import time

import numpy as np
import psycopg
from gensim.models import Word2Vec
from scipy.sparse import csr_array

WALKS, LENGTH = 10, 40
SETTINGS = {
    "vector_size": 128,
    "window": 5,
    "negative": 2,
    "sg": 1,
    "epochs": 1,
    "min_count": 0,
    "sample": 0,
}


def pairs(connection, query):
    with connection.cursor().copy(f"COPY ({query}) TO STDOUT") as copy:
        return b"".join(copy).decode().split()


def numbered(words, numbers):
    return np.array([numbers.setdefault(word, len(numbers)) for word in words])


def step(graph, rows, rng):
    return graph.indices[graph.indptr[rows] + rng.integers(np.diff(graph.indptr)[rows])]


def main(dsn, edges, output, tags=None):
    rng, names = np.random.default_rng(0), {}
    with psycopg.connect(dsn) as connection:
        start = time.perf_counter()
        ends = numbered(pairs(connection, edges), names).reshape(-1, 2)
        tagged = pairs(connection, tags) if tags else None
    both = np.concatenate([ends, ends[:, ::-1]])
    graph = csr_array((np.ones(len(both)), both.T))
    steps = [np.concatenate([rng.permutation(len(names)) for _ in range(WALKS)])]
    for _ in range(LENGTH - 1):
        steps.append(step(graph, steps[-1], rng))
    walks = np.column_stack(steps)
    if tagged:
        vertices, names = numbered(tagged[::2], names), {}
        places = (vertices, numbered(tagged[1::2], names))
        walks = step(csr_array((np.ones(len(vertices)), places)), walks, rng)
    sentences = np.array(list(names), object)[walks].tolist()
    found = Word2Vec(sentences, workers=os.cpu_count(), **SETTINGS).wv
    np.savez(output, ids=found.index_to_key, vectors=found.vectors)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
