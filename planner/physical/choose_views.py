"""Choose views that between them yield every pair of blocks, at the least cost.

A *view* is one GROUP BY, and a *block* is a set of features that are summed or grouped by together.
A model needs the sums of products of each pair of blocks. `views.py` says which pairs a view gives.

The choice is a weighted set cover. A greedy cover is improved by "ruin and recreate": one view is
removed or changed at random, and the pairs that are then lacking are covered again, with noise.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, product
from math import inf
from typing import NamedTuple

from joinfit.planner.physical.cost import expected_groups, view_cost
from joinfit.planner.physical.views import ONE, ChildStats, Pair, View, ViewBlock, ViewProblem
from joinfit.sql.deadline import check_deadline

_EFFORT = 0.01  # the share of a plan's cost that is spent on looking for a better one
_OPTION_COST = 15_000  # nanoseconds to weigh one option
_HOPELESS = 2  # a cover is given up once it costs this many times its rival
_PATIENCE = 60  # tries with no gain
_NOISE = 0.4  # the standard deviation of the logarithm of the factor on each option's cost

# The chances of each way to ruin a view.
_DROP_A_GROUP, _ADD_A_GROUP, _DROP_THE_VIEW = 0.7, 0.5, 0.2


class _GroupBy(NamedTuple):
    """Some fields of the root, and categories of its children, to add to a view's groups."""

    fields: frozenset[str] = frozenset()
    classes: tuple[ViewBlock, ...] = ()


def choose_views(problem: ViewProblem, cost_limit: float = inf) -> list[View] | None:
    """Return good views, or None if they cost more than the limit.

    The search is seeded, and counts its effort and not its time, so a problem has one answer.
    """
    search = _ViewSearch(problem)
    best = search.cover([], noisy=False, cost_limit=_HOPELESS * cost_limit)
    if best is None:
        return None
    best_cost, failures = search.cost(best), 0
    while search.effort < _EFFORT * min(best_cost, cost_limit) and failures < _PATIENCE:
        views = search.cover(search.ruined(best), noisy=True, cost_limit=_HOPELESS * best_cost)
        failures += 1
        if views is not None and (cost := search.cost(views)) < best_cost:
            best, best_cost, failures = views, cost, 0
    return best if best_cost <= cost_limit else None


class _ViewSearch:
    """The steps of the search, with its random numbers and an account of its effort."""

    def __init__(self, problem: ViewProblem) -> None:
        self.effort = 0  # in nanoseconds, as estimated
        self._problem = problem
        self._random = random.Random(0)
        self._pairs = list(combinations_with_replacement([ONE, *problem.blocks], 2))
        required_keys = (child.key for child in problem.children if child.fans_out)
        self._empty_view = View(problem.children, frozenset().union(*required_keys))

    def cost(self, views: Sequence[View]) -> float:
        """Return the cost of computing all these views."""
        return sum(view_cost(view, self._problem) for view in views)

    def ruined(self, views: list[View]) -> list[View]:
        """Remove one view at random, or take its sums away and change its GROUP BY a little."""
        views, blocks, chance = list(views), self._problem.blocks, self._random
        view = views.pop(chance.randrange(len(views)))
        groups = [_GroupBy(fields=frozenset([name])) for name in sorted(view.fields)]
        groups += [_GroupBy(classes=(block,)) for block in blocks if block in view.classes]
        if groups and chance.random() < _DROP_A_GROUP:
            groups.pop(chance.randrange(len(groups)))
        if chance.random() < _ADD_A_GROUP:
            groups.append(chance.choice(list(_ways_to_group(chance.choice(blocks)))))
        if chance.random() < _DROP_THE_VIEW:
            return views
        return [*views, self._empty_view.extended(*_combined(groups))]

    def cover(self, views: list[View], noisy: bool, cost_limit: float) -> list[View] | None:
        """Add each uncovered pair, the largest first, to the view in which it costs least.

        Return None if the views come to cost more than `cost_limit`.
        """
        # Only a view that groups by its key can weigh the entries of a child that sums many rows.
        for child in self._problem.children:
            if not child.functional and not any(child in view.keyed for view in views):
                self._extend_cheapest(views, [_GroupBy(child.key)], noisy)
        for pair in sorted(
            self._pairs, key=lambda p: -_size(p[0]) * _size(p[1]) * self._noise(noisy)
        ):
            check_deadline()
            if not any(view.covers(pair) for view in views):
                ways = [_combined(both) for both in product(*map(_ways_to_group, pair))]
                self._extend_cheapest(views, ways, noisy, pair)
                if self.cost(views) > cost_limit:
                    return None
        self.effort += len(self._pairs) // 4 * _OPTION_COST  # for testing the covered pairs
        return self._assign_pairs(views or [self._empty_view])

    def _noise(self, noisy: bool) -> float:
        return self._random.lognormvariate(0, _NOISE) if noisy else 1.0

    def _extend_cheapest(
        self, views: list[View], ways: Sequence[_GroupBy], noisy: bool, *pairs: Pair
    ) -> None:
        """Extend one of the views, or add a new one, in whichever way adds the least cost."""
        options = []
        for i, view in enumerate([*views, self._empty_view]):
            check_deadline()
            cost_before = view_cost(view, self._problem) if i < len(views) else 0
            for fields, classes in ways:
                extended = view.extended(fields, classes, *pairs)
                added_cost = view_cost(extended, self._problem) - cost_before
                options.append((added_cost * self._noise(noisy), i, extended))
        self.effort += len(options) * _OPTION_COST
        _, i, extended = min(options, key=lambda option: option[:2])
        views[i : i + 1] = [extended]

    def _assign_pairs(self, views: list[View]) -> list[View]:
        """Take each pair from the smallest view that has it, and drop what is then not needed."""
        children = self._problem.children
        views = sorted(views, key=lambda view: expected_groups(view, self._problem))
        marginal_view: dict[ChildStats, View] = {}
        for view in reversed(views):
            marginal_view |= dict.fromkeys(view.keyed, view)
        # Given the matches of each of a child's entries, the client sums its subtree by itself.
        needed = [pair for pair in self._pairs if _common_child(pair) not in marginal_view]
        pair_view = {pair: next(view for view in views if view.covers(pair)) for pair in needed}
        kept = []
        for view in views:
            pairs = tuple(pair for pair in needed if pair_view[pair] is view)
            marginals = tuple(child for child in children if marginal_view.get(child) is view)
            if pairs or marginals:
                classes = [block for block in view.classes if any(block in pair for pair in pairs)]
                trimmed = View(children).extended(view.fields, classes, *pairs)
                kept.append(replace(trimmed, pairs=pairs, marginals=marginals))
        return kept


def _size(block: ViewBlock) -> float:
    return block.width or block.levels or (block.child.entries if block.child else 1)


def _common_child(pair: Pair) -> ChildStats | None:
    """Return the child in whose subtree both blocks of a pair lie, if there is one."""
    u, v = pair
    return v.child if u is ONE or u.child is v.child else None


def _ways_to_group(block: ViewBlock) -> Iterator[_GroupBy]:
    """Yield the groups that may be added for a block's sake. With none, the block is summed."""
    yield _GroupBy()
    if block.field is not None:
        yield _GroupBy(fields=frozenset([block.field]))
    if block.child is not None:
        yield _GroupBy(fields=block.child.key)
        if block.levels is not None:
            yield _GroupBy(classes=(block,))


def _combined(groups: Sequence[_GroupBy]) -> _GroupBy:
    fields = frozenset(name for group in groups for name in group.fields)
    return _GroupBy(fields, tuple(block for group in groups for block in group.classes))
