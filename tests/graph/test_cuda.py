"""Whole trainings on a GPU, against the CPU's."""

import numpy as np
import pytest
import torch
from torch import nn

import joinfit
from joinfit.graph.table import Table
from tests.graph.helpers import Interrupt, quick

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

TAGS = "SELECT * FROM planted_labels"
SETTINGS = {
    "default": {},
    "sgd": {"optimizer": "sgd"},
    "varied_shapes": {"sampler": "p_sampling", "negatives": "induced", "batch_size": 1},
    "often_empty": {"sampler": "p_sampling", "sample_edges": 1, "batch_size": 1},
    "categories": {"model_type": "category_embedding", "categories": TAGS},
    "labels": {"model_type": "node_classifier", "labels": TAGS, "label_weight": 0.1},
    "long_vectors": {"dim": 2048},
}


class WithDropout(nn.Sequential):
    def __init__(self, graph):
        super().__init__(Table(graph.size, 8), nn.Dropout(0.5), nn.Linear(8, 8))


def vectors(db, **options):
    return quick(db, **{"steps": 60, "device": "cuda"} | options).embeddings()[1]


@pytest.mark.parametrize("options", SETTINGS.values(), ids=SETTINGS)
def test_a_gpu_trains_the_model_that_the_cpu_does(planted, options):
    start = {} if "categories" in options else {"start": "random"}
    options = {"steps": 60, "start_deviation": 0.05} | start | options
    wanted, found = (quick(planted, device=device, **options) for device in ("cpu", "cuda"))
    assert found.record.parameters["settings"]["device"] == "cuda:0"
    np.testing.assert_allclose(found.embeddings()[1], wanted.embeddings()[1], atol=2e-3)
    curves = (model.record.arrays["loss_curve"] for model in (found, wanted))
    np.testing.assert_allclose(*curves, rtol=1e-3)
    assert np.array_equal(vectors(planted, **options), found.embeddings()[1])


@pytest.mark.parametrize("options", [{}, {"module": WithDropout}])
def test_a_seed_and_a_checkpoint_give_the_same_model(planted, planted_dsn, tmp_path, options):
    state = torch.cuda.get_rng_state()
    wanted = vectors(planted, **options)
    assert torch.equal(state, torch.cuda.get_rng_state())
    torch.cuda.manual_seed(7)
    options = options | {"checkpoint": str(tmp_path / "run"), "checkpoint_interval": 0}
    with (
        joinfit.connect(planted_dsn, progress=Interrupt(13)) as db,
        pytest.raises(KeyboardInterrupt),
    ):
        vectors(db, **options)
    assert np.array_equal(vectors(planted, **options), wanted)
