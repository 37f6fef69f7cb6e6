"""Write a forest's scores in SQL, in one of three ways.

A small forest is unrolled into nested CASEs. A larger one steps through a bitmap of each row's
answers, as `sql_bitmap` explains. One that is too deep or too large for either is walked by a
recursive query. All read the columns that `FeatureSql.nest_features` makes: the numbers x1, x2...,
and the codes p0, p1... of the row's levels.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.scoring.forms.forest import paging, sql_bitmap
from joinfit.engine.scoring.sql.expressions import array, constant
from joinfit.engine.scoring.sql.features import FeatureSql
from joinfit.engine.scoring.sql.subqueries import NestedSelect
from joinfit.planner.features.roles import Features

if TYPE_CHECKING:
    from joinfit.engine.scoring.forms.forest.form import Forest

# Deeper expressions could run out of PostgreSQL's stack. A sum cannot be regrouped to be shallow,
# since it would then round otherwise than in NumPy.
_MAX_DEPTH, _MAX_TREES_PER_OUTPUT = 100, 1000
# More CASEs than these are slower than the bitmap: to compile, or because they miss the cache.
_FAST_CASES_WITH_JIT, _FAST_CASES_WITHOUT_JIT = 2000, 8000
_MAX_BITS_PER_MEMBER = 32


def scores(
    forest: Forest, features: FeatureSql, select: NestedSelect, may_unroll: bool, jit: bool
) -> list[str]:
    """Nest in `select` what is needed, and return an expression over it for each score."""
    codes = {}
    for category, levels in forest.split_levels.items():
        numbered = np.arange(1, len(levels) + 1, dtype=np.int32)
        codes[category] = features.look_up(category, levels, numbered, 0)
    where = features.nest_features(select, codes)

    fast_cases = _FAST_CASES_WITH_JIT if jit else _FAST_CASES_WITHOUT_JIT
    prefers_cases = may_unroll and forest.sql_size <= fast_cases
    if not prefers_cases and sql_bitmap.can_score(forest, jit):
        leaves = sql_bitmap.leaf_values(forest, select, where)
        return select.nest_scores(_sums(forest, leaves))
    if may_unroll and _is_shallow(forest):
        return select.nest_scores(_sums(forest, _nested_cases(forest)), where)
    return _recursive_walk(forest, features.features, select, where)


def _is_shallow(forest: Forest) -> bool:
    trees_per_output = int(np.bincount(forest.first).max(initial=0))
    return len(forest.nodes_by_depth) <= _MAX_DEPTH and trees_per_output <= _MAX_TREES_PER_OUTPUT


def _sums(forest: Forest, leaves: list[list[str]]) -> list[str]:
    """Return each output's sum, from an expression for each tree and each of its leaves' values."""
    addends = [[constant(float(value))] for value in forest.base]
    for values, first in zip(leaves, forest.first.tolist(), strict=True):
        for output, value in enumerate(values, first):
            addends[output].append(value)
    return ["\n  + ".join(terms) for terms in addends]


def _nested_cases(forest: Forest) -> list[list[str]]:
    """Return a CASE for each tree and each of its leaves' values.

    Numbers are quoted, so that they are read straight as float8, which halves the time to plan.
    """
    features, default_left = forest.feature.tolist(), forest.default_left.tolist()
    lefts, rights, is_leaf = forest.left.tolist(), forest.right.tolist(), forest.is_leaf.tolist()
    thresholds, values = forest.threshold.tolist(), forest.values.tolist()

    def subtree(node: int, output: int) -> str:
        if is_leaf[node]:
            return f"'{values[node][output]!r}'::float8"
        # The test is for leaving the default way, so that a NULL, which fails any test, takes it.
        if default_left[node]:
            comparison, default, other = ">", lefts[node], rights[node]
        else:
            comparison, default, other = "<=", rights[node], lefts[node]
        feature = features[node]
        if feature > 0:
            test = f"x{feature} {comparison} '{thresholds[node]!r}'"
        else:
            members = forest.member_codes[forest.starts[node] : forest.starts[node + 1]]
            test = _is_member(f"p{~feature}", members, len(forest.split_levels[~feature]))
        return f"CASE WHEN {test} THEN {subtree(other, output)} ELSE {subtree(default, output)} END"

    outputs = range(forest.leaf_width)
    return [[subtree(root, output) for output in outputs] for root in forest.roots.tolist()]


def _is_member(code: str, members: Codes, highest_code: int) -> str:
    # A bit is quicker to read than a list is to search, but very many bits are slow to parse.
    if highest_code > _MAX_BITS_PER_MEMBER * len(members):
        return f"{code} = ANY {array(members)}"
    bits = np.full(highest_code + 1, b"0")
    bits[members] = b"1"
    return f"get_bit(B'{bits.tobytes().decode()}', {code}) = 1"


def _recursive_walk(
    forest: Forest, features: Features, select: NestedSelect, where: str
) -> list[str]:
    """Walk all the trees in a recursive query, over the arrays that `paging` explains."""
    page = paging.single_page(forest, len(features.numbers))
    numbers = [f"x{number}" for number in range(1, len(features.numbers))]
    codes = [
        f"p{category}" if category in forest.split_levels else "0"
        for category in range(len(features.categories))
    ]
    select.nest(
        {
            "x": f"ARRAY[{', '.join(numbers + numbers)}]::float8[]",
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
      width_bucket(tests[s] + codes[features[s] - {2 * len(numbers)}], {array(page.bounds)}) & 1,
      (features[s] > {len(numbers)})::int)], first, tree
    FROM walk WHERE s > 0)
  SELECT sum(value ORDER BY tree) FROM (
    SELECT *, 0 FROM unnest({array(outputs)}, {array(forest.base)})
    UNION ALL
    SELECT first + k - 1, {array(page.leaves)}[-s][k], tree
    FROM walk, generate_series(1, {forest.leaf_width}) k WHERE s < 0
  ) leaves (output, value, tree) GROUP BY output ORDER BY output)"""
    select.nest({"sums": sums})
    return [f"sums[{output + 1}]" for output in range(forest.width)]
