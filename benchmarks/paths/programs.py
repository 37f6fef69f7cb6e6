"""Running other programs."""

import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

JOINFIT = Path(sysconfig.get_path("scripts")) / "joinfit"
_ROOT = Path(__file__).parents[2]


def run(*command: object, given: bytes = b"") -> bytes:
    done = subprocess.run(list(map(str, command)), input=given, capture_output=True, cwd=_ROOT)
    if done.returncode:
        raise RuntimeError(done.stderr.decode().strip().rpartition("\n")[2])
    return done.stdout


def run_module(module: str, *arguments: object, given: bytes) -> bytes:
    return run(sys.executable, "-m", module, *arguments, given=given)


@contextmanager
def idle_worker(dsn: str, folder: Path, lean: bool) -> Iterator[int]:
    """Gives its process id, once it is ready."""
    command = [JOINFIT, "worker", "--dsn", dsn, "--checkpoints", folder, *["--lean"] * lean]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as worker:
        assert worker.stderr
        worker.stderr.readline()
        # Its log would fill the pipe.
        with subprocess.Popen(["cat"], stdin=worker.stderr, stdout=subprocess.DEVNULL):
            try:
                yield worker.pid
            finally:
                worker.terminate()
