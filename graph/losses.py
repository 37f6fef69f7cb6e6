"""Record the loss curve during training, and notice when training diverges.

The loss is a sum over *pairs* of vertices, which are the sampled edges and non-edges.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from joinfit.errors import TrainingError

_DIVERGENCE_FACTOR = 100  # a loss this many times its first value has diverged, though it is finite
_CURVE_POINTS = 200


class LossMonitor:
    """Adds up the steps' losses on the device, so that a step need not wait to read its own."""

    def __init__(self, steps: int, device: torch.device) -> None:
        self._steps = steps
        points = min(steps, _CURVE_POINTS)
        self._losses = torch.zeros(points, device=device)
        self._points, self._counts = self._losses.unbind(), np.zeros(points, np.int64)
        self._total = torch.zeros((), device=device)
        self._pairs = 0
        self._limit = math.inf

    @property
    def has_seen_pairs(self) -> bool:
        """Whether any step so far had a pair to learn from."""
        return self._limit != math.inf

    def state(self) -> dict[str, Tensor]:
        """Return the tensors that hold the curve so far. Writing to them restores it."""
        return {"losses": self._losses, "pairs": torch.from_numpy(self._counts)}

    def add(self, step: int, loss: Tensor, pairs: int) -> None:
        """Record the summed `loss` of the `pairs` pairs in `step`, which counts from 1."""
        self._total += loss
        self._pairs += pairs
        point = (step - 1) * len(self._points) // self._steps
        self._points[point].add_(loss)
        self._counts[point] += pairs
        if pairs and self._limit == math.inf:
            self._limit = _DIVERGENCE_FACTOR * max(1.0, abs(float(loss)) / pairs)

    def check(self, step: int) -> None:
        """Raise if the mean loss since the last check is not finite, or far above the first."""
        mean = float(self._total) / max(1, self._pairs)
        if not abs(mean) < self._limit:
            raise diverged(f"by step {step:,} the loss for each pair was {mean:.3g}")
        self._total.zero_()
        self._pairs = 0

    def curve(self) -> NDArray[np.float64]:
        """Return rows of a step, and the mean loss of a pair since the row before."""
        totals, pairs = self._losses.double().cpu().numpy(), self._counts
        steps = np.ceil(np.linspace(0, self._steps, len(pairs) + 1)[1:])
        seen = pairs > 0
        return np.column_stack([steps[seen], totals[seen] / pairs[seen]])


def diverged(symptom: str) -> TrainingError:
    """Make the error that says that training diverged, and what to change."""
    return TrainingError(f"training diverged: {symptom}; lower learning_rate or batch_size")
