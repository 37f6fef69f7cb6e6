"""Choosing views that between them yield every pair of blocks, at the least cost.

That is a set cover. A greedy one is improved by taking a part of it apart and covering that again.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, product
from math import inf

from joinfit.planner.physical.cost import expected_groups, view_cost
from joinfit.planner.physical.views import ONE, ChildStats, Pair, View, ViewBlock, ViewProblem
from joinfit.sql.deadline import check_deadline

_EFFORT = 0.01  # the share of a plan's cost that is spent on looking for a better one
_OPTION = 15_000  # nanoseconds to weigh one option
_HOPELESS = 2  # a cover is given up once it costs so many times its rival
_PATIENCE = 60  # tries with no gain

Way = tuple[frozenset[str], list[ViewBlock]]  # fields and classes to group by


def choose_views(problem: ViewProblem, most: float = inf) -> list[View] | None:
    """Some good views, or None if those cost more than `most`. One problem has one answer."""
    search = _Search(problem)
    best = search.cover([], noisy=False, most=_HOPELESS * most)
    if best is None:
        return None
    cost, idle = search.cost(best), 0
    while search.weighed * _OPTION < _EFFORT * min(cost, most) and idle < _PATIENCE:
        views = search.cover(search.ruined(best), noisy=True, most=_HOPELESS * cost)
        idle += 1
        if views is not None and (lower := search.cost(views)) < cost:
            best, cost, idle = views, lower, 0
    return best if cost <= most else None


class _Search:
    def __init__(self, problem: ViewProblem) -> None:
        self.weighed = 0
        self._problem = problem
        self._random = random.Random(0)
        self._pairs = list(combinations_with_replacement([ONE, *problem.blocks], 2))
        fanning = (child.key for child in problem.children if child.fans_out)
        self._empty = View(problem.children, frozenset().union(*fanning))

    def cost(self, views: Sequence[View]) -> float:
        return sum(view_cost(view, self._problem) for view in views)

    def ruined(self, views: list[View]) -> list[View]:
        """With one view gone, or emptied and its groups changed by one."""
        views, choose = list(views), self._random
        view = views.pop(choose.randrange(len(views)))
        groups: list[Way] = [(frozenset([name]), []) for name in sorted(view.fields)]
        groups += [(frozenset(), [b]) for b in self._problem.blocks if b in view.classes]
        if groups and choose.random() < 0.7:
            groups.pop(choose.randrange(len(groups)))
        if choose.random() < 0.5:
            groups.append(choose.choice(list(_ways(choose.choice(self._problem.blocks)))))
        if choose.random() < 0.2:
            return views
        fields = [name for names, _ in groups for name in names]
        return [*views, self._empty.extended(fields, [b for _, blocks in groups for b in blocks])]

    def cover(self, views: list[View], noisy: bool, most: float) -> list[View] | None:
        """Give each pair that is lacking, the most awkward first, to the view that suits it."""

        def noise() -> float:
            return self._random.lognormvariate(0, 0.4) if noisy else 1.0

        def place(ways: Sequence[Way], *pair: Pair) -> None:
            options = []
            for i, view in enumerate([*views, self._empty]):
                check_deadline()
                before = view_cost(view, self._problem) if i < len(views) else 0
                for fields, classes in ways:
                    changed = view.extended(fields, classes, *pair)
                    options.append(
                        ((view_cost(changed, self._problem) - before) * noise(), i, changed)
                    )
            self.weighed += len(options)
            _, i, changed = min(options, key=lambda option: option[:2])
            views[i : i + 1] = [changed]

        def is_keyed(child: ChildStats | None) -> bool:
            return any(child in view.keyed for view in views)

        for child in self._problem.children:
            if not child.functional and not is_keyed(child):
                place([(child.key, [])])
        for pair in sorted(self._pairs, key=lambda p: -_size(p[0]) * _size(p[1]) * noise()):
            check_deadline()
            if not any(view.covers(pair) for view in views):
                place([(a | b, c + d) for (a, c), (b, d) in product(*map(_ways, pair))], pair)
                if self.cost(views) > most:
                    return None
        self.weighed += len(self._pairs) // 4
        return self._assign(views or [self._empty])

    def _assign(self, views: list[View]) -> list[View]:
        """Take each pair from the smallest view that has it, and drop what is then not needed."""
        children = self._problem.children
        views = sorted(views, key=lambda view: expected_groups(view, self._problem))
        weighing = {child: next((v for v in views if child in v.keyed), None) for child in children}
        # Within a subtree that a view weighs, the client finds the products for itself.
        wanted = [p for p in self._pairs if (child := _below(p)) is None or weighing[child] is None]
        source = {pair: next(view for view in views if view.covers(pair)) for pair in wanted}
        kept = []
        for view in views:
            own = tuple(pair for pair in wanted if source[pair] is view)
            marginals = tuple(child for child in children if weighing[child] is view)
            if own or marginals:
                classes = [block for block in view.classes if any(block in pair for pair in own)]
                lean = View(children).extended(view.fields, classes, *own)
                kept.append(replace(lean, pairs=own, marginals=marginals))
        return kept


def _size(block: ViewBlock) -> float:
    return block.width or block.levels or (block.child.entries if block.child else 1)


def _below(pair: Pair) -> ChildStats | None:
    """The child in whose subtree both of a pair lie."""
    u, v = pair
    return v.child if u is ONE or u.child is v.child else None


def _ways(block: ViewBlock) -> Iterator[Way]:
    """The groups that may be added for a block's sake. With none it is summed."""
    yield frozenset(), []
    if block.field is not None:
        yield frozenset([block.field]), []
    if block.child is not None:
        yield block.child.key, []
        if block.levels is not None:
            yield frozenset(), [block]
