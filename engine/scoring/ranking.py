"""How well a score ranks one class above the rest: exact areas and curves, in bounded memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats

_SLICE = 1 << 18
_CURVE_POINTS = 128  # from each side


class Side:
    """The scores of the class's rows, or of the others. It takes over its array.

    With weights the array is complex, score + weight·i, since NumPy can sort that in place.
    """

    def __init__(self, entries: NDArray[Any]) -> None:
        entries.sort()
        self._entries = entries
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

    def spread(self) -> Floats:
        """A few scores, from the least to the greatest."""
        return self._entries.real[np.linspace(0, len(self._entries) - 1, _CURVE_POINTS, dtype=int)]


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
