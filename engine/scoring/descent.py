"""A forest's scores for normalised rows."""

from collections.abc import Callable

import numpy as np

from joinfit.engine.evaluator.blocks import Floats
from joinfit.engine.normalised.relation import Relation
from joinfit.engine.scoring.forest import LEAF, Forest


def scorer(forest: Forest) -> Callable[[Relation], Floats]:
    def score(rows: Relation) -> Floats:
        columns = {}
        for relation, reached in rows.reach():
            at = slice(None) if reached is None else reached
            columns |= {slot: relation.numbers[at, i] for i, slot in enumerate(relation.slots)}
            columns |= {~c: relation.codes[at, i] for i, c in enumerate(relation.categories)}
        scores = np.tile(forest.base, (rows.size, 1))
        for root, first in zip(forest.roots, forest.first, strict=True):
            pending = [(root, np.arange(rows.size))]
            while pending:
                node, here = pending.pop()
                if forest.feature[node] == LEAF:
                    scores[here, first : first + forest.values.shape[1]] += forest.values[node]
                    continue
                x, default = columns[forest.feature[node]][here], forest.default_left[node]
                if forest.feature[node] < 0:
                    left = np.isin(x, forest.members_of(node)) != default
                else:
                    left = np.where(np.isnan(x), default, x <= forest.threshold[node])
                pending += [(forest.left[node], here[left]), (forest.right[node], here[~left])]
        return scores

    return score
