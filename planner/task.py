"""What the planner is asked to plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from joinfit.planner.features.roles import Features
from joinfit.planner.holdout.split import Split
from joinfit.planner.parse.names import Names
from joinfit.sql.describe import Column


class FallbackLevel(IntEnum):
    """What a plan gives up, because a bolder one failed."""

    NONE = 0
    REDUCED = 1  # every relation is cut to the rows of the join before its expressions run
    FLAT = 2  # PostgreSQL joins all the relations
    VERBATIM = 3  # the query is run as it is written


@dataclass(frozen=True)
class PlanRequest:
    query: str
    columns: Sequence[Column]
    names: Names | None  # that the catalog has been asked for already
    features: Features
    split: Split
    memory_limit: int
    execution: str
    products: bool  # a feature that spans relations may be a sum of products
    grouping: bool  # a node that is too large to hold may be grouped in PostgreSQL
    sums: bool  # the numbers are to be summed, and not only read
    fallback: FallbackLevel
    failure: str  # of the bolder plan
