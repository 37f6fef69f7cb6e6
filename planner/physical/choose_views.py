"""Choosing views that between them yield every pair of blocks, at the least cost.

That is a set cover. A greedy one is improved by taking a part of it apart and covering that again.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, product
from math import inf

from joinfit.planner.physical.cost import cost_of, groups_of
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
        fanning = (port.key for port in problem.ports if port.fans_out)
        self._empty = View(problem.ports, frozenset().union(*fanning))

    def cost(self, views: Sequence[View]) -> float:
        return sum(cost_of(view, self._problem) for view in views)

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
                before = cost_of(view, self._problem) if i < len(views) else 0
                for fields, classes in ways:
                    changed = view.extended(fields, classes, *pair)
                    options.append(
                        ((cost_of(changed, self._problem) - before) * noise(), i, changed)
                    )
            self.weighed += len(options)
            _, i, changed = min(options, key=lambda option: option[:2])
            views[i : i + 1] = [changed]

        def is_keyed(port: ChildStats | None) -> bool:
            return any(port in view.keyed for view in views)

        for port in self._problem.ports:
            if not port.functional and not is_keyed(port):
                place([(port.key, [])])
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
        ports = self._problem.ports
        views = sorted(views, key=lambda view: groups_of(view, self._problem))
        weighing = {port: next((v for v in views if port in v.keyed), None) for port in ports}
        # Within a subtree that a view weighs, the client finds the products for itself.
        wanted = [p for p in self._pairs if (port := _below(p)) is None or weighing[port] is None]
        source = {pair: next(view for view in views if view.covers(pair)) for pair in wanted}
        kept = []
        for view in views:
            own = tuple(pair for pair in wanted if source[pair] is view)
            marginals = tuple(port for port in ports if weighing[port] is view)
            if own or marginals:
                classes = [block for block in view.classes if any(block in pair for pair in own)]
                lean = View(ports).extended(view.fields, classes, *own)
                kept.append(replace(lean, pairs=own, marginals=marginals))
        return kept


def _size(block: ViewBlock) -> float:
    return block.width or block.levels or (block.port.entries if block.port else 1)


def _below(pair: Pair) -> ChildStats | None:
    """The child in whose subtree both of a pair lie."""
    u, v = pair
    return v.port if u is ONE or u.port is v.port else None


def _ways(block: ViewBlock) -> Iterator[Way]:
    """The groups that may be added for a block's sake. With none it is summed."""
    yield frozenset(), []
    if block.field is not None:
        yield frozenset([block.field]), []
    if block.port is not None:
        yield block.port.key, []
        if block.levels is not None:
            yield frozenset(), [block]
