"""Make a job's deadline known to code that has no access to the job.

Cancelling a statement stops only the server's work, so the planner's own loops call
`check_deadline`.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from joinfit.errors import Timeout

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Set this thread's deadline, a `time.monotonic()` value, for the length of a block."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_deadline() -> None:
    """Raise `Timeout` if this thread has a deadline and it has passed."""
    deadline = _deadline.get()
    if deadline is not None and time.monotonic() > deadline:
        raise Timeout("the job ran past its timeout while its query was planned or read")
