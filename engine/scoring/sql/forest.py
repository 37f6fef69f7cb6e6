"""A forest's scores in SQL: nested CASEs, or a walk through arrays where those are too long."""

import numpy as np

from joinfit.engine.scoring.forest import LEAF, Forest
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql.automaton import automaton
from joinfit.engine.scoring.sql.expressions import array, constant
from joinfit.engine.scoring.sql.layers import Inputs, Layers

# Deeper expressions could run out of PostgreSQL's stack. A sum cannot be regrouped to be shallow,
# since it would then round otherwise than in NumPy.
_MOST_DEPTH, _MOST_TREES = 100, 1000


def size(forest: Forest) -> int:
    """The number of tests in the written form."""
    return int(np.count_nonzero(forest.feature) + len(forest.roots)) * int(forest.values.shape[1])


def scores(predictor: Predictor, inputs: Inputs, layers: Layers, written: bool) -> list[str]:
    """An expression for each score, over the last of `layers`."""
    forest = predictor.form
    assert isinstance(forest, Forest)
    categories = np.unique(~forest.feature[forest.feature < 0]).tolist()
    where = inputs.read(layers, categories)
    if written and _is_shallow(forest):
        return layers.add({f"s{k}": sql for k, sql in enumerate(_written(forest))}, where)

    slots, width = len(predictor.features.numbers), forest.values.shape[1]
    table = automaton(forest, slots, [len(own) for own in predictor.levels])
    # Each bin is less its feature, which the state that it is added to holds.
    bins = [
        f"coalesce(width_bucket(x{slot}, {array(cuts)}) + 1, 0) - {slot}" if len(cuts) else "0"
        for slot, cuts in enumerate(table.cuts[1:], 1)
    ] + [
        f"p{c} + 1 - {slots + c}" if c in categories else "0" for c in range(len(predictor.levels))
    ]
    layers.add({"bins": f"ARRAY[{', '.join(bins)}]::int4[]"}, where)
    feature, key = f"state % {table.radix}", f"(state + bins[state % {table.radix}])::float8"
    layers.add(
        {
            "sums": f"""ARRAY(
  WITH RECURSIVE walk (state, first, tree) AS (
    SELECT * FROM unnest({array(table.roots)}, {array(table.first)}) WITH ORDINALITY
    UNION ALL
    SELECT {array(table.targets)}[width_bucket({key}, {array(table.bounds)})], first, tree
    FROM walk WHERE {feature} > 0)
  SELECT sum({array(table.values)}[state / {table.radix} * {width} + k] ORDER BY tree)
  FROM walk, generate_series(1, {width}) k WHERE {feature} = 0
  GROUP BY first + k ORDER BY first + k)"""
        }
    )
    return [f"sums[{k + 1}]" for k in range(forest.width)]


def _is_shallow(forest: Forest) -> bool:
    nodes = forest.roots
    for _ in range(_MOST_DEPTH):
        nodes = nodes[forest.feature[nodes] != LEAF]
        nodes = np.append(forest.left[nodes], forest.right[nodes])
    return not len(nodes) and np.bincount(forest.first).max(initial=0) <= _MOST_TREES


def _written(forest: Forest) -> list[str]:
    def tree(node: int, k: int) -> str:
        feature, default_left = int(forest.feature[node]), forest.default_left[node]
        if feature == LEAF:
            return constant(float(forest.values[node, k]))
        # A NULL fails either test, and so takes the default way.
        if feature > 0:
            test = f"x{feature} {'>' if default_left else '<='} {constant(forest.threshold[node])}"
        else:
            test = f"p{~feature} = ANY {array(forest.members_of(node).astype(np.int32))}"
        ways = tree(forest.left[node], k), tree(forest.right[node], k)
        return f"CASE WHEN {test} THEN {ways[int(default_left)]} ELSE {ways[not default_left]} END"

    sums = [[constant(float(value))] for value in forest.base]
    for root, first in zip(forest.roots.tolist(), forest.first.tolist(), strict=True):
        for k in range(forest.values.shape[1]):
            sums[first + k].append(tree(root, k))
    return ["\n  + ".join(terms) for terms in sums]
