"""Finding copies of a label in a sample of the rows, whatever SQL or stored table made them.

A column *tells the copies* if it has many values, and the rows that share one of them also share
their label, far beyond chance. This module works on arrays alone. Each has one float for each of
the n sampled rows, in random order, and NaN stands for NULL.

The test pairs each row with the next one that has its value, so that a value's weight grows only
linearly with its rows. It counts the pairs whose labels differ, and compares that with the count
for random pairs of the same rows. So a rare class or a mostly-zero label is no evidence by itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from joinfit.planner.holdout.combinations import telling_combination

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
Role = Literal["number", "category", "id"]  # only a number's order has a meaning

# A column with fewer values is a category, on which a label may honestly depend.
MANY_VALUES = 64
# Ids, and numbers that are not rounded, repeat only by being copied, so fewer are enough.
MANY_IDS = 18
_EVIDENCE = 14  # pairs that chance would have made differ
_FEWEST_PAIRS = 4  # that are worth a larger sample
_MOST_COLUMNS = 3  # each of which stands in where those before it are NULL or common
_COARSE_LABELS = 600  # different ones, among 1,000 rows
GROWTH = 5  # of a second sample over the first, which gives it 25 times the pairs


@dataclass(frozen=True)
class Telling:
    """A column that tells the copies, or several that do so together."""

    names: tuple[str, ...]
    common: tuple[float, ...] = ()  # values at which one column tells nothing; NaN is NULL
    pairs: int = 0  # of copies that it finds in the sample

    @property
    def name(self) -> str:
        return ", ".join(self.names)


@dataclass
class Finding:
    columns: list[Telling] = field(default_factory=list)  # the first that applies to a row is used
    undecided: bool = False  # some column may tell the copies, but the sample has too few pairs


class _Groups:
    """The rows of a sample, grouped by one column."""

    def __init__(self, column: Floats) -> None:
        self.size = len(column)
        order = np.argsort(column)
        self.rows = order[: np.count_nonzero(~np.isnan(column))]
        ordered = column[self.rows]
        is_first = np.ones(len(ordered), bool)
        is_first[1:] = ordered[1:] != ordered[:-1]
        self.starts = np.flatnonzero(is_first)
        self.values = ordered[self.starts]
        self.counts = np.diff(self.starts, append=len(ordered))
        later = np.flatnonzero(~is_first)
        self.left, self.right = self.rows[later - 1], self.rows[later]  # the pairs
        self.group = (np.cumsum(is_first) - 1)[later]  # of each pair

    def effective_values(self, usable: NDArray[np.bool_]) -> float:
        """Count the values, with rare ones discounted: this is the exponential of the entropy."""
        shares = self.counts[usable] / max(self.counts[usable].sum(), 1)
        return float(np.exp(-shares @ np.log(shares)))

    @cached_property
    def is_rounded(self) -> bool:
        """Whether the values fill a grid, as integers and rounded numbers do."""
        gaps = np.diff(self.values)
        return bool(np.median(gaps) <= 2.5 * gaps.min())

    def telling(self, name: str, usable: NDArray[np.bool_]) -> Telling:
        common = [*self.values[~usable].tolist(), *[np.nan] * (len(self.rows) < self.size)]
        return Telling((name,), tuple(common), int((self.counts[usable] - 1).sum()))


class _Distance:
    """Tells which pairs of rows differ in one column.

    Numbers are the same if they are within `tolerance` times the typical difference.
    """

    def __init__(self, column: Floats, is_number: bool, tolerance: float) -> None:
        self.column, self.is_number = column, is_number
        self._limit = 0.0
        if is_number:
            differences = np.abs(np.diff(column[:2000]))
            differences = differences[differences > 0]
            self._limit = tolerance * float(np.median(differences)) if len(differences) else 0.0

    def differs(self, left: Rows, right: Rows) -> NDArray[np.bool_]:
        a, b = self.column[left], self.column[right]
        return np.asarray((np.abs(a - b) > self._limit) | (np.isnan(a) != np.isnan(b)))

    def chance(self, rows: Rows) -> float:
        """Estimate the share of random pairs of `rows` that differ."""
        shuffled = np.sort(rows)  # back in the sample's own random order
        return float(self.differs(shuffled, np.roll(shuffled, len(rows) // 2)).mean())


def find_copies(
    label: Floats, columns: Mapping[str, Floats], roles: Mapping[str, Role], label_name: str | None
) -> Finding:
    """Find the columns that tell the copies of a label.

    `label_name` is None for classes. For a number it is the name under which the label itself may
    be returned.
    """
    finding = Finding()
    if len(label) < 2 * _EVIDENCE:
        return finding
    distance = _Distance(label, label_name is not None, tolerance=0.02)
    numbers = {name for name in columns if roles[name] == "number"}
    found, explained = [], False
    for name, column in columns.items():
        groups = _Groups(column)
        if len(groups.values) < MANY_IDS or len(groups.left) < _FEWEST_PAIRS:
            continue
        usable = _shares_label(groups, roles[name], distance, finding)
        if usable is None:
            continue
        if name in numbers and _is_smooth(groups, distance):
            explained = True
        else:
            found.append(groups.telling(name, usable))
    if label_name is not None and not explained:
        groups = _Groups(label)
        usable = groups.counts <= 0.03 * groups.size
        others = [_Distance(c, name in numbers, tolerance=0.25) for name, c in columns.items()]
        if _label_tells(groups, usable, others):
            own = groups.telling(label_name, usable)
            # Another column is the better explanation, unless it misses many of the copies.
            if all(own.pairs > 1.1 * other.pairs for other in found):
                found.append(own)
    # Where unrelated rows often have one label, it cannot tell its own copies.
    is_coarse = label_name is None or len(np.unique(label[:1000])) < _COARSE_LABELS
    if is_coarse and not (found or explained) and (names := telling_combination(label, columns)):
        found.append(Telling(tuple(names)))
    for telling in sorted(found, key=lambda each: -each.pairs)[:_MOST_COLUMNS]:
        finding.columns.append(telling)
        if not telling.common:
            break
    return finding


def _shares_label(
    groups: _Groups, role: Role, label: _Distance, finding: Finding
) -> NDArray[np.bool_] | None:
    """If the rows of a value share their label, return which of the values that holds for."""
    differs = label.differs(groups.left, groups.right)
    differing = np.bincount(groups.group, differs, len(groups.counts))
    # A very common value cannot go to one side. A common one with mixed labels is a default.
    is_default = (groups.counts > max(0.01 * groups.size, 10)) & (differing > 0)
    usable = ~is_default & (groups.counts <= 0.2 * groups.size)
    paired = usable[groups.group]
    if paired.sum() < _FEWEST_PAIRS or is_default.sum() > 0.1 * len(usable):
        return None
    chance = label.chance(np.union1d(groups.left[paired], groups.right[paired]))
    expected, observed = chance * paired.sum(), differs[paired].sum()
    # A strong effect makes classes agree often. It does not make numbers of many values agree.
    if observed > (0.5 if label.is_number and chance > 0.9 else 0.1) * expected:
        return None
    is_like_id = role == "id" or (role == "number" and not groups.is_rounded)
    if groups.effective_values(usable) < (MANY_IDS if is_like_id else MANY_VALUES):
        return None
    if expected >= _EVIDENCE:
        return usable
    in_larger_sample = GROWTH**2 * paired.sum() * label.chance(np.arange(groups.size))
    finding.undecided |= bool(in_larger_sample >= _EVIDENCE and paired.sum() < groups.size / 4)
    return None


def _is_smooth(groups: _Groups, label: _Distance) -> bool:
    """Say whether neighbouring values have like labels too. Then the column is honest signal."""
    labels = label.column[groups.rows[groups.starts]]
    shuffled = np.random.default_rng(0).permutation(labels)
    if label.is_number:
        near, far = (np.mean(np.diff(each) ** 2) for each in (labels, shuffled))
    else:
        near, far = (np.mean(np.diff(each) != 0) for each in (labels, shuffled))
    return bool(near <= (0.25 if groups.is_rounded else 0.02) * far)


def _label_tells(groups: _Groups, usable: NDArray[np.bool_], others: list[_Distance]) -> bool:
    """Say whether rows of one label are far more alike than rows of neighbouring labels.

    Rounded prices repeat too, but two rows with one price are no more alike than two with nearly
    the same price. Copies are, in some column, even if it has few values or some noise.
    """
    paired = usable[groups.group] & (groups.group + 1 < len(groups.starts))
    if paired.sum() < _EVIDENCE or groups.effective_values(usable) < MANY_VALUES:
        return False
    left, right = groups.left[paired], groups.right[paired]
    neighbours = groups.rows[groups.starts[groups.group[paired] + 1]]
    for other in others:
        observed, expected = (other.differs(left, rows).sum() for rows in (right, neighbours))
        beyond_chance = observed <= min(0.5 * expected, expected - 4 * np.sqrt(expected))
        if beyond_chance and expected >= max(_EVIDENCE, 0.5 * other.chance(left) * len(left)):
            return True
    return False
