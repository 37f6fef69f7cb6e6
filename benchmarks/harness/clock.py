"""The side of the timer that runs in a route's own process. `timer.py` is the other side."""

import logging
import resource
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

_MOST_RUNS = 9

# What a route reports beside its time. The key "answer" is stored for checks, and is not printed.
Figures = dict[str, Any]

# A route does its job inside `with clock:`. It may return its figures, or a function that works
# them out. The function is called only after the last run, so it can use any time and memory.
Work = Callable[["Clock"], Figures | Callable[[], Figures] | None]


class Clock:
    """A context manager that measures the time and memory of one run."""

    def __init__(self, run: int = 0, parent: Connection | None = None) -> None:
        self.run = run  # counted from 0, and fit for use as a seed
        self.seconds = 0.0  # a route whose work times itself may overwrite this
        self.peak = 0.0  # MB that were resident, libraries included
        self.growth = 0.0  # MB by which the peak is above what was resident at the start
        self._parent = parent

    def __enter__(self) -> None:
        self._tell_parent("start")
        if sys.platform == "linux":
            Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        self._resident = _peak_megabytes()
        self._start = time.perf_counter()

    def __exit__(self, *exception: object) -> None:
        self.seconds = time.perf_counter() - self._start
        self.peak = _peak_megabytes()
        self.growth = self.peak - self._resident
        self._tell_parent("stop")

    def _tell_parent(self, event: str) -> None:
        if self._parent:
            self._parent.send((event, None))
            self._parent.recv()


def _peak_megabytes() -> float:
    if sys.platform == "linux":  # where getrusage would include the peak of the parent process
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def serve(descriptor: int) -> None:
    """Receive a route from the parent process, and run it each time that the parent says so."""
    logging.getLogger("joinfit").setLevel(logging.ERROR)
    parent = Connection(descriptor)
    try:
        work, runs, budget = parent.recv()
        spent = 0.0
        for run in range(runs or _MOST_RUNS):
            parent.recv()
            clock = Clock(run, parent)
            figures = work(clock)
            spent += clock.seconds
            if runs:
                is_last = run + 1 == runs
            else:
                is_last = run + 1 == _MOST_RUNS or spent + clock.seconds >= budget
            if callable(figures):
                figures = figures() if is_last else None
            parent.send(("ran", (clock.seconds, clock.peak, clock.growth, figures, is_last)))
    except Exception as error:
        parent.send(("failed", f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"))
