"""Uniform rows of a join, at a cost for each that does not depend on the size of the join."""

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows._drawing import draw_rows, guide_table
from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.join.rows.listing import Choices
from joinfit.memory import current_budget

_BYTES_PER_ROW = 24  # of a guide table, and the counts that it is made from


class JoinSampler:
    """Going down the tree, each row is drawn in proportion to its rows in the join below it."""

    def __init__(self, root: Factor) -> None:
        self.root = root
        rows = sum(factor.rows.size for factor in root.walk() if not factor.star)
        what = f"sampling a many-to-many join of relations with {rows:,} rows"
        current_budget().require(_BYTES_PER_ROW * rows, what, "select fewer rows")
        self._tables: dict[Factor, tuple[Floats, Codes]] = {
            factor: guide_table(factor.starts, factor.counts)
            for factor in root.walk()
            if not factor.star
        }

    def draw(self, fold: int, count: int, random: np.random.Generator) -> Choices:
        """Independent rows of a part, which must have some."""
        choices: Choices = {}

        def descend(factor: Factor, entries: Codes) -> None:
            table = self._tables.get(factor, (None, None))
            rows = choices[factor] = draw_rows(entries, random.random(count), factor.starts, *table)
            for child, linked in factor.children:
                if not child.single:
                    descend(child, linked.take(rows))

        descend(self.root, np.full(count, fold, np.int32))
        return choices
