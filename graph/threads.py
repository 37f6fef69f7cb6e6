"""Work on other threads. OpenMP would hang forked DataLoader workers."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Advance = Callable[[int], None]  # hears of work done, and raises if the job is to stop

_PULSE = 0.1  # seconds between chances to stop
_GRAIN = 8192  # the rows that a thread must read to repay waking it

_team: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("team", default=None)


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


def attend(work: Callable[[Advance], T], advance: Advance) -> T:
    """Do long `work` on another thread, so that the job can stop in the middle of a NumPy call.

    If it does stop, the work ends at its next report.
    """
    future: Future[T] = Future()
    reports: SimpleQueue[int] = SimpleQueue()
    abandoned = threading.Event()

    def report(units: int) -> None:
        if abandoned.is_set():
            raise CancelledError
        reports.put(units)

    def run() -> None:
        try:
            future.set_result(work(report))
        except BaseException as error:
            future.set_exception(error)

    def pass_on(_: int) -> None:
        advance(sum(reports.get() for _ in range(reports.qsize())))

    threading.Thread(target=run, name="joinfit-work", daemon=True).start()
    try:
        result = result_of(future, pass_on)
        pass_on(0)
        return result
    finally:
        abandoned.set()


def result_of(future: Future[T], advance: Advance) -> T:
    while not future.done() and wait([future], _PULSE).not_done:
        advance(0)
    return future.result()
