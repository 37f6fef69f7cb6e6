"""Running other programs: the `joinfit` command, its worker, and peers in other environments."""

import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
JOINFIT = Path(sysconfig.get_path("scripts")) / "joinfit"
PEERS_PYTHON = {
    "--peers-python": {
        "default": sys.executable,
        "help": "an interpreter that has requirements/graph-peers.txt",
    }
}


def run(*command: object, given: bytes = b"") -> bytes:
    """Run a command with `given` as its input, and return its output."""
    done = subprocess.run(list(map(str, command)), input=given, capture_output=True, cwd=ROOT)
    if done.returncode:
        raise RuntimeError(done.stderr.decode().strip().rpartition("\n")[2])
    return done.stdout


@contextmanager
def idle_worker(dsn: str, *arguments: object) -> Iterator[int]:
    """Start `joinfit worker`, and yield its process id once it is ready."""
    command = list(map(str, [JOINFIT, "worker", "--dsn", dsn, *arguments]))
    with subprocess.Popen(command, stderr=subprocess.PIPE) as worker:
        worker.stderr.readline()
        # Its log would fill the pipe.
        with subprocess.Popen(["cat"], stdin=worker.stderr, stdout=subprocess.DEVNULL):
            try:
                yield worker.pid
            finally:
                worker.terminate()
