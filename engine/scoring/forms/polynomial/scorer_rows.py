"""Lay a polynomial out for joinfit.predict, which reads it in sql/schema/polynomials.sql.

`terms.py` defines a *group* of terms, and its *cells*, which are combinations of levels.

An *entry* is a monomial's part in one output. The entries of all groups of terms stand end to end,
and each group has a look-up table with a weight for each of its entries in each cell. Subscripts
count from 1, as in SQL.

    term_categories   (groups, most categories): each group's categories, padded with 0
    term_ends         (groups,): each group's last entry
    targets           (entries,): the output that each entry adds to
    factors           (degree × entries): i for number i, −i for its NULL flag, and 0 for 1
    centres           (degree × entries): what is subtracted from each factor

In the last two, the first factors of all the entries come first, and then the second factors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from joinfit.engine.scoring.forms.protocol import ScorerRows
from joinfit.engine.scoring.sql.expressions import flush_to_zero
from joinfit.engine.scoring.sql.lookup_tables import LookupTable
from joinfit.engine.texts import Texts

if TYPE_CHECKING:
    from joinfit.engine.scoring.forms.polynomial.form import Polynomial


def build(polynomial: Polynomial, levels: Sequence[Texts]) -> ScorerRows:
    """Return the fields of the scorer's row, and a look-up table for each group of terms."""
    groups = [terms for terms in polynomial.terms if terms.weights.any()]
    degree = max([1, *(terms.degree for terms in groups)])
    most_categories = max([1, *(len(terms.categories) for terms in groups)])
    tables, categories, ends, targets, factors, centres = [], [], [], [], [], []
    for number, terms in enumerate(groups, 1):
        for entry in terms.entries(degree):
            targets.append(terms.first + entry.output + 1)
            factors.append([factor if factor >= 0 else -(~factor) for factor in entry.factors])
            centres.append(entry.centres)
        ends.append(len(targets))
        padding = [0] * (most_categories - len(terms.categories))
        categories.append([category + 1 for category in terms.categories] + padding)
        table_levels = [levels[category] for category in terms.categories]
        weights = flush_to_zero(terms.weights[:, terms.weights.any(axis=0)])
        tables.append(LookupTable(number, table_levels, terms.cells, weights))
    fields = {
        "outputs": polynomial.outputs,
        "fills": polynomial.fills[1:],
        "squared": polynomial.squared,
        "term_categories": categories,
        "term_ends": ends,
        "targets": targets,
        "factors": np.array(factors, int).T.ravel(),
        "centres": np.array(centres).T.ravel(),
    }
    return ScorerRows(fields, tables)
