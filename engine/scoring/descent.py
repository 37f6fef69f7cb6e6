"""A forest's scores for normalised rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.normalised.relation import Relation
from joinfit.engine.scoring._descent import MASKED_LEVELS, NODE, descend
from joinfit.engine.scoring.forest import LEAF, Forest

_VALUES = 1 << 17  # of the joined rows that are put together at a time


def scorer(forest: Forest) -> Callable[[Relation], Floats]:
    nodes = _nodes(forest)
    roots, first, members = (
        np.ascontiguousarray(own, np.int32) for own in (forest.roots, forest.first, forest.members)
    )
    starts = np.ascontiguousarray(forest.starts, np.int64)
    values = np.ascontiguousarray(forest.values, float)
    # A level that no split lists goes as an unseen one does, with no search among members.
    listed = np.full(members.max(initial=0) + 2, -1, np.int32)
    listed[members] = members

    def score(rows: Relation) -> Floats:
        below = list(rows.walk())
        slots = 1 + max(forest.feature.max(initial=0), *(max(r.slots, default=0) for r in below))
        categories = max(
            -forest.feature.min(initial=0), *(max(r.categories, default=0) + 1 for r in below)
        )
        step = max(_VALUES // (slots + categories), 1)
        scores = np.tile(np.asarray(forest.base, float), (rows.size, 1))
        for start in range(0, rows.size, step):
            some = np.arange(start, min(start + step, rows.size), dtype=np.int32)
            numbers = np.zeros((len(some), slots))
            codes = np.zeros((len(some), categories), np.int32)
            rows.gather(some, numbers, codes)
            codes = listed.take(codes.clip(max=len(listed) - 1))
            into = scores[start : start + step]
            descend(nodes, roots, first, starts, members, values, numbers, codes, into)
        return scores

    return score


def _nodes(forest: Forest) -> NDArray[Any]:
    nodes = np.zeros(len(forest.feature), NODE)
    itself = np.arange(len(nodes))
    nodes["threshold"], nodes["column"] = forest.threshold, forest.feature
    nodes["default"] = ~forest.default_left
    nodes["children"] = np.where(forest.feature == LEAF, itself, [forest.left, forest.right]).T
    owners, high = itself.repeat(np.diff(forest.starts)), forest.members >= MASKED_LEVELS
    np.bitwise_or.at(nodes["mask"], owners[~high], 1 << forest.members[~high].astype(np.uint64))
    nodes["mask"][owners[high]] = 0
    return nodes
