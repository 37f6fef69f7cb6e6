"""Assign each row of a join to a fold, to the held-out rows, or to the unlabelled rows.

The assignment is an integer, the row's *split mask*. Each relation computes some of its bits in
SQL, and the mask of a joined row is the bitwise OR of those of its relations. So a row's fold is
known without materialising the join.

    bit  0          the label is NULL
    bits 1-2, 7-9   the fold that the split key gives
    bit  3          an outer join made the split key NULL, so the fallback fold applies
    bits 4-5, 10-12 the fallback fold, which the join key that had no match gives
    bit  6          PADDING, which is removed before the masks are combined

A fold's two low bits come first in the mask, so that the usual masks are small numbers.

The *split key* is the values that are hashed to choose the fold, such as the label's primary key.
"""

from dataclasses import dataclass
from enum import IntEnum

from joinfit.planner.features.hashing import hashed
from joinfit.planner.features.types import Types
from joinfit.planner.parse.text import SqlText
from joinfit.sql.quoting import literal

DEFAULT_FOLDS = 3
MAX_FOLDS = 20
# The held-out rows have this fold number, however many folds there are, and stored aggregates
# depend on it. The training folds are numbered around it: 0, 1, 2, 4, 5 and so on.
HELD_OUT = 3
FOLD_NUMBERS = MAX_FOLDS + 1  # every fold number is below this
_VALIDATION_FOLD = 1  # of a split by order

UNLABELLED = 1
PADDING = 1 << 6  # marks the row that stands in where an outer join has no match
DROPPED = -1  # the whole mask of a row that its outer join matched, and that WHERE then refused
MASK_COUNT = 1 << 13  # every mask is below this

_USE_FALLBACK = 1 << 3
# Where the low and the high bits of a fold number start in a mask.
_FOLD_BITS = (1, 7)
_FALLBACK_BITS = (4, 10)

# A group of this name is not a column of the query. Its levels identify the label's row, or the
# partition of the label's window.
LABEL_ROW = "(the label's row)"


class Dependence(IntEnum):
    """Which rows have related labels. A union has the greatest value among its branches."""

    NONE = 0
    LABEL_ROW = 1  # those that repeat one row, or are copies of it
    PARTITION = 2  # those in one partition of the label's window
    SERIES = 3  # neighbours in the label's window, whose partition is not known


@dataclass(frozen=True)
class Split:
    """How to divide a query's rows: by a hash of a key, or by the order of a column.

    The same rows are held out whatever the number of folds. A split by order has two training
    folds at most: fold 1 is the latest of the training rows, and fold 0 is the rest.
    """

    fraction: float = 0.0  # of the rows to hold out
    folds: int = 0  # to cut the training rows into; with 0 they are all in fold 0
    seed: int = 0
    by: tuple[str, ...] = ()  # columns whose groups stay whole
    column: str | None = None  # rows are held out by its order
    held_from: str | None = None  # the first value of `column` that is held out
    validated_from: str | None = None  # the rows from here to `held_from` are fold 1
    clusters: bool = False  # find the label's row, even if the rows are not split by it

    def __post_init__(self) -> None:
        if self.folds != 0 and not 2 <= self.folds <= MAX_FOLDS:
            raise ValueError(f"folds must be 0, or from 2 to {MAX_FOLDS}, not {self.folds!r}")

    @property
    def training_folds(self) -> list[int]:
        """The numbers that the training folds may have."""
        numbers = [fold for fold in range(FOLD_NUMBERS) if fold != HELD_OUT]
        return numbers[: max(self.folds, 1)]

    @property
    def fold_count(self) -> int:
        """How many folds there may be, with the held-out rows counted as one."""
        if self.fraction or self.column:
            return len(self.training_folds) + 1
        return len(self.training_folds)

    @property
    def hashes_rows(self) -> bool:
        """Whether the planner must find a key to hash, because the user named none."""
        return bool(self.fraction or self.folds) and not self.by and self.column is None


def fold_of(mask: int) -> int:
    """Return the fold, which may be HELD_OUT, of a labelled row with this split mask."""
    low, high = _FALLBACK_BITS if mask & _USE_FALLBACK else _FOLD_BITS
    return (mask >> low & 0b11) | (mask >> high & 0b111) << 2


def _mask_of(fold: int, bits: tuple[int, int] = _FOLD_BITS) -> int:
    low, high = bits
    return (fold & 0b11) << low | (fold >> 2) << high


def split_bits(
    split: Split, outputs: dict[str, SqlText], identities: list[list[SqlText]], types: Types
) -> list[SqlText]:
    """Return SQL expressions whose bitwise OR gives a row's fold in its split mask.

    `identities` holds the key of the label's row, and then any fallback key for the rows where
    an outer join made the first NULL. Each key gets an expression of its own, because they may
    belong to different relations.
    """
    if split.column is not None and split.held_from is not None:
        return ordered_bits(outputs[split.column], split.held_from, split.validated_from)
    if not (split.fraction or split.folds):
        return []
    keys = [[outputs[name] for name in split.by]] if split.by else identities
    types.learn(text for key in keys for text in key)
    mask = _hashed_mask(hashed(keys[0], types, split.seed), split, _FOLD_BITS)
    if len(keys) == 1:
        return [mask]
    return [
        SqlText.of("CASE WHEN", all_null(keys[0]), f"THEN {_USE_FALLBACK} ELSE", mask, "END"),
        _hashed_mask(hashed(keys[1], types, split.seed), split, _FALLBACK_BITS),
    ]


def row_hash(keys: list[list[SqlText]], types: Types) -> SqlText:
    """Return an int8 that identifies the label's row. A second key stands in for a NULL first."""
    types.learn(text for key in keys for text in key)
    first, *fallbacks = (hashed(key, types, seed=0) for key in keys)
    if not fallbacks:
        return first
    return SqlText.of("CASE WHEN", all_null(keys[0]), "THEN", fallbacks[0], "ELSE", first, "END")


def all_null(key: list[SqlText]) -> SqlText:
    """Write a condition that every column of a key is NULL. A function could take only 100."""
    return SqlText.of("ROW(", SqlText.join(",", key), ") IS NULL")


def ordered_bits(
    value: SqlText, held_from: str | None, validated_from: str | None
) -> list[SqlText]:
    """Return bits that hold rows out from one value on, and make fold 1 of those just before."""
    arms = [
        SqlText.of("WHEN", value.wrapped(), f">= {literal(start)} THEN {_mask_of(fold)}")
        for start, fold in ((held_from, HELD_OUT), (validated_from, _VALIDATION_FOLD))
        if start is not None
    ]
    return [SqlText.of("CASE", *arms, "ELSE 0 END") if arms else SqlText.of("0")]


def is_held_out(bits: list[str]) -> str:
    """Write a condition that a row is held out, given the values of its `split_bits`."""
    mask, *fallbacks = bits
    condition = f"{mask} = {_mask_of(HELD_OUT)}"
    for fallback in fallbacks:
        held_out = _mask_of(HELD_OUT, _FALLBACK_BITS)
        condition += f" OR {mask} = {_USE_FALLBACK} AND {fallback} = {held_out}"
    return condition


def _hashed_mask(hash_value: SqlText, split: Split, bits: tuple[int, int]) -> SqlText:
    """Cut the range of an int8 hash into a bucket for each fold, with the held-out rows last."""
    folds, kept = split.training_folds, 1 - split.fraction
    ends = [kept * (i + 1) / len(folds) for i in range(len(folds))]
    # With empty buckets for the missing folds, the held-out rows get bucket number HELD_OUT.
    ends += [ends[-1]] * (HELD_OUT - len(folds))
    if not split.fraction:
        ends = ends[: len(folds) - 1]
    bounds = ",".join(str(min(int(end * 2**64) - 2**63, 2**63 - 1)) for end in ends)
    bucket = SqlText.of("width_bucket(", hash_value, f", '{{{bounds}}}'::int8[])")
    if len(folds) <= HELD_OUT:
        return SqlText.of(bucket, f"* {_mask_of(1, bits)}")
    masks = ",".join(str(_mask_of(fold, bits)) for fold in [*folds, HELD_OUT])
    return SqlText.of(f"('{{{masks}}}'::int4[])[", bucket, "+ 1]")
