"""The paper's category training on a GPU, beside plain Torch on the same batches.

A case is the number of walks in a step. This needs no database, and drives the trainer itself.
"""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import nn
from torch.nn.functional import softplus

from benchmarks.datasets.graphs import power_law
from benchmarks.harness import Case, Clock, Figures, Route, Suite
from joinfit.graph.adjacency import Graph
from joinfit.graph.modules import CategorySums
from joinfit.graph.samplers import SkipgramWalk
from joinfit.graph.table import Table
from joinfit.graph.trainer import Trainer
from joinfit.graph.transfer import Parcel

DIM, PAPER_WALKS, KEPT_BATCHES, TIMED_STEPS = 128, 3_200_000, 100, 1_000
WALKS = {"walk_length": 80, "window": 10, "check_negatives": False}
TRAININGS = {  # by the walks in a step: the paper's, and a batch of the size that joinfit chooses
    "32": {"optimizer": "sgd", "learning_rate": 0.025, "schedule": "constant"},
    "512": {"learning_rate": 0.1},
}


def _parts(name: str, options: Namespace) -> tuple[SkipgramWalk, CategorySums, int]:
    """Return the sampler, the module, and the number of steps."""
    links, members = power_law(int(1_800_000 * options.scale), int(28_000_000 * options.scale))
    graph = Graph.from_edges(*links[links[:, 0] != links[:, 1]].T)
    memberships = csr_array((np.ones(len(members), bool), members.T))
    sampler = SkipgramWalk(graph, batch_size=int(name), **WALKS)
    module = CategorySums(memberships, Table(memberships.shape[1], DIM))
    return sampler, module, options.walks // int(name)


def _joinfit(name: str, options: Namespace, clock: Clock, sampling: bool) -> Figures:
    sampler, module, steps = _parts(name, options)
    settings = TRAININGS[name] | {"device": options.device}
    trainer = _OnKeptBatches(sampler, module, steps=min(steps, TIMED_STEPS), **settings)
    trainer.run()  # draws the batches, and compiles the kernels
    if sampling:
        trainer = Trainer(sampler, module, steps=steps, **settings)
    return _time_steps(trainer.run, trainer.steps, options.device, clock)


class _OnKeptBatches(Trainer):
    """A trainer that goes round a few batches. They are still copied to the device."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._kept = [*map(self._prepare, range(min(self.steps, KEPT_BATCHES)))]

    def _batches(self, start: int, threads: int, advance: Any) -> Iterator[Any]:
        return (self._kept[step % KEPT_BATCHES] for step in range(start, self.steps))


def _plain_torch(name: str, options: Namespace, clock: Clock) -> Figures:
    """Train nn.Embedding with SparseAdam, on batches that are already on the device."""
    sampler, module, steps = _parts(name, options)
    steps, device = min(steps, KEPT_BATCHES), options.device
    table = nn.Embedding.from_pretrained(module.table.weight.to(device), freeze=False, sparse=True)
    optimizer = torch.optim.SparseAdam(table.parameters())
    batches = []
    for batch in map(sampler.batch, range(steps)):
        rows, bags, _ = module.prepare(batch.vertices)
        holders = torch.repeat_interleave(bags.offsets.diff())
        contents = len(batch.vertices), rows[bags.members], holders, batch.pairs, batch.weights
        batches.append(Parcel(contents, pin=False).open(device))

    def run() -> None:
        for size, categories, holders, pairs, weights in batches:
            vectors = torch.zeros(size, DIM, device=device).index_add(0, holders, table(categories))
            left, right = (vectors.index_select(0, pairs[:, end]) for end in (0, 1))
            softplus(-weights * (left * right).sum(1)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    run()
    return _time_steps(run, steps, device, clock)


def _time_steps(run: Callable[[], Any], steps: int, device: torch.device, clock: Clock) -> Figures:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda device: None
    wait(device)
    with clock:
        run()
        wait(device)
    return {"Steps": steps, "ms a step": round(1000 * clock.seconds / steps, 3)}


def cases(name: str, options: Namespace) -> Iterator[Case]:
    routes = {
        "with_sampling": Route(partial(_joinfit, name, options, sampling=True), runs=1),
        "without_sampling": Route(partial(_joinfit, name, options, sampling=False), runs=1),
        "plain_torch": Route(partial(_plain_torch, name, options), is_peer=True, runs=1),
    }
    yield Case(name, routes)


_OPTIONS = {
    "--device": {"type": torch.device, "default": "cuda"},
    "--walks": {"type": int, "default": PAPER_WALKS},
    "--scale": {"type": float, "default": 1, "help": "of the graph's size"},
}
SUITE = Suite(cases, list(TRAININGS), options=_OPTIONS, needs_server=False)
