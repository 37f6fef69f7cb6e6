"""The three operations against plain Torch, on the CPU's kernels and on Triton's."""

import os
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
import torch
from scipy.sparse import random_array
from torch import nn
from torch.nn.functional import softplus

from joinfit.graph import ops
from joinfit.graph.adjacency import Graph
from joinfit.graph.batch import Bags, Batch
from joinfit.graph.modules import CategorySums
from joinfit.graph.samplers import UniformEdge
from joinfit.graph.table import Table
from joinfit.graph.threads import kernel_threads
from joinfit.graph.trainer import Trainer
from joinfit.graph.transfer import Parcel, host_copy

needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton is built for Linux only")
every_dim = pytest.mark.parametrize("dim", [1, 19, 128, 200])


def use_triton(monkeypatch):
    if torch.cuda.is_available():
        return torch.device("cuda")
    monkeypatch.setattr(ops, "_kernels", lambda tensor: import_module("joinfit.graph.ops.cuda"))
    monkeypatch.setattr(Trainer, "_is_remote", True)
    return torch.device("cpu")


@pytest.fixture(params=["cython", pytest.param("triton", marks=needs_triton)])
def device(request, monkeypatch):
    torch.manual_seed(0)
    return use_triton(monkeypatch) if request.param == "triton" else torch.device("cpu")


def moved(contents, device):
    return Parcel(contents, pin=device.type == "cuda").open(device)


def random_batch(size, count):
    rng = np.random.default_rng(0)
    vertices = np.arange(size, dtype=np.int32)
    pairs = rng.integers(size - 1, size=(count, 2), dtype=np.int32)  # the last vertex has none
    return Batch.of(vertices, vertices, pairs, rng.normal(size=count).astype(np.float32))


def assert_close(found, wanted):
    torch.testing.assert_close(found.cpu().double(), wanted.cpu().double(), rtol=1e-4, atol=2e-4)


@every_dim
@pytest.mark.parametrize("scale", [0.3, 5])
def test_pair_loss_and_its_gradient(device, dim, scale):
    batch = moved(random_batch(7, 70), device)
    vectors = (scale * torch.randn(7, dim)).to(device).requires_grad_()
    dots = vectors.double()[batch.pairs].prod(1).sum(1)
    wanted = (batch.weights.abs() * softplus(-batch.weights.sign() * dots)).sum()
    found = ops.pair_loss(vectors, batch)
    assert_close(found, wanted)
    assert_close(*(torch.autograd.grad(0.5 * loss, vectors)[0] for loss in (found, wanted)))


@every_dim
def test_category_sums_and_their_step(device, dim):
    memberships = random_array((12, 9), density=0.2, rng=0).tocsr().astype(bool)
    module = CategorySums(memberships, Table(9, dim)).to(device)
    before, vertices = module.table.weight.cpu().clone(), torch.tensor([7, 0, 3, 11, 5]).int()
    chosen, pull = torch.tensor(memberships.toarray()).float()[vertices], torch.randn(5, dim)
    inputs = moved(module.prepare(vertices), device)
    sums = module(*inputs)
    assert_close(sums, chosen @ before)
    sums.backward(pull.to(device))
    module.table.step(0.1, adaptive=False, distinct=inputs[0])
    assert_close(module.table.weight, before - 0.1 * chosen.T @ pull)


@every_dim
def test_apply_rows_with_adagrad(device, dim):
    table, squares, gradients = torch.randn(30, dim), torch.rand(30), torch.randn(20, dim)
    rows = torch.randperm(30)[:20].int()
    found = [tensor.clone().to(device) for tensor in (table, rows, gradients, squares)]
    ops.apply_rows(*found[:3], 0.1, found[3])
    squares[rows] += gradients.square().mean(1)
    table[rows] -= 0.1 * gradients / squares[rows, None].sqrt()
    assert_close(found[0], table)
    assert_close(found[3], squares)


def test_an_empty_batch(device):
    batch = moved(random_batch(3, 0), device)
    vectors = torch.ones(3, 4, device=device, requires_grad=True)
    loss = ops.pair_loss(vectors, batch)
    assert loss == 0
    assert not torch.autograd.grad(loss, vectors)[0].any()


def test_a_parcel_holds_tensors_of_any_type_and_layout():
    grid = torch.arange(12.0).view(3, 4)
    contents = grid.T, (grid[:, 1].bfloat16(), grid > 5), grid[1, 1], torch.empty(0, 2), "text"
    found = Parcel(contents, pin=False).open(torch.device("cpu"))
    torch.testing.assert_close(found[:4], contents[:4], rtol=0, atol=0)
    assert found[4] == "text"


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
def test_a_parcel_moves_sparse_tensors_and_those_in_lists_and_dicts():
    grid = torch.eye(3)
    contents = grid.to_sparse(), [grid.to_sparse_csr(), grid], {"grid": grid}
    torch.testing.assert_close(Parcel(contents, pin=False).open(torch.device("cpu")), contents)
    contents = grid.to_sparse(), [grid], {"grid": grid}
    sparse, [listed], named = Parcel(contents, pin=False).open(torch.device("meta"))
    assert sparse.is_meta
    assert listed.is_meta
    assert named["grid"] is listed


def test_a_table_used_twice_and_with_repeats_steps_as_an_embedding_does():
    table = Table(6, 4)
    plain = nn.Embedding.from_pretrained(table.weight.clone(), freeze=False)
    for module in (table, plain):
        (
            module(torch.tensor([[1, 1], [2, 5]])).sum(0) * module(torch.tensor([1, 3]))
        ).sum().backward()
    table.step(0.5, adaptive=False)
    assert_close(table.weight, plain.weight - 0.5 * plain.weight.grad)


def test_threads_change_no_bit():
    batch, results = random_batch(30_000, 60_000), []
    start = torch.randn(30_000, 16)
    for threads in (1, 3):
        table = Table(30_000, 16, start.clone())
        with kernel_threads(threads):
            ops.pair_loss(table(batch.vertices), batch).backward()
            table.step(0.1, adaptive=True, distinct=batch.vertices)
        results.append(table.weight)
    assert torch.equal(*results)
    assert not torch.equal(results[0], start)


@pytest.mark.parametrize("stray", [6, -1])
@pytest.mark.parametrize("in_a_parcel", [True, False])
def test_stray_rows_are_refused(device, stray, in_a_parcel):
    table, rows = torch.zeros(6, 4, device=device), torch.tensor([0, stray], dtype=torch.int32)
    rows = moved(rows, device) if in_a_parcel else rows.to(device)
    batch = moved(random_batch(6, 1), device)._replace(pairs=rows[None])
    for operation in (
        lambda: ops.gather(table, rows),
        lambda: ops.gather(table, Bags(torch.tensor([0, 2], device=device), rows)),
        lambda: ops.pair_loss(table, batch),
        lambda: ops.apply_rows(table, rows, torch.ones(2, 4, device=device), 0.1),
    ):
        with pytest.raises(IndexError, match="outside 0 to 5"):
            operation()
    assert not table.any()


def test_tensors_that_a_kernel_would_misread_are_refused(device):
    table, rows = torch.zeros(6, 4, device=device), torch.arange(4, device=device).int()
    bags, gradients = Bags(torch.tensor([0, 4], device=device), rows), torch.ones_like(table[:4])
    strided = torch.zeros(6, 8, device=device)[:, ::2]
    batch = moved(random_batch(6, 5), device)
    for words, operation in [
        ("table must be dense", lambda: ops.gather(strided, rows)),
        ("table must be dense", lambda: ops.gather(strided, bags)),
        ("table must be dense", lambda: ops.gather(table.to_sparse(), rows)),
        ("table must be dense", lambda: ops.apply_rows(strided, rows, gradients, 0.1)),
        ("rows must be dense", lambda: ops.apply_rows(table, rows[::2], gradients[:2], 0.1)),
        ("not 2-dimensional torch.float64", lambda: ops.gather(table.double(), bags)),
        ("not 1-dimensional torch.int64", lambda: ops.gather(table, rows.long())),
        ("cannot take gradients", lambda: ops.apply_rows(table, rows, gradients[:2], 0.1)),
        ("must be 6 numbers", lambda: ops.apply_rows(table, rows, gradients, 0.1, gradients[0])),
        ("must be 5 numbers", lambda: ops.pair_loss(table, batch._replace(weights=table[0]))),
        ("6 vertices need a vector each", lambda: ops.pair_loss(table[:5], batch)),
    ]:
        with pytest.raises(ValueError, match=words):
            operation()


def test_rows_from_a_parcel_are_checked_on_the_host_until_they_are_written_to():
    rows = Parcel(torch.arange(3), pin=False).open(torch.device("meta"))  # it holds no values
    assert host_copy(rows).tolist() == [0, 1, 2]
    rows[1:].add_(1)
    with pytest.raises(NotImplementedError, match="meta tensor"):
        host_copy(rows)


@needs_triton
def test_training_through_parcels_and_triton_matches_the_cpu(monkeypatch):
    graph = Graph.from_edges(np.arange(12), (np.arange(12) + 1) % 12)
    start = torch.randn(12, 8, generator=torch.Generator().manual_seed(0))

    def train(device):
        sampler = UniformEdge(graph, sample_edges=6, negative_samples=2)
        trainer = Trainer(sampler, Table(12, 8, start.clone()), steps=4, device=device)
        trainer.run()
        return torch.from_numpy(trainer.vectors())

    wanted = train(torch.device("cpu"))
    assert_close(train(use_triton(monkeypatch)), wanted)
    assert (wanted - start).abs().max() > 0.05


@needs_triton
def test_the_kernels_compile_for_an_h100(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_HOME": str(tmp_path)}
    script = os.path.join(os.path.dirname(__file__), "compile_kernels.py")
    result = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True
    )
    assert result.stdout.split() == ["cubin"] * 5, result.stderr
