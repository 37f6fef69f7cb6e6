"""Choosing the views that PostgreSQL computes over the root: few passes, few aggregates in each.

A view groups by some blocks of features and sums others. It yields a pair's part of Σ if it groups
by both, sums one and groups by the other, or sums their products. Grouping by a child's key stands
for grouping by all that is below it, and the client multiplies that in.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations_with_replacement, product
from math import expm1, log10, prod

MAX_AGGREGATES = 1500  # in one statement; PostgreSQL's rows have at most 1,664 columns
WORK_MEM = 128 << 20

# Nanoseconds, as measured on PostgreSQL 15. Only their ratios matter.
SCAN = 30
_ARRAY_LOOKUP, _HASH_LOOKUP = 17, 70
_GROUPING, _GROUP_COLUMN = 40, 8
_SUM, _PRODUCT = 4, 5
_GROUP, _RESULT_VALUE, _UPLOADED_VALUE = 400, 70, 35
_STATEMENT = 500_000
_SPILL = 400
_TRIAL = 2_000_000  # the planner's own time, for one trial on a usual query


@dataclass(frozen=True, eq=False)
class Port:
    """A child of the root, with the message that sums up its subtree for each key."""

    name: str
    key_fields: tuple[str, ...]  # the root's fields that hold the child's key
    entries: int
    classes: int  # the distinct combinations of its categories
    functional: bool  # each entry is one row of the subtree's join
    weighted: bool  # some entry's count is not 1
    fans_out: bool  # some key has entries in several cells, so every view must group by it
    cells: int
    padding: int  # the entry of a key that has no match, or -1
    outer: bool
    box: tuple[range, ...] | None  # the ranges of its keys, if an array can index them

    @cached_property
    def key(self) -> frozenset[str]:
        return frozenset(self.key_fields)

    @cached_property
    def array_cells(self) -> int | None:
        return None if self.box is None else prod(map(len, self.box))


@dataclass(frozen=True, eq=False)
class Block:
    """Features that are summed, or grouped by, together."""

    name: str
    port: Port | None = None
    width: int | None = None  # the aggregates that sum it, if any can
    levels: float | None = None  # the groups that it makes, if it can be grouped by
    field: str | None = None  # the root's own field that it is grouped by
    slots: tuple[int, ...] = ()  # the root's own numbers that it holds


ONE = Block("1")  # the constant, whose pairs are counts and first moments
Pair = tuple[Block, Block]


@dataclass(frozen=True)
class Problem:
    rows: float
    ranges: int  # the parts in which each view is computed
    distinct: dict[str, float]  # of each field that can be grouped by
    cells: int  # that the root itself cuts its rows into
    ports: Sequence[Port]
    blocks: Sequence[Block]


@dataclass(frozen=True)
class View:
    ports: Sequence[Port]
    fields: frozenset[str] = frozenset()  # the root's own, grouped by
    classes: frozenset[Block] = frozenset()  # children's categories, grouped by
    sums: frozenset[Block] = frozenset()
    products: frozenset[Pair] = frozenset()
    pairs: tuple[Pair, ...] = ()  # what is taken from this view
    marginals: tuple[Port, ...] = ()  # children whose subtrees it weighs

    @cached_property
    def keyed(self) -> frozenset[Port]:
        return frozenset(port for port in self.ports if port.key <= self.fields)

    @property
    def aggregates(self) -> int:
        sums = sum(block.width or 0 for block in self.sums)
        return 1 + sums + sum(len(product_columns(*pair)) for pair in self.products)

    def knows(self, block: Block) -> bool:
        grouped = block.field in self.fields or block in self.classes
        return grouped or block is ONE or block.port in self.keyed

    def covers(self, pair: Pair) -> bool:
        unknown = [block for block in pair if not self.knows(block)]
        return pair in self.products if len(unknown) == 2 else self.sums.issuperset(unknown)

    def extended(self, fields: Iterable[str], classes: Iterable[Block], *pairs: Pair) -> "View":
        """With more groups, and the sums that `pairs` then need."""
        view = View(self.ports, self.fields.union(fields), self.classes.union(classes))
        return replace(
            self,
            fields=view.fields,
            classes=frozenset(block for block in view.classes if block.port not in view.keyed),
            sums=frozenset(block for block in self.sums.union(*pairs) if not view.knows(block)),
            products=frozenset(
                p for p in self.products.union(pairs) if not any(map(view.knows, p))
            ),
        )


def product_columns(u: Block, v: Block) -> Sequence[tuple[int, int]]:
    """The columns of two blocks whose products are summed."""
    return _product_columns(u.width or 0, v.width or 0, u is v)


@cache
def _product_columns(left: int, right: int, same: bool) -> Sequence[tuple[int, int]]:
    return [(i, j) for i in range(left) for j in range(i if same else 0, right)]


def choose_views(problem: Problem) -> tuple[list[View], float]:
    """The best of a few greedy trials, and its cost. The dearer the job, the more are made."""
    trials = [_trial(problem, None)]
    effort = _TRIAL * max(len(problem.blocks) / 8, 1) ** 3
    rng = random.Random(0)
    while len(trials) < min(0.02 * min(cost for _, cost in trials) / effort, 40):
        trials.append(_trial(problem, rng))
    return min(trials, key=lambda trial: trial[1])


def groups_of(view: View, problem: Problem) -> float:
    """The rows that a view is expected to have, in one range."""
    fields, possible = set(view.fields), float(problem.cells)
    for port in sorted(view.keyed, key=lambda port: -len(port.key)):
        if len(port.key) > 1 and port.key <= fields:
            possible *= min(prod(problem.distinct[name] for name in port.key), port.entries)
            fields -= port.key
    possible *= prod(problem.distinct[name] for name in fields)
    for port in problem.ports:
        if port not in view.keyed:
            levels = prod(block.levels or 1 for block in view.classes if block.port is port)
            possible *= min(levels, port.classes) * port.cells
    possible = min(max(possible, 1), 1e18)
    return -possible * expm1(-problem.rows / problem.ranges / possible)


def cost_of(view: View, problem: Problem) -> float:
    aggregates = view.aggregates
    if aggregates > MAX_AGGREGATES or any(block.width is None for block in view.sums):
        return float("inf")
    columns, per_row, uploaded = len(view.fields) + (problem.cells > 1), SCAN, 0
    for port in problem.ports:
        if port not in view.keyed:
            classed = port.cells > 1 or any(block.port is port for block in view.classes)
            arrays = (
                classed + port.weighted + sum(b.width or 0 for b in view.sums if b.port is port)
            )
            columns += classed
            per_row += _ARRAY_LOOKUP * arrays + (
                _ARRAY_LOOKUP if port.array_cells else _HASH_LOOKUP
            )
            uploaded += port.entries * arrays + (port.array_cells or 3 * port.entries)
    groups = groups_of(view, problem)
    state = groups * (100 + 16 * aggregates)
    misses = 45 * max(log10(state / 500_000), 0) + _SPILL * (state > 2 * WORK_MEM) if state else 0
    grouping = _GROUPING + _GROUP_COLUMN * columns + misses if columns else 0
    summing = _SUM * aggregates + _PRODUCT * (aggregates - len(view.sums) if view.products else 0)
    results = groups * (_GROUP + _RESULT_VALUE * (aggregates + columns))
    each_range = _STATEMENT + results + _UPLOADED_VALUE * uploaded
    return problem.rows * (per_row + grouping + summing) + problem.ranges * each_range


def _trial(problem: Problem, rng: random.Random | None) -> tuple[list[View], float]:
    """Give each pair, the most awkward first, to the view that it makes least dearer."""

    def noise() -> float:
        return rng.lognormvariate(0, 0.5) if rng else 1.0

    def size(block: Block) -> float:
        return block.width or block.levels or (block.port.entries if block.port else 1)

    by_key = [p for p in problem.ports if not p.functional or (rng and rng.random() < 0.25)]
    every = combinations_with_replacement([ONE, *problem.blocks], 2)
    pairs = [pair for pair in every if _below(pair) not in by_key]
    pairs.sort(key=lambda pair: -size(pair[0]) * size(pair[1]) * noise())
    empty = View(problem.ports, frozenset().union(*(p.key for p in problem.ports if p.fans_out)))
    views: list[View] = []
    costs: list[float] = []

    def place(ways: Sequence[tuple[frozenset[str], list[Block]]], *pair: Pair) -> None:
        options = []
        for i, view in enumerate([*views, empty]):
            for fields, classes in ways:
                cost = cost_of(changed := view.extended(fields, classes, *pair), problem)
                extra = cost - (costs[i] if i < len(views) else 0)
                options.append((extra * noise() if extra > 0 else extra, i, changed, cost))
        _, i, changed, cost = min(options, key=lambda option: option[:2])
        views[i : i + 1], costs[i : i + 1] = [changed], [cost]

    for port in by_key:
        if not any(port in view.keyed for view in views):
            place([(port.key, [])])
    for pair in pairs:
        if not any(view.covers(pair) for view in views):
            place([(a | b, c + d) for (a, c), (b, d) in product(*map(_ways, pair))], pair)
    views = _assign(views or [empty], pairs, problem)
    return views, sum(cost_of(view, problem) for view in views)


def _below(pair: Pair) -> Port | None:
    """The child in whose subtree both of a pair lie."""
    u, v = pair
    return v.port if u is ONE or u.port is v.port else None


def _ways(block: Block) -> Iterator[tuple[frozenset[str], list[Block]]]:
    """The groups that may be added for a block's sake. With none it is summed."""
    yield frozenset(), []
    if block.field is not None:
        yield frozenset([block.field]), []
    if block.port is not None:
        yield block.port.key, []
        if block.levels is not None:
            yield frozenset(), [block]


def _assign(views: list[View], pairs: list[Pair], problem: Problem) -> list[View]:
    """Take each pair from the smallest view that has it, and drop what is then not needed."""
    views = sorted(views, key=lambda view: groups_of(view, problem))
    weighed = {p: next((v for v in views if p in v.keyed), None) for p in problem.ports}
    wanted = [pair for pair in pairs if (port := _below(pair)) is None or weighed[port] is None]
    source = {pair: next(view for view in views if view.covers(pair)) for pair in wanted}
    kept = []
    for view in views:
        own = tuple(pair for pair in wanted if source[pair] is view)
        marginals = tuple(port for port in problem.ports if weighed[port] is view)
        if own or marginals:
            classes = [block for block in view.classes if any(block in pair for pair in own)]
            lean = View(problem.ports).extended(view.fields, classes, *own)
            kept.append(replace(lean, pairs=own, marginals=marginals))
    return kept
