"""Keeping BLAS to one thread where its products are many and small."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)


def one_blas_thread(worth_it: bool) -> AbstractContextManager[object]:
    """Idle BLAS threads spin, on cores that our own threads and the server need.

    Finding the libraries takes some milliseconds, which a tiny job should not pay.
    """
    return _thread_pools().limit(limits=1, user_api="blas") if worth_it else nullcontext()
