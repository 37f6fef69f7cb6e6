"""What holds for any run: determinism, limits, checkpoints and warm starts."""

import threading
import tracemalloc

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import paired_cosine_distances

import joinfit
from joinfit.errors import LimitError, OptionError, Timeout, TrainingError
from joinfit.graph.adjacency import Graph
from joinfit.graph.ops import pair_loss
from joinfit.graph.samplers import SAMPLERS, Sampler
from joinfit.graph.table import Table
from joinfit.graph.trainer import Trainer
from tests.graph.helpers import PLANTED, Interrupt, embed, purity, quick

CLASSIFIER = {
    "model_type": "node_classifier",
    "labels": "SELECT * FROM planted_labels",
    "label_weight": 0.1,
}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_thread_count_and_row_order_change_nothing(planted, sampler):
    query = "SELECT 'v' || src a, 'v' || dst b, (src + dst) % 7 / 3.0 + 0.1 w FROM planted"
    options = {"sampler": sampler, "weight": "w", "steps": 30, "unigram": "inclusion"}
    first = quick(planted, query, threads=1, **options).embeddings()
    again = quick(planted, f"{query} ORDER BY random()", threads=4, **options).embeddings()
    assert all(map(np.array_equal, first, again))
    assert not np.array_equal(first[1], quick(planted, query, seed=1, **options).embeddings()[1])


@pytest.mark.parametrize("options", [{}, CLASSIFIER])
def test_the_same_seed_gives_the_same_model(planted, options):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first, again = (quick(planted, steps=30, **options).embeddings()[1] for _ in range(2))
    assert np.array_equal(first, again)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(("rate", "steps"), [(1e30, 300), (1e30, 1), (3, 8)])
def test_divergence_is_an_error_and_the_old_model_stays(planted, rate, steps):
    old = quick(planted, name="kept", replace=True).embeddings()[1]
    with pytest.raises(TrainingError, match="diverged"):
        quick(planted, name="kept", replace=True, optimizer="sgd", learning_rate=rate, steps=steps)
    assert np.array_equal(planted.model("kept").embeddings()[1], old)


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_star_of_a_million_leaves(name):
    leaves = 1_000_000
    tracemalloc.start()
    graph = Graph.from_edges(np.zeros(leaves), np.arange(1, leaves + 1))
    sampler = SAMPLERS[name](graph, batch_size=32, **{"q": 4} if name == "node2vec" else {})
    trainer = Trainer(sampler, Table(graph.size, 2), steps=10, threads=2)
    trainer.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    batch = sampler.batch(11)
    assert pair_loss(trainer.module(batch.vertices), batch).isfinite()
    assert peak < 250 * leaves


def test_a_model_too_large_is_refused_before_training(planted):
    with pytest.raises(LimitError, match=r"training on 600 vertices .* lower dim"):
        quick(planted, dim=2048, memory_limit="8MB")


def test_a_timeout_stops_training(planted):
    with pytest.raises(Timeout):
        quick(planted, steps=10**9, timeout=0.5)


def test_a_job_can_stop_while_it_waits_for_a_sampler(planted):
    release = threading.Event()

    class Stuck(Sampler):
        def draw(self, rng):
            release.wait(30)
            finished.append(True)
            return [(0, 1)] * 50_000

    finished = []
    with pytest.raises(Timeout):
        quick(planted, sampler=Stuck, timeout=0.5)
    assert not finished
    release.set()


def test_the_record_has_a_falling_loss_curve(planted):
    steps, losses = quick(planted, start="random", steps=300).record.arrays["loss_curve"].T
    assert (len(steps), steps[-1]) == (200, 300)
    assert losses[0] == pytest.approx(np.log(2), abs=0.01)
    assert losses[-20:].mean() < 0.9 * losses[0]


@pytest.mark.parametrize("options", [{"eval_fraction": 0.1}, CLASSIFIER])
def test_a_checkpoint_resumes_to_the_same_model(planted, planted_dsn, tmp_path, options):
    options = options | {"steps": 20}
    wanted = quick(planted, **options)
    options |= {"checkpoint": str(tmp_path / "run"), "checkpoint_interval": 0}
    with (
        joinfit.connect(planted_dsn, progress=Interrupt(13)) as db,
        pytest.raises(KeyboardInterrupt),
    ):
        quick(db, **options)
    with pytest.raises(OptionError, match="other rows or options"):
        quick(planted, f"{PLANTED} WHERE src <> 5", **options)

    with joinfit.connect(planted_dsn, progress=(progress := Interrupt())) as db:
        resumed = quick(db, threads=3, **options)
    assert progress.single_steps == 7
    assert np.array_equal(resumed.embeddings()[1], wanted.embeddings()[1])
    assert np.array_equal(resumed.record.arrays["loss_curve"], wanted.record.arrays["loss_curve"])
    assert "resumed from a checkpoint at step 13" in resumed.notices
    assert resumed.metrics.pop("baseline", None) == wanted.metrics.pop("baseline", None)
    assert resumed.metrics == pytest.approx(wanted.metrics)
    assert not list(tmp_path.iterdir())


def test_a_folder_keeps_a_checkpoint_for_each_run(planted, planted_dsn, tmp_path):
    options = {"steps": 20, "checkpoint": str(tmp_path), "checkpoint_interval": 0}
    with (
        joinfit.connect(planted_dsn, progress=Interrupt(9)) as db,
        pytest.raises(KeyboardInterrupt),
    ):
        quick(db, **options)
    resumed = "resumed from a checkpoint at step 9"
    assert resumed not in quick(planted, f"{PLANTED} WHERE src <> 5", **options).notices
    assert resumed in quick(planted, **options).notices
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("contents", [b"", b"my notes", b"PK\3\4 cut short"])
def test_another_file_is_never_taken_for_a_checkpoint(planted, tmp_path, contents):
    (path := tmp_path / "notes").write_bytes(contents)
    with pytest.raises(OptionError, match="not a joinfit checkpoint"):
        quick(planted, checkpoint=str(path))
    assert path.read_bytes() == contents
    with pytest.raises(OptionError, match="cannot write checkpoint"):
        quick(planted, checkpoint=str(tmp_path / "missing" / "run"))


def test_a_warm_start_keeps_old_vectors_comparable(planted):
    old = embed(planted, f"{PLANTED} WHERE src >= 60 AND dst >= 60", "old", dim=32)
    warm, cold = embed(planted, warm_start="old"), embed(planted, dim=32)
    drift = [
        paired_cosine_distances(old.embeddings()[1], model.embeddings()[1][60:]).mean()
        for model in (warm, cold)
    ]
    assert drift[0] < 0.05 < 0.5 < drift[1]
    assert warm.record.counts["warm_vectors"] == 540
    assert np.mean([warm.nearest(new, 1)[0].vertex % 4 == new % 4 for new in range(60)]) > 0.9
    assert purity(warm) > 0.95

    for query, options, words in [
        (PLANTED, {"dim": 8}, "has dim 32"),
        (PLANTED, {"bipartite": True}, "only one is bipartite"),
        (PLANTED, {"start": "random"}, "cannot both"),
        ("SELECT -1, -2", {}, "none of these ids"),
    ]:
        with pytest.raises(OptionError, match=words):
            embed(planted, query, warm_start="old", **options)


def test_a_warm_start_keeps_the_sides_apart(planted):
    old = quick(planted, name="sided", bipartite=True)
    warm = embed(
        planted, "SELECT dst, src FROM planted", bipartite=True, warm_start="sided", steps=0
    )
    for side in ("src", "dst"):
        assert all(map(np.array_equal, warm.embeddings(side), old.embeddings(side)))


@pytest.mark.parametrize("refit", [True, False])
def test_a_warm_start_does_not_leak_held_out_edges(planted, refit):
    noise = "SELECT g % 300, abs(hashint4(g)) % 300 FROM generate_series(1, 1200) g"
    old = embed(planted, noise, f"noise_{refit}", dim=64)
    warm = embed(planted, noise, warm_start=old.name, eval_fraction=0.2, refit=refit)
    assert warm.metrics["auc"] < 0.6  # the old vectors score near 1 on these edges
    assert paired_cosine_distances(old.embeddings()[1], warm.embeddings()[1]).mean() < 0.05


def test_a_warm_start_does_not_leak_held_out_labels(planted):
    options = CLASSIFIER | {"labels": "SELECT vertex, hashint8(vertex) > 0 FROM planted_labels"}
    embed(planted, name="taught", dim=16, steps=400, **options | {"label_weight": 0.99})
    old = embed(planted, name="heir", warm_start="taught", steps=0)
    for refit in (True, False):
        warm = embed(planted, warm_start="heir", refit=refit, **options | {"label_weight": 0})
        assert warm.metrics["accuracy"] < 0.7  # the labels are noise
        assert paired_cosine_distances(old.embeddings()[1], warm.embeddings()[1]).mean() < 0.2
