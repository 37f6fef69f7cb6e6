"""Decision trees whose leaves add up, with one output or several."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes

LEAF = 0  # the label's slot, on which nothing splits


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees, each after its parent.

    A row's scores are `base` plus its leaves' values, added in the order of the trees, so that
    NumPy and SQL round alike.
    """

    base: Floats  # by output
    roots: Codes  # by tree
    first: Codes  # by tree: the first of the outputs that its leaves add to
    feature: Codes  # by node, as all that follow: a number's slot, `~category`, or LEAF
    threshold: Floats  # a number that is no greater goes left
    left: Codes
    right: Codes
    default_left: NDArray[np.bool_]  # the way of a NULL number, or of a level not in `members`
    starts: Ints  # of each node's members, and then their end
    members: Codes  # each node's in order: places of the levels that go against the default
    values: Floats  # a row for each node; only the leaves' count

    @property
    def width(self) -> int:
        """The number of scores of a row."""
        return len(self.base)

    @property
    def additive(self) -> bool:
        return False

    @property
    def cached_values_per_row(self) -> int:
        return 0

    def as_additive(self) -> None:
        return None

    @cached_property
    def owners(self) -> Ints:
        """The node of each of `members`."""
        return np.arange(len(self.feature)).repeat(np.diff(self.starts))

    @cached_property
    def listed_levels(self) -> dict[int, Codes]:
        """Of each category that is split on, in order. Any other level goes as an unseen one."""
        features = self.feature[self.owners]
        return {
            category: np.flatnonzero(np.bincount(self.members[features == ~category])).astype("i4")
            for category in np.unique(~self.feature[self.feature < 0]).tolist()
        }

    @cached_property
    def member_codes(self) -> Codes:
        """A level's code is its place among `listed_levels`, from 1. Any other's is 0."""
        features, codes = self.feature[self.owners], np.zeros(len(self.members), np.int32)
        for category, places in self.listed_levels.items():
            own = features == ~category
            codes[own] = places.searchsorted(self.members[own]) + 1
        return codes

    @cached_property
    def tiers(self) -> list[Codes]:
        """The nodes at each depth."""
        tiers = [self.roots]
        while len(splits := tiers[-1][self.feature[tiers[-1]] != LEAF]):
            tiers.append(np.append(self.left[splits], self.right[splits]))
        return tiers

    def ways(self) -> Ints:
        """Each node's child for no and for yes: is it over the threshold, or among the members?

        A leaf leads to itself.
        """
        ways = np.array([self.left, self.right])
        ways = np.where((self.feature < 0) & ~self.default_left, ways[::-1], ways)
        return np.where(self.feature == LEAF, np.arange(len(self.feature)), ways).T
