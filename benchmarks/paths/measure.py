"""Timing one side of a path in a forked process, which has its imports and can be stopped."""

import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing import get_context
from multiprocessing.connection import Connection

import psutil

from benchmarks.link import Link, link_to
from benchmarks.paths.case import Case

CAP = 40.0  # seconds, for any one measurement, and for what is done around it
_REPEATED_UNDER = 0.25  # seconds: so short a run is mostly a new process's page faults
_RSS_UNIT = 2**20 if sys.platform == "darwin" else 2**10

# It times what it does within the clock, and returns a model's quality if it has trained one.
Work = Callable[[Case, "Clock"], float | None]


@dataclass
class Measurement:
    seconds: float | None = None
    stopped: bool = False  # then `seconds` is the limit that it passed
    megabytes: float = 0  # the growth of the client's peak, or the peak of a program or a job
    quality: float | None = None
    round_trips: int | None = None
    error: str | None = None


class Clock(AbstractContextManager["Clock"]):
    """Tells the parent process when the timed part starts and ends."""

    def __init__(self, parent: Connection | None = None) -> None:
        self._parent = parent
        self.seconds = 0.0

    def __enter__(self) -> "Clock":
        self._tell("start", None)
        self._peak, self._start = _peak(), time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        self.seconds = time.perf_counter() - self._start
        self._tell("stop", _peak() - self._peak)

    def _tell(self, event: str, value: float | None) -> None:
        if self._parent:
            self._parent.send((event, value))
            self._parent.recv()


def measure(
    work: Work, case: Case, limit: float = CAP, delay: float = 0, worker: int | None = None
) -> Measurement:
    """`delay` is a link's, in seconds. The memory of the children of `worker` is counted."""
    with ExitStack() as stack:
        link = stack.enter_context(link_to(case.dsn, delay)) if delay else None
        context = get_context("fork")
        ours, theirs = context.Pipe()
        case = replace(case, dsn=link.dsn) if link else case
        child = context.Process(target=_run, args=(work, case, theirs))
        child.start()
        theirs.close()
        assert child.pid
        try:
            return _watch(ours, psutil.Process(worker or child.pid), limit, link)
        except EOFError:
            return Measurement(error="the process died")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.join()
            ours.close()


def _run(work: Work, case: Case, parent: Connection) -> None:
    os.setpgrp()  # so that the programs which it starts are stopped with it
    try:
        clock = Clock(parent)
        quality, seconds = work(case, clock), clock.seconds
        if seconds < _REPEATED_UNDER:
            work(case, clock)
        parent.send(("done", (min(seconds, clock.seconds), quality)))
    except Exception as error:
        parent.send(("error", f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"))


def _watch(
    child: Connection, watched: psutil.Process, limit: float, link: Link | None
) -> Measurement:
    result, deadline, timing, trips = Measurement(), time.monotonic() + CAP, False, 0
    while time.monotonic() < deadline:
        if not child.poll(0.05):
            with suppress(psutil.Error):
                programs = watched.children(recursive=True) if timing else []
                used = sum(program.memory_info().rss for program in programs) / 2**20
                result.megabytes = max(result.megabytes, used)
            continue
        event, value = child.recv()
        if event == "error":
            return Measurement(error=value)
        if event == "done":
            return replace(result, seconds=value[0], quality=value[1])
        timing = event == "start"
        deadline = time.monotonic() + (limit if timing else CAP)
        if timing:
            trips = link.round_trips if link else 0
        else:
            result.megabytes = max(result.megabytes, value)
            result.round_trips = link.round_trips - trips if link else None
        child.send(None)
    if timing:
        return replace(result, seconds=limit, stopped=True)
    return Measurement(error=f"the untimed part took over {CAP:.0f} s")


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_UNIT
