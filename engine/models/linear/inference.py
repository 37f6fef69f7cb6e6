"""Standard errors and p-values, for a fit with no penalty."""

from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads `special` when it is first used

from joinfit.engine.arrays import Floats
from joinfit.engine.frames import Rows
from joinfit.engine.models.linear.design import Design, Formula
from joinfit.engine.optim.ridge import Solution

MAX_LEVELS = 2500  # their covariance is dense


@dataclass(frozen=True)
class Errors:
    standard: Floats  # in the order of the weights; 0 for a weight that has none
    degrees_of_freedom: float
    rows: float  # that were fitted
    weight: float  # of those rows, on the scale of the sums
    # Gives the matrix from a score Σ w e x to the change that it makes in each weight. Here x
    # holds 1, the numbers less their means, and the levels.
    bread: Callable[[], Floats]


def errors(design: Design, solution: Solution, formula: Formula) -> Errors | None:
    """Each is of the weight as it is reported, which is a linear function of the labels."""
    if solution.spread is None or len(design.trained) > MAX_LEVELS:
        return None
    lead, spread = int(design.system.intercept), solution.spread()
    freedom = design.count - spread.shape[1]
    error = formula.squared_error(design.moments, design.folds)

    # The weights of (1, the centred numbers, the levels) have the covariance σ² R Rᵀ.
    head, levels = np.split(spread, [design.system.numbers])
    slots = len(design.scales)  # the intercept has the label's slot
    root = np.vstack([np.zeros((slots, spread.shape[1])), levels[design.trained]])
    root[design.slots] = head[lead:] / design.scales[design.slots, None]
    root[0] = head[0] if lead else design.means @ root[:slots]

    reported = root.copy()
    reported[0] = root[0] - design.means[1:] @ root[1:slots] if lead else 0
    reported[[design.slots[i - lead] for i in solution.collinear if i >= lead]] = 0
    if lead:
        # The only level of a category is the intercept over again, and is left with rounding alone.
        alone = [len(names) == 1 for names in design.levels]
        reported[slots:][np.repeat(alone, list(map(len, design.levels))).astype(bool)] = 0
    deviation = np.sqrt(error / freedom) if freedom > 0 else 0
    standard = deviation * np.linalg.norm(reported, axis=1)
    return Errors(standard, freedom, design.count, design.rows, lambda: reported @ root.T)


def tested(weights: Rows[Any], standard: Floats, freedom: Floats) -> Rows[Any]:
    """Each row, with the two-sided test of its weight being 0, or with None where there is none."""
    columns = [*weights.columns, "std_error", "t", "p_value"]
    estimate: Any = namedtuple("Estimate", columns)  # type: ignore[misc]
    t = np.array([row.weight for row in weights]) / np.where(standard > 0, standard, np.nan)
    tests = np.column_stack([standard, t, 2 * scipy.special.stdtr(freedom, -abs(t))]).tolist()
    pairs = zip(weights, tests, strict=True)
    return Rows(
        (estimate(*row, *(test if test[0] else [None] * 3)) for row, test in pairs), columns
    )
