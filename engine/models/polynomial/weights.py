"""Turning a polynomial's solution into a form to score, and into weights that a user can read.

A *term* is a monomial in the numbers, times the indicator of a *cell*. A cell is a combination of
levels, one from each of some categories (see `design/polynomial_terms.py`).
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.polynomial import PolynomialDesign
from joinfit.engine.design.polynomial_terms import substitution
from joinfit.engine.join.feature_blocks import CONSTANT
from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.record import Weight, Weights
from joinfit.engine.scoring.forms.polynomial.form import EVERY_ROW, Polynomial, Terms
from joinfit.engine.scoring.predictor import INTERCEPT, Level
from joinfit.planner.features.roles import Features

_LISTED_EFFECTS = 20


def scoring_form(design: PolynomialDesign, solution: Floats) -> Polynomial:
    """Return the polynomial to score. It stays centred, as a timestamp's powers would cancel."""
    monomials = tuple(design.powers.monomials)
    scales = np.array([design.scales[list(monomial)].prod() for monomial in monomials])
    number_weights, level_weights = np.split(solution.astype(np.float64), [design.number_count])
    absent_intercept = [0] * (len(monomials) - len(number_weights))
    number_weights = np.append(absent_intercept, number_weights) / scales
    number_weights[0] += design.centres[0]
    terms = [Terms((), EVERY_ROW, monomials, number_weights[None, :, None], design.centres)]
    for categories, family in design.families.items():
        count = family.monomials
        seen = design.is_seen[design.number_count + family.start :][: len(family.cells)]
        by_cell = level_weights[family.start : family.stop].reshape(count, -1).T
        weights = (by_cell[seen] / scales[:count])[:, :, None]
        cells = family.cells.rows[seen].astype(np.int32)
        terms.append(Terms(categories, cells, monomials[:count], weights, design.centres))
    return Polynomial(design.fills, tuple(terms))


def raw_weights(design: PolynomialDesign, form: Polynomial) -> Iterator[Weights]:
    """Yield each term's weights, with the polynomial multiplied out in the columns' own units."""
    features, powers = design.sums.features, design.powers
    centred = {
        column: {column: 1, CONSTANT: -design.centres[column]} for column in design.used_columns
    }
    multiplied_out = substitution(powers, centred, powers)
    for terms in form.terms:
        count = len(terms.monomials)
        weights = terms.weights[:, :, 0] @ multiplied_out[:count, :count]  # (cells, monomials)
        cell_names = _cell_names([design.sums.levels[c] for c in terms.categories], terms.cells)
        for monomial, by_cell in zip(terms.monomials, weights.T, strict=True):
            name = _term_name(features, monomial, terms.categories)
            yield Weights.of_feature(name, cell_names, by_cell)


def largest_effects(design: PolynomialDesign, solution: Floats) -> Iterator[Weight]:
    """Yield the standardised terms that add most to predictions, by signed root mean square."""
    sums, system, starts = design.sums, design.system, design.factor_starts
    effects = solution.astype(np.float64) * np.sqrt(system.diagonal / system.rows)
    if system.intercept:
        effects[0] = 0
    count = min(_LISTED_EFFECTS, np.count_nonzero(effects))
    for term in np.argsort(-abs(effects))[:count].tolist():
        factors = design.factors[term]
        columns = factors[(factors > 0) & (factors < starts[0])]
        levels = factors[factors >= starts[0]]
        categories = np.searchsorted(starts, levels, "right") - 1
        codes = levels - starts[categories]
        names = [[sums.levels[c][code]] for c, code in zip(categories, codes, strict=True)]
        [cell_name] = _cell_names(names, np.zeros((1, len(names)), np.int32))
        name = _term_name(sums.features, columns, categories)
        yield Weight(name, cell_name, float(effects[term]))


def _term_name(features: Features, columns: Iterable[int], categories: Iterable[int]) -> str:
    """Name a term as a product, such as `price^2*region`."""
    factors = []
    for column, power in Counter(columns).items():
        name = _quoted(features.numbers[column].name)
        factors.append(name if power == 1 else f"{name}^{power}")
    factors += [_quoted(features.categories[category].column) for category in categories]
    return "*".join(factors) or INTERCEPT


def _quoted(column: str) -> str:
    """Quote a name as SQL would, if it could be mistaken for a product or a power."""
    return '"' + column.replace('"', '""') + '"' if re.search(r'[*^"]', column) else column


def _cell_names(levels: Sequence[Sequence[Level]], cells: Codes) -> list[Level]:
    """Name each combination of levels: by its one level, or by a JSON array of several.

    `cells` has the shape (combinations, categories), and `levels` has each category's names.
    """
    if not levels:
        return [None]
    if len(levels) == 1:
        return [levels[0][code] for code in cells[:, 0].tolist()]
    columns = []
    for names, codes in zip(levels, cells.T, strict=True):
        as_json = [json.dumps(name, ensure_ascii=False) for name in names]
        columns.append(np.array(as_json, object)[codes])
    return [f"[{', '.join(cell)}]" for cell in zip(*columns, strict=True)]
