"""Which cell each row of the join is counted in: a fold, the held-out rows, or the unlabelled.

Each relation sets some bits of a row's cell, and the row's cell is all of them together.
"""

from dataclasses import dataclass
from enum import IntEnum

from joinfit.planner.features.values import Types, hashed
from joinfit.planner.parse.text import SqlText
from joinfit.sql.quoting import literal

FOLDS = 3
HELD_OUT = FOLDS  # the part after the folds

DROPPED = -1  # a row that its outer join matched, and that WHERE then refused
UNLABELLED = 1
CELLS = 64
PADDING = CELLS  # marks the row that stands for no match; no part of the cell
_PART, _PADDED, _SPARE_PART = 2, 8, 16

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
    fraction: float = 0.0  # to hold out
    folds: bool = False  # whether the other rows are cut into folds
    seed: int = 0
    by: tuple[str, ...] = ()  # columns whose groups stay whole
    column: str | None = None  # rows are held out by its order
    held_from: str | None = None
    validated_from: str | None = None  # the rows from here to `held_from` are fold 1
    clusters: bool = False  # find the label's row, even if the rows are not split by it

    @property
    def fold_count(self) -> int:
        return (FOLDS if self.folds else 1) + bool(self.fraction or self.column)

    @property
    def hashes_rows(self) -> bool:
        return bool(self.fraction or self.folds) and not self.by and self.column is None


def fold_of(cell: int) -> int:
    """The fold of a labelled cell, or HELD_OUT."""
    return cell // (_SPARE_PART if cell & _PADDED else _PART) % 4


def split_bits(
    split: Split, outputs: dict[str, SqlText], identities: list[list[SqlText]], types: Types
) -> list[SqlText]:
    """Expressions for the bits that give a row's part."""
    if split.column is not None and split.held_from is not None:
        return ordered_bits(outputs[split.column], split.held_from, split.validated_from)
    if not (split.fraction or split.folds):
        return []
    keys = [[outputs[name] for name in split.by]] if split.by else identities
    types.learn(text for key in keys for text in key)
    own, *spare = (_part(hashed(key, types, split.seed), split) for key in keys)
    if not spare:
        return [SqlText.of(own, f"* {_PART}")]
    padded = all_null(keys[0])
    return [
        SqlText.of("CASE WHEN", padded, f"THEN {_PADDED} ELSE", own, f"* {_PART} END"),
        SqlText.of(spare[0], f"* {_SPARE_PART}"),
    ]


def row_hash(keys: list[list[SqlText]], types: Types) -> SqlText:
    """Return an int8 that identifies the label's row. A second key stands in for a NULL first."""
    types.learn(text for key in keys for text in key)
    own, *spare = (hashed(key, types, seed=0) for key in keys)
    if not spare:
        return own
    return SqlText.of("CASE WHEN", all_null(keys[0]), "THEN", spare[0], "ELSE", own, "END")


def all_null(key: list[SqlText]) -> SqlText:
    """Write a condition that every part of a key is NULL. A function could take only 100 parts."""
    return SqlText.of("ROW(", SqlText.join(",", key), ") IS NULL")


def ordered_bits(
    value: SqlText, held_from: str | None, validated_from: str | None
) -> list[SqlText]:
    """Return bits that hold rows out from one value on, and make fold 1 of those just before."""
    arms = [
        SqlText.of("WHEN", value.wrapped(), f">= {literal(start)} THEN {part * _PART}")
        for start, part in ((held_from, HELD_OUT), (validated_from, 1))
        if start is not None
    ]
    return [SqlText.of("CASE", *arms, "ELSE 0 END") if arms else SqlText.of("0")]


def is_held_out(bits: list[str]) -> str:
    """A condition on the values of `split_bits`."""
    own, *spare = bits
    padded = (f" OR {own} = {_PADDED} AND {each} = {HELD_OUT * _SPARE_PART}" for each in spare)
    return f"{own} = {HELD_OUT * _PART}{''.join(padded)}"


def _part(hash_value: SqlText, split: Split) -> SqlText:
    kept = 1 - split.fraction
    shares = [kept * (i + 1) / FOLDS if split.folds else kept for i in range(FOLDS)]
    bounds = [int(share * 2**64) - 2**63 for share in shares[: None if split.fraction else -1]]
    listed = ",".join(str(min(bound, 2**63 - 1)) for bound in bounds)
    return SqlText.of("width_bucket(", hash_value, f", '{{{listed}}}'::int8[])")
