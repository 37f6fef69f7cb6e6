"""Limit the threads of BLAS and OpenMP, which size their pools by the visible cores."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

from joinfit.cores import available_cores, visible_cores

_MODULES_WITH_POOLS = ("scipy.linalg", "torch")


@cache
def _found_pools(loaded: tuple[bool, ...]) -> ThreadpoolController:
    return ThreadpoolController()


def _thread_pools() -> ThreadpoolController:
    """Find the thread pools. The search is repeated once SciPy or Torch has loaded its own."""
    return _found_pools(tuple(name in sys.modules for name in _MODULES_WITH_POOLS))


def threads_within_quota() -> AbstractContextManager[object]:
    """Shrink the pools that are larger than a container's CPU quota, which they do not see."""
    cores = available_cores()
    if cores == visible_cores():
        return nullcontext()
    pools = _thread_pools()
    large = [pool["filepath"] for pool in pools.info() if pool["num_threads"] > cores]
    limited: AbstractContextManager[object] = pools.select(filepath=large).limit(limits=cores)
    return limited


def one_blas_thread(worth_it: bool = True) -> AbstractContextManager[object]:
    """Keep BLAS to one thread for a block, unless `worth_it` is false.

    Idle BLAS threads spin, on cores that our own threads and the server need. A job that is too
    small to wake them should pass false, because in a forked process setting the limit starts them.
    """
    if not worth_it:
        return nullcontext()
    limited: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limited
