"""Decide whether a new version of a model becomes its current one."""

from typing import Literal

from joinfit.engine.record import Record
from joinfit.engine.training.notices import constant_columns
from joinfit.engine.training.verdicts import main_score
from joinfit.errors import RegistryError
from joinfit.planner.features.roles import Features
from joinfit.sql.quoting import literal

# CREATE OR REPLACE MODEL always promotes, and `retrain` does unless the new version is much worse.
Promotion = Literal["always", "unless_much_worse"]

# A retrained version must keep this share of the current one's gain over the baseline.
_SHARE_TO_KEEP = 0.5
# With no held-out metrics, it must also have this share of the current one's rows or edges.
_SHARE_OF_DATA = 0.25


def reason_to_hold_back(current: Record, new: Record) -> str | None:
    """Compare two versions, and return why the new one must not become current.

    Each is set against the baseline of its own rows. Returns None if the new version is good
    enough, or if the current one is known to have no gain beyond chance that could be lost.
    """
    before, after = main_score(current.metrics), main_score(new.metrics)
    if before is None:
        return _lost_data(current, new)
    if before.gain <= before.margin:
        return None
    if after is None:
        measured = f"its {before.name} is undefined, as when the label is constant"
    else:
        measured = f"its {after.name} is {after.value:.3g} over a baseline of {after.baseline:.3g}"
        needed = _SHARE_TO_KEEP * before.gain
        if after.name == before.name and after.gain >= needed:
            doubt = _lost_data(current, new) or _lost_columns(current, new, needed / after.gain)
            if doubt is None:
                return None
            measured += f", but {doubt}"
    return (
        f"{measured}, and the current version's {before.name} is {before.value:.3g}"
        f" over a baseline of {before.baseline:.3g}"
    )


def _lost_data(current: Record, new: Record) -> str | None:
    """Describe a version that had far less data, and no held-out metrics to vouch for it.

    A model of a few rows fits them well however poor it is, so its own metrics prove nothing.
    """
    if "held-out" in new.metrics.get("on", ""):
        return None
    unit = "edges" if "edges" in current.counts and "edges" in new.counts else "rows"
    before, after = current.counts.get(unit, 0), new.counts.get(unit, 0)
    if after >= _SHARE_OF_DATA * before:
        return None
    return f"it had only {after:,} {unit} in place of {before:,}, and none was held out"


def _lost_columns(current: Record, new: Record, needed_share: float) -> str | None:
    """Describe a model with no label, if less than `needed_share` of its columns still vary.

    Such a model explains the variance that is left, which is easier when columns have become
    constant. So those columns are counted as unexplained.
    """
    if "variance_explained" not in current.metrics:
        return None
    features = Features.of(current.parameters["features"])
    names = {feature.name for feature in (*features.numbers[1:], *features.categories)}
    varied = names - constant_columns(current.notices)
    lost = varied & constant_columns(new.notices)
    if len(varied - lost) >= needed_share * len(varied):
        return None
    return f"{len(lost):,} of the {len(varied):,} columns that varied are now constant or NULL"


def not_promoted(name: str, version: int | None, reason: str) -> RegistryError:
    """Return the error for a version that was stored but held back."""
    return RegistryError(
        f"version {version} of model {name!r} was stored, but not made current: {reason}."
        f" Check its data. To use it anyway: SELECT joinfit.rollback({literal(name)}, {version})"
    )
