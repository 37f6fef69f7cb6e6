"""Find copies of a label in a sample of the rows, whatever SQL or stored table made them.

*Copies* are rows that repeat one observation of the label, as an order's lines repeat its total.
A column *identifies the copies* if it has many values, and the rows that share one of them also
share their label, far beyond chance. This module works on arrays alone. Each has the shape (n,),
with one float for each sampled row, in random order. NaN stands for NULL.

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

from joinfit.planner.holdout.combinations import identifying_columns

SampleColumn = NDArray[np.float64]
RowNumbers = NDArray[np.intp]
ColumnRole = Literal["number", "category", "id"]  # only a number's order has a meaning

# A column with fewer values is a category, on which a label may honestly depend.
MANY_VALUES = 64
# Ids, and numbers that are not rounded, repeat only by being copied, so fewer are enough.
MANY_IDS = 18
GROWTH = 5  # A second sample is this many times the first, which gives it 25 times the pairs.
_MIN_EXPECTED_PAIRS = 14  # A test needs this many pairs that chance would have made differ.
_MIN_PAIRS = 4  # With fewer pairs, a column is not even worth a larger sample.
_MAX_KEYS = 3  # Each key stands in where those before it are NULL or common.
# A label is coarse if it has fewer than _COARSE_VALUES different values among _COARSE_ROWS rows.
_COARSE_VALUES, _COARSE_ROWS = 600, 1000

# Numbers count as equal within these shares of their typical difference, as copies may be noisy.
_LABEL_TOLERANCE, _FEATURE_TOLERANCE = 0.02, 0.25
_TYPICAL_DIFFERENCE_ROWS = 2000
_MAX_GRID_GAP = 2.5  # Values fill a grid if their median gap is within this many least gaps.

# These are shares of the sample's rows.
_DEFAULT_VALUE_SHARE = 0.01  # A commoner value with mixed labels is a default, such as "unknown".
_MAX_VALUE_SHARE = 0.2  # A commoner value cannot go wholly to one side of the split.
_MAX_LABEL_SHARE = 0.03  # A commoner label is no sign of a copy.


@dataclass(frozen=True)
class CopyKey:
    """A column that identifies the copies, or several that do so together."""

    names: tuple[str, ...]
    common: tuple[float, ...] = ()  # values at which a single column says nothing; NaN is NULL
    pairs: int = 0  # how many pairs of copies it finds in the sample

    @property
    def name(self) -> str:
        """The name to show to the user."""
        return ", ".join(self.names)


@dataclass
class Finding:
    """The result of one search for copies."""

    columns: list[CopyKey] = field(default_factory=list)  # the first that applies to a row is used
    undecided: bool = False  # some column may identify copies, but the sample has too few pairs


class _Groups:
    """The rows of a sample, grouped by one column.

    `rows` lists the rows that are not NULL, sorted by value. With g distinct values, `values`,
    `counts` and `starts` (into `rows`) have the shape (g,). Each row is paired with the next one of
    its value. With p pairs, `left`, `right` and `group` (each pair's value) have the shape (p,).
    """

    def __init__(self, column: SampleColumn) -> None:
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
        self.left, self.right = self.rows[later - 1], self.rows[later]
        self.group = (np.cumsum(is_first) - 1)[later]

    def effective_values(self, usable: NDArray[np.bool_]) -> float:
        """Count the values, with rare ones discounted: this is the exponential of the entropy."""
        shares = self.counts[usable] / max(self.counts[usable].sum(), 1)
        return float(np.exp(-shares @ np.log(shares)))

    @cached_property
    def is_rounded(self) -> bool:
        """Whether the values fill a grid, as integers and rounded numbers do."""
        gaps = np.diff(self.values)
        return bool(np.median(gaps) <= _MAX_GRID_GAP * gaps.min())

    def as_key(self, name: str, usable: NDArray[np.bool_]) -> CopyKey:
        """Return the column as a key that applies only at its `usable` values."""
        common = self.values[~usable].tolist()
        if len(self.rows) < self.size:
            common.append(np.nan)
        return CopyKey((name,), tuple(common), int((self.counts[usable] - 1).sum()))


class _Distance:
    """Tells which pairs of rows differ in one column.

    Numbers are the same if they are within `tolerance` times the typical difference.
    """

    def __init__(self, column: SampleColumn, is_number: bool, tolerance: float) -> None:
        self.column, self.is_number = column, is_number
        self._limit = 0.0
        if is_number:
            differences = np.abs(np.diff(column[:_TYPICAL_DIFFERENCE_ROWS]))
            differences = differences[differences > 0]
            self._limit = tolerance * float(np.median(differences)) if len(differences) else 0.0

    def differs(self, left: RowNumbers, right: RowNumbers) -> NDArray[np.bool_]:
        """Say for each pair of rows whether they differ. NULL equals only NULL."""
        a, b = self.column[left], self.column[right]
        return np.asarray((np.abs(a - b) > self._limit) | (np.isnan(a) != np.isnan(b)))

    def chance(self, rows: RowNumbers) -> float:
        """Estimate the share of random pairs of `rows` that differ."""
        shuffled = np.sort(rows)  # back in the sample's own random order
        return float(self.differs(shuffled, np.roll(shuffled, len(rows) // 2)).mean())


def find_copies(
    label: SampleColumn,
    columns: Mapping[str, SampleColumn],
    roles: Mapping[str, ColumnRole],
    label_name: str | None,
) -> Finding:
    """Find the columns that identify the copies of a label.

    `label_name` is None for classes. For a number it is the name under which the label itself may
    be returned.
    """
    finding = Finding()
    if len(label) < 2 * _MIN_EXPECTED_PAIRS:
        return finding
    distance = _Distance(label, label_name is not None, _LABEL_TOLERANCE)
    numbers = {name for name in columns if roles[name] == "number"}
    found, explained = [], False
    for name, column in columns.items():
        groups = _Groups(column)
        if len(groups.values) < MANY_IDS or len(groups.left) < _MIN_PAIRS:
            continue
        usable = _shares_label(groups, roles[name], distance, finding)
        if usable is None:
            continue
        if name in numbers and _is_smooth(groups, distance):
            explained = True
        else:
            found.append(groups.as_key(name, usable))
    if label_name is not None and not explained:
        groups = _Groups(label)
        usable = groups.counts <= _MAX_LABEL_SHARE * groups.size
        others = [_Distance(c, name in numbers, _FEATURE_TOLERANCE) for name, c in columns.items()]
        if _label_identifies_copies(groups, usable, others):
            by_label = groups.as_key(label_name, usable)
            # Another column is the better explanation, unless it misses many of the copies.
            if all(by_label.pairs > 1.1 * other.pairs for other in found):
                found.append(by_label)
    # Where unrelated rows often have one label, it cannot identify its own copies.
    is_coarse = label_name is None or len(np.unique(label[:_COARSE_ROWS])) < _COARSE_VALUES
    if is_coarse and not (found or explained) and (names := identifying_columns(label, columns)):
        found.append(CopyKey(tuple(names)))
    for key in sorted(found, key=lambda key: -key.pairs)[:_MAX_KEYS]:
        finding.columns.append(key)
        if not key.common:
            break
    return finding


def _shares_label(
    groups: _Groups, role: ColumnRole, label: _Distance, finding: Finding
) -> NDArray[np.bool_] | None:
    """If the rows of a value share their label, return which of the values that holds for.

    This sets `finding.undecided` if only a larger sample could tell.
    """
    differs = label.differs(groups.left, groups.right)
    differing = np.bincount(groups.group, differs, len(groups.counts))
    is_default = (groups.counts > max(_DEFAULT_VALUE_SHARE * groups.size, 10)) & (differing > 0)
    usable = ~is_default & (groups.counts <= _MAX_VALUE_SHARE * groups.size)
    paired = usable[groups.group]
    if paired.sum() < _MIN_PAIRS or is_default.sum() > 0.1 * len(usable):
        return None
    chance = label.chance(np.union1d(groups.left[paired], groups.right[paired]))
    expected, observed = chance * paired.sum(), differs[paired].sum()
    # A strong effect makes classes agree often. It does not make numbers of many values agree.
    has_many_labels = label.is_number and chance > 0.9
    max_disagreement = 0.5 if has_many_labels else 0.1
    if observed > max_disagreement * expected:
        return None
    is_like_id = role == "id" or (role == "number" and not groups.is_rounded)
    if groups.effective_values(usable) < (MANY_IDS if is_like_id else MANY_VALUES):
        return None
    if expected >= _MIN_EXPECTED_PAIRS:
        return usable
    in_larger_sample = GROWTH**2 * paired.sum() * label.chance(np.arange(groups.size))
    finding.undecided |= bool(
        in_larger_sample >= _MIN_EXPECTED_PAIRS and paired.sum() < groups.size / 4
    )
    return None


def _is_smooth(groups: _Groups, label: _Distance) -> bool:
    """Say whether neighbouring values have like labels too. Then the column is honest signal."""
    labels = label.column[groups.rows[groups.starts]]
    shuffled = np.random.default_rng(0).permutation(labels)
    if label.is_number:
        near, far = (np.mean(np.diff(order) ** 2) for order in (labels, shuffled))
    else:
        near, far = (np.mean(np.diff(order) != 0) for order in (labels, shuffled))
    max_ratio = 0.25 if groups.is_rounded else 0.02
    return bool(near <= max_ratio * far)


def _label_identifies_copies(
    groups: _Groups, usable: NDArray[np.bool_], others: list[_Distance]
) -> bool:
    """Say whether rows of one label are far more alike than rows of neighbouring labels.

    Rounded prices repeat too, but two rows with one price are no more alike than two with nearly
    the same price. Copies are, in some column, even if it has few values or some noise.
    """
    paired = usable[groups.group] & (groups.group + 1 < len(groups.starts))
    if paired.sum() < _MIN_EXPECTED_PAIRS or groups.effective_values(usable) < MANY_VALUES:
        return False
    left, right = groups.left[paired], groups.right[paired]
    neighbours = groups.rows[groups.starts[groups.group[paired] + 1]]
    for other in others:
        observed, expected = (other.differs(left, rows).sum() for rows in (right, neighbours))
        # Copies differ half as often at most, and by four standard deviations of a Poisson count.
        beyond_chance = observed <= min(0.5 * expected, expected - 4 * np.sqrt(expected))
        if beyond_chance and expected >= max(
            _MIN_EXPECTED_PAIRS, 0.5 * other.chance(left) * len(left)
        ):
            return True
    return False
