"""Time the routes of a case, each in a fresh process.

The routes take turns, one run at a time, so a drift in the machine's speed falls on all of them.
A route keeps its process from one run to the next. `clock.py` is the code that runs in there.
"""

import math
import os
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from multiprocessing import Pipe
from statistics import mean, median
from typing import Any

import psutil

from benchmarks.harness import Case, Figures
from benchmarks.harness.programs import ROOT
from benchmarks.harness.results import Result

_POLL_SECONDS = 0.05


def measure(case: Case, budget: float) -> list[Result]:
    """Repeat each route for up to `budget` seconds, unless it fixes its number of runs."""
    processes: dict[str, _RouteProcess] = {}
    unfinished = list(case.routes)
    with ExitStack() as stack:
        while unfinished:
            name = unfinished.pop(0)
            if name not in processes:
                processes[name] = stack.enter_context(closing(_RouteProcess(case, name, budget)))
            seconds = {key: median(p.times) for key, p in processes.items() if p.times}
            if processes[name].run_once(case.limit(name, seconds) if case.limit else math.inf):
                unfinished.append(name)
            else:
                processes[name].close()  # frees its memory for the others
    return [process.result() for process in processes.values()]


class _RouteProcess:
    """A process that runs one route, and the measurements that it has made."""

    def __init__(self, case: Case, name: str, budget: float) -> None:
        self.times: list[float] = []
        self._case, self._route = case, case.routes[name]
        self._result = Result(case.name, name)
        self._figures: dict[str, list[Any]] = defaultdict(list)
        self._pipe, child = Pipe()
        script = f"from benchmarks.harness.clock import serve; serve({child.fileno()})"
        with child:
            self._process = subprocess.Popen(
                [self._route.python, "-c", script],
                cwd=ROOT,  # so another checkout's interpreter runs this checkout's benchmarks
                pass_fds=[child.fileno()],
                stdout=subprocess.DEVNULL,
                process_group=0,  # so the programs that it starts can be stopped with it
            )
        self._pipe.send((self._route.work, self._route.runs, budget))

    def run_once(self, limit: float) -> bool:
        """Make one run, and stop it after `limit` seconds. Return whether another should follow."""
        try:
            self._pipe.send("run")
            event, value = self._pipe.recv()
            if event == "start":
                if not self._watch(limit):
                    self.times, self._result.stopped = [limit], True
                    return False
                event, value = self._pipe.recv()
        except (EOFError, ConnectionError):
            event, value = "failed", "the process died"
        if event == "failed":
            self._result.error = value
            return False
        seconds, peak, growth, figures, is_last = value
        self.times.append(seconds)
        self._record(figures or {})
        self._record_memory(peak, growth)
        return not is_last

    def _watch(self, limit: float) -> bool:
        """Let the clock start, and wait for it to stop. Return whether it did so within `limit`."""
        watched = self._process.pid
        if self._case.worker and not self._route.is_peer:
            watched = self._case.worker
        trips, received = self._traffic()
        deadline = time.monotonic() + limit + self._route.grace
        self._pipe.send("go on")
        while not self._pipe.poll(_POLL_SECONDS):
            if time.monotonic() > deadline:
                return False
            if self._case.runs_programs:
                with suppress(psutil.Error):
                    programs = psutil.Process(watched).children(recursive=True)
                    resident = sum(program.memory_info().rss for program in programs) / 2**20
                    self._record_memory(resident, resident)
        self._pipe.recv()
        if self._case.links:
            all_trips, all_received = self._traffic()
            megabytes = (all_received - received) / 1e6
            self._record({"Round trips": all_trips - trips, "MB received": megabytes})
        self._pipe.send("go on")
        return True

    def _traffic(self) -> tuple[int, int]:
        links = self._case.links
        return sum(link.round_trips for link in links), sum(link.received for link in links)

    def _record(self, figures: Figures) -> None:
        for name, value in figures.items():
            self._figures[name].append(value)

    def _record_memory(self, peak: float, growth: float) -> None:
        self._result.peak = max(self._result.peak, peak)
        self._result.growth = max(self._result.growth, growth)

    def result(self) -> Result:
        """Return the median time, the highest memory, and the mean of each numeric figure."""
        result = self._result
        if self.times and not result.error:
            result.seconds, result.times = median(self.times), self.times
        for name, values in self._figures.items():
            if isinstance(values[-1], int | float):
                result.figures[name] = mean(map(float, values))
            else:
                result.figures[name] = values[-1]
        return result

    def close(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._pipe.close()
