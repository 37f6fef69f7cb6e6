from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from examples.custom_graph_model import WithFeatures, penalised_loss
from joinfit.errors import DataError, OptionError, TrainingError
from joinfit.graph.samplers import Sampler
from joinfit.graph.trainer import Trainer
from tests.graph.helpers import embed, purity


class Ego(Sampler):
    def draw(self, rng):
        centre = rng.integers(self.graph.size)
        return [(centre, other) for other in self.graph.neighbours(centre)]


class Features(nn.Module):
    def __init__(self, graph, features):
        super().__init__()
        self.features = features

    def forward(self, vertices):
        return self.features[vertices]


class NeighbourSums(nn.Module):
    """Takes each batch's rows of the adjacency matrix, in the given layout."""

    def __init__(self, graph, layout):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(graph.size, 8) / 32)
        self.adjacency, self.layout = torch.zeros(graph.size, graph.size), layout
        for vertex in range(graph.size):
            self.adjacency[vertex, graph.neighbours(vertex)] = 1

    def prepare(self, vertices):
        rows = self.adjacency[vertices]
        return (rows if self.layout == torch.strided else rows.to_sparse(layout=self.layout),)

    def forward(self, rows):
        return rows @ self.weight


def plain_embedding(graph):
    return nn.Embedding(graph.size, 8, sparse=True, _weight=torch.randn(graph.size, 8) / 8)


def distance_loss(vectors, batch):
    distances = (vectors[batch.pairs[:, 0]] - vectors[batch.pairs[:, 1]]).square().sum(1)
    return torch.where(batch.weights > 0, distances, (2 - distances).relu()).sum()


def test_the_example_trains_and_is_stored(planted):
    features = "SELECT vertex, label % 2, label / 2 * 1000.5, 1 FROM planted_labels"
    options = {"module": WithFeatures, "loss": penalised_loss, "features": features, "steps": 100}
    model = embed(planted, name="own", sampler="p_sampling", eval_fraction=0.1, **options)
    assert model.metrics["auc"] > 0.7
    assert purity(planted.model("own")) > 0.95
    assert planted.model("own").record.options["module"] == "WithFeatures"
    again = embed(planted, sampler="p_sampling", **options)
    assert np.array_equal(again.embeddings()[1], model.embeddings()[1])


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("in_parcels", [False, True])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_tensor_from_prepare(planted, monkeypatch, layout, in_parcels):
    def vectors(layout):
        module = partial(NeighbourSums, layout=layout)
        return embed(planted, module=module, steps=3, optimizer="sgd").embeddings()[1]

    wanted = vectors(torch.strided)
    monkeypatch.setattr(Trainer, "_is_remote", in_parcels)
    np.testing.assert_allclose(vectors(layout), wanted, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_plain_torch_with_a_sampler_in_python(planted):
    options = {"sampler": Ego, "batch_size": 20, "steps": 150, "dense_learning_rate": 0.5}
    assert purity(embed(planted, module=plain_embedding, loss=distance_loss, **options)) > 0.9


def test_features_follow_their_vertices_and_gaps_take_the_mean(planted):
    features = "SELECT * FROM (VALUES (3, 30, 1), (1, 10, NULL), (99, 5000, 5000)) f"
    query = "SELECT * FROM (VALUES (1, 2), (2, 3)) e"
    model = embed(planted, query, module=Features, features=features, steps=0)
    assert model.embeddings()[1].tolist() == [[10, 1], [20, 1], [30, 1]]
    assert "3 missing feature values were filled with their column's mean" in model.record.notices


@pytest.mark.parametrize(
    ("features", "error", "words"),
    [
        ("SELECT 1, 2 UNION ALL SELECT 1, 3", DataError, "more than one row for 1"),
        ("SELECT 1, 'Infinity'::float8 AS x", DataError, "feature x"),
        ("SELECT 1, 'NaN'::float8 AS x", DataError, "feature x"),
        ("SELECT 1, '{1,NaN}'::float8[] AS x", DataError, "feature x holds NaN"),
        ("VALUES (1, ARRAY[1]), (2, ARRAY[1, 2])", DataError, "arrays of 1 and of 2"),
        ("SELECT 1, NULL::int[] AS x", DataError, "feature x is NULL or empty"),
        ("SELECT 1, ARRAY['a']", OptionError, "number arrays"),
        ("SELECT 1, 'word'", OptionError, "columns of numbers"),
    ],
)
def test_bad_features(planted, features, error, words):
    with pytest.raises(error, match=words):
        embed(planted, module=Features, features=features, steps=0)


def test_a_module_that_gives_nan_is_not_stored(planted):
    module = nn.Embedding.from_pretrained(torch.full((600, 4), torch.nan), freeze=False)
    with pytest.raises(TrainingError, match="diverged"):
        embed(planted, module=module, steps=3)


def test_an_array_gives_a_feature_for_each_element(planted):
    features = """VALUES (3, '{0.5,4}'::real[], 7, '{{1},{2}}'::numeric[]), (9, '{9,9}', 9, NULL),
                         (1, '{1.5,NULL}', 8, '{3,4}'), (2, NULL, 9, '{}')"""
    model = embed(planted, "VALUES (1, 2), (2, 3)", module=Features, features=features, steps=0)
    expected = [[1.5, 4, 8, 3, 4], [1, 4, 9, 2, 3], [0.5, 4, 7, 1, 2]]
    assert model.embeddings()[1].tolist() == expected


def test_a_module_must_take_what_it_is_given(planted):
    with pytest.raises(OptionError, match="option features is not given"):
        embed(planted, module=Features)
    with pytest.raises(OptionError, match=r"must take \(graph, features\)"):
        embed(planted, module=plain_embedding, features="SELECT 1, 2")


def test_a_sampler_that_draws_no_edge_stores_no_model(planted):
    class Idle(Sampler):
        def draw(self, rng):
            return []

    with pytest.raises(TrainingError, match="drew no edge in 5 steps"):
        embed(planted, name="idle", sampler=Idle, steps=5)
    assert "idle" not in [model.name for model in planted.models()]


class Flat(nn.Embedding):
    def forward(self, vertices):
        return super().forward(vertices).flatten()


class Broken(Sampler):
    def draw(self, rng):
        return self.missing


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": lambda vectors: 0}, "loss raised TypeError: .* 1 positional argument"),
        ({"loss": lambda vectors, batch: batch.nope}, r"AttributeError at .*own_model.py, line \d"),
        ({"loss": lambda vectors, batch: 1.5}, "tensor of one number, a sum, not a float"),
        ({"loss": lambda vectors, batch: vectors.sum(1)}, "not a tensor of shape"),
        ({"loss": lambda vectors, batch: vectors.detach().sum()}, "has no gradient"),
        ({"loss": nn.MSELoss}, "an instance of a module"),
        ({"module": lambda graph: nn.Embedding(5, 4)}, "module raised IndexError"),
        ({"module": lambda graph: nn.Embedding(graph.nope, 4)}, "module raised AttributeError"),
        ({"module": Flat(600, 4)}, "a row for each of"),
        ({"module": Flat(600, 4), "steps": 0}, "a row for each of 600 vertices"),
        ({"sampler": Broken}, "Broken.draw raised AttributeError"),
    ],
)
def test_faults_in_your_own_code_are_named(planted, options, words):
    with pytest.raises(OptionError, match=words):
        embed(planted, **{"steps": 3} | options)
