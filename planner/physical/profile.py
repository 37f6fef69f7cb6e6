"""The estimates that the planner keeps about the rows of one node of a join tree."""

from dataclasses import dataclass, field
from math import prod

from joinfit.planner.distributed.shipping import Shipping
from joinfit.planner.parse.text import SqlText

_UNKNOWN_DISTINCT = 200.0  # PostgreSQL's own guess for a column with no statistics


@dataclass
class Profile:
    """Estimates about one node, mostly from a sample.

    They only choose among plans, splits and shifts (the values that are subtracted from numbers
    before summing), each of which is right whatever the data.
    """

    rows: float
    unique: bool = False  # no two rows have the same value of the key that joins its parent
    distinct: dict[SqlText, float] = field(default_factory=dict)  # values of each key and category
    clustered: set[SqlText] = field(default_factory=set)  # those with a value or two on each page
    with_nulls: set[int] = field(default_factory=set)  # the columns in which a NULL was seen
    centres: dict[int, float] = field(default_factory=dict)  # a median for each column
    text_bytes: float | None = None  # in a row, on average
    shipping: Shipping | None = None  # set if its foreign partitions are summed on their shards
    citus: bool = False  # Citus plans its statements
    pruned: list[str] = field(default_factory=list)  # the partitions that its filters rule out

    def distinct_count(self, *texts: SqlText) -> float:
        """Estimate the distinct combinations of these expressions, taken to be independent."""
        return min(self.rows, prod(self.distinct.get(text, _UNKNOWN_DISTINCT) for text in texts))
