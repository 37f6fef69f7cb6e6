"""Keeping BLAS to one thread where its products are many and small."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def _thread_pools(with_scipy: bool) -> ThreadpoolController:
    """SciPy has a BLAS of its own, which is found only once it has been loaded."""
    return ThreadpoolController()


def one_blas_thread(worth_it: bool = True) -> AbstractContextManager[object]:
    """Idle BLAS threads spin, on cores that our own threads and the server need.

    A job too small to wake them should not ask: in a forked process, asking starts them.
    """
    if not worth_it:
        return nullcontext()
    pools = _thread_pools("scipy.linalg" in sys.modules)
    limited: AbstractContextManager[object] = pools.limit(limits=1, user_api="blas")
    return limited
