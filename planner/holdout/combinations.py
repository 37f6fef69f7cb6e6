"""Find copies that no one column identifies, but several do together, such as age, town and plan.

A *cell* is the rows that agree in every column of a key. Columns are added to the key greedily,
each time the one after which the rows of a cell agree most in their label. The cells are copies if
they nearly always agree, and if the rows also crowd into far fewer cells than independent columns
would give. Without that second test, a rule over a few categories would pass too.

*Copies* are rows that repeat one observation of the label, as an order's lines repeat its total.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

ValueCodes = NDArray[np.int64]  # for each row, the number of its value, counted from 0

_ROWS = 3000  # Only this many rows of the sample are used.
_MAX_CANDIDATES = 24
_MAX_COLUMNS = 8
_MAX_DISTINCT_SHARE = 0.75  # A candidate has fewer values than this share of the rows.
_MIN_CELLS = 64  # A key needs this many cells, as a single column needs `copies.MANY_VALUES`.
_MAX_CELL_SHARE = 0.1  # No cell may hold more of the rows than this.
_MIN_EXPECTED_PAIRS = 30  # A test needs this many pairs that chance would have made differ.
# The disagreement of copies, relative to chance. It is above 0, as some originals share a cell.
_MAX_DISAGREEMENT = 0.25
_NEGLIGIBLE_DISAGREEMENT = 0.05
_CROWDED = 1.5  # Copies fill this many times fewer cells than chance, or repeat this much more.


def identifying_columns(
    label: NDArray[np.float64], columns: Mapping[str, NDArray[np.float64]]
) -> list[str]:
    """Return the columns that together identify the copies of a class or a rounded label, if any.

    Each array has one value for each sampled row, in random order.
    """
    classes = value_codes(label[:_ROWS])
    codes = {name: value_codes(column[:_ROWS]) for name, column in columns.items()}
    max_distinct = _MAX_DISTINCT_SHARE * len(classes)
    repeating = [name for name in codes if 0 < codes[name].max() < max_distinct]
    candidates = repeating[:_MAX_CANDIDATES]

    def disagreement(cells: ValueCodes) -> float:
        """Return observed / expected for the pairs of rows in a cell whose labels differ.

        With class shares p among the m paired rows, chance gives m (1 - Σ p²) such pairs. If that
        is too few to judge by, the result is infinity.

        Rows that share a cell are often of one kind, such as players who never batted. Their labels
        agree wherever they are, which is no evidence.
        """
        # The row's number is in the low bits, so one plain sort keeps a cell in random order.
        ordered = np.sort(cells * _ROWS + np.arange(len(cells)))
        cell, labels = ordered // _ROWS, classes[ordered % _ROWS]
        paired = cell[1:] == cell[:-1]
        pairs = int(np.count_nonzero(paired))
        shares = np.bincount(labels[1:][paired]) / max(pairs, 1)
        expected = (1 - shares @ shares) * pairs
        observed = np.count_nonzero(paired & (labels[1:] != labels[:-1]))
        return float(observed / expected) if expected >= _MIN_EXPECTED_PAIRS else np.inf

    def cells_by(names: list[str]) -> ValueCodes:
        return combined_codes([codes[name] for name in names])

    key: list[str] = []
    cells, best = np.zeros(len(classes), np.int64), np.inf
    while candidates and len(key) < _MAX_COLUMNS:
        scores = {name: disagreement(cells * _ROWS + codes[name]) for name in candidates}
        candidates = sorted((n for n in scores if scores[n] < np.inf), key=scores.__getitem__)
        if not candidates or (best <= _MAX_DISAGREEMENT and scores[candidates[0]] > best / 2):
            break
        best = scores[candidates[0]]
        key.append(candidates.pop(0))
        cells = value_codes(cells * _ROWS + codes[key[-1]])
        if best == 0:
            break
    if best > _MAX_DISAGREEMENT:
        return []
    # An early choice may have been luck, and a column that differs between copies would part them.
    for name in list(key):
        rest = [other for other in key if other != name]
        if rest and disagreement(cells_by(rest)) <= best + _NEGLIGIBLE_DISAGREEMENT:
            key = rest
    return key if len(key) > 1 and _are_crowded([codes[name] for name in key]) else []


def _are_crowded(columns: list[ValueCodes]) -> bool:
    """Say whether rows share cells far more than they do once each column is shuffled."""
    counts, generator = np.bincount(combined_codes(columns)), np.random.default_rng(0)
    rows, cells = int(counts.sum()), len(counts)
    if cells < _MIN_CELLS or counts.max() > _MAX_CELL_SHARE * rows:
        return False
    by_chance = int(combined_codes([generator.permutation(column) for column in columns]).max()) + 1
    return by_chance >= _CROWDED * cells or rows - cells >= _CROWDED * (rows - by_chance)


def combined_codes(columns: list[ValueCodes]) -> ValueCodes:
    """Number the distinct combinations of some columns' codes from 0."""
    cells = columns[0]
    for column in columns[1:]:
        cells = value_codes(cells * len(cells) + column)
    return cells


def value_codes(column: NDArray[np.float64] | ValueCodes) -> ValueCodes:
    """Number the distinct values from 0. NaN is one value."""
    return np.unique(column, return_inverse=True)[1].astype(np.int64)
