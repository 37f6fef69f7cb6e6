"""The deadline of the snapshot that this thread is reading, for code that knows no job.

Cancelling stops only the server's work. The planner's own loops call `check_deadline`.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from joinfit.errors import Timeout

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """In this block `check_deadline` goes by `deadline`, which is a `time.monotonic()` value."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_deadline() -> None:
    deadline = _deadline.get()
    if deadline is not None and time.monotonic() > deadline:
        raise Timeout("the job ran past its timeout while its query was planned or read")
