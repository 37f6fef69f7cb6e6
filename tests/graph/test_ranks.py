"""Training under torchrun, with two ranks on the loopback interface."""

import pickle

import numpy as np
import pytest
import torch

import joinfit
from benchmarks.suites.ranks import torchrun
from tests.graph.fake_gpu import about_devices
from tests.graph.helpers import embed, load_planted, purity
from tests.graph.on_ranks import JOBS


@pytest.fixture(scope="module")
def ran(new_database, tmp_path_factory):
    """A database, and what each rank got from its jobs."""
    dsn, folder = new_database(), tmp_path_factory.mktemp("ranks")
    load_planted(dsn)
    torchrun(2, "tests.graph.on_ranks", dsn, folder)
    with joinfit.connect(dsn) as db:
        yield db, *(pickle.loads((folder / rank).read_bytes()) for rank in "01")


def test_two_ranks_reach_the_quality_of_one(ran):
    db, first, _ = ran
    options = JOBS["embedding"]
    one, untrained = (embed(db, **options | {"steps": steps}) for steps in (120, 0))
    assert untrained.metrics["auc"] < 0.55 < 0.7 < one.metrics["auc"]
    assert first["embedding"].metrics["auc"] == pytest.approx(one.metrics["auc"], abs=0.02)
    assert purity(db.model("embedding")) > purity(one) - 0.02 > 0.9


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("name", JOBS)
def test_two_ranks_take_the_steps_of_one_with_twice_the_batch(ran, name):
    db, first, second = ran
    vectors = first[name].vertices.vectors
    assert np.array_equal(vectors, second[name].vertices.vectors)
    assert np.array_equal(vectors, db.model(name).embeddings()[1])
    one = embed(db, **JOBS[name] | {"batch_size": 16}).embeddings()[1]
    assert np.linalg.norm(vectors - one) < 1e-3 * np.linalg.norm(one)


def test_a_model_is_stored_once(ran):
    db, first, second = ran
    assert {model.name: model.version for model in db.models()} == dict.fromkeys(JOBS, 1)
    assert first["own"].version == second["own"].version == 1
    assert first["own"].parameters["settings"]["ranks"] == 2


def test_a_step_sends_only_the_rows_that_it_touched(ran):
    rows = [shape[0] for shape in ran[1]["sent"] if shape[1:] == (16,)]
    assert rows[0] == rows[-1] == 600  # the start, and the result
    assert len(rows[1:-1]) == 2 * 10
    assert max(rows[1:-1]) <= 4 * (1 + 5)  # a walk's vertices and their negatives


def test_every_rank_resumes_from_the_first_ones_checkpoint(ran):
    _, first, second = ran
    assert any("resumed" in notice for notice in first["resumed"].notices)
    assert np.array_equal(second["resumed"].vertices.vectors, first["labels"].vertices.vectors)


def test_one_rank_that_fails_fails_them_all(ran):
    _, first, second = ran
    for job, culprit, other, words in [
        ("failed", second, first, "ZeroDivisionError"),
        ("seeds", second, first, "the same query and options"),
    ]:
        assert words in culprit[job]
        assert other[job].startswith("TrainingError: another rank failed")
        assert "gloo" in other[job]
    assert "does not exist" in first["unread"]
    assert second["unread"] == first["unread"].replace("QueryError", "TrainingError: rank 0 failed")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ("one_gpu", "2 ranks need a GPU each, and this machine has 1"),
        ("one_is_full", "on rank 1, cuda:1 has 100 MB of memory free"),
        ("one_has_none", "on rank 1, Torch finds no GPU"),
        ("no_nccl", "NCCL"),
    ],
)
def test_if_one_rank_cannot_use_a_gpu_all_use_the_cpu(ran, job, reason):
    for results in ran[1:]:
        [notice] = about_devices(results[job])
        assert reason in notice
        assert results[job].parameters["settings"]["device"] == "cpu"
        assert np.array_equal(results[job].vertices.vectors, results["own"].vertices.vectors)


def test_a_scripts_other_statements_run_once(ran):
    _, first, second = ran
    assert (list(first["script"]), second["script"]) == ([(9,)], "run by rank 0")


def test_a_rank_can_train_by_itself(ran):
    _, first, second = ran
    assert first["alone"].parameters["settings"]["ranks"] == 1
    assert not np.array_equal(first["alone"].vertices.vectors, second["alone"].vertices.vectors)
