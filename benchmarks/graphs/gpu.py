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

DIM, PAPER_WALKS, WARM_UP, PLAIN_STEPS = 128, 3_200_000, 5, 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--walks", type=int, default=PAPER_WALKS)
    parser.add_argument("--batch-size", type=int, default=256, help="the paper's is 32")
    parser.add_argument("--scale", type=float, default=1, help="of the graph's size")
    arguments = parser.parse_args()
    device, scale = arguments.device, arguments.scale

    links, members = power_law(int(1_800_000 * scale), int(28_000_000 * scale))
    graph = Graph.from_edges(*links[links[:, 0] != links[:, 1]].T)
    memberships = csr_array((np.ones(len(members), bool), members.T))
    settings = {"walk_length": 80, "window": 10, "check_negatives": False}
    sampler = SkipgramWalk(graph, batch_size=arguments.batch_size, **settings)
    module = CategorySums(memberships, Table(memberships.shape[1], DIM))
    steps = arguments.walks // arguments.batch_size

    Trainer(sampler, module, steps=WARM_UP, device=device).run()  # Triton compiles here
    ours = _seconds(Trainer(sampler, module, steps=steps, device=device).run, device)
    plain = _plain_seconds_per_step(sampler, module, device) * steps
    print(f"joinfit: {arguments.walks:,} walks in {ours:.1f} s, sampling included")
    print(f"nn.Embedding and SparseAdam: {plain:.1f} s at the rate of {PLAIN_STEPS} steps,")
    print(f"with the batches already on the device; {plain / ours:.1f}× as long")


def _plain_seconds_per_step(sampler, module, device):
    table = nn.Embedding.from_pretrained(module.table.weight.clone(), freeze=False, sparse=True)
    optimizer = torch.optim.SparseAdam(table.parameters())
    batches = []
    for batch in map(sampler.batch, range(PLAIN_STEPS)):
        rows, bags, _ = module.prepare(batch.vertices)
        holders = torch.repeat_interleave(bags.offsets.diff())
        contents = len(batch.vertices), rows[bags.members], holders, batch.pairs, batch.weights
        batches.append(Parcel(contents, pin=False).open(device))

    def run(batches):
        for size, categories, holders, pairs, weights in batches:
            vectors = torch.zeros(size, DIM, device=device).index_add(0, holders, table(categories))
            left, right = (vectors.index_select(0, pairs[:, end]) for end in (0, 1))
            softplus(-weights * (left * right).sum(1)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    run(batches[:WARM_UP])
    return _seconds(lambda: run(batches), device) / PLAIN_STEPS


def _seconds(work, device):
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda device: None
    wait(device)
    start = time.perf_counter()
    work()
    wait(device)
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
