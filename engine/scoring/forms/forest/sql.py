"""A forest's scores in SQL: nested CASEs, steps through a row's answers, or a recursive query."""

import numpy as np

from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.scoring.forms.forest import answers, steps
from joinfit.engine.scoring.forms.forest.form import LEAF, Forest
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql.expressions import array, constant
from joinfit.engine.scoring.sql.layers import Inputs, Layers

# Deeper expressions could run out of PostgreSQL's stack. A sum cannot be regrouped to be shallow,
# since it would then round otherwise than in NumPy.
_MOST_DEPTH, _MOST_TREES = 100, 1000
_BITS_FOR_A_MEMBER = 32
# More CASEs than these are slower than `answers`: to compile, or as they miss the cache.
_FEW_WITH_JIT, _FEW_WITHOUT_JIT = 2000, 8000


def size(forest: Forest) -> int:
    """The number of tests in the written form."""
    return int(np.count_nonzero(forest.feature) + len(forest.roots)) * int(forest.values.shape[1])


def scores(
    predictor: Predictor, inputs: Inputs, layers: Layers, written: bool, jit: bool
) -> list[str]:
    """An expression for each score, over the last of `layers`."""
    forest = predictor.form
    assert isinstance(forest, Forest)
    codes = {
        category: inputs.look_up(category, places, np.arange(1, len(places) + 1, dtype="i4"), 0)
        for category, places in forest.listed_levels.items()
    }
    where = inputs.read(layers, codes)
    few = size(forest) <= (_FEW_WITH_JIT if jit else _FEW_WITHOUT_JIT)
    if not (written and few) and answers.fits(forest, jit):
        sums = _sums(forest, answers.leaves(forest, layers, where))
        return layers.add({f"s{k}": sql for k, sql in enumerate(sums)})
    if written and _is_shallow(forest):
        sums = _sums(forest, _written(forest))
        return layers.add({f"s{k}": sql for k, sql in enumerate(sums)}, where)
    known = [f"p{c}" if c in codes else "0" for c in range(len(predictor.levels))]
    return _looped(forest, len(predictor.features.numbers), known, layers, where)


def _is_shallow(forest: Forest) -> bool:
    trees = np.bincount(forest.first).max(initial=0)
    return len(forest.tiers) <= _MOST_DEPTH and bool(trees <= _MOST_TREES)


def _sums(forest: Forest, leaves: list[list[str]]) -> list[str]:
    sums = [[constant(float(value))] for value in forest.base]
    for outputs, first in zip(leaves, forest.first.tolist(), strict=True):
        for k, leaf in enumerate(outputs):
            sums[first + k].append(leaf)
    return ["\n  + ".join(terms) for terms in sums]


def _written(forest: Forest) -> list[list[str]]:
    """In quotes, a number is read as a float8 straight away, which halves the time to plan."""
    features, defaults = forest.feature.tolist(), forest.default_left.tolist()
    lefts, rights, codes = forest.left.tolist(), forest.right.tolist(), forest.member_codes
    thresholds, values = forest.threshold.tolist(), forest.values.tolist()

    def tree(node: int, k: int) -> str:
        feature, default_left = features[node], defaults[node]
        if feature == LEAF:
            return f"'{values[node][k]!r}'::float8"
        # A NULL fails either test, and so takes the default way.
        if feature > 0:
            test = f"x{feature} {'>' if default_left else '<='} '{thresholds[node]!r}'"
        else:
            members = codes[forest.starts[node] : forest.starts[node + 1]]
            test = _is_among(f"p{~feature}", members, len(forest.listed_levels[~feature]))
        ways = tree(lefts[node], k), tree(rights[node], k)
        return f"CASE WHEN {test} THEN {ways[default_left]} ELSE {ways[not default_left]} END"

    outputs = range(forest.values.shape[1])
    return [[tree(root, k) for k in outputs] for root in forest.roots.tolist()]


def _is_among(code: str, members: Codes, most: int) -> str:
    """A bit is quicker to read than a list is to search, but very many are slow to parse."""
    if most > _BITS_FOR_A_MEMBER * len(members):
        return f"{code} = ANY {array(members)}"
    bits = np.full(most + 1, b"0")
    bits[members] = b"1"
    return f"get_bit(B'{bits.tobytes().decode()}', {code}) = 1"


def _looped(forest: Forest, slots: int, codes: list[str], layers: Layers, where: str) -> list[str]:
    """steps.py explains the arrays."""
    page, numbers = steps.whole(forest, slots), [f"x{slot}" for slot in range(1, slots)]
    layers.add(
        {
            "x": f"ARRAY[{', '.join(numbers * 2)}]::float8[]",
            "codes": f"ARRAY[{', '.join(codes)}]::float8[]",
            "features": array(page.features),
            "tests": array(page.tests),
        },
        where,
    )
    outputs = np.arange(forest.width, dtype=np.int32)
    sums = f"""ARRAY(
  WITH RECURSIVE walk (s, first, tree) AS (
    SELECT * FROM unnest({array(page.roots)}, {array(forest.first)}) WITH ORDINALITY
    UNION ALL
    SELECT {array(page.children)}[s][1 + coalesce(
      (x[features[s]] > tests[s])::int,
      width_bucket(tests[s] + codes[features[s] - {2 * len(numbers)}], {array(page.edges)}) & 1,
      (features[s] > {len(numbers)})::int)], first, tree
    FROM walk WHERE s > 0)
  SELECT sum(value ORDER BY tree) FROM (
    SELECT *, 0 FROM unnest({array(outputs)}, {array(forest.base)})
    UNION ALL
    SELECT first + k - 1, {array(page.leaves)}[-s][k], tree
    FROM walk, generate_series(1, {forest.values.shape[1]}) k WHERE s < 0
  ) leaves (output, value, tree) GROUP BY output ORDER BY output)"""
    layers.add({"sums": sums})
    return [f"sums[{k + 1}]" for k in range(forest.width)]
