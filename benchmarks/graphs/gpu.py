"""The paper's category training on a GPU, beside plain Torch on the same batches.

It needs no database: python -m benchmarks.graphs.gpu
"""

import argparse
import time

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import nn
from torch.nn.functional import softplus

from benchmarks.graphs.datasets import power_law
from joinfit.graph.adjacency import Graph
from joinfit.graph.modules import CategorySums
from joinfit.graph.samplers import SkipgramWalk
from joinfit.graph.table import Table
from joinfit.graph.trainer import Trainer
from joinfit.graph.transfer import Parcel

DIM, PAPER_WALKS, KEPT_BATCHES, TIMED_STEPS = 128, 3_200_000, 100, 1_000
WALKS = {"walk_length": 80, "window": 10, "check_negatives": False}
TRAININGS = {  # by the walks in a step: the paper's, and a batch of the size that joinfit chooses
    32: {"optimizer": "sgd", "learning_rate": 0.025, "schedule": "constant"},
    512: {"learning_rate": 0.1},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--walks", type=int, default=PAPER_WALKS)
    parser.add_argument("--scale", type=float, default=1, help="of the graph's size")
    arguments = parser.parse_args()
    device, scale = arguments.device, arguments.scale

    links, members = power_law(int(1_800_000 * scale), int(28_000_000 * scale))
    graph = Graph.from_edges(*links[links[:, 0] != links[:, 1]].T)
    memberships = csr_array((np.ones(len(members), bool), members.T))
    for walks, settings in TRAININGS.items():
        sampler = SkipgramWalk(graph, batch_size=walks, **WALKS)
        module = CategorySums(memberships, Table(memberships.shape[1], DIM))
        settings, steps = settings | {"device": device}, arguments.walks // walks
        kept = _OnKeptBatches(sampler, module, steps=min(steps, TIMED_STEPS), **settings)
        kept.run()  # draws the batches, and compiles the kernels
        step = _seconds(kept.run, device) / kept.steps
        whole = _seconds(Trainer(sampler, module, steps=steps, **settings).run, device)
        plain = _plain_seconds_per_step(sampler, module, min(steps, KEPT_BATCHES), device)
        print(
            f"{walks} walks a step: {arguments.walks:,} walks in {whole:.1f} s, with sampling.\n"
            f"  A step takes {whole / steps * 1e3:.3f} ms with sampling, and {step * 1e3:.3f} ms"
            f" without. nn.Embedding and SparseAdam take {plain * 1e3:.3f} ms without:"
            f" {plain * steps / whole:.1f} and {plain / step:.1f} times as long."
        )


class _OnKeptBatches(Trainer):
    """Goes round a few batches. Unlike plain Torch's, they are still copied to the device."""

    def __post_init__(self):
        super().__post_init__()
        self._kept = [*map(self._prepare, range(min(self.steps, KEPT_BATCHES)))]

    def _batches(self, start, threads, advance):
        return (self._kept[step % KEPT_BATCHES] for step in range(start, self.steps))


def _plain_seconds_per_step(sampler, module, steps, device):
    table = nn.Embedding.from_pretrained(module.table.weight.clone(), freeze=False, sparse=True)
    optimizer = torch.optim.SparseAdam(table.parameters())
    batches = []
    for batch in map(sampler.batch, range(steps)):
        rows, bags, _ = module.prepare(batch.vertices)
        holders = torch.repeat_interleave(bags.offsets.diff())
        contents = len(batch.vertices), rows[bags.members], holders, batch.pairs, batch.weights
        batches.append(Parcel(contents, pin=False).open(device))

    def run():
        for size, categories, holders, pairs, weights in batches:
            vectors = torch.zeros(size, DIM, device=device).index_add(0, holders, table(categories))
            left, right = (vectors.index_select(0, pairs[:, end]) for end in (0, 1))
            softplus(-weights * (left * right).sum(1)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    run()
    return _seconds(run, device) / steps


def _seconds(work, device):
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda device: None
    wait(device)
    start = time.perf_counter()
    work()
    wait(device)
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
