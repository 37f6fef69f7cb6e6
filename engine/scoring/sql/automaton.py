"""A forest as a table of transitions, which SQL follows with one binary search for each step.

Each feature of a row becomes a bin. 0 is NULL or an unseen level; otherwise a number's bin is one
more than the count of its `cuts` that it reaches, and a level's is one more than its place.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse  # which loads `csgraph` when it is first used

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.scoring.forest import LEAF, Forest


@dataclass(frozen=True)
class Automaton:
    """A state is node × `radix` + feature. Features are slots, then categories; a leaf's is 0.

    Nodes are numbered depth first, so a path stays among neighbours.
    """

    radix: int
    cuts: list[Floats]  # by slot
    roots: Ints  # states; the forest's base comes first, as trees of one leaf
    first: Ints
    bounds: Floats  # in order: the last that node × `radix` + bin reaches gives the target
    targets: Ints
    values: Floats  # by node


def automaton(forest: Forest, slots: int, levels: list[int]) -> Automaton:
    old = _depth_first(forest)
    new = np.zeros(len(forest.feature), np.int64)
    new[old] = np.arange(len(old))
    feature = np.where(forest.feature < 0, slots + ~forest.feature, forest.feature)

    # x ≤ t just when x does not reach the next float, which is how width_bucket asks.
    with np.errstate(over="ignore"):
        after = np.nextafter(forest.threshold, np.inf)
    numeric = old[forest.feature[old] > 0]
    cuts, right_from = [], np.zeros(len(feature), np.int64)
    for slot in range(slots):
        own = numeric[forest.feature[numeric] == slot]
        found, places = np.unique(after[own], return_inverse=True)
        cuts.append(found)
        right_from[own] = places + 2
    radix = max(slots + len(levels), *levels, *map(len, cuts)) + 3

    splits = old[feature[old] != LEAF]
    usual = np.where(forest.default_left, forest.left, forest.right)
    owners = np.arange(len(feature)).repeat(np.diff(forest.starts))
    listed = np.isin(owners, splits)
    owners, members = owners[listed], forest.members[listed]
    steps: list[tuple[Any, Any, Any]] = [  # of two from the same bin, the later counts
        (splits, 0, usual[splits]),
        (numeric, 1, forest.left[numeric]),
        (numeric, right_from[numeric], forest.right[numeric]),
        (owners, members + 2, usual[owners]),
        (owners, members + 1, (forest.left + forest.right - usual)[owners]),
    ]
    keys = np.concatenate([new[nodes] * radix + bins for nodes, bins, _ in steps])
    children = np.concatenate([children for _, _, children in steps])
    bounds, last = np.unique(keys[::-1], return_index=True)
    states = new * radix + feature

    width = forest.values.shape[1]
    first = np.arange(0, forest.width, width).clip(max=forest.width - width)
    outputs = first[:, None] + np.arange(width)
    base = np.where(outputs // width == np.arange(len(first))[:, None], forest.base[outputs], 0)
    return Automaton(
        radix,
        cuts,
        np.append((len(old) + np.arange(len(first))) * radix, states[forest.roots]),
        np.append(first, forest.first),
        bounds.astype(float),
        states[children[::-1][last]],
        np.vstack([np.where((feature == LEAF)[old, None], forest.values[old], 0), base]),
    )


def _depth_first(forest: Forest) -> Ints:
    top, splits = len(forest.feature), np.flatnonzero(forest.feature != LEAF)
    parents = np.concatenate([splits, splits, np.full(len(forest.roots), top)]).astype(np.int32)
    children = np.concatenate([forest.left[splits], forest.right[splits], forest.roots])
    edges = sparse.csr_array((np.ones(len(parents)), (parents, children)), shape=(top + 1, top + 1))
    return np.asarray(
        sparse.csgraph.depth_first_order(edges, top, return_predecessors=False)[1:], np.int64
    )
