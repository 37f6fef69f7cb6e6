"""Refusing a job before it runs out of memory."""

from joinfit.errors import LimitError


def check_memory(needed: int, limit: int, what: str, remedy: str) -> None:
    if needed > limit:
        raise LimitError(
            f"{what} needs about {needed / 2**20:,.0f} MB, and memory_limit is"
            f" {limit / 2**20:,.0f} MB; raise memory_limit, or {remedy}"
        )
