"""The defaults beside gensim, PecanPy and fastnode2vec."""

import statistics
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.graphs.measure import embed_and_score, macro_f1, train

PEERS = ("gensim", "pecanpy", "fastnode2vec")
OURS = {
    "default": {},
    "paper": {"preset": "paper", "sampler": "p_sampling", "batch_size": 16},
}


def peers(dsn, arguments):
    for table in arguments.graphs or ("blogcatalog3", "ppi"):
        for name in arguments.only or (*OURS, *PEERS):
            if name in OURS:
                score, first = embed_and_score(dsn, table, **OURS[name])
                query = f"SELECT src, dst FROM {table}"
                more = [train(dsn, query, **OURS[name])[1] for _ in range(2)]
                seconds = statistics.median([first, *more])
            else:
                score, seconds = _peer(dsn, table, name, arguments.peers_python)
            yield f"{table:13} {name:13} macro-F1 {score:.3f} in {seconds:6.2f} s"


def _peer(dsn, table, name, python):
    with TemporaryDirectory() as folder:
        output = Path(folder) / "result.npz"
        script = Path(__file__).with_name("run_peer.py")
        subprocess.run([python, script, name, dsn, table, output], check=True)
        with np.load(output) as found:
            return macro_f1(dsn, table, found["ids"], found["vectors"]), float(found["seconds"])
