"""How well a score ranks one class above the rest: exact areas and curves, in bounded memory.

The scores of the class's rows (the positives) and of all others (the negatives) are sorted apart.
Everything then follows from one question: what weight of rows scores below a given value?
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats

_BLOCK_SIZE = 1 << 16  # scores that are worked on at a time
_CURVE_POINTS = 128  # from the positives, and as many from the negatives


class SortedScores:
    """The scores of the positives or of the negatives. The array given is sorted in place.

    It may be a mapped file that is larger than memory. So it is sorted in runs of `run_size`, and
    `release` is called to drop the pages that each step has touched. Weighted scores are complex,
    score + weight·i, because NumPy can sort such pairs in place.
    """

    def __init__(self, entries: NDArray[Any], run_size: int, release: Callable[[], None]) -> None:
        self._release = release
        self._runs = []
        for start in range(0, len(entries), run_size):
            self._runs.append(_SortedRun(entries[start : start + run_size]))
            release()
        self.total_weight = sum(run.total_weight for run in self._runs)

    def weight_below(self, scores: Floats, inclusive: bool = False) -> Floats:
        """Return the weight of the rows that score below each of these."""
        weights = np.zeros(len(scores))
        for run in self._runs:
            weights += run.weight_below(scores, inclusive)
            self._release()
        return weights

    def blocks(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield all the scores and their weights, in order within each block."""
        for run in self._runs:
            yield from run.blocks()

    def quantiles(self) -> Floats:
        """Return a few scores of about evenly spaced ranks, from the least to the greatest."""
        samples = []
        for run in self._runs:
            samples.append(_evenly_spaced(run.scores))
            self._release()
        return _evenly_spaced(np.sort(np.concatenate(samples)))


class _SortedRun:
    """Some scores, sorted in place. Their weights are overwritten with the running total."""

    def __init__(self, entries: NDArray[Any]) -> None:
        entries.sort()
        self._entries = entries
        self._weighted = np.iscomplexobj(entries)
        self.scores: Floats = entries.real
        self.total_weight = self._accumulate_weights() if self._weighted else float(len(entries))

    def weight_below(self, scores: Floats, inclusive: bool = False) -> Floats:
        if not self._weighted:
            side: Literal["left", "right"] = "right" if inclusive else "left"
            return np.asarray(self._entries.searchsorted(scores, side), float)
        needles = scores.astype(complex)
        needles.imag = np.inf if inclusive else -np.inf
        counts = self._entries.searchsorted(needles)
        return np.where(counts, self._entries.imag[counts - 1], 0)

    def blocks(self) -> Iterator[tuple[Floats, Floats]]:
        weight_before = 0.0
        for start in range(0, len(self._entries), _BLOCK_SIZE):
            block = self._entries[start : start + _BLOCK_SIZE]
            if self._weighted:
                yield block.real, np.diff(block.imag, prepend=weight_before)
                weight_before = block.imag[-1]
            else:
                yield block, np.ones(len(block))

    def _accumulate_weights(self) -> float:
        total = 0.0
        for start in range(0, len(self._entries), _BLOCK_SIZE):
            weights = self._entries.imag[start : start + _BLOCK_SIZE]
            weights[:] = total + weights.cumsum()
            total = weights[-1]
        return float(total)


def areas(positives: SortedScores, negatives: SortedScores) -> tuple[float, float]:
    """Return the area under the ROC curve, and the average precision.

    The first is the chance that a positive outscores a negative, with a tie as a half. The second
    is the mean, over the positives, of the precision at a threshold equal to their score.
    """
    wins = precisions = 0.0
    for scores, weights in positives.blocks():
        beaten = negatives.weight_below(scores)
        beaten_or_tied = negatives.weight_below(scores, inclusive=True)
        wins += (weights * (beaten + beaten_or_tied)).sum() / 2
        false_positives = negatives.total_weight - beaten
        precisions += (weights * _precision(positives, false_positives, scores)).sum()
    roc_auc = wins / positives.total_weight / negatives.total_weight
    return float(roc_auc), float(precisions / positives.total_weight)


def curves(positives: SortedScores, negatives: SortedScores) -> dict[str, Floats]:
    """Return the ROC curve and the precision-recall curve, each of shape (points, 2)."""
    thresholds = np.union1d(positives.quantiles(), negatives.quantiles())[::-1]
    false_positives = negatives.total_weight - negatives.weight_below(thresholds)
    recall = 1 - positives.weight_below(thresholds) / positives.total_weight
    roc_points = np.column_stack([false_positives / negatives.total_weight, recall])
    return {
        "roc_curve": np.vstack([[0, 0], roc_points]),
        "pr_curve": np.column_stack([recall, _precision(positives, false_positives, thresholds)]),
    }


def _precision(positives: SortedScores, false_positives: Floats, thresholds: Floats) -> Floats:
    true_positives = positives.total_weight - positives.weight_below(thresholds)
    accepted = true_positives + false_positives
    return np.divide(true_positives, accepted, out=np.ones(len(thresholds)), where=accepted > 0)


def _evenly_spaced(scores: Floats) -> Floats:
    return scores[np.linspace(0, len(scores) - 1, _CURVE_POINTS, dtype=int)]
