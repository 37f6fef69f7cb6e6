"""The request that the engine gives to the planner."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from joinfit.planner.features.roles import Features
from joinfit.planner.holdout.split import Split
from joinfit.sql.describe import Column


class FallbackLevel(IntEnum):
    """How much speed a plan gives up, because the SQL of an earlier plan failed.

    An expression such as `1 / d.x` may fail on a row that the join would have dropped. Each level
    evaluates it on fewer such rows, and the last fails only if the user's own query does.
    """

    NONE = 0
    REDUCED = 1  # every relation is cut to the rows of the join before its expressions run
    FLAT = 2  # PostgreSQL joins all the relations
    VERBATIM = 3  # the query is run as it is written


@dataclass(frozen=True)
class PlanRequest:
    """A query, the roles of its columns, and what the code that runs the plan is able to do."""

    query: str
    columns: Sequence[Column]
    features: Features
    split: Split
    memory_limit: int
    execution: str
    products: bool  # a feature that spans relations may be expanded into a sum of products
    grouping: bool  # a node that is too large to hold may be grouped in PostgreSQL
    sums: bool  # the numbers are to be summed, and not only read
    fallback: FallbackLevel
    failure: str  # the error of the earlier plan, if `fallback` is not NONE

    @property
    def label(self) -> str:
        """The name of the label's column. It names no column if the model has no label."""
        return self.features.numbers[0].column
