"""Draw rows of a factorised join uniformly, at a cost that does not grow with the join's size.

Each relation is a `Factor`, whose rows are grouped by join key into *entries* (see `factor.py`).

A draw goes down the tree. Within the entry that its parent's row joins, each row is chosen in
proportion to the size of its own join with its subtree. Every joined row is then equally likely.
`_drawing.pyx` explains the *guide tables* that make each choice quick.
"""

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows._drawing import draw_rows, guide_table
from joinfit.engine.join.rows.enumeration import RowChoices
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Codes
from joinfit.memory import current_budget

_BYTES_PER_ROW = 24  # of a guide table, and the counts that it is made from


class JoinSampler:
    """Draws rows, with replacement, from the join of one tree."""

    def __init__(self, root: Factor) -> None:
        self.root = root
        # The rows of a star are all equally likely, so it needs no table.
        weighted = [factor for factor in root.walk() if not factor.star]
        rows = sum(factor.rows.size for factor in weighted)
        what = f"sampling a many-to-many join of relations with {rows:,} rows"
        current_budget().require(_BYTES_PER_ROW * rows, what, "select fewer rows")
        self._tables: dict[Factor, tuple[Floats, Codes]] = {
            factor: guide_table(factor.starts, factor.counts) for factor in weighted
        }

    def draw(self, fold: int, count: int, random: np.random.Generator) -> RowChoices:
        """Return `count` independent rows of a fold, which must have some."""
        return self._draw_below(self.root, np.full(count, fold, np.int32), random)

    def _draw_below(
        self, factor: Factor, entries: Codes, random: np.random.Generator
    ) -> RowChoices:
        """Draw one of a factor's rows for each of these entries, and then rows of its children."""
        shares, guide = self._tables.get(factor, (None, None))
        rows = draw_rows(entries, random.random(len(entries)), factor.starts, shares, guide)
        choices: RowChoices = {factor: rows}
        for child, entry_of_row in factor.children:
            if not child.single:
                choices |= self._draw_below(child, entry_of_row.take(rows), random)
        return choices
