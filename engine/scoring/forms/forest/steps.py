"""A forest as arrays that one SQL expression steps through, in pages of a few subtrees each.

A step from split `s` of a page is to `children[s][answer]`, and `features[s]` says what is asked.
With n numbers, 1 to n ask whether a number is over `tests[s]`, and NULL is not; n + 1 to 2n ask
the same, and NULL is. The rest are categories: does `tests[s]` plus the level's code reach an odd
count of `edges`? A state below 0 is the leaf at −state, and from −LINK down it names another page.
"""

from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.scoring.forms.forest.form import LEAF, Forest

LINK = 1 << 30

_SPLIT_BYTES, _REAL_BYTES = 20, 8
# A row enters a subtree's page to use little of it, but uses something of each tree in a top page.
_SUBTREE_BYTES, _TOP_BYTES = 3000, 7600  # a table's row of up to 8 kB is read where it lies


class Pages(NamedTuple):
    """Their arrays, end to end."""

    trees: Codes  # by page: that of its first root
    roots: Codes  # the states that a page is entered at: one for each tree of a top page
    features: Codes
    tests: Floats
    children: Codes
    edges: Floats
    leaves: Floats  # a row for each
    starts: Ints  # a row for each page, and one after: of its roots, splits, edges and leaves
    top: int  # so many pages come first, and have the trees' roots in order


def whole(forest: Forest, slots: int) -> Pages:
    """As one page."""
    return _pages(forest, slots, np.zeros(len(forest.feature), np.int64), 1, np.zeros(0, np.int64))


def paged(forest: Forest, slots: int) -> Pages:
    splits = forest.feature != LEAF
    tiers = [tier[splits[tier]] for tier in forest.tiers]
    sizes = np.where(splits, _SPLIT_BYTES, _REAL_BYTES * forest.values.shape[1])
    sizes += 2 * _REAL_BYTES * np.diff(forest.starts)
    entered = np.zeros(len(sizes), bool)  # from another page
    for tier in reversed(tiers):
        below = np.array([forest.left[tier], forest.right[tier]])
        entered[below] = splits[below] & (sizes[tier] + sizes[below].sum(axis=0) > _SUBTREE_BYTES)
        sizes[tier] += np.where(entered[below], 0, sizes[below]).sum(axis=0)

    page_of, top, room = np.zeros(len(sizes), np.int64), -1, 0
    for root, size in zip(forest.roots.tolist(), sizes[forest.roots].tolist(), strict=True):
        if size + _REAL_BYTES > room:
            top, room = top + 1, _TOP_BYTES
        page_of[root], room = top, room - size - _REAL_BYTES
    page_of[entered] = top + 1 + np.arange(entered.sum())
    tree_of = np.zeros(len(sizes), np.int64)
    tree_of[forest.roots] = np.arange(len(forest.roots))
    for tier in tiers:
        for below in (forest.left[tier], forest.right[tier]):
            page_of[below] = np.where(entered[below], page_of[below], page_of[tier])
            tree_of[below] = tree_of[tier]
    return _pages(forest, slots, page_of, top + 1, tree_of[entered])


def _pages(forest: Forest, slots: int, page_of: Ints, top: int, trees_below: Ints) -> Pages:
    count = top + len(trees_below)

    def dealt(nodes: Ints) -> tuple[Ints, Ints]:
        """These by page, and where each page's start."""
        nodes = nodes[page_of[nodes].argsort(kind="stable")]
        return nodes, page_of[nodes].searchsorted(np.arange(count + 1))

    reached = np.sort(np.concatenate([np.zeros(0, np.int64), *forest.tiers]))
    splits, split_starts = dealt(reached[forest.feature[reached] != LEAF])
    leaves, leaf_starts = dealt(reached[forest.feature[reached] == LEAF])
    states = np.zeros(len(page_of), np.int32)
    states[splits] = 1 + np.arange(len(splits)) - split_starts[page_of[splits]]
    states[leaves] = leaf_starts[page_of[leaves]] - np.arange(len(leaves)) - 1

    ways, own = forest.ways()[splits], forest.feature[splits]
    away = page_of[ways] != page_of[splits, None]
    children = np.where(away, -LINK - page_of[ways], states[ways]).astype(np.int32)
    numbers = slots - 1
    features = np.where(own < 0, 2 * numbers - own, own + numbers * ~forest.default_left[splits])

    # Each split on levels has a stretch of the line to itself. Runs of members share their edges.
    codes = forest.member_codes
    stride, offsets = int(codes.max(initial=0)) + 2, np.full(len(page_of), -1)
    offsets[splits] = np.arange(len(splits)) * stride
    members = np.sort((offsets[forest.owners] + codes)[offsets[forest.owners] >= 0])
    edges = np.setxor1d(members, members + 1, assume_unique=True)
    edge_starts = edges.searchsorted(split_starts * stride)
    tests = np.where(own < 0, offsets[splits], forest.threshold[splits])

    roots = np.append(states[forest.roots], np.ones(len(trees_below), np.int32))
    root_pages = np.append(page_of[forest.roots], np.arange(top, count))
    root_starts = root_pages.searchsorted(np.arange(count + 1))
    return Pages(
        np.append(root_starts[:top], trees_below).astype(np.int32),
        roots,
        features.astype(np.int32),
        tests,
        children,
        edges.astype(float),
        forest.values[leaves],
        np.array([root_starts, split_starts, edge_starts, leaf_starts]).T,
        top,
    )
