"""Choose how to split a table with no key, where rows are identical without being copies.

Such a table is normally split by a hash of all the columns that the query uses, label included.
That goes wrong when the columns are coarse. If the buyers among the visitors of one town and device
are all held out, only those who did not buy are trained on, and the model looks worse than chance.

This module works on a sample. Each array has one value for each sampled row, in random order.

A *copy* is a row that repeats another row's observation, as the rows of a stored join do.
"""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from joinfit.planner.holdout.combinations import ValueCodes, combined_codes, value_codes
from joinfit.planner.holdout.copies import MANY_VALUES, SampleColumn

_FEW_KINDS = 200  # A *kind* of row is one value of all the columns together.
_MIN_PAIRS = 10  # Fewer pairs of alike rows with different labels are no evidence.
_IDENTICAL_PER_ROW = 0.2  # With fewer identical rows than this, their bias is negligible.
_TOLERATED_COPIES = 0.1  # The share of the pairs of alike rows that may be copies.
_DETERMINING = 0.9  # A column determines the rest if this share of its pairs are alike.
_CUT_BY_LABEL = 1.3  # Alike rows whose labels differ this much more than chance were grouped so.


class KeylessSplit(Enum):
    """What is hashed to split the rows of a table with no key."""

    ALL_COLUMNS = auto()
    FEATURES = auto()  # Rows with the same features stay together, whatever their labels.
    PLACE = auto()  # Each row is split by itself, by its position in the table.


def choose_keyless_split(
    key: SampleColumn, label: SampleColumn, features: Sequence[SampleColumn], table_rows: float
) -> KeylessSplit:
    """Choose a split that neither leaks copies nor sets a group's labels against each other.

    `key` is the hash of all the columns. Two rows are *alike* if they agree in every feature.
    Copies would make alike rows both commoner than independent features explain, and more often of
    one label than chance. If either sign is missing, the rows are independent.
    """
    rows, kinds = len(key), value_codes(key)
    if rows == 0:
        return KeylessSplit.ALL_COLUMNS
    # A few kinds of row cannot be split evenly, if each kind stays whole.
    has_few_kinds = kinds.max() < min(_FEW_KINDS, rows // 2)
    without_evidence = KeylessSplit.PLACE if has_few_kinds else KeylessSplit.ALL_COLUMNS
    if not features:
        return without_evidence

    columns, labels = [value_codes(feature) for feature in features], value_codes(label)
    groups = combined_codes(columns)
    alike = _pairs(groups)
    differing = alike - _pairs(combined_codes([groups, labels]))
    if differing < _MIN_PAIRS:
        return without_evidence
    differing_by_chance = alike * (1 - _pairs(labels) / (rows * (rows - 1) / 2))
    has_many_groups = groups.max() >= MANY_VALUES
    if differing >= _CUT_BY_LABEL * differing_by_chance and has_many_groups:
        return KeylessSplit.FEATURES  # as `GROUP BY features, label` gives

    # A sample of n out of N rows holds (n / N)² of the table's pairs.
    identical_per_row = 2 * _pairs(kinds) * max(table_rows, rows) / rows**2
    if identical_per_row < _IDENTICAL_PER_ROW:
        return KeylessSplit.ALL_COLUMNS

    generator = np.random.default_rng(0)
    alike_by_chance = _pairs(combined_codes([generator.permutation(c) for c in columns]))
    # One column may determine the rest, as a store does its town.
    if _DETERMINING * min(map(_pairs, columns)) <= alike:
        alike_by_chance = alike
    most_copies = 1 - max(alike_by_chance / alike, differing / differing_by_chance)
    if most_copies <= _TOLERATED_COPIES or not has_many_groups:
        return KeylessSplit.PLACE
    return KeylessSplit.FEATURES


def _pairs(codes: ValueCodes) -> int:
    """Count the pairs of rows that have the same code."""
    counts = np.bincount(codes)
    return int(counts @ (counts - 1)) // 2
