"""Sharing a kernel call among threads. OpenMP would hang forked DataLoader workers."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_GRAIN = 8192  # the rows that a thread must read to repay waking it

_team: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("team", default=None)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def kernel_threads(count: int) -> Iterator[None]:
    """Let `share` use this many threads, the caller's among them."""
    with ThreadPoolExecutor(max(1, count - 1), "joinfit-kernel") as pool:
        token = _team.set((pool, count))
        try:
            yield
        finally:
            _team.reset(token)


def share(kernel: Callable[..., None], *arguments: Any, rows: int, reads: int) -> None:
    """Call `kernel(*arguments, start, stop)` on ranges that cover `rows`."""
    team = _team.get()
    if team is None or (parts := min(team[1], reads // _GRAIN)) < 2:
        kernel(*arguments, 0, rows)
        return
    # The first rows tend to be the heaviest, so threads take small ranges as they come free.
    count = 4 * parts
    ranges = iter([(rows * i // count, rows * (i + 1) // count) for i in range(count)])

    def work() -> None:
        for start, stop in ranges:
            kernel(*arguments, start, stop)

    helpers = [team[0].submit(work) for _ in range(parts - 1)]
    work()
    for helper in helpers:
        helper.result()
