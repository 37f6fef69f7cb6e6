"""Each sampler's distribution by enumeration, from a dense matrix of weights."""

import itertools
import math
from collections import Counter

import numpy as np


class Exact:
    def __init__(self, edges, weights=None, directed=False, split=0):
        size = np.max(edges) + 1
        self.directed, self.split, self.vertices = directed, split, range(size)
        self.matrix = np.zeros((size, size))
        for (u, v), weight in zip(edges, weights or [1] * len(edges), strict=True):
            self.matrix[u, v] = weight
            if not directed:
                self.matrix[v, u] = weight
        self.matrix /= self.matrix[self.matrix > 0].mean()

    def subgraphs(self, sampler, **settings):
        """The probability of each subgraph, which is a sorted tuple of (u, v, weight)."""
        outcomes = Counter()
        for pairs, probability in getattr(self, sampler)(**settings):
            kept = [(u, v, w) for u, v, w in pairs if self.could_be_edge(u, v)]
            outcomes[tuple(sorted(kept))] += probability
        return outcomes

    def could_be_edge(self, u, v):
        return u != v and not (self.split and (u < self.split) == (v < self.split))

    def walks(self, length, p=1, q=1):
        def extend(walk, probability):
            masses = self.matrix[walk[-1]].copy()
            if len(walk) == length or not masses.any():
                yield walk, probability
                return
            if len(walk) > 1:
                bias = np.where(self.matrix[walk[-2]] > 0, 1, 1 / q)
                bias[walk[-2]] = 1 / p
                masses *= bias
            for v in np.flatnonzero(masses).tolist():
                yield from extend([*walk, v], probability * masses[v] / masses.sum())

        starts = np.flatnonzero(self.matrix.any(axis=1)).tolist()
        for start in starts:
            yield from extend([start], 1 / len(starts))

    def induced(self, kept):
        pairs = itertools.product(set(kept), repeat=2)
        edges = ((u, v) for u, v in pairs if self.matrix[u, v] and (self.directed or u < v))
        return [(u, v, self.matrix[u, v]) for u, v in edges]

    def node2vec(self, walk_length, window, p=1, q=1):
        for walk, probability in self.walks(walk_length, p, q):
            places = itertools.combinations(range(len(walk)), 2)
            yield [(walk[i], walk[j], 1) for i, j in places if j - i <= window], probability

    skipgram_walk = node2vec

    def induced_walk(self, walk_length):
        for walk, probability in self.walks(walk_length):
            yield self.induced(walk), probability

    def p_sampling(self, sample_edges):
        p = math.sqrt(sample_edges / len(self.induced(self.vertices)))
        for flags in itertools.product([False, True], repeat=len(self.vertices)):
            probability = math.prod(p if flag else 1 - p for flag in flags)
            yield self.induced(itertools.compress(self.vertices, flags)), probability

    def uniform_edge(self, sample_edges):
        chances = self.matrix / self.matrix.sum()
        for edges in itertools.product(np.argwhere(chances).tolist(), repeat=sample_edges):
            yield [(u, v, 1) for u, v in edges], math.prod(chances[u, v] for u, v in edges)

    def inclusion(self, subgraphs):
        chances = np.zeros(len(self.vertices))
        for pairs, probability in subgraphs.items():
            chances[members(pairs)] += probability
        return chances

    def unigram(self, counts):
        """The chance that u draws v as a partner."""
        across = [
            [self.could_be_edge(u, v) or not self.split for v in self.vertices]
            for u in self.vertices
        ]
        masses = np.array(across) * counts**0.75
        return masses / masses.sum(axis=1, keepdims=True)

    def expected_pairs(self, subgraphs, negatives, samples):
        """The mean weight of each pair as an edge, and as a non-edge."""
        edges, non_edges = np.zeros((2, *self.matrix.shape))
        unigram = self.unigram((self.matrix + self.matrix.T).sum(axis=1))
        allowed = [[self.could_be_edge(u, v) for v in self.vertices] for u in self.vertices]
        absent = allowed & (self.matrix == 0)
        for pairs, probability in subgraphs.items():
            for u, v, weight in pairs:
                edges[u, v] += probability * weight
            inside = members(pairs)
            among = np.ix_(inside, inside)
            if negatives == "unigram":
                non_edges[inside] += probability * samples * unigram[inside]
            elif absent[among].any():
                non_edges[among] += probability * samples * len(pairs) / absent[among].sum()
        return edges, non_edges * absent


def members(pairs):
    return sorted({vertex for u, v, _ in pairs for vertex in (u, v)})
