"""How much memory is free, and the budget that a job's readers and fit share."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import ClassVar
from weakref import WeakValueDictionary

import psutil

from joinfit import cgroups
from joinfit.errors import LimitError

# Lazily loaded libraries and the allocator take tens of megabytes whatever the job. A smaller
# limit than this still shapes the plan, but measured memory is only held to this one.
SMALLEST_ENFORCED = 64 << 20
_TOLERANCE = 1.2  # times the limit, past which a job is stopped
_CHECK_SECONDS = 0.01


def available_memory() -> int:
    """Return the bytes that are free, on the machine and within any container's limit."""
    return min([psutil.virtual_memory().available, *cgroups.free_memory()])


def check_memory(needed: float, limit: int, what: str, remedy: str) -> None:
    """Refuse `what` if its estimated size is over the limit."""
    if needed > limit:
        raise _refusal(needed, limit, what, remedy)


class MemoryBudget:
    """A job's `memory_limit`, held against the measured growth of the process.

    Measuring counts every array without each having to be declared. Code that can choose its
    sizes, or spill to a file, asks what is `free`. Code that cannot calls `require` before a large
    allocation. The job calls `check` as it goes, which stops whatever neither foresaw.
    """

    _by_thread: ClassVar[WeakValueDictionary[int, "MemoryBudget"]] = WeakValueDictionary()
    _lock = threading.Lock()

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.enforced_limit = max(limit, SMALLEST_ENFORCED)
        self._allowed = self.enforced_limit  # with the limits of jobs that run beside it
        self._baseline: int | None = None
        self._next_check = 0.0

    def start(self) -> None:
        """Count from now, unless that has begun. Until then nothing is used."""
        if self._baseline is not None:
            return
        self._baseline = _private_bytes()
        # Jobs in different threads cannot tell their memory apart, so they pool their limits.
        with self._lock:
            self._by_thread[threading.get_ident()] = self
            for other in self._by_thread.values():
                if other is not self:
                    self._allowed += other.enforced_limit
                    other._allowed += self.enforced_limit

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the `current_budget` of this thread, for solvers that know no job."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @property
    def used(self) -> int:
        """The bytes by which the process has grown."""
        return 0 if self._baseline is None else max(_private_bytes() - self._baseline, 0)

    @property
    def free(self) -> int:
        """The bytes that are left."""
        return max(self._allowed - self._used_before(0), 0)

    def require(self, size: float, what: str, remedy: str) -> None:
        """Raise `LimitError` unless `size` more bytes fit beside those in use.

        For example: `require(8 * n * n, "the covariance matrix", "select fewer columns")`.
        """
        needed = self._used_before(size) + size
        if needed > _TOLERANCE * self._allowed:
            raise _refusal(needed, self.limit, what, remedy)

    def check(self) -> None:
        """Stop a job that has outgrown its limit. This is cheap enough for inner loops."""
        if (now := time.monotonic()) >= self._next_check:
            self._next_check = now + _CHECK_SECONDS
            self.require(0, "the job", "use fewer features, levels or classes")

    def _used_before(self, size: float) -> int:
        """Return `used`, less what the allocator can give back if room for `size` is short."""
        used = self.used
        if used + size <= 0.75 * self._allowed:
            return used
        _return_freed_memory()
        return self.used


_current: ContextVar[MemoryBudget] = ContextVar("memory budget")


def current_budget() -> MemoryBudget:
    """Return the budget of the job's stage that this thread is in. Elsewhere there is no limit."""
    return _current.get(None) or MemoryBudget(sys.maxsize)


def _refusal(needed: float, limit: int, what: str, remedy: str) -> LimitError:
    return LimitError(
        f"{what} needs about {needed / 2**20:,.0f} MB, and memory_limit is"
        f" {limit / 2**20:,.0f} MB; raise memory_limit, or {remedy}"
    )


def _private_bytes() -> int:
    """Return the resident size, less the pages of files, which the kernel can drop."""
    sizes = _process(os.getpid()).memory_info()
    return int(sizes.rss - getattr(sizes, "shared", 0))  # only Linux counts those


@cache
def _process(pid: int) -> psutil.Process:
    """Return this process, by its id because it may be a fork. Making one reads a file."""
    return psutil.Process(pid)


def _return_freed_memory() -> None:
    """Have glibc, which keeps freed blocks resident for reuse, hand them to the kernel."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
