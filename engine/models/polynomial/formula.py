"""A solution as a polynomial to score with, and as weights in the columns' own units."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.feature_blocks import CONSTANT
from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.models.polynomial.design import Design
from joinfit.engine.models.polynomial.terms import substitution
from joinfit.engine.record import Weight, Weights
from joinfit.engine.scoring.forms.polynomial.form import EVERY_ROW, Polynomial, Terms
from joinfit.engine.scoring.predictor import INTERCEPT
from joinfit.planner.features.roles import Features
from joinfit.sql.quoting import identifier

_EFFECTS = 20


def polynomial(design: Design, solution: Floats) -> Polynomial:
    """Its numbers stay centred, as a timestamp's powers would cancel."""
    monomials = tuple(design.powers.monomials)
    scales = np.array([design.scales[list(monomial)].prod() for monomial in monomials])
    numbers, levels = np.split(solution.astype(np.float64), [design.numbers])
    numbers = np.append([0] * (len(monomials) - len(numbers)), numbers) / scales
    numbers[0] += design.centres[0]
    terms = [Terms((), EVERY_ROW, monomials, numbers[None, :, None], design.centres)]
    for subset, family in design.families.items():
        count = family.monomials
        kept = design.trained[design.numbers + family.start :][: len(family.cells)]
        weights = levels[family.start : family.stop].reshape(count, -1).T[kept] / scales[:count]
        cells = family.cells.rows[kept].astype(np.int32)
        terms.append(Terms(subset, cells, monomials[:count], weights[:, :, None], design.centres))
    return Polynomial(design.fills, tuple(terms))


def weights(design: Design, form: Polynomial) -> Iterator[Weights]:
    """A term is named as a product, and its levels are a JSON array if it has several."""
    features, powers = design.sums.features, design.powers
    forms = {slot: {slot: 1, CONSTANT: -design.centres[slot]} for slot in design.slots}
    uncentred = substitution(powers, forms, powers)
    for terms in form.terms:
        count = len(terms.monomials)
        own = terms.weights[:, :, 0] @ uncentred[:count, :count]
        levels = _levels([design.sums.levels[c] for c in terms.categories], terms.cells)
        for monomial, run in zip(terms.monomials, own.T, strict=True):
            name = _name(features, monomial, terms.categories)
            yield Weights.of_feature(name, levels, run)


def effects(design: Design, solution: Floats) -> Iterator[Weight]:
    """The standardised terms that add most to predictions, by root mean square and with a sign."""
    sums, system = design.sums, design.system
    sizes = solution.astype(np.float64) * np.sqrt(system.diagonal / system.rows)
    sizes[: system.intercept] = 0
    firsts = np.cumsum([len(sums.shifts), *map(len, sums.levels)])
    for term in np.argsort(-abs(sizes))[: min(_EFFECTS, np.count_nonzero(sizes))].tolist():
        factors = design.factors[term]
        levels = factors[factors >= firsts[0]]
        categories = np.searchsorted(firsts, levels, "right") - 1
        known = [
            [sums.levels[c][at]]
            for c, at in zip(categories, levels - firsts[categories], strict=True)
        ]
        name = _name(sums.features, factors[(factors > 0) & (factors < firsts[0])], categories)
        [cell] = _levels(known, np.zeros((1, len(known)), np.int32))
        yield Weight(name, cell, float(sizes[term]))


def _name(features: Features, slots: Iterable[int], categories: Iterable[int]) -> str:
    factors = [
        _quoted(features.numbers[slot].name) + f"^{power}" * (power > 1)
        for slot, power in Counter(slots).items()
    ]
    factors += [_quoted(features.categories[category].column) for category in categories]
    return "*".join(factors) or INTERCEPT


def _quoted(column: str) -> str:
    return identifier(column) if re.search(r'[*^"]', column) else column


def _levels(known: Sequence[Sequence[str | None]], cells: Codes) -> list[str | None]:
    if len(known) < 2:
        return [known[0][place] for place in cells[:, 0].tolist()] if known else [None]
    quoted = ([json.dumps(level, ensure_ascii=False) for level in levels] for levels in known)
    columns = (np.array(own, object)[places] for own, places in zip(quoted, cells.T, strict=True))
    return [f"[{', '.join(cell)}]" for cell in zip(*columns, strict=True)]
