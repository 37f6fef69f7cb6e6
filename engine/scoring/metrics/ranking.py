"""How well a score ranks one class above the rest: exact areas and curves, in bounded memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats

_SLICE = 1 << 16
_CURVE_POINTS = 128  # from each side


class Side:
    """The scores of the class's rows, or of the others. It takes over its array.

    The array may be a mapped file that is larger than memory. So it is sorted in runs of
    `run_size`, and `release` is called to drop the pages that each step has touched.
    """

    def __init__(self, entries: NDArray[Any], run_size: int, release: Callable[[], None]) -> None:
        self._release = release
        self._runs = []
        for start in range(0, len(entries), run_size):
            self._runs.append(_Run(entries[start : start + run_size]))
            release()
        self.total = sum(run.total for run in self._runs)

    def below(self, scores: Floats, inclusive: bool = False) -> Floats:
        """The weight of the rows that score under each of these."""
        weights = np.zeros(len(scores))
        for run in self._runs:
            weights += run.below(scores, inclusive)
            self._release()
        return weights

    def slices(self) -> Iterator[tuple[Floats, Floats]]:
        """Scores and their weights, in order within each slice."""
        for run in self._runs:
            yield from run.slices()

    def spread(self) -> Floats:
        """A few scores, from the least to the greatest."""
        found = []
        for run in self._runs:
            found.append(_evenly_spaced(run.scores))
            self._release()
        return _evenly_spaced(np.sort(np.concatenate(found)))


class _Run:
    """Some scores, sorted in place.

    With weights the array is complex, score + weight·i, since NumPy can sort that in place.
    """

    def __init__(self, entries: NDArray[Any]) -> None:
        entries.sort()
        self._entries = entries
        self.scores: Floats = entries.real
        self._weighted = np.iscomplexobj(entries)
        carried = 0.0
        for start in range(0, len(entries) * self._weighted, _SLICE):
            weights = entries.imag[start : start + _SLICE]
            weights[:] = carried + weights.cumsum()
            carried = weights[-1]
        self.total = float(carried if self._weighted else len(entries))

    def below(self, scores: Floats, inclusive: bool = False) -> Floats:
        """The weight of the rows that score under each of these."""
        if not self._weighted:
            side: Any = "right" if inclusive else "left"
            return np.asarray(self._entries.searchsorted(scores, side), float)
        needles = scores.astype(complex)
        needles.imag = np.inf if inclusive else -np.inf
        counts = self._entries.searchsorted(needles)
        return np.where(counts, self._entries.imag[counts - 1], 0)

    def slices(self) -> Iterator[tuple[Floats, Floats]]:
        """Scores and their weights."""
        carried = 0.0
        for start in range(0, len(self._entries), _SLICE):
            own = self._entries[start : start + _SLICE]
            yield own.real, np.diff(own.imag, prepend=carried) + (not self._weighted)
            carried = own.imag[-1]


def _evenly_spaced(scores: Floats) -> Floats:
    return scores[np.linspace(0, len(scores) - 1, _CURVE_POINTS, dtype=int)]


def areas(positives: Side, negatives: Side) -> tuple[float, float]:
    """The area under the ROC curve, and the average precision."""
    roc = precision = 0.0
    for scores, weights in positives.slices():
        beaten = negatives.below(scores)
        roc += (weights * (beaten + negatives.below(scores, inclusive=True))).sum() / 2
        precision += (weights * _precision(positives, negatives.total - beaten, scores)).sum()
    return float(roc / positives.total / negatives.total), float(precision / positives.total)


def curves(positives: Side, negatives: Side) -> dict[str, Floats]:
    cuts = np.union1d(positives.spread(), negatives.spread())[::-1]
    false = negatives.total - negatives.below(cuts)
    recall = 1 - positives.below(cuts) / positives.total
    return {
        "roc_curve": np.vstack([[0, 0], np.column_stack([false / negatives.total, recall])]),
        "pr_curve": np.column_stack([recall, _precision(positives, false, cuts)]),
    }


def _precision(positives: Side, false: Floats, cuts: Floats) -> Floats:
    true = positives.total - positives.below(cuts)
    return np.divide(true, true + false, out=np.ones(len(cuts)), where=true + false > 0)
