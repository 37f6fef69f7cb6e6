"""One rank beside two on this machine, with a thread each and the same pairs in all."""

import os
import socket
import subprocess
import sys

from torch import nn

from benchmarks.graphs.datasets import ensure_planted
from benchmarks.graphs.measure import train
from joinfit.graph.table import Table


def _network(graph):
    layers = nn.Linear(32, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 32)
    return nn.Sequential(Table(graph.size, 32), *layers)


_RUNS = {  # the steps of one rank, and the options
    "built-in": (1_600, {"start": "random"}),
    "network": (60, {"module": _network, "dense_learning_rate": 0.002}),
}


def ranks(dsn, arguments):
    query = ensure_planted(dsn, 10_000)
    for count in (1, 2):
        yield torchrun(count, __name__, dsn, query, *(arguments.only or _RUNS)).strip()


def torchrun(count, module, *arguments):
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


def _run(dsn, query, *names):
    count = int(os.environ["WORLD_SIZE"])
    for name in names:
        steps, options = _RUNS[name]
        shared = {"threads": 1, "batch_size": 32, "eval_fraction": 0.1, "refit": False}
        model, _ = train(dsn, query, steps=steps // count, **shared, **options)
        seconds = model.record.timings["train to evaluate"]
        quality = "" if "module" in options else f", AUC {model.metrics['auc']:.3f}"
        if os.environ["RANK"] == "0":
            print(f"{name}, {count} ranks: {seconds:.1f} s{quality}")


if __name__ == "__main__":
    _run(*sys.argv[1:])
