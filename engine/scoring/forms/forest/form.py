"""Decision trees whose leaves add up, held as arrays with an entry for each node."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.scoring.forms.forest import numpy_scorer, scorer_rows, sql_scorer, storage
from joinfit.engine.scoring.forms.protocol import RecordContext, RowScorer, ScorerRows, StoredForm
from joinfit.engine.scoring.sql.features import FeatureSql
from joinfit.engine.scoring.sql.subqueries import NestedSelect
from joinfit.engine.texts import Texts
from joinfit.planner.features.roles import Features

LEAF = 0  # as a node's feature: it is the label's index, on which nothing splits


@dataclass(frozen=True, eq=False)
class Forest:
    """A `Form` whose scores are `base` plus the values of the leaves that a row reaches.

    The nodes of all trees are numbered together, each after its parent. Leaves are added in the
    order of the trees, so that NumPy and SQL round alike.

    A split on a number sends a row left if the number is at most the threshold. A split on a
    category lists some levels, its *members*. NULL numbers, and levels that are not members, go the
    split's default way. Members go the other way.
    """

    name: ClassVar[str] = "forest"

    base: Floats  # (outputs,)
    roots: Codes  # (trees,)
    first: Codes  # (trees,): the first of the outputs that each tree's leaves add to
    feature: Codes  # (nodes,): a number's index, `~category` (which is negative), or LEAF
    threshold: Floats  # (nodes,)
    left: Codes  # (nodes,)
    right: Codes  # (nodes,)
    default_left: Flags  # (nodes,)
    starts: Ints  # (nodes + 1,): node n's members are members[starts[n] : starts[n + 1]]
    members: Codes  # positions of levels, in order within each node
    values: Floats  # (nodes, leaf width): only the leaves' rows are read

    @property
    def width(self) -> int:
        """The number of scores of a row."""
        return len(self.base)

    @property
    def leaf_width(self) -> int:
        """The number of outputs that each leaf adds to."""
        return int(self.values.shape[1])

    @cached_property
    def is_leaf(self) -> Flags:
        """Whether each node is a leaf."""
        return np.asarray(self.feature == LEAF)

    @cached_property
    def nodes_by_depth(self) -> list[Codes]:
        """The roots, then their children, and so on."""
        nodes = [self.roots]
        while len(splits := nodes[-1][~self.is_leaf[nodes[-1]]]):
            nodes.append(np.append(self.left[splits], self.right[splits]))
        return nodes

    @cached_property
    def member_nodes(self) -> Ints:
        """The node that each of `members` belongs to."""
        return np.arange(len(self.feature)).repeat(np.diff(self.starts))

    @cached_property
    def split_levels(self) -> dict[int, Codes]:
        """For each category that is split on, the levels that are a member anywhere, in order."""
        features, levels = self.feature[self.member_nodes], {}
        for category in np.unique(~self.feature[self.feature < 0]).tolist():
            uses = np.bincount(self.members[features == ~category])
            levels[category] = np.flatnonzero(uses).astype(np.int32)
        return levels

    @cached_property
    def member_codes(self) -> Codes:
        """The code of each of `members`.

        Scorers give a category's `split_levels` the codes 1, 2... and all its other levels the
        code 0. Their tables then stay small, however many levels there are.
        """
        features, codes = self.feature[self.member_nodes], np.zeros(len(self.members), np.int32)
        for category, levels in self.split_levels.items():
            of_category = features == ~category
            codes[of_category] = levels.searchsorted(self.members[of_category]) + 1
        return codes

    def children_by_answer(self) -> Ints:
        """Return each node's child for no and for yes, of shape (nodes, 2).

        A split asks whether the number is over the threshold, or whether the level is a member.
        Both children of a leaf are the leaf itself.
        """
        children = np.array([self.left, self.right])
        members_go_left = (self.feature < 0) & ~self.default_left
        children = np.where(members_go_left, children[::-1], children)
        return np.where(self.is_leaf, np.arange(len(self.feature)), children).T

    def as_additive(self) -> None:
        """Return None, since a tree's features interact."""

    def levels_in_use(self, category: int) -> Codes:
        """Return the levels that some split lists. All others score as an unseen one does."""
        return self.split_levels.get(category, np.zeros(0, np.int32))

    def scorer(self) -> RowScorer:
        """Return a function that scores rows in a compiled kernel."""
        return numpy_scorer.scorer(self)

    @property
    def cached_values_per_row(self) -> int:
        """Always 0, as a forest's scorer keeps nothing between calls."""
        return 0

    @property
    def sql_size(self) -> int:
        """The number of tests and additions in its nested CASEs."""
        return int(np.count_nonzero(~self.is_leaf) + len(self.roots)) * self.leaf_width

    def sql_scores(
        self, features: FeatureSql, select: NestedSelect, *, may_unroll: bool, jit: bool
    ) -> list[str]:
        """Nest in `select` what is needed, and return an expression over it for each score."""
        return sql_scorer.scores(self, features, select, may_unroll, jit)

    def scorer_rows(self, features: Features, levels: Sequence[Texts]) -> ScorerRows:
        """Return what joinfit.predict needs to score a row."""
        return scorer_rows.build(self, len(features.numbers), levels)

    def is_finite(self) -> bool:
        """Return whether the base and the leaves are finite. A threshold may be infinite."""
        return bool(np.isfinite(self.base).all() and np.isfinite(self.values[self.is_leaf]).all())

    def encode(self, context: RecordContext) -> StoredForm:
        """Return the forest as a record will hold it."""
        return storage.encode(self)

    @classmethod
    def decode(cls, stored: StoredForm, context: RecordContext) -> Self:
        """Rebuild a forest from a record, checking all that is read."""
        forest = cls(**storage.typed_arrays(stored))
        storage.validate(forest, context)
        return forest
