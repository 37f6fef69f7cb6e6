"""A graph model of your own: a vertex's vector is a free part plus a function of its features.

Run it on a database with the demo's tables: python examples/custom_graph_model.py DSN
"""

import sys

from torch import nn

import joinfit
from joinfit.graph.ops import pair_loss
from joinfit.graph.table import Table


class WithFeatures(nn.Module):
    """Maps vertex numbers to vectors. `features` has shape (vertices, features)."""

    def __init__(self, graph, features):
        super().__init__()
        self.free = Table(graph.size, 32)
        self.network = nn.Sequential(nn.Linear(features.shape[1], 32), nn.Tanh(), nn.Linear(32, 32))
        self.register_buffer("features", (features - features.mean(0)) / (features.std(0) + 1e-6))

    def forward(self, vertices):
        return self.free(vertices) + self.network(self.features[vertices])


def penalised_loss(vectors, batch):
    """Return the built-in loss of the batch's pairs, plus a penalty on long vectors."""
    return pair_loss(vectors, batch) + 0.01 * vectors.square().sum()


if __name__ == "__main__":
    with joinfit.connect(sys.argv[1]) as db:
        model = db.train(
            "fleet_with_features",
            "SELECT tailnum, dest FROM joinfit_demo.flights",
            model_type="node_embedding",
            bipartite=True,
            sampler="p_sampling",
            module=WithFeatures,
            loss=penalised_loss,
            features="SELECT tailnum, year, seats, engines FROM joinfit_demo.planes",
            eval_fraction=0.1,
            steps=500,
            replace=True,
        )
        print(model.metrics)
