"""Finding copies that no one column tells, but several do together, such as age, town and plan.

Columns are added greedily to a key, each time the one after which the rows of a cell agree most in
their label. The cells are copies if they nearly always agree, and if the rows also crowd into far
fewer cells than independent columns would give. Without that second test, a rule over a few
categories would pass too.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int64]

_ROWS = 3000
_MOST_CANDIDATES = 24
_MOST_COLUMNS = 8
_FEWEST_CELLS = 64  # as many values as one column needs
_EVIDENCE = 30  # pairs that chance would have made differ
_AGREEING = 0.25  # times the disagreement of chance; above 0, as some sources share a cell
_CROWDED = 1.5


def telling_combination(
    label: NDArray[np.float64], columns: Mapping[str, NDArray[np.float64]]
) -> list[str]:
    """Return the columns that together tell the copies of a class or a rounded label, if any.

    Each array has one value for each sampled row, in random order.
    """
    classes = value_codes(label[:_ROWS])
    codes = {name: value_codes(column[:_ROWS]) for name, column in columns.items()}
    repeating = [name for name, each in codes.items() if 0 < each.max() < 0.75 * len(classes)]
    candidates = repeating[:_MOST_CANDIDATES]

    def disagreement(cells: Codes) -> float:
        """Compare pairs within a cell with random pairs of the same rows, or give infinity.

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
        return float(observed / expected) if expected >= _EVIDENCE else np.inf

    def cells_of(names: list[str]) -> Codes:
        return combined_codes([codes[name] for name in names])

    key: list[str] = []
    cells, best = np.zeros(len(classes), np.int64), np.inf
    while candidates and len(key) < _MOST_COLUMNS:
        scores = {name: disagreement(cells * _ROWS + codes[name]) for name in candidates}
        candidates = sorted((n for n in scores if scores[n] < np.inf), key=scores.__getitem__)
        if not candidates or (best <= _AGREEING and scores[candidates[0]] > best / 2):
            break
        best = scores[candidates[0]]
        key.append(candidates.pop(0))
        cells = value_codes(cells * _ROWS + codes[key[-1]])
        if best == 0:
            break
    if best > _AGREEING:
        return []
    # An early choice may have been luck, and a column that differs between copies would part them.
    for name in list(key):
        rest = [other for other in key if other != name]
        if rest and disagreement(cells_of(rest)) <= best + 0.05:
            key = rest
    return key if len(key) > 1 and _are_crowded([codes[name] for name in key]) else []


def _are_crowded(columns: list[Codes]) -> bool:
    """Say whether rows share cells far more than they do once each column is shuffled."""
    counts, generator = np.bincount(combined_codes(columns)), np.random.default_rng(0)
    rows, cells = int(counts.sum()), len(counts)
    if cells < _FEWEST_CELLS or counts.max() > 0.1 * rows:
        return False
    by_chance = int(combined_codes([generator.permutation(column) for column in columns]).max()) + 1
    return by_chance >= _CROWDED * cells or rows - cells >= _CROWDED * (rows - by_chance)


def combined_codes(columns: list[Codes]) -> Codes:
    """Number the distinct combinations of some columns' codes from 0."""
    cells = columns[0]
    for column in columns[1:]:
        cells = value_codes(cells * len(cells) + column)
    return cells


def value_codes(column: NDArray[np.float64] | Codes) -> Codes:
    """Number the distinct values from 0. NaN is one value."""
    return np.unique(column, return_inverse=True)[1].astype(np.int64)
