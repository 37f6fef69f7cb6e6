"""Decide whether a new version of a model becomes its current one."""

from collections.abc import Mapping
from typing import Any, Literal

from joinfit.engine.training.verdicts import main_score
from joinfit.errors import RegistryError
from joinfit.sql.quoting import literal

# CREATE OR REPLACE MODEL always promotes, and `retrain` does unless the new version is much worse.
Promotion = Literal["always", "unless_much_worse"]

# A retrained version must keep this share of the current one's gain over the baseline.
_SHARE_TO_KEEP = 0.5


def reason_to_hold_back(current: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """Compare two versions' metrics, and return why the new one must not become current.

    Each is set against the baseline of its own rows. Returns None if the new version is good
    enough, or if the current one has no gain beyond chance that could be lost.
    """
    before = main_score(current)
    if before is None or before.gain <= before.margin:
        return None
    after = main_score(new)
    if after is None:
        measured = f"its {before.name} is undefined, as when the label is constant"
    elif after.name == before.name and after.gain >= _SHARE_TO_KEEP * before.gain:
        return None
    else:
        measured = f"its {after.name} is {after.value:.3g} over a baseline of {after.baseline:.3g}"
    return (
        f"{measured}, and the current version's {before.name} is {before.value:.3g}"
        f" over a baseline of {before.baseline:.3g}"
    )


def not_promoted(name: str, version: int | None, reason: str) -> RegistryError:
    """Return the error for a version that was stored but held back."""
    return RegistryError(
        f"version {version} of model {name!r} was stored, but not made current: {reason}."
        f" Check its data. To use it anyway: SELECT joinfit.rollback({literal(name)}, {version})"
    )
