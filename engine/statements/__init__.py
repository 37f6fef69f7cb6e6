"""Reading job files and queries, while keeping the user's own text."""

from joinfit.engine.statements.query import one_select

__all__ = ["one_select"]
