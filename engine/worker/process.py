"""A job's own process. It can be killed whatever it is doing, and takes its memory with it."""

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
Work = Callable[[Lease, Callable[[str], None]], Ending]
# Gets ready for one, given a function that says whether it has come.
Prepare = Callable[[Callable[[], bool]], Work]

# The worker has imported every model type, so a fork starts in milliseconds.
_FORK = multiprocessing.get_context("fork")


class JobProcess:
    """It runs one job, which it may be forked ahead of."""

    def __init__(self, prepare: Prepare, private_files: Iterable[int]) -> None:
        self.progress = "starting"
        self.forked = time.monotonic()
        self._ending: Ending | None = None
        self._kills_before = 0
        self._pipe, theirs = _FORK.Pipe()

        def main() -> None:
            _detach(private_files)
            work = prepare(theirs.poll)
            theirs.send(work(theirs.recv(), theirs.send))

        self._process = _FORK.Process(target=main)
        self._process.start()
        theirs.close()

    def start(self, lease: Lease) -> None:
        self._kills_before = _kills_for_memory()
        with suppress(OSError):  # `poll` will tell of its death
            self._pipe.send(lease)

    def fileno(self) -> int:
        """Readable when there is news."""
        return self._pipe.fileno()

    def poll(self) -> Ending | None:
        """Take in the news, and say how the job ended if it has."""
        try:
            while self._ending is None and self._pipe.poll():
                message = self._pipe.recv()
                if isinstance(message, Ending):
                    self._ending = message
                else:
                    self.progress = message
        except (EOFError, OSError):
            self._process.join()
            self._ending = self._death()
        return self._ending

    @property
    def memory(self) -> int:
        try:
            return int(psutil.Process(self._process.pid).memory_info().rss)
        except psutil.Error:
            return 0

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._process.close()
        self._pipe.close()

    def _death(self) -> Ending:
        code = self._process.exitcode or 0
        if code != -signal.SIGKILL:
            cause = signal.strsignal(-code) if code < 0 else f"status {code}"
            return Ending("lost", f"the job's process crashed ({cause})")
        if _kills_for_memory() > self._kills_before:
            return Ending("failed", "the job ran out of memory: lower its memory_limit")
        return Ending("lost", "the job's process was killed, perhaps for running out of memory")


def _detach(private_files: Iterable[int]) -> None:
    """Leave signals and connections to the worker, and never outlive it."""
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

    def follow() -> None:
        wait([pipe])
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()


def _kills_for_memory() -> int:
    """How many processes Linux has killed for want of memory. SIGKILL itself gives no reason."""
    try:
        found = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    except OSError:
        return 0
    return int(found[1]) if found else 0
