"""A small network that learns from uniform rows of a join, which is never built.

Run it on a database with the demo's tables: python examples/torch_over_a_join.py DSN
"""

import sys
from itertools import islice

import torch
from torch import nn

import joinfit

QUERY = """
SELECT f.arr_delay, f.dep_delay, f.distance, f.hour, f.carrier, f.dest, p.seats, w.visib, w.precip
FROM flights f
JOIN planes p USING (tailnum)
LEFT JOIN weather w USING (origin, time_hour)
"""


class Network(nn.Module):
    """One hidden layer, which adds an embedding of each category to a map of the numbers."""

    def __init__(self, encoding, width=64):
        super().__init__()
        self.numbers = nn.Linear(len(encoding.numbers), width)
        sizes = (len(levels) + 1 for levels in encoding.categories.values())  # one for the unseen
        self.levels = nn.ModuleList(nn.Embedding(size, width) for size in sizes)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(width, 1))

    def forward(self, batch):
        levels = (table(batch["categories"][:, i]) for i, table in enumerate(self.levels))
        return self.head(self.numbers(batch["numbers"]) + 0.1 * sum(levels)).squeeze(1)


def fit(db, steps=600):
    """Train on early days, and return the RMSE on later ones of the network and of the mean."""
    data = db.sample(f"{QUERY} WHERE f.day <= 24", label="arr_delay", batch_size=512).encoded()
    network = Network(data.encoding)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    for batch in islice(data, steps):
        loss = nn.functional.mse_loss(network(batch), batch["label"])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    later = db.sample(f"{QUERY} WHERE f.day > 24", label="arr_delay", batch_size=50_000)
    batch = next(iter(later.encoded(like=data.encoding)))
    with torch.no_grad():
        error = nn.functional.mse_loss(network(batch), batch["label"]).sqrt()
    return error.item(), batch["label"].std().item()


if __name__ == "__main__":
    with joinfit.connect(sys.argv[1]) as db:
        db.execute("SET search_path = joinfit_demo")
        print("RMSE {:.1f} minutes, against {:.1f} for the mean".format(*fit(db)))
