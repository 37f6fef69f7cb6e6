"""A forest's scores for normalised rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable
from joinfit.engine.scoring.forms.forest._descent import NODE, descend
from joinfit.engine.scoring.forms.forest.form import LEAF, Forest

_VALUES = 1 << 17  # of the joined rows that are put together at a time
_BITS_FOR_A_MEMBER = 512  # at most: a split on few of very many levels searches its members
_NULL_GOES_RIGHT = 0b100  # the bits of every number: those from 0 say no to NULL, from 1 yes


def scorer(forest: Forest) -> Callable[[FeatureTable], Floats]:
    slots = np.unique(forest.feature[forest.feature > 0])
    coders = {}
    for category, places in forest.listed_levels.items():
        coders[category] = np.zeros(places.max(initial=0) + 2, np.int32)
        coders[category][places] = np.arange(1, len(places) + 1)
    kernel = _kernel(forest, slots)

    def score(rows: FeatureTable) -> Floats:
        below = list(rows.walk())
        width = 1 + max(slot for r in below for slot in (0, *r.number_columns))
        categories = 1 + max(category for r in below for category in (0, *r.categories))
        step = max(_VALUES // (width + categories), 1)
        scores = np.tile(np.asarray(forest.base, float), (rows.size, 1))
        for start in range(0, rows.size, step):
            some = slice(start, min(start + step, rows.size))
            if rows.links:
                own = np.arange(some.start, some.stop, dtype=np.int32)
                numbers = np.zeros((len(own), width))
                places = np.zeros((len(own), categories), np.int32)
                rows.gather(own, numbers, places)
                columns, coded = slots.tolist(), list(coders)
            else:
                numbers, places = rows.numbers[some], rows.codes[some]
                columns = list(map(rows.number_columns.index, slots.tolist()))
                coded = list(map(rows.categories.index, coders))
            codes = np.empty((len(coders), len(numbers)), np.int32)
            for row, coder, column in zip(codes, coders.values(), coded, strict=True):
                row[:] = coder.take(places[:, column].clip(max=len(coder) - 1))
            kernel(numbers, np.array(columns, np.int64), codes, scores[some])
        return scores

    return score


def _kernel(forest: Forest, slots: Codes) -> Callable[..., None]:
    """`descend`, given the forest as it reads it."""
    feature, counts, owners = forest.feature, np.diff(forest.starts), forest.owners
    nodes, leaves = np.zeros(len(feature), NODE), feature == LEAF
    nodes["threshold"] = np.where(feature > 0, forest.threshold, np.inf)
    nodes["column"] = slots.searchsorted(feature)
    nodes["bits"] = ~forest.default_left

    members, widths = forest.member_codes, np.zeros(len(nodes), np.int64)
    for column, (category, places) in enumerate(forest.listed_levels.items(), len(slots)):
        own = feature == ~category
        nodes["column"][own], widths[own] = column, len(places) + 1
    widths[widths > _BITS_FOR_A_MEMBER * counts] = 0
    ends = 8 + widths.cumsum()
    nodes["bits"] = np.select(
        [widths > 0, feature < 0], [ends - widths, ~np.arange(len(nodes))], nodes["bits"]
    )
    bits = np.zeros(ends.max(initial=0) // 8 + 1, np.uint8)
    bits[0] = _NULL_GOES_RIGHT
    set_bits = (nodes["bits"][owners] + members)[widths[owners] > 0]
    np.bitwise_or.at(bits, set_bits >> 3, (1 << (set_bits & 7)).astype(np.uint8))

    order = leaves.argsort(kind="stable")
    new = np.empty(len(order), np.int32)
    new[order] = np.arange(len(order))
    nodes["children"] = new[forest.ways()]
    nodes["column"][leaves] = len(slots) + len(forest.listed_levels)  # which holds zeros
    return partial(
        descend,
        nodes.take(order),
        int(np.count_nonzero(~leaves)),
        bits,
        np.ascontiguousarray(forest.starts, np.int64),
        members,
        new[forest.roots],
        np.ascontiguousarray(forest.first, np.int32),
        np.ascontiguousarray(forest.values[leaves], float),
    )
