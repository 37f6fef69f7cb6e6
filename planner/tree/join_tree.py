"""The planner's result for one flat query.

A *node* is one relation, or several that PostgreSQL joins. `variable_order.py` says how the nodes
form a tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from joinfit.planner.bind.query import Query
from joinfit.planner.distributed.locate import ALL_PRUNED
from joinfit.planner.holdout.split import Dependence
from joinfit.planner.parse.text import SqlText
from joinfit.planner.physical.profile import Profile
from joinfit.planner.tree.node import Node
from joinfit.planner.tree.products import SumOfProducts
from joinfit.planner.tree.variable_order import VariableOrder


@dataclass
class JoinTree:
    """The nodes of a join in their variable order, with all that the engine needs to sum them."""

    order: VariableOrder
    products: list[SumOfProducts] = field(default_factory=list)  # features that span nodes
    notes: list[str] = field(default_factory=list)  # what was left to PostgreSQL, and why
    profiles: dict[Node, Profile] = field(default_factory=dict)

    # How the rows are split. See `passes/describe_split.py`.
    query: Query = field(default_factory=Query)
    split_bits: Sequence[SqlText] = ()  # expressions over `query`
    hashed: list[list[SqlText]] = field(default_factory=list)  # the keys that rows are split by
    ordered: bool = False  # the folds follow one another in some order
    dependence: Dependence = Dependence.NONE
    copies: Sequence[str] = ()  # the columns by which the data showed copies of the label
    window_order: str | None = None  # the rows at the end of this order are held out

    @property
    def root(self) -> Node:
        """The node that is scanned last, and the only one that need not fit in memory."""
        return self.order.root

    @property
    def gathered(self) -> str | None:
        """The reason why the root's rows are fetched from its shards, if they are."""
        for source in self.root.sources:
            if source.gathered and source.gathered != ALL_PRUNED:
                return source.gathered
        return None
