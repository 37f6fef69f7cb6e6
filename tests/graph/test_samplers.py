import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from torch.nn.functional import softplus
from torch.utils.data import DataLoader

from joinfit.errors import DataError
from joinfit.graph.adjacency import Graph
from joinfit.graph.ops import pair_loss
from joinfit.graph.samplers import SAMPLERS, InducedWalk, PSampling, Sampler, SkipgramWalk
from joinfit.graph.two_step import TwoStepGraph
from tests.graph.exact import Exact

KITE = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4)]
GRAPHS = {
    "plain": {"edges": KITE},
    "weighted": {"edges": KITE, "weights": [1, 3, 0.5, 2, 4]},
    "directed": {"edges": [*KITE, (1, 0)], "weights": [1, 3, 1, 2, 4, 2], "directed": True},
    "bipartite": {"edges": [(0, 2), (0, 3), (1, 3), (1, 4)], "split": 2},
}
# Self-joins: each key's rows, with the vertices of the first side and of the second.
BASKETS = [[0, 1, 1, 2], [0, 2], [2, 3], [3, 4, 4], [4]]
UNLIKE = [([0, 1, 1], [1, 2]), ([2, 4], [0, 3, 3]), ([3], [4, 2]), ([0], [])]
JOINS = {
    "baskets": {"keys": [(basket, basket) for basket in BASKETS]},
    "unlike sides": {"keys": UNLIKE},
    "ordered sides": {"keys": UNLIKE, "ordered": True},
    "held out": {"keys": [(basket, basket) for basket in BASKETS], "held": (0, 1)},
}
SETTINGS = [
    ("skipgram_walk", {"walk_length": 4, "window": 2}),
    ("node2vec", {"walk_length": 4, "window": 1, "p": 0.5, "q": 3}),
    ("node2vec", {"walk_length": 3, "window": 1, "p": 1e4, "q": 3e4}),  # rejection gives up
    ("induced_walk", {"walk_length": 4}),
    ("p_sampling", {"sample_edges": 2}),
    ("uniform_edge", {"sample_edges": 2}),
]
every_graph = pytest.mark.parametrize("shape", GRAPHS | JOINS)
every_sampler = pytest.mark.parametrize(("name", "settings"), SETTINGS)


def graph_of(edges, weights=None, **more):
    return Graph.from_edges(*np.array(edges).T, weights, **more)


def join_of(keys, ordered=False, held=None):
    """The listed multigraph, and the two-step graph that should act like it."""
    pairs = [(u, v) for first, second in keys for u in first for v in second]
    listed = Counter((min(u, v), max(u, v)) for u, v in pairs if u < v or (u > v and not ordered))
    exact = Exact(list(listed), list(listed.values()))
    rows = [
        (v, key, side) for key, sides in enumerate(keys) for side in (0, 1) for v in sides[side]
    ]
    vertices, numbers, sides = np.array(rows, np.int32).T
    if all(first is second for first, second in keys):
        vertices, numbers, sides = vertices[sides == 0], numbers[sides == 0], None
    graph = TwoStepGraph.from_rows(vertices, numbers, 5, sides, ordered)
    if held:
        graph, _ = graph.hold_out(lambda u, others, _: (u == held[0]) & (others == held[1]), 0.1)
        exact.matrix[held] = exact.matrix[held[::-1]] = 0
    return exact, graph


def exact_and_graph(shape):
    if shape in JOINS:
        return join_of(**JOINS[shape])
    return Exact(**GRAPHS[shape]), graph_of(**GRAPHS[shape])


def random_graph(size=200, edges=1500):
    pairs = np.random.default_rng(0).integers(size, size=(edges, 2))
    return graph_of(pairs[pairs[:, 0] != pairs[:, 1]])


def pairs_of(batch, sign=1):
    pairs = batch.vertices.numpy()[batch.pairs.numpy()]
    return pairs[batch.weights.numpy() * sign > 0].tolist()


@every_graph
@every_sampler
def test_subgraphs_have_the_exact_distribution(shape, name, settings):
    reference, graph = exact_and_graph(shape)
    exact, sampler = reference.subgraphs(name, **settings), SAMPLERS[name](graph, **settings)
    draws = 6000
    seen = Counter(tuple(sorted(map(tuple, pairs_of(sampler.batch(i))))) for i in range(draws))
    expected = {tuple(pair[:2] for pair in pairs): p * draws for pairs, p in exact.items()}
    assert seen.keys() <= expected.keys()
    common = [outcome for outcome, count in expected.items() if count >= 5]
    cells = np.array([(seen[outcome], expected[outcome]) for outcome in common])
    cells[0] += draws - cells.sum(axis=0)  # the rare outcomes join the first
    assert chisquare(*cells.T).pvalue > 1e-4


@every_graph
@every_sampler
@pytest.mark.parametrize("negatives", ["unigram", "induced"])
def test_mean_gradient_is_the_gradient_of_the_exact_risk(shape, name, settings, negatives):
    exact, graph = exact_and_graph(shape)
    edges, non_edges = exact.expected_pairs(exact.subgraphs(name, **settings), negatives, 2)
    table = torch.randn(5, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    dots = table @ table.T
    risk = (torch.tensor(edges) * softplus(-dots) + torch.tensor(non_edges) * softplus(dots)).sum()

    draws = 150_000 if negatives == "induced" else 60_000  # the former's number varies more
    sampler = SAMPLERS[name](
        graph, batch_size=draws, negatives=negatives, negative_samples=2, **settings
    )
    batch = sampler.batch(0)
    mean = pair_loss(table[batch.vertices], batch) / draws
    [found], [wanted] = torch.autograd.grad(mean, table), torch.autograd.grad(risk, table)
    assert mean.item() == pytest.approx(risk.item(), rel=0.015)
    assert (found - wanted).norm() < 0.02 * wanted.norm()


@every_graph
@every_sampler
def test_unigram_can_follow_the_chance_of_inclusion(shape, name, settings):
    exact, graph = exact_and_graph(shape)
    chances = exact.inclusion(exact.subgraphs(name, **settings))
    sampler = SAMPLERS[name](graph, unigram="inclusion", **settings)
    assert sampler.inclusion() == pytest.approx(chances, abs=0.04)
    partners = sampler.graph.partners_of(0)
    assert sampler.noise[partners] == pytest.approx(exact.unigram(chances)[0, partners], abs=0.02)


@pytest.mark.parametrize("shape", JOINS)
@pytest.mark.parametrize("negatives", ["unigram", "induced"])
def test_a_joins_negatives_have_the_exact_distribution(shape, negatives):
    exact, graph = exact_and_graph(shape)
    # With p = 1 every subgraph has every vertex, so the negatives are independent draws.
    settings, draws = {"sample_edges": graph.edge_count}, 5000
    _, chances = exact.expected_pairs(exact.subgraphs("p_sampling", **settings), negatives, 1)
    sampler = PSampling(
        graph, batch_size=draws, negatives=negatives, negative_samples=1, **settings
    )
    seen = np.zeros((5, 5))
    np.add.at(seen, tuple(np.transpose(pairs_of(sampler.batch(0), -1))), 1)
    assert not seen[chances == 0].any()
    assert seen.sum() == pytest.approx(draws * chances.sum(), rel=0.03)
    wanted = chances[chances > 0] * seen.sum() / chances.sum()
    assert chisquare(seen[chances > 0], wanted).pvalue > 1e-4


def test_a_hubs_induced_edges_are_found_by_search():
    edges = [(0, leaf) for leaf in range(1, 500)] + [(leaf, leaf + 1) for leaf in range(1, 499)]
    sampler = InducedWalk(graph_of(edges), walk_length=6)
    for i in range(200):
        found = [tuple(pair) for pair in pairs_of(sampler.batch(i))]
        inside = set(itertools.chain(*found))
        assert sorted(found) == sorted(edge for edge in edges if inside.issuperset(edge))


def test_a_dead_end_ends_the_walk_with_no_padding():
    sampler = SkipgramWalk(graph_of([(2, 1), (1, 0)], directed=True), walk_length=80)
    seen = {tuple(map(tuple, pairs_of(sampler.batch(i)))) for i in range(50)}
    assert seen == {((1, 0),), ((2, 1), (2, 0), (1, 0))}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("negatives", ["unigram", "induced"])
@pytest.mark.parametrize("size", [2, 7])
def test_negative_sampling_ends_on_a_complete_graph(name, negatives, size):
    graph = graph_of(list(itertools.combinations(range(size), 2)))
    batch = SAMPLERS[name](graph, negatives=negatives, batch_size=3).batch(0)
    assert pairs_of(batch)
    assert not pairs_of(batch, -1)


def test_an_empty_p_sample_has_no_loss():
    sampler = PSampling(random_graph(), sample_edges=1)
    batch = next(batch for batch in sampler if not len(batch.pairs))
    assert pair_loss(torch.zeros(0, 4), batch) == 0


def test_a_batch_is_its_subgraphs_end_to_end():
    graph = random_graph()
    singles = [PSampling(graph, sample_edges=30).batch(i) for i in range(4, 8)]
    batch = PSampling(graph, sample_edges=30, batch_size=4).batch(1)
    for sign in (1, -1):
        assert pairs_of(batch, sign) == [pair for each in singles for pair in pairs_of(each, sign)]
    held = Counter(v for each in singles for v in set(itertools.chain(*pairs_of(each))))
    assert batch.draws.tolist() == [held[v] for v in batch.vertices.tolist()]
    assert len(set(batch.vertices.tolist())) == len(batch.vertices)


class Ego(Sampler):
    def draw(self, rng):
        centre = rng.integers(self.graph.size)
        return [(centre, other) for other in self.graph.neighbours(centre)]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("kind", [SkipgramWalk, Ego])
def test_dataloader_workers_give_the_same_stream(kind):
    sampler = kind(random_graph(), seed=3, batch_size=2)
    alone = [pairs_of(batch, -1) for batch in itertools.islice(sampler, 7)]
    loader = DataLoader(sampler, batch_size=None, num_workers=2)
    assert [pairs_of(batch, -1) for batch in itertools.islice(loader, 7)] == alone
    assert pairs_of(pickle.loads(pickle.dumps(sampler)).batch(5), -1) == alone[5]
    assert pairs_of(kind(sampler.graph, seed=4, batch_size=2).batch(5), -1) != alone[5]


@pytest.mark.parametrize("drawn", [[(0, 200)], [(-1, 2)], [(0.5, 1)], [1, 2, 3]])
def test_a_python_sampler_cannot_name_a_missing_vertex(drawn):
    class Stray(Sampler):
        def draw(self, rng):
            return drawn

    with pytest.raises(DataError, match="pairs of vertex numbers from 0 to 199"):
        Stray(random_graph()).batch(0)
