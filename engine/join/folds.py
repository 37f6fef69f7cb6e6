"""Find the fold of each joined row from its split mask (see `planner/holdout/split.py`).

A split mask is an integer whose bits give a row's fold, and say whether its label is NULL.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from joinfit.engine.arrays import Ints
from joinfit.engine.join.messages import Joined
from joinfit.planner.holdout.split import UNLABELLED, fold_of

NO_LABEL = -1  # the fold of the rows whose label is NULL, which are only counted


def folds_of(split_masks: Ints) -> Ints:
    """Return the fold for each split mask, which is NO_LABEL for an unlabelled row."""
    bits = int(split_masks.max(initial=0)).bit_length()
    return _fold_by_mask(bits).take(split_masks)


def rows_by_fold(joined: Joined) -> Iterator[tuple[int, Ints | None]]:
    """Yield each fold that has rows, with the indices of those rows. None stands for all."""
    if not joined.rows.size:
        return
    if joined.split_mask is None:
        yield 0, None
        return
    folds = folds_of(joined.split_mask)
    present = (np.flatnonzero(np.bincount(folds - NO_LABEL)) + NO_LABEL).tolist()
    for fold in present:
        yield fold, np.flatnonzero(folds == fold) if len(present) > 1 else None


@cache
def _fold_by_mask(bits: int) -> Ints:
    return np.array([NO_LABEL if mask & UNLABELLED else fold_of(mask) for mask in range(1 << bits)])
