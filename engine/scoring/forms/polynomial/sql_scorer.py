"""Write a polynomial's scores in SQL, in one of three ways.

A linear model is a plain formula over the query's columns. Any other polynomial is unrolled into a
product for each term or, where that would be too long, loops over arrays that list the terms.
Those two read the columns that `FeatureSql.nest_features` makes: the numbers x1, x2..., and the
positions p0, p1... of the row's levels.

A *group* of terms has weights for each *cell*, which is a combination of levels. A *factor* is a
centred number or a NULL flag, which a monomial multiplies (see `terms.py`).
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from joinfit.engine.scoring.forms.polynomial.terms import Terms
from joinfit.engine.scoring.sql.expressions import array, constant, flush_to_zero, total
from joinfit.engine.scoring.sql.features import FeatureSql
from joinfit.engine.scoring.sql.lookups import look_up
from joinfit.engine.scoring.sql.subqueries import NestedSelect
from joinfit.engine.texts import Texts

if TYPE_CHECKING:
    from joinfit.engine.scoring.forms.polynomial.form import Polynomial

_MAX_COLUMNS = 1500  # PostgreSQL allows 1,664 in a SELECT
# A centre is folded into the intercept if its product is at most this many times the intercept.
# Beyond that, too many digits would cancel.
_MAX_FOLDED_RATIO = 1e3


def scores(
    polynomial: Polynomial, features: FeatureSql, select: NestedSelect, may_unroll: bool
) -> list[str]:
    """Nest in `select` what is needed, and return an expression over it for each score."""
    groups = [terms for terms in polynomial.terms if terms.weights.size]
    if may_unroll and polynomial.outputs == 1 and polynomial.as_additive():
        sums = [_linear_formula(polynomial, groups, features)]
    else:
        categories = sorted({category for terms in groups for category in terms.categories})
        positions = {category: features.level_position(category) for category in categories}
        where = features.nest_features(select, positions)
        if may_unroll and _unrolled_columns(groups) + len(select.carried) <= _MAX_COLUMNS:
            sums = _unrolled(polynomial, groups, select, where)
        else:
            sums = _looped(polynomial, groups, select, where)
    if not polynomial.squared:
        return sums
    first, *others = select.nest_scores(sums)
    # Squaring a smaller sum would underflow, which is an error.
    squares = [f"CASE WHEN abs({s}) > 1e-150 THEN {s} * {s} ELSE 0 END" for s in others]
    return [f"{first} + ({total(squares)}) / 2"]


def _linear_formula(polynomial: Polynomial, groups: list[Terms], features: FeatureSql) -> str:
    """Write a linear model as one would by hand: `2.5 + 0.3 * coalesce(price, 9.1) + CASE ...`.

    NaN and infinity come through to the sum, so they are looked for only if they show there.
    """
    intercept, slopes, level_weights = 0.0, [], []
    for terms in groups:
        weights = flush_to_zero(terms.weights[:, :, 0])
        if terms.categories:
            [category] = terms.categories
            level_weights.append(features.look_up(category, terms.cells[:, 0], weights[:, 0], 0))
            continue
        for monomial, weight in zip(terms.monomials, weights[0].tolist(), strict=True):
            if monomial:
                slopes.append((monomial[0], weight, float(terms.centres[monomial[0]])))
            else:
                intercept += weight
    # A number that has no weight is multiplied by 0, so that its NaN is refused like any other.
    unused = features.numbers.keys() - {number for number, _, _ in slopes}
    slopes += [(number, 0.0, 0.0) for number in sorted(unused)]

    products, max_folded = [], _MAX_FOLDED_RATIO * abs(intercept)
    for number, weight, centre in slopes:
        if abs(weight * centre) <= max_folded:
            intercept, centre = intercept - weight * centre, 0
        value = _centred(features.numbers[number], polynomial.fills[number], centre)
        products.append(f"{constant(weight)} * {value}")
    formula = total([constant(intercept), *products, *level_weights])
    check = features.finite_check(features.numbers)
    if check is None:
        return formula
    return f"coalesce(nullif(nullif(nullif({formula},\n  'NaN'), 'inf'), '-inf'),\n  {check})"


def _unrolled_columns(groups: list[Terms]) -> int:
    """Count the columns that `_unrolled` needs at most: centred factors, and each group's cell."""
    factors = {(f, terms.centres[max(f, 0)]) for terms in groups for f in terms.factors()}
    return len(factors) + len(groups)


def _unrolled(
    polynomial: Polynomial, groups: list[Terms], select: NestedSelect, where: str
) -> list[str]:
    """Write each output as a sum of products, such as `weights[c1] * f0 * f2`.

    The centred factors f0, f1... and the groups' cells c0, c1... are computed in a sub-select.
    """
    factor_names: dict[str, str] = {}  # by the factor's SQL
    products: list[list[str]] = [[] for _ in range(polynomial.outputs)]

    def name_of(factor: int, terms: Terms) -> str:
        if factor > 0:
            sql = _centred(f"x{factor}", polynomial.fills[factor], terms.centres[factor])
        else:
            sql = _null_flag(~factor)
        return factor_names.setdefault(sql, f"f{len(factor_names)}")

    cells = {}
    for group, terms in enumerate(groups):
        if terms.categories:
            cells[f"c{group}"] = f"{_cell_number(terms)} + 1"
        # A cell that is not listed takes these zeros, at subscript 0.
        weights = flush_to_zero(np.concatenate([np.zeros_like(terms.weights[:1]), terms.weights]))
        for monomial, output in np.argwhere(weights.any(axis=0)).tolist():
            by_cell = weights[:, monomial, output]
            weight = f"{array(by_cell, 0)}[c{group}]" if terms.categories else constant(by_cell[1])
            factors = [name_of(factor, terms) for factor in terms.monomials[monomial]]
            products[terms.first + output].append(" * ".join([weight, *factors]))
    select.nest({name: sql for sql, name in factor_names.items()} | cells, where)
    return list(map(total, products))


def _looped(
    polynomial: Polynomial, groups: list[Terms], select: NestedSelect, where: str
) -> list[str]:
    """Write each output as a sum over a table, which has an entry for each monomial and output.

    All weights are in one array. For each group t, `starts[t]` is where those of the row's cell
    start. An entry has its output k, its group t, its weight's offset i, and for each factor d a
    subscript fd into the row's array x and a centre cd. With n numbers, the label included, x holds
    number j's NULL flag at j, the constant 1 at n, and number j's value at n + j.
    """
    count, outputs = len(polynomial.fills), polynomial.outputs
    degree = max((terms.degree for terms in groups), default=0)
    # A first group, with one weight of 0, gives each output a sum even if no cell is listed.
    weights, starts, next_start = [np.zeros(1)], ["1"], 2
    entries = [[output, 1, 0, *[count] * degree] for output in range(outputs)]
    centres = [[0.0] * degree] * outputs
    for terms in groups:
        starts.append(f"{next_start} + nullif({_cell_number(terms)}, -1) * {terms.weights[0].size}")
        weights.append(flush_to_zero(terms.weights).ravel())
        next_start += terms.weights.size
        for entry in terms.entries(degree):
            offset = entry.monomial * terms.width + entry.output
            subscripts = [count + factor if factor >= 0 else ~factor for factor in entry.factors]
            entries.append([terms.first + entry.output, len(starts), offset, *subscripts])
            centres.append(entry.centres)

    numbers = range(1, count)
    needs_flags = any(factor < 0 for terms in groups for factor in terms.factors())
    flags = [_null_flag(number) if needs_flags else "0" for number in numbers]
    values = [_centred(f"x{number}", polynomial.fills[number], 0) for number in numbers]
    row = ", ".join([*flags, "1::float8", *values])
    select.nest({"x": f"ARRAY[{row}]", "starts": f"ARRAY[{', '.join(starts)}]"}, where)

    columns = [*np.array(entries, np.int32).T, *np.array(centres).T]
    names = ["k", "t", "i", *(f"f{d}" for d in range(degree)), *(f"c{d}" for d in range(degree))]
    factors = "".join(f" * (x[f{d}] - c{d})" for d in range(degree))
    loop = (
        f"SELECT sum({array(np.concatenate(weights))}[starts[t] + i]{factors})\n"
        f"  FROM unnest({', '.join(map(array, columns))}) entry ({', '.join(names)})"
    )
    if outputs == 1:
        return [f"({loop})"]
    select.nest({"sums": f"ARRAY({loop}\n  GROUP BY k ORDER BY k)"})
    return [f"sums[{output + 1}]" for output in range(outputs)]


def _cell_number(terms: Terms) -> str:
    """Return SQL for the index of a row's cell in `terms.cells`, or -1 if it is not listed."""
    if not terms.categories:
        return "0"
    indices = np.arange(len(terms.cells), dtype=np.int32)
    if len(terms.categories) == 1 and np.array_equal(terms.cells[:, 0], indices):
        position = f"p{terms.categories[0]}"
        return f"CASE WHEN {position} < {len(indices)} THEN {position} ELSE -1 END"
    # The positions are the digits of one key. A digit is 0 for an unseen level, and its highest
    # value stands for every level past those in the cells, so that none spills into the next digit.
    radices = (terms.cells.max(axis=0) + 3).tolist()
    key, keys = "0::int8", np.zeros(len(indices), object)
    for category, radix, positions in zip(terms.categories, radices, terms.cells.T, strict=True):
        key = f"({key} * {radix} + least(p{category} + 1, {radix - 1}))"
        keys = keys * radix + positions.astype(object) + 1
    listed = Texts.of(map(str, keys))
    if np.prod(radices, dtype=object) < 2**63:
        return look_up(key, "int8", listed, indices, -1)
    return look_up(key.replace("int8", "numeric") + "::text", "text", listed, indices, -1)


def _centred(number: str, fill: float, centre: float) -> str:
    filled = f"coalesce({number}, {constant(float(fill))})"
    return f"({filled} - {constant(float(centre))})" if centre else filled


def _null_flag(number: int) -> str:
    return f"num_nulls(x{number})::float8"
