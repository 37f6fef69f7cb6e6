"""A solution as a polynomial to score with, and as weights in the columns' own units."""

import json
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from joinfit.engine.evaluator.blocks import CONSTANT, Floats
from joinfit.engine.higher.design import Design
from joinfit.engine.higher.terms import substitution
from joinfit.engine.record import Weight
from joinfit.engine.scoring.polynomial import EVERY_ROW, Polynomial, Terms
from joinfit.engine.scoring.predictor import INTERCEPT
from joinfit.sql.quoting import identifier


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


def weights(design: Design, form: Polynomial) -> Iterator[Weight]:
    """A term is named as a product, and its levels are a JSON array if it has several."""
    features, powers = design.sums.features, design.powers
    forms = {slot: {slot: 1, CONSTANT: -design.centres[slot]} for slot in design.slots}
    uncentred = substitution(powers, forms, powers)
    for terms in form.terms:
        count = len(terms.monomials)
        own = terms.weights[:, :, 0] @ uncentred[:count, :count]
        columns = [_name(features.categories[c].column) for c in terms.categories]
        known = [design.sums.levels[c] for c in terms.categories]
        cells = [[*map(list.__getitem__, known, cell)] for cell in terms.cells.tolist()]
        levels = [_levels(cell) for cell in cells]
        for monomial, run in zip(terms.monomials, own.T.tolist(), strict=True):
            factors = [
                _name(features.numbers[slot].name) + f"^{power}" * (power > 1)
                for slot, power in Counter(monomial).items()
            ]
            name = "*".join(factors + columns) or INTERCEPT
            yield from (Weight(name, *each) for each in zip(levels, run, strict=True))


def _name(column: str) -> str:
    return identifier(column) if re.search(r'[*^"]', column) else column


def _levels(cell: list[str | None]) -> str | None:
    return _to_json(cell) if len(cell) > 1 else next(iter(cell), None)


_to_json = json.JSONEncoder(ensure_ascii=False).encode
