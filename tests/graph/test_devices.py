"""Choosing between the CPU and a GPU that is faked, and fails in one way or another."""

import sys
from importlib import import_module

import numpy as np
import pytest
import torch

from joinfit.errors import LimitError, MissingDependency, QueryError, TrainingError
from joinfit.graph import devices, fitting, ops
from joinfit.graph.devices import CPU, DeviceChoice
from joinfit.graph.ranks import Ranks
from joinfit.graph.table import Table
from joinfit.graph.trainer import Trainer
from tests.graph.fake_gpu import about_devices, pass_the_trial, pretend_gpus
from tests.graph.helpers import quick

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")


def assert_falls_back(db, reason, **options):
    model = quick(db, device="auto", **options)
    [notice] = about_devices(model.record)
    assert reason in notice
    assert model.record.parameters["settings"]["device"] == "cpu"
    assert np.array_equal(model.embeddings()[1], quick(db, **options).embeddings()[1])


def test_with_no_gpu_there_is_nothing_to_say(planted):
    assert not about_devices(quick(planted, device="auto").record)


def test_a_gpu_that_cannot_take_a_step(planted, monkeypatch):
    pretend_gpus(monkeypatch)
    assert_falls_back(planted, "a trial step on cuda:0 failed with ", eval_fraction=0.1)
    with pytest.raises(QueryError):
        quick(planted, "SELECT 1, 2 FROM missing", device="auto")
    with pytest.raises(TrainingError, match="a trial step on cuda:0"):  # before the query is run
        quick(planted, "SELECT 1, 2 FROM missing", device="cuda")


def test_a_driver_that_does_not_start(planted, monkeypatch):
    def fail():
        raise RuntimeError("the driver\nis too old")

    pretend_gpus(monkeypatch)
    monkeypatch.setattr(torch.cuda, "current_device", fail)
    assert_falls_back(planted, "RuntimeError: the driver is too old")


@pytest.mark.parametrize(("finder", "words"), [("find_spec", "Triton"), ("which", "C compiler")])
def test_missing_tools(planted, monkeypatch, finder, words):
    pretend_gpus(monkeypatch)
    monkeypatch.setattr(devices, finder, lambda name: None)
    assert_falls_back(planted, words)
    with pytest.raises(MissingDependency, match=words):
        quick(planted, device="cuda")


@pytest.mark.parametrize(("free_mb", "needed"), [(100, "256 MB"), (257, "2[6-9]. MB")])
def test_too_little_memory_for_any_graph_or_for_this_one(planted, monkeypatch, free_mb, needed):
    pretend_gpus(monkeypatch, free_mb=free_mb)
    pass_the_trial(monkeypatch)
    assert_falls_back(planted, f"has {free_mb} MB of memory free", dim=512, start="random")
    with pytest.raises(LimitError, match=f"needs at least {needed}"):
        quick(planted, device="cuda", dim=512, start="random")


def test_a_gpu_that_runs_out_of_memory_later(planted, monkeypatch):
    def seeded(seed, device, real=fitting.seeded):
        if device != CPU:
            raise torch.OutOfMemoryError("tried to allocate 2 GB")
        return real(seed, device)

    pretend_gpus(monkeypatch)
    pass_the_trial(monkeypatch)
    monkeypatch.setattr(fitting, "seeded", seeded)
    assert_falls_back(planted, "OutOfMemoryError: tried to allocate 2 GB")
    for options in ({"device": "cuda"}, {"device": "auto", "module": Table(600, 8), "dim": None}):
        with pytest.raises(LimitError, match="cuda:0 is out of memory"):
            quick(planted, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="Triton is built for Linux only")
@pytest.mark.parametrize("wrong", [None, "take_rows", "sum_rows", "pair_terms", "apply_rows"])
@pytest.mark.parametrize("dim", [1, 128])
def test_the_trial_passes_tritons_kernels_unless_one_is_wrong(monkeypatch, wrong, dim):
    kernels = import_module("joinfit.graph.ops.cuda")

    def interpreted(device, dim, real=devices._trial_step):
        with monkeypatch.context() as patch:
            if device != CPU:
                patch.setattr(ops, "_kernels", lambda tensor: kernels)
                patch.setattr(Trainer, "_is_remote", True)
            return real(CPU, dim)

    pretend_gpus(monkeypatch)
    monkeypatch.setattr(devices, "_trial_step", interpreted)
    if wrong:  # it reads, or writes to, a copy of the table that is a little off
        kernel = getattr(kernels, wrong)
        monkeypatch.setattr(kernels, wrong, lambda table, *rest: kernel(table + 0.05, *rest))
    notices = []
    choice = DeviceChoice("auto", dim, Ranks(), notices.append)
    assert str(choice.device) == ("cpu" if wrong else "cuda:0")
    assert ["another result" in notice for notice in notices] == ([True] if wrong else [])
