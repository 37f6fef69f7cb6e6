"""Lay a forest out as arrays that one SQL expression can step through, cut into pages.

joinfit.predict reads only the pages that a row reaches, each of which holds a few subtrees. A
SELECT that walks the forest recursively has it all as a single page.

Within a page, a *state* s > 0 is a split, whose next state is `children[s][answer]`. A state s < 0
is the leaf at −s, unless s ≤ −LINK: then the walk goes on in page −LINK − s. With n numbers,
`features[s]` says what a split asks:

    1 to n         Is that number over `tests[s]`? For NULL the answer is no.
    n + 1 to 2n    The same, but for NULL the answer is yes.
    above 2n       Is the level of that category a member? It is if an odd count of `bounds` are
                   at most `tests[s]` plus the level's code.

A split's *members* are the levels that it lists, and `Forest.member_codes` explains their *codes*.
A *top page* holds the roots of some trees, and the nodes below them that have no page of their own.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from joinfit.engine.arrays import Flags, Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes

if TYPE_CHECKING:
    from joinfit.engine.scoring.forms.forest.form import Forest

LINK = 1 << 30

_SPLIT_BYTES, _FLOAT_BYTES = 20, 8
# A row uses little of a subtree's page, so those are small. It uses something of every tree in a
# top page, so those are as large as a table's row can be and still be read where it lies.
_SUBTREE_PAGE_BYTES, _TOP_PAGE_BYTES = 3000, 7600


class ForestPages(NamedTuple):
    """The arrays of all the pages, end to end. The top pages come first, and hold the roots."""

    trees: Codes  # (pages,): the tree of each page's first root
    roots: Codes  # the states at which pages are entered: in a top page, one for each tree
    features: Codes  # (splits,)
    tests: Floats  # (splits,)
    children: Codes  # (splits, 2)
    bounds: Floats
    leaves: Floats  # (leaves, leaf width)
    starts: Ints  # (pages + 1, 4): where each page's roots, splits, bounds and leaves start
    top_count: int


def single_page(forest: Forest, number_count: int) -> ForestPages:
    """Return the whole forest as one page. `number_count` includes the label."""
    page_of = np.zeros(len(forest.feature), np.int64)
    return _lay_out(forest, number_count, page_of, 1, np.zeros(0, np.int64))


def split_into_pages(forest: Forest, number_count: int) -> ForestPages:
    """Return the forest with large subtrees in pages of their own, and the trees' tops packed."""
    splits_by_depth = [nodes[~forest.is_leaf[nodes]] for nodes in forest.nodes_by_depth]
    starts_page, sizes = _cut_subtrees(forest, splits_by_depth)

    page_of, top_count, room = np.zeros(len(sizes), np.int64), 0, 0
    for root, size in zip(forest.roots.tolist(), sizes[forest.roots].tolist(), strict=True):
        if size + _FLOAT_BYTES > room:
            top_count, room = top_count + 1, _TOP_PAGE_BYTES
        page_of[root] = top_count - 1
        room -= size + _FLOAT_BYTES
    page_of[starts_page] = top_count + np.arange(starts_page.sum())

    tree_of = np.zeros(len(sizes), np.int64)
    tree_of[forest.roots] = np.arange(len(forest.roots))
    for splits in splits_by_depth:
        for children in (forest.left[splits], forest.right[splits]):
            page_of[children] = np.where(starts_page[children], page_of[children], page_of[splits])
            tree_of[children] = tree_of[splits]
    return _lay_out(forest, number_count, page_of, top_count, tree_of[starts_page])


def _cut_subtrees(forest: Forest, splits_by_depth: list[Codes]) -> tuple[Flags, Ints]:
    """Return which nodes start a page, and the bytes of each node with all below it in its page."""
    sizes = np.where(forest.is_leaf, _FLOAT_BYTES * forest.leaf_width, _SPLIT_BYTES)
    sizes += 2 * _FLOAT_BYTES * np.diff(forest.starts)  # a member has at most two bounds
    starts_page = np.zeros(len(sizes), bool)
    for splits in reversed(splits_by_depth):
        children = np.array([forest.left[splits], forest.right[splits]])
        too_large = sizes[splits] + sizes[children].sum(axis=0) > _SUBTREE_PAGE_BYTES
        starts_page[children] = too_large & ~forest.is_leaf[children]
        sizes[splits] += np.where(starts_page[children], 0, sizes[children]).sum(axis=0)
    return starts_page, sizes


def _lay_out(
    forest: Forest, number_count: int, page_of: Ints, top_count: int, subtree_trees: Ints
) -> ForestPages:
    """Build the arrays, given each node's page and the tree of each page after the top ones."""
    page_count = top_count + len(subtree_trees)

    def sorted_by_page(nodes: Ints) -> tuple[Ints, Ints]:
        nodes = nodes[page_of[nodes].argsort(kind="stable")]
        return nodes, page_of[nodes].searchsorted(np.arange(page_count + 1))

    reachable = np.sort(np.concatenate([np.zeros(0, np.int64), *forest.nodes_by_depth]))
    splits, split_starts = sorted_by_page(reachable[~forest.is_leaf[reachable]])
    leaves, leaf_starts = sorted_by_page(reachable[forest.is_leaf[reachable]])
    states = np.zeros(len(page_of), np.int32)
    states[splits] = 1 + np.arange(len(splits)) - split_starts[page_of[splits]]
    states[leaves] = -(1 + np.arange(len(leaves)) - leaf_starts[page_of[leaves]])

    child_nodes = forest.children_by_answer()[splits]
    in_another_page = page_of[child_nodes] != page_of[splits, None]
    children = np.where(in_another_page, -LINK - page_of[child_nodes], states[child_nodes])

    feature, n = forest.feature[splits], number_count - 1
    number_features = np.where(forest.default_left[splits], feature, n + feature)
    features = np.where(feature < 0, 2 * n + 1 + ~feature, number_features)

    # Each split has `stride` integers to itself, from its offset on, one for each code. The bounds
    # are where a run of members starts and where it stops.
    stride = int(forest.member_codes.max(initial=0)) + 2
    offsets = np.full(len(page_of), -1)
    offsets[splits] = np.arange(len(splits)) * stride
    member_offsets = offsets[forest.member_nodes]
    members = np.sort((member_offsets + forest.member_codes)[member_offsets >= 0])
    bounds = np.setxor1d(members, members + 1, assume_unique=True)
    bound_starts = bounds.searchsorted(split_starts * stride)

    # A subtree's page is entered at its first split.
    roots = np.append(states[forest.roots], np.ones(len(subtree_trees), np.int32))
    root_pages = np.append(page_of[forest.roots], np.arange(top_count, page_count))
    root_starts = root_pages.searchsorted(np.arange(page_count + 1))
    return ForestPages(
        trees=np.append(root_starts[:top_count], subtree_trees).astype(np.int32),
        roots=roots,
        features=features.astype(np.int32),
        tests=np.where(feature < 0, offsets[splits], forest.threshold[splits]),
        children=children.astype(np.int32),
        bounds=bounds.astype(float),
        leaves=forest.values[leaves],
        starts=np.array([root_starts, split_starts, bound_starts, leaf_starts]).T,
        top_count=top_count,
    )
