import numpy as np
import psycopg

from benchmarks.datasets import graphs
from joinfit.engine.progress import Progress

PLANTED = "SELECT src, dst FROM planted"


def load_planted(dsn):
    with psycopg.connect(dsn) as connection:
        graphs.load_planted(connection, "planted", 600, 4, 16, 0.8)
        connection.execute("ANALYZE planted, planted_labels")


class Interrupt(Progress):
    """Counts steps, and stops the run after `limit` of them in the last stage of training."""

    def __init__(self, limit=None):
        self.limit, self.single_steps = limit, 0

    def stage(self, name, total=None):
        self.training = name.startswith("train")
        self.last = name == "training vectors"
        self.steps = 0

    def advance(self, units):
        self.steps += units
        self.single_steps += self.training and units == 1
        if self.last and self.steps == self.limit:
            raise KeyboardInterrupt


def embed(db, query=PLANTED, name=None, **options):
    options = {"model_type": "node_embedding", "device": "cpu"} | options
    return db.train(name, query, **options)


def quick(db, query=PLANTED, name=None, **options):
    """A model that is hardly trained, for tests of everything but its quality."""
    return embed(db, query, name, **{"dim": 8, "steps": 5} | options)


def purity(model):
    """The share of vertices whose nearest neighbour is in their planted group."""
    ids, _ = model.embeddings()
    return np.mean([model.nearest(vertex, 1)[0].vertex % 4 == vertex % 4 for vertex in ids])


def edges_of(model):
    """The edges that a node_embedding was trained on, as pairs of ids."""
    ids, arrays = model.embeddings()[0].tolist(), model.record.arrays
    sources = np.repeat(np.arange(len(ids)), np.diff(arrays["edge_offsets"]))
    return {(ids[u], ids[v]) for u, v in zip(sources, arrays["edge_targets"], strict=True)}
