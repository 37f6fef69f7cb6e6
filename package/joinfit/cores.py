"""Count the cores that this process can use, which decides how many threads to start."""

import os
from functools import cache
from math import ceil

from joinfit import cgroups


def available_cores() -> int:
    """Return the cores that this process may use, within any container's CPU quota."""
    return min(visible_cores(), quota_cores() or visible_cores())


def visible_cores() -> int:
    """Return the cores that this process may be scheduled on. BLAS starts a thread for each."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def quota_cores() -> int | None:
    """Return the tightest CPU quota, rounded up to whole cores, if there is one."""
    return min(map(ceil, cgroups.cpu_quotas()), default=None)
