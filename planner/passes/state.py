"""The data that the passes share. Each field's comment names the pass that sets it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from joinfit.planner.bind.query import Query
from joinfit.planner.features.types import Types
from joinfit.planner.holdout.check import SampleVerdict
from joinfit.planner.holdout.label_sample import LabelSample
from joinfit.planner.holdout.split import LABEL_ROW
from joinfit.planner.holdout.windows import LabelWindow
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes
from joinfit.planner.task import PlanRequest
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import Node


@dataclass
class UnionBranch:
    """One branch of a UNION ALL, or the whole of any other query, on its way to a join tree."""

    query: Query

    # find_label_row
    unsealed_query: Query  # as it was before seal_query
    label_keys: list[list[SqlText]] = field(default_factory=list)  # see `holdout.label_row`
    has_primary_key: bool = False  # the first of `label_keys` is a declared one
    window: LabelWindow | None = None  # whose moving frame the label is computed from
    order_key: list[SqlText] = field(default_factory=list)  # that window's order, if it is needed
    partition_key: list[SqlText] = field(default_factory=list)  # and its partition, likewise

    types: Types = field(init=False)  # seal_query
    split_bits: list[SqlText] = field(init=False)  # split_rows
    tree: JoinTree = field(init=False)  # factorise_join

    # sample_nodes
    label_sample: LabelSample | None = None
    packed_sample: bytes | None = None  # the rows that its query gave

    def label_node(self) -> Node | None:
        """Return the node that computes the key of the label's row, if a single node does."""
        if not self.label_keys:
            return None
        aliases = SqlText.of(*self.label_keys[0]).aliases
        return next((node for node in self.tree.root.walk() if aliases <= node.aliases), None)


@dataclass
class PlanState:
    """A request, and all that the passes have made of it so far."""

    request: PlanRequest
    server: ServerProbes
    queries: list[Query] = field(default_factory=list)  # bind_names; one for each branch
    branches: list[UnionBranch] = field(default_factory=list)  # find_label_row

    # keep_copies_together
    verdict: SampleVerdict | None = None
    number_rows: bool = False  # rows that have no primary key are told apart by their position

    @property
    def clusters_by_label_row(self) -> bool:
        """Whether the model reads the identity of the label's row, to cluster its errors by."""
        return any(group.column == LABEL_ROW for group in self.request.features.groups)

    def outputs(self, query: Query) -> dict[str, SqlText]:
        """Return a branch's expression for each of the result's columns, by the column's name."""
        names = (column.name for column in self.request.columns)
        return dict(zip(names, query.outputs, strict=False))

    def label(self, query: Query) -> SqlText:
        """Return a branch's expression for the label, which is empty if the model has none."""
        return self.outputs(query).get(self.request.label, SqlText())


# A pass returns None, or an earlier pass from which planning must resume.
PlannerPass = Callable[[PlanState], "PlannerPass | None"]
