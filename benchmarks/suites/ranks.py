"""One rank beside two on this machine, with a thread each and the same pairs in all."""

import json
import os
import socket
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import nn

import joinfit
from benchmarks.datasets import ensure_loaded
from benchmarks.harness import Case, Clock, Figures, Route, Suite
from joinfit.graph.table import Table


def _network(graph: Any) -> nn.Module:
    layers = nn.Linear(32, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 32)
    return nn.Sequential(Table(graph.size, 32), *layers)


_RUNS = {  # the steps of one rank, and the options
    "built-in": (1_600, {"start": "random"}),
    "network": (60, {"module": _network, "dense_learning_rate": 0.002}),
}


def torchrun(count: int, module: str, *arguments: Any) -> str:
    """Run a module on `count` ranks that talk on the loopback interface, and return its output."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"
    launcher = sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [*launcher, *address, "-m", module, *arguments]
    environment = os.environ | loopback | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            output, _ = process.communicate(timeout=140)
        finally:
            process.terminate()  # torchrun passes this on to the ranks, as it could not a kill
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return output


def _train_on_this_rank(dsn: str, name: str) -> None:
    """Train, and on rank 0 print the seconds of training and the figures as JSON."""
    steps, options = _RUNS[name]
    with joinfit.connect(dsn) as db:
        model = db.train(
            None,
            "SELECT src, dst FROM planted_10000",
            model_type="node_embedding",
            device="cpu",
            steps=steps // int(os.environ["WORLD_SIZE"]),
            threads=1,
            batch_size=32,
            eval_fraction=0.1,
            refit=False,
            **options,
        )
    if os.environ["RANK"] == "0":
        figures = {} if "module" in options else {"AUC": model.metrics["auc"]}
        print(json.dumps([model.record.timings["training vectors for evaluation"], figures]))


def _launch(dsn: str, name: str, count: int, clock: Clock) -> Figures:
    with clock:
        output = torchrun(count, __name__, dsn, name)
    clock.seconds, figures = json.loads(output.splitlines()[-1])
    return figures


def cases(name: str, options: Namespace) -> Iterator[Case]:
    launch = partial(_launch, ensure_loaded(options.dsn, "planted_10000"), name)
    routes = {"one": Route(partial(launch, 1), runs=1), "two": Route(partial(launch, 2), runs=1)}
    yield Case(name, routes, runs_programs=True)


SUITE = Suite(cases, list(_RUNS))

if __name__ == "__main__":
    _train_on_this_rank(*sys.argv[1:])
