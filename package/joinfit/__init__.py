"""Train models on joins and graphs where they are: in PostgreSQL."""

from joinfit.errors import Error

__all__ = ["Error"]
