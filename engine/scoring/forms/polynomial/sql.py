"""A polynomial's scores in SQL: written out, or as a loop over arrays where that is too long."""

import numpy as np

from joinfit.engine.scoring.forms.polynomial.form import Polynomial, Terms
from joinfit.engine.scoring.sql.expressions import array, constant, flushed, look_up, total
from joinfit.engine.scoring.sql.layers import Inputs, Layers

_MOST_COLUMNS = 1500  # PostgreSQL allows 1,664 in a layer
_SAFE_TO_FOLD = 1e3  # a centre's product may be this many times the intercept that absorbs it


def size(polynomial: Polynomial) -> int:
    """Of the written form. A product takes as long to compile as four of a tree's tests."""
    return 4 * sum(len(terms.monomials) * terms.width for terms in polynomial.terms)


def scores(polynomial: Polynomial, inputs: Inputs, layers: Layers, written: bool) -> list[str]:
    """An expression for each score, over the last of `layers`."""
    every = [terms for terms in polynomial.terms if terms.weights.size]
    if written and polynomial.additive:
        sums = [_formula(polynomial, every, inputs)]
    else:
        categories = sorted({c for terms in every for c in terms.categories})
        where = inputs.read(layers, {category: inputs.place(category) for category in categories})
        factors = {(f, t.centres[max(f, 0)]) for t in every for m in t.monomials for f in m}
        fits = len(factors) + len(every) + len(layers.ids) <= _MOST_COLUMNS
        sums = (_written if written and fits else _looped)(polynomial, every, layers, where)
    if not polynomial.squared:
        return sums
    first, *others = layers.add({f"s{k}": sql for k, sql in enumerate(sums)})
    # Squaring a sum so small would underflow.
    squares = [f"CASE WHEN abs({s}) > 1e-150 THEN {s} * {s} ELSE 0 END" for s in others]
    return [f"{first} + ({total(squares)}) / 2"]


def _formula(polynomial: Polynomial, every: list[Terms], inputs: Inputs) -> str:
    """A linear model as one would write it by hand, straight over the query.

    NaN and infinity come through to the sum, so only there are they looked for.
    """
    intercept, slopes, shares = 0.0, [], []
    for terms in every:
        weights = flushed(terms.weights[:, :, 0])
        if terms.categories:
            shares.append(inputs.look_up(terms.categories[0], terms.cells[:, 0], weights[:, 0], 0))
            continue
        for monomial, weight in zip(terms.monomials, weights[0].tolist(), strict=True):
            intercept += 0 if monomial else weight
            slopes += [(slot, weight, float(terms.centres[slot])) for slot in monomial]
    unused = inputs.numbers.keys() - {slot for slot, _, _ in slopes}
    products, room = [], _SAFE_TO_FOLD * abs(intercept)
    for slot, weight, centre in [*slopes, *((slot, 0.0, 0.0) for slot in sorted(unused))]:
        if abs(weight * centre) <= room:
            intercept, centre = intercept - weight * centre, 0
        products.append(
            f"{constant(weight)} * {_centred(inputs.numbers[slot], polynomial.fills[slot], centre)}"
        )
    formula, fault = total([constant(intercept), *products, *shares]), inputs.fault(inputs.numbers)
    if fault is None:
        return formula
    return f"coalesce(nullif(nullif(nullif({formula},\n  'NaN'), 'inf'), '-inf'),\n  {fault})"


def _written(polynomial: Polynomial, every: list[Terms], layers: Layers, where: str) -> list[str]:
    factors: dict[str, str] = {}  # from its SQL to its name
    sums: list[list[str]] = [[] for _ in range(polynomial.outputs)]

    def named(factor: int, terms: Terms) -> str:
        sql = _is_null(~factor)
        if factor > 0:
            sql = _centred(f"x{factor}", polynomial.fills[factor], terms.centres[factor])
        return factors.setdefault(sql, f"f{len(factors)}")

    for t, terms in enumerate(every):
        # A cell that is not listed takes these zeros, at subscript 0.
        weights = flushed(np.concatenate([np.zeros_like(terms.weights[:1]), terms.weights]))
        for m, k in np.argwhere(weights.any(axis=0)).tolist():
            own = weights[:, m, k]
            weight = f"{array(own, 0)}[c{t}]" if terms.categories else constant(own[1])
            product = " * ".join([weight, *(named(f, terms) for f in terms.monomials[m])])
            sums[terms.first + k].append(product)
    cells = {f"c{t}": f"{_cell(terms)} + 1" for t, terms in enumerate(every) if terms.categories}
    layers.add({name: sql for sql, name in factors.items()} | cells, where)
    return [total(own) for own in sums]


def _looped(polynomial: Polynomial, every: list[Terms], layers: Layers, where: str) -> list[str]:
    """Each row goes through a table with an entry for each monomial and output."""
    slots, outputs = len(polynomial.fills), polynomial.outputs
    degree = max((len(m) for terms in every for m in terms.monomials), default=0)
    # The first entries give each output a 0, in case none of the row's cells is listed.
    weights, starts, start = [np.zeros(1)], ["1"], 2
    entries = [[k, 1, 0, *[slots] * degree] for k in range(outputs)]
    centres = [[0.0] * degree] * outputs
    for terms in every:
        stride = terms.weights[0].size
        starts.append(f"{start} + nullif({_cell(terms)}, -1) * {stride}")
        weights.append(flushed(terms.weights).ravel())
        start += terms.weights.size
        for m, k, padded, own in terms.entries(degree):
            subscripts = [slots + f if f >= 0 else ~f for f in padded]
            entries.append([terms.first + k, len(starts), m * terms.width + k, *subscripts])
            centres.append(own)

    nulls = [_is_null(slot) for slot in range(1, slots)]
    numbers = [_centred(f"x{slot}", polynomial.fills[slot], 0) for slot in range(1, slots)]
    if not any(f < 0 for terms in every for m in terms.monomials for f in m):
        nulls = ["0"] * len(nulls)
    values = ", ".join([*nulls, "1::float8", *numbers])
    layers.add({"x": f"ARRAY[{values}]", "starts": f"ARRAY[{', '.join(starts)}]"}, where)

    columns = [*np.array(entries, np.int32).T, *np.array(centres).T]
    names = ["k", "t", "i", *(f"{letter}{d}" for letter in "fc" for d in range(degree))]
    factors = "".join(f" * (x[f{d}] - c{d})" for d in range(degree))
    loop = (
        f"SELECT sum({array(np.concatenate(weights))}[starts[t] + i]{factors})\n"
        f"  FROM unnest({', '.join(map(array, columns))}) entry ({', '.join(names)})"
    )
    if outputs == 1:
        return [f"({loop})"]
    layers.add({"sums": f"ARRAY({loop}\n  GROUP BY k ORDER BY k)"})
    return [f"sums[{k + 1}]" for k in range(outputs)]


def _cell(terms: Terms) -> str:
    """The number of a row's cell, from its places, or -1."""
    if not terms.categories:
        return "0"
    numbers = np.arange(len(terms.cells), dtype=np.int32)
    if len(terms.categories) == 1 and np.array_equal(terms.cells[:, 0], numbers):
        place = f"p{terms.categories[0]}"
        return f"CASE WHEN {place} < {len(numbers)} THEN {place} ELSE -1 END"
    # Places are from -1, and one that is past those in the cells must not spill into the next.
    radices = (terms.cells.max(axis=0) + 3).tolist()
    key, keys = "0::int8", np.zeros(len(numbers), object)
    for category, radix, places in zip(terms.categories, radices, terms.cells.T, strict=True):
        key = f"({key} * {radix} + least(p{category} + 1, {radix - 1}))"
        keys = keys * radix + places.astype(object) + 1
    if np.prod(radices, dtype=object) < 2**63:
        return look_up(key, "int8", list(map(str, keys)), numbers, -1)
    return look_up(
        key.replace("int8", "numeric") + "::text", "text", [*map(str, keys)], numbers, -1
    )


def _centred(number: str, fill: float, centre: float) -> str:
    filled = f"coalesce({number}, {constant(float(fill))})"
    return f"({filled} - {constant(float(centre))})" if centre else filled


def _is_null(slot: int) -> str:
    return f"num_nulls(x{slot})::float8"
