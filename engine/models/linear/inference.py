"""Classical standard errors and p-values, for a fit with no penalty."""

from collections import namedtuple
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads `special` when it is first used

from joinfit.engine.arrays import Floats
from joinfit.engine.frames import Rows
from joinfit.engine.models.linear.design import Design, Formula
from joinfit.engine.models.linear.solvers import Solution

MAX_LEVELS = 2500  # their covariance is dense


@dataclass(frozen=True)
class Errors:
    standard: Floats  # in the order of the weights; 0 for a weight that has none
    degrees_of_freedom: float


def errors(design: Design, solution: Solution, formula: Formula) -> Errors | None:
    """Each is of the weight as it is reported, which is a linear function of the labels."""
    if solution.spread is None or len(design.trained) > MAX_LEVELS:
        return None
    lead, spread = int(design.system.intercept), solution.spread()
    freedom = design.count - spread.shape[1]
    error = formula.squared_error(design.moments, design.parts)

    head, levels = np.split(spread, [design.system.numbers])
    numbers = np.zeros((len(design.scales), spread.shape[1]))  # the intercept has the label's slot
    numbers[design.slots] = head[lead:] / design.scales[design.slots, None]
    if lead:
        numbers[0] = head[0] - design.means @ numbers
    numbers[[design.slots[i - lead] for i in solution.collinear if i >= lead]] = 0
    lengths = np.linalg.norm(np.vstack([numbers, levels[design.trained]]), axis=1)
    # The only level of a category is the intercept over again, and is left with rounding alone.
    alone = np.concatenate([[len(own) == 1] * len(own) for own in design.levels] or [[]])
    lengths[len(numbers) :][(alone > 0) & bool(lead)] = 0
    return Errors(lengths * np.sqrt(error / freedom if freedom > 0 else 0), freedom)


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
