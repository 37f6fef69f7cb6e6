import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from joinfit.errors import DataError, OptionError
from joinfit.graph.adjacency import Graph
from joinfit.graph.fitting import hold_out_vertices
from joinfit.graph.labels import f1, fit_head
from tests.graph.helpers import PLANTED, embed

HALF = "SELECT vertex, label FROM planted_labels WHERE vertex >= 300"
TWO_KINDS = f"""SELECT vertex, 'group ' || label FROM ({HALF}) l
                UNION ALL SELECT vertex, 'odd' FROM ({HALF}) l WHERE label % 2 = 1"""


def classify(db, labels, query=PLANTED, **options):
    return embed(db, query, model_type="node_classifier", labels=labels, **{"dim": 16} | options)


@pytest.mark.parametrize("label_weight", [0, 0.05])
def test_unlabelled_vertices_get_one_label_each(planted, label_weight):
    model = classify(planted, HALF, label_weight=label_weight, eval_fraction=0.3)
    predictions = model.predict_vertices()
    assert [vertex for vertex, _, _ in predictions] == list(range(300))
    assert np.mean([label == vertex % 4 for vertex, label, _ in predictions]) > 0.95
    assert model.metrics["on"] == "90 held-out vertices"
    assert model.metrics["accuracy"] > 0.9
    chances = [chance for _, _, chance in model.predict_vertices([5], all_labels=True)]
    assert chances == sorted(chances, reverse=True)
    assert (len(chances), sum(chances)) == (4, pytest.approx(1))


@pytest.mark.parametrize("label_weight", [0, 0.05])
def test_many_labels_need_no_true_counts(planted, label_weight):
    classify(planted, TWO_KINDS, name="many", replace=True, label_weight=label_weight)
    found = {(vertex, label) for vertex, label, _ in planted.model("many").predict_vertices()}
    wanted = {(v, f"group {v % 4}") for v in range(300)} | {(v, "odd") for v in range(1, 300, 2)}
    assert len(found ^ wanted) < 0.05 * len(wanted)


def test_simultaneous_training_moves_vectors_but_never_sees_hidden_labels(planted):
    noise = "SELECT vertex, hashtext(vertex::text) > 0 FROM planted_labels"
    model = classify(planted, noise, label_weight=0.9, learning_rate=0.2, eval_fraction=0.5)
    assert model.metrics["accuracy"] < 0.6
    # The refit has seen every label, and has learned them by heart.
    chances = [chance for _, _, chance in model.predict_vertices(range(600))]
    assert np.mean(chances) > 0.9


def test_a_labelled_vertex_in_no_edge_gets_the_label_frequencies(planted):
    labels = "VALUES (0, 'a'), (4, 'a'), (8, 'a'), (1, 'b'), (9999, 'b'), (NULL, 'a'), (2, NULL)"
    model = classify(planted, f"SELECT * FROM ({labels}) l", steps=5)
    assert model.record.counts["labels_ids_without_edges"] == 1
    assert model.record.counts["labels_null_rows"] == 2
    assert any("in no edge" in notice and "9999" in notice for notice in model.record.notices)
    assert model.predict_vertices([9999]) == [(9999, "a", 0.75)]
    with pytest.raises(DataError, match="no vector"):
        model.predict_vertices([5555])


def test_labels_match_vertices_as_postgresql_would(planted):
    model = classify(planted, "SELECT vertex * 1.00, label FROM planted_labels", steps=5)
    assert model.record.counts["labelled_vertices"] == 600


def test_labels_on_a_bipartite_graph_belong_to_one_side(planted):
    options = {"bipartite": True, "steps": 5}
    with pytest.raises(OptionError, match="call its first column src or dst"):
        classify(planted, HALF, **options)
    model = classify(planted, HALF.replace("vertex,", "vertex AS dst,"), **options)
    ids = model.embeddings("dst")[0]
    assert [vertex for vertex, _, _ in model.predict_vertices()] == ids[ids < 300].tolist()
    assert model.predict_vertices([7])[0] == pytest.approx(model.predict_vertices()[7])


@pytest.mark.parametrize(
    ("labels", "error", "words"),
    [
        ("SELECT vertex, 'x' FROM planted_labels", DataError, "the only label is x"),
        ("SELECT -5, 'x'", DataError, "is in an edge"),
        ("SELECT 1, 'x' WHERE false", DataError, "no rows"),
        ("SELECT 1", OptionError, "two columns"),
    ],
)
def test_labels_that_admit_no_model(planted, labels, error, words):
    with pytest.raises(error, match=words):
        classify(planted, labels)


@pytest.mark.parametrize("exclusive", [True, False])
def test_the_head_is_scikit_learns(exclusive):
    rng = np.random.default_rng(0)
    vectors = rng.normal(1, [1, 3, 0.2, 1], (300, 4)).astype(np.float32)
    scores = vectors[:, :3] - 1 + rng.normal(size=(300, 3))
    truth = scores == scores.max(axis=1, keepdims=True) if exclusive else scores > 0.5

    def reference(target):
        return LogisticRegression(C=0.5, tol=1e-8).fit(vectors, target).predict_proba(vectors)

    head = fit_head(vectors, truth, exclusive, l2_reg=2)
    wanted = (
        reference(truth.argmax(1))
        if exclusive
        else np.array([reference(t)[:, 1] for t in truth.T]).T
    )
    assert head.probabilities(vectors) == pytest.approx(wanted, abs=5e-3)
    chosen = head.decide(head.probabilities(vectors))
    assert f1(chosen, truth) == pytest.approx(
        [f1_score(truth, chosen, average=a) for a in ("macro", "micro")]
    )


def test_sampled_test_vertices_lean_to_high_degrees():
    rng = np.random.default_rng(0)
    u, v = rng.integers(3000, size=20_000), (3000 * rng.random(20_000) ** 3).astype(int)
    graph = Graph.from_edges(u[u != v], v[u != v])
    candidates, degrees = np.arange(0, 3000, 2, dtype=np.int32), {}
    for how in ("uniform", "p_sampling", "walk"):
        hidden = hold_out_vertices(graph, candidates, 200, how, seed=0)
        assert len(set(hidden) & set(candidates)) == len(hidden) == 200
        degrees[how] = np.log(graph.degrees[hidden]).mean()
    assert degrees["uniform"] + 0.1 < min(degrees["p_sampling"], degrees["walk"])


def test_an_array_holds_several_labels_and_one_id_needs_no_list(planted):
    labels = "SELECT vertex, ARRAY[label, 9] FROM planted_labels"
    model = embed(planted, model_type="node_classifier", labels=labels, dim=8, steps=5)
    assert model.classes == [0, 1, 2, 3, 9]
    assert {each.label for each in model.predict_vertices(6)} == {2, 9}
    for call in (model.nearest, model.predict_vertices):
        with pytest.raises(DataError, match="one id, not a list"):
            call([[6, 7]])
