"""The defaults beside gensim, PecanPy and fastnode2vec."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.graphs.measure import embed_and_score, macro_f1

PEERS = ("gensim", "pecanpy", "fastnode2vec")
OURS = {
    "default": {},
    "paper": {"preset": "paper", "sampler": "p_sampling", "batch_size": 16},
    "paper_decay": {
        "preset": "paper",
        "sampler": "p_sampling",
        "batch_size": 16,
        "schedule": "linear",
    },
}


def peers(dsn, arguments):
    for table in arguments.graphs or ("blogcatalog3", "ppi"):
        for name in arguments.only or (*OURS, *PEERS):
            if name in OURS:
                runs = [embed_and_score(dsn, table, seed=seed, **OURS[name]) for seed in range(3)]
            else:
                runs = [_peer(dsn, table, name, arguments.peers_python)]
            scores, seconds = np.transpose(runs)
            yield (
                f"{table:13} {name:13} macro-F1 {scores.mean():.3f} in {np.median(seconds):6.2f} s"
                f" (runs: {' '.join(f'{score:.4f}' for score in scores)})"
            )


def _peer(dsn, table, name, python):
    with TemporaryDirectory() as folder:
        output = Path(folder) / "result.npz"
        script = Path(__file__).with_name("run_peer.py")
        subprocess.run([python, script, name, dsn, table, output], check=True)
        with np.load(output) as found:
            return macro_f1(dsn, table, found["ids"], found["vectors"]), float(found["seconds"])
