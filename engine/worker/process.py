"""Run a job in a process of its own, which can be killed at any point and frees all its memory.

The worker hands the process a `Lease`, which is its claim on the job and holds the job's script.
The process sends back lines of progress, and then an `Ending`, which says how the attempt ended.
"""

import fcntl
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

import psutil

from joinfit.engine.worker.lease import Ending, Lease

# Runs a job, given a function to report progress with.
RunJob = Callable[[Lease, Callable[[str], None]], Ending]
# Warms the process up, given a function that says whether a job has arrived.
PrepareForJob = Callable[[Callable[[], bool]], RunJob]

# The worker has imported every model type, so a fork starts in milliseconds.
_FORK = multiprocessing.get_context("fork")


class JobProcess:
    """A forked process that runs one job. It can be forked before the job is known."""

    def __init__(self, prepare: PrepareForJob, private_files: Iterable[int]) -> None:
        self.progress = "starting"
        self.forked_at = time.monotonic()
        self._ending: Ending | None = None
        self._oom_kills_before = 0
        self._pipe, child_pipe = _FORK.Pipe()

        def main() -> None:
            _detach(private_files)
            work = prepare(child_pipe.poll)
            child_pipe.send(work(child_pipe.recv(), child_pipe.send))

        self._process = _FORK.Process(target=main)
        self._process.start()
        child_pipe.close()

    def start(self, lease: Lease) -> None:
        """Hand the process its job."""
        self._oom_kills_before = _oom_kills()
        with suppress(OSError):  # `poll` will tell of its death
            self._pipe.send(lease)

    def fileno(self) -> int:
        """Return a descriptor that becomes readable when `poll` has something to read."""
        return self._pipe.fileno()

    def poll(self) -> Ending | None:
        """Read the process's messages, and return how the job ended if it has."""
        try:
            while self._ending is None and self._pipe.poll():
                message = self._pipe.recv()
                if isinstance(message, Ending):
                    self._ending = message
                else:
                    self.progress = message
        except (EOFError, OSError):
            self._process.join()
            self._ending = self._explain_death()
        return self._ending

    @property
    def memory(self) -> int:
        """The process's resident size in bytes, or 0 if it has gone."""
        try:
            return int(psutil.Process(self._process.pid).memory_info().rss)
        except psutil.Error:
            return 0

    def close(self) -> None:
        """Kill the process, and release its resources."""
        self._process.kill()
        self._process.join()
        self._process.close()
        self._pipe.close()

    def _explain_death(self) -> Ending:
        code = self._process.exitcode or 0
        if code != -signal.SIGKILL:
            cause = signal.strsignal(-code) if code < 0 else f"status {code}"
            return Ending("lost", f"the job's process crashed ({cause})")
        if _oom_kills() > self._oom_kills_before:
            return Ending("failed", "the job ran out of memory: lower its memory_limit")
        return Ending("lost", "the job's process was killed, perhaps for running out of memory")


def _detach(private_files: Iterable[int]) -> None:
    """Leave signals and connections to the worker, and arrange to die when the worker does.

    `private_files` are the worker's own file descriptors, which the fork has inherited.
    """
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # the worker hears them too, and hands the job back
    for descriptor in private_files:
        os.close(descriptor)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # the kernel's first choice to kill

    worker = multiprocessing.parent_process()
    assert worker is not None
    pipe = worker.sentinel  # closes when the worker ends
    if sys.platform == "linux":  # the kernel does the killing, so a solver that holds the GIL dies
        fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)

    def exit_with_worker() -> None:
        wait([pipe])
        os._exit(1)

    threading.Thread(target=exit_with_worker, daemon=True).start()


def _oom_kills() -> int:
    """Return how many processes Linux has killed for lack of memory. SIGKILL gives no reason."""
    try:
        found = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    except OSError:
        return 0
    return int(found[1]) if found else 0
