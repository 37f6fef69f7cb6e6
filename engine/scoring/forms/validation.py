"""Checks on stored values. `storage.decode` reports a failure of any as a damaged model."""

from typing import Any

from numpy.typing import NDArray


def require(condition: object) -> None:
    """Raise ValueError unless the condition holds."""
    if not condition:
        raise ValueError


def require_indices(indices: NDArray[Any], limit: Any) -> None:
    """Require 0 ≤ index < limit throughout. The limit is a number, or broadcasts as an array."""
    require(((indices >= 0) & (indices < limit)).all())
