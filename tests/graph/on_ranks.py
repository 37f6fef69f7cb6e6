"""What each of torchrun's processes does for test_ranks.py: on_ranks.py DSN FOLDER."""

import os
import pickle
import sys
import time
from pathlib import Path

import pytest
import torch.distributed as dist
from torch import nn

import joinfit
from joinfit.engine.progress import Progress
from joinfit.graph.ops import pair_loss
from tests.graph.fake_gpu import pass_the_trial, pretend_gpus
from tests.graph.helpers import embed

# From a random start, so that all the quality is SGD's.
SGD = {"start": "random", "dim": 16, "steps": 60, "batch_size": 8, "threads": 1}


def own_module(graph):
    return nn.Sequential(nn.Embedding(graph.size, 8, sparse=True), nn.Linear(8, 8))


JOBS = {
    "embedding": SGD | {"eval_fraction": 0.1},
    "own": {"module": own_module, "steps": 5, "batch_size": 8},
    "labels": SGD
    | {"model_type": "node_classifier", "labels": "TABLE planted_labels", "label_weight": 0.5},
}
SCRIPT = """
CREATE SCHEMA own;
SET search_path = own;
CREATE TABLE ring (a int, b int);
INSERT INTO ring SELECT g, (g + 1) % 9 FROM generate_series(0, 8) g;
CREATE MODEL ring OPTIONS (model_type = 'node_embedding', dim = 2, steps = 2) AS TABLE ring;
CREATE MODEL on_ring OPTIONS (model_type = 'linear_reg', label = 'a') AS
SELECT a, embedding FROM ring JOIN joinfit.embeddings('ring') ON vertex = b::text;
DROP MODEL on_ring;
DROP MODEL ring;
RESET search_path;
SELECT count(*) FROM own.ring
"""


class Interrupt(Progress):
    steps = 0

    def advance(self, units):
        self.steps += units == 1
        if self.steps == 20:
            raise joinfit.errors.Timeout("stopped")


def outcome(db, **options):
    try:
        return embed(db, **options).record
    except joinfit.Error as error:
        return f"{type(error).__name__}: {error}"


def main(dsn, folder):
    rank, results, sent = int(os.environ["RANK"]), {}, []
    with joinfit.connect(dsn) as db:
        for name, options in JOBS.items():
            results[name] = outcome(db, name=name, **options)

        broadcast = dist.broadcast
        dist.broadcast = lambda t, *a, **k: sent.append(t.shape) or broadcast(t, *a, **k)
        outcome(db, **SGD | {"batch_size": 1, "walk_length": 4, "steps": 10})
        results["sent"], dist.broadcast = sent, broadcast

        saved = JOBS["labels"] | {"checkpoint": str(folder / "run"), "checkpoint_interval": 0}
        with joinfit.connect(dsn, progress=Interrupt()) as stopping:
            outcome(stopping, **saved)
        results["resumed"] = outcome(db, **saved)
        results["seeds"] = outcome(db, seed=rank)
        results["alone"] = outcome(db, distributed=False, seed=rank, **SGD)
        results["unread"] = outcome(db, query="SELECT 1, 2 FROM missing")

        results["script"] = db.execute(SCRIPT)

        for name, count, free_mb in [
            ("one_gpu", 1, 8_000),
            ("one_is_full", 2, 100 if rank else 8_000),
            ("one_has_none", 2, None if rank else 8_000),
            ("no_nccl", 2, 8_000),
        ]:
            with pytest.MonkeyPatch.context() as patch:
                if free_mb:
                    pretend_gpus(patch, count, free_mb)
                    pass_the_trial(patch)
                results[name] = outcome(db, device="auto", **JOBS["own"])

        def loss(vectors, batch):
            return pair_loss(vectors, batch) + 1 // (1 - rank)

        dist.destroy_process_group = lambda group=None: time.sleep(1_000)  # as NCCL's would
        results["failed"] = outcome(db, name="failed", loss=loss, **SGD)
    (folder / str(rank)).write_bytes(pickle.dumps(results))
    # Rank 0 must have learned of the failure while rank 1 was still alive.
    while not (folder / "0").exists():
        time.sleep(0.05)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
