"""The description of what is to be summed over one flat query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from joinfit.planner.features.values import Value
from joinfit.planner.parse.text import SqlText
from joinfit.sql.describe import Column

LABEL_COLUMN = 0  # the label's place among the columns of numbers


@dataclass(frozen=True)
class SumRequest:
    """The expressions that a join tree must compute, and the means that it may use."""

    numbers: Mapping[int, tuple[SqlText, Value]]  # by column: as selected, and as a number
    weight_column: int | None  # the number that is the sample weight's reciprocal
    categories: Sequence[tuple[SqlText, Column]]  # as selected, with their types
    split_bits: Sequence[SqlText]
    fold_count: int  # how many folds `split_bits` make, with the held-out rows counted as one
    memory_limit: int
    may_expand_products: bool  # a feature that spans nodes may become a sum of products
    may_group_large_nodes: bool  # PostgreSQL may group a node that is too large to hold
    may_sum_in_server: bool  # PostgreSQL may sum the root
