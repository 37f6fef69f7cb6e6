"""Lay a forest out for joinfit.predict, which reads it in sql/schema/forests.sql.

The nodes go into joinfit.model_page, a row for each of the pages that `paging` makes. Each category
that is split on has a look-up table, from its levels to their codes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from joinfit.engine.scoring.forms.forest.paging import ForestPages, split_into_pages
from joinfit.engine.scoring.forms.protocol import ScorerRows
from joinfit.engine.scoring.sql.lookup_tables import LookupTable
from joinfit.engine.texts import Texts
from joinfit.sql.arrays import number_array

if TYPE_CHECKING:
    from joinfit.engine.scoring.forms.forest.form import Forest

_PAGES_PER_INSERT = 10_000

# Each page is slices of the arrays $5 to $10. Row i of $4 says where page i's slices start.
_INSERT_PAGES = """
INSERT INTO joinfit.model_page
    (version_id, page, tree, roots, features, tests, children, bounds, reals)
SELECT (SELECT current_setting($1)::bigint), $2::int + i - 1, tree,
       ($5::int[])[($4::int[])[i][1] + 1 : $4[i + 1][1]],
       ($6::int[])[$4[i][2] + 1 : $4[i + 1][2]], ($7::float8[])[$4[i][2] + 1 : $4[i + 1][2]],
       ($8::int[])[$4[i][2] + 1 : $4[i + 1][2]], ($9::float8[])[$4[i][3] + 1 : $4[i + 1][3]],
       ($10::float8[])[$4[i][4] + 1 : $4[i + 1][4]]
FROM unnest($3::int[]) WITH ORDINALITY AS pages (tree, i)
"""


def build(forest: Forest, number_count: int, levels: Sequence[Texts]) -> ScorerRows:
    """Return the fields of the scorer's row, the look-up tables, and the inserts of the pages."""
    pages = split_into_pages(forest, number_count)
    tables = []
    for category, positions in forest.split_levels.items():
        if len(positions):
            codes = np.arange(1.0, len(positions) + 1)[:, None]
            tables.append(LookupTable(category + 1, [levels[category]], positions[:, None], codes))
    fields = {
        "outputs": forest.width,
        "base": forest.base,
        "targets": forest.first,
        "top_pages": list(range(pages.top_count)) or None,
    }
    return ScorerRows(fields, tables, _page_inserts(pages))


def _page_inserts(pages: ForestPages) -> Iterator[tuple[str, list[Any]]]:
    for first in range(0, len(pages.trees), _PAGES_PER_INSERT):
        starts = pages.starts[first : first + _PAGES_PER_INSERT + 1]
        roots, splits, bounds, leaves = map(slice, starts[0], starts[-1])
        parameters: list[Any] = [first]
        for values in (
            pages.trees[first : first + _PAGES_PER_INSERT],
            starts - starts[0],
            pages.roots[roots],
            pages.features[splits],
            pages.tests[splits],
            pages.children[splits],
            pages.bounds[bounds],
            pages.leaves[leaves],
        ):
            kind = "float8" if values.dtype == float else "int4"
            parameters.append(number_array(values, kind, [1] * values.ndim))
        yield _INSERT_PAGES, parameters
