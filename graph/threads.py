"""Run compiled kernels on several threads, and keep long computations interruptible.

Python's threads are used, because OpenMP would hang forked DataLoader workers.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Advance = Callable[[int], None]  # is told of work done, and raises if the job is to stop

_POLL_SECONDS = 0.1  # seconds between chances to stop
_MIN_READS_PER_THREAD = 8192  # the rows that a thread must read to repay waking it

_kernel_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)


@contextmanager
def kernel_threads(count: int) -> Iterator[None]:
    """Let `run_in_parallel` use `count` threads inside this block, including the caller's."""
    with ThreadPoolExecutor(max(1, count - 1), "joinfit-kernel") as pool:
        token = _kernel_pool.set((pool, count))
        try:
            yield
        finally:
            _kernel_pool.reset(token)


def run_in_parallel(kernel: Callable[..., None], *arguments: Any, rows: int, reads: int) -> None:
    """Call `kernel(*arguments, start, stop)` on ranges that together cover 0 to `rows`.

    `reads` is the number of rows that the kernel reads in all. It decides how many threads are
    worth waking.
    """
    pool, available = _kernel_pool.get() or (None, 1)
    threads = min(available, reads // _MIN_READS_PER_THREAD)
    if pool is None or threads < 2:
        kernel(*arguments, 0, rows)
        return
    # The first rows tend to be the heaviest, so threads take small ranges as they come free.
    count = 4 * threads
    ranges = iter([(rows * i // count, rows * (i + 1) // count) for i in range(count)])

    def work() -> None:
        for start, stop in ranges:
            kernel(*arguments, start, stop)

    helpers = [pool.submit(work) for _ in range(threads - 1)]
    work()
    for helper in helpers:
        helper.result()


def attend(work: Callable[[Advance], T], advance: Advance) -> T:
    """Run `work` on another thread and return its result, calling `advance` while it runs.

    So Ctrl-C or a timeout can stop the job in the middle of a long NumPy call. `work` is given a
    function to report progress with, which raises once the job has stopped.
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
    """Wait for `future`, calling `advance(0)` regularly so that it can stop the job."""
    while not future.done() and wait([future], _POLL_SECONDS).not_done:
        advance(0)
    return future.result()
