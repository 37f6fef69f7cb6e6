import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity

from joinfit.errors import DataError, OptionError
from joinfit.graph.adjacency import Graph
from joinfit.graph.links import auc, hold_out_edges
from joinfit.graph.samplers import SAMPLERS
from joinfit.graph.spectral import leading_eigenpairs
from tests.graph.helpers import PLANTED, edges_of, embed, purity, quick

# User u likes two in three of the films f with f % 5 = u % 5. The ids of the two sides overlap.
LIKES = """SELECT u AS viewer, f AS film FROM generate_series(0, 149) u, generate_series(0, 99) f
           WHERE u % 5 = f % 5 AND hashtext(u || ' ' || f) % 3 <> 0"""


def test_the_defaults_find_planted_groups(planted):
    model = embed(planted)
    assert purity(model) > 0.95
    assert model.metrics == {}


# A walk stays within a group, so its induced non-edges push that group apart.
@pytest.mark.parametrize(
    ("sampler", "negatives"),
    [
        *((name, "unigram") for name in SAMPLERS),
        ("p_sampling", "induced"),
        ("uniform_edge", "induced"),
    ],
)
def test_every_sampler_learns_from_a_random_start(planted, sampler, negatives):
    model = embed(planted, sampler=sampler, negatives=negatives, start="random", dim=8, steps=300)
    assert purity(model) > 0.8


def test_the_papers_preset(planted):
    used = quick(planted, preset="paper", sampler="p_sampling").record.parameters["settings"]
    wanted = {"optimizer": "sgd", "learning_rate": 0.025, "batch_size": 1, "edge_weight": 2}
    assert used.items() >= wanted.items()


def test_weights_decide_the_neighbours(planted):
    query = """SELECT u, v, CASE WHEN u % 4 = v % 4 THEN 50 ELSE 1 END AS w
               FROM generate_series(0, 79) u, generate_series(0, 79) v
               WHERE u < v AND hashtext(u || ' ' || v) % 2 = 0"""
    assert purity(embed(planted, query, weight="w", dim=8)) > 0.95
    assert purity(embed(planted, query, dim=8)) < 0.5


def test_nearest_is_by_cosine(planted):
    model = quick(planted)
    ids, vectors = model.embeddings()
    cosines = cosine_similarity(vectors)[17]
    order = np.argsort(-cosines)[1:6]
    matches = model.nearest(17, 5)
    assert [match.vertex for match in matches] == ids[order].tolist()
    assert [match.score for match in matches] == pytest.approx(cosines[order], abs=1e-5)
    assert model.nearest("17", 5) == matches
    with pytest.raises(DataError, match="no vector for id 600"):
        model.nearest(600)
    with pytest.raises(OptionError, match="at least 1"):
        model.nearest(17, 0)


def test_held_out_edges_are_not_trained_on(planted):
    assert embed(planted, eval_fraction=0.2, dim=8).metrics["auc"] > 0.7
    noise = "SELECT g % 500, abs(hashtext(g::text)) % 500 FROM generate_series(1, 3000) g"
    both_ways = f"SELECT * FROM ({noise}) n (a, b), LATERAL (VALUES (a, b), (b, a)) e (u, v)"
    query = f"SELECT u, v FROM ({both_ways}) e"
    metrics = embed(planted, query, eval_fraction=0.2, directed=True).metrics
    assert metrics["auc"] == pytest.approx(0.5, abs=0.07)
    assert metrics["on"].endswith("held-out edges")


def test_refit_gives_the_model_of_every_edge(planted):
    whole = quick(planted).embeddings()[1]
    assert np.array_equal(quick(planted, eval_fraction=0.2).embeddings()[1], whole)
    assert not np.array_equal(quick(planted, eval_fraction=0.2, refit=False).embeddings()[1], whole)


def test_a_hold_out_parts_the_edges():
    pairs = np.argwhere(np.triu(np.random.default_rng(0).random((200, 200)) < 0.2, 1))
    graph = Graph.from_edges(*pairs.T)
    rest, held = hold_out_edges(graph, 0.25, seed=1)
    assert len(held) + rest.edge_count == graph.edge_count
    assert len(held) / graph.edge_count == pytest.approx(0.25, abs=0.03)
    assert graph.has_edges(held).all()
    assert not (rest.has_edges(held) | rest.has_edges(held[:, ::-1])).any()


def test_auc_counts_ties_as_scikit_learn_does():
    scores = np.random.default_rng(0).integers(6, size=90).astype(np.float32)
    assert auc(scores[:40], scores[40:]) == pytest.approx(roc_auc_score(np.arange(90) < 40, scores))


def test_the_spectral_start_finds_the_leading_eigenvectors():
    u, v = np.random.default_rng(0).integers(400, size=(2, 4000))
    graph = Graph.from_edges(u, 400 + v - v % 4 + u % 4)  # bipartite: as many are negative
    exact_values, exact = leading_eigenpairs(graph, 800, seed=0)
    values, vectors = leading_eigenpairs(graph, 36, seed=0)
    assert values[:4] == pytest.approx(exact_values[:4], abs=1e-3)
    assert np.linalg.svd(exact[:, :4].T @ vectors[:, :4]).S.min() > 0.99


def test_a_bipartite_model(planted):
    model = embed(planted, LIKES, bipartite=True, eval_fraction=0.1, dim=16)
    assert model.metrics["recall_at_k"] > 0.9 > 0.4 > model.metrics["popular_recall_at_k"]
    assert model.sides == ["viewer"] * 150 + ["film"] * 100
    assert model.embeddings("film")[0].tolist() == list(range(100))
    assert {(m.side, m.vertex % 5) for m in model.nearest(7, side="film")} == {("film", 2)}
    with pytest.raises(OptionError, match="on both sides"):
        model.nearest(7)

    seen = set(
        model.record.arrays["edge_targets"][slice(*model.record.arrays["edge_offsets"][7:9])] - 150
    )
    recommended = model.recommend(7, 1000)
    assert {match.side for match in recommended} == {"film"}
    assert {match.vertex for match in recommended} == set(range(100)) - seen
    assert {match.vertex for match in recommended[: 20 - len(seen)]} == set(range(2, 100, 5)) - seen


@pytest.mark.parametrize("sampler", [None, *SAMPLERS])
@pytest.mark.parametrize("size", [2, 9])
def test_a_single_edge_and_a_complete_graph(planted, sampler, size):
    query = f"SELECT * FROM generate_series(1, {size}) u, generate_series(1, {size}) v"
    model = embed(planted, query, sampler=sampler, eval_fraction=0.1, steps=20)
    assert len(edges_of(model)) == size * (size - 1)
    assert np.isfinite(model.embeddings()[1]).all()
    assert model.recommend(1) == []


@pytest.mark.parametrize(
    "edges",
    [
        "0, g + 1, 1",  # a star
        "g, g + 1, 1",  # a path
        "g % 40, 40 + g / 40, 1",  # complete and bipartite
        "g, (g * 7 + 1) % 2000, 10 ^ (g % 600 - 300)::float8",  # weights of every size
    ],
)
@pytest.mark.parametrize("directed", [False, True])
def test_the_defaults_on_degenerate_spectra(planted, edges, directed):
    query = f"SELECT {edges} AS w FROM generate_series(0, 1999) g"
    model = embed(
        planted, query, weight="w", directed=directed, dim=16, eval_fraction=0.1, steps=30
    )
    assert 0 < np.linalg.norm(model.embeddings()[1], axis=1).max() < 10
    assert all(np.isfinite(match.score) for match in model.recommend(1))


def test_small_components_keep_to_themselves(planted):
    pairs = "SELECT g, g + 1 FROM generate_series(1000, 1999, 2) g"
    model = embed(planted, f"{PLANTED} UNION ALL {pairs}")
    assert np.mean([model.nearest(g, 1)[0].vertex == g + 1 for g in range(1000, 1999, 2)]) > 0.95


def test_a_stored_model_needs_no_torch(planted, planted_dsn):
    wanted = quick(planted, name="stored").nearest(3, 2)
    script = f"""
import sys
sys.modules["torch"] = None
import joinfit
db = joinfit.connect({planted_dsn!r})
print(db.model("stored").nearest(3, 2), len(db.model("stored").recommend(3, 4)))
try:
    db.train(None, {PLANTED!r}, model_type="node_embedding")
except joinfit.errors.MissingDependency as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.splitlines() == [
        f"{wanted} 4",
        "training a graph model needs Torch: install joinfit[graph]",
    ], result.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sampler": "p_sampling", "window": 3}, "window has no meaning for sampler p_sampling"),
        ({"p": 2}, "p has no meaning for sampler skipgram_walk"),
        ({"sampler": int}, "subclass"),
        ({"device": "tpu"}, "device must be"),
        ({"device": "cuda:99"}, "not available"),
        ({"features": "SELECT 1, 2"}, "give module too"),
        ({"model_type": "node_classifier"}, "labels is required"),
        ({"model_type": "category_embedding"}, "categories is required"),
    ],
)
def test_options_that_cannot_work(planted, options, words):
    with pytest.raises(OptionError, match=words):
        quick(planted, **options)
