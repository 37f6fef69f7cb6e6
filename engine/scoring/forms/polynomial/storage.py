"""Store a polynomial in a record, and check it as it is read back.

The registry reads each array by itself, so all the terms share two:

    integers   for each group of terms: its cells, and then its monomials, padded with 0
    reals      the fills; then for each group: its centres, and then its weights

The parameters give each group's sizes. A group is *listed* if it is just one weight for each level
of a category, and the record's weights have the same. Its cells and weights are then left out.

`terms.py` defines a *group* of terms, and its *cells*, which are combinations of levels. The
*fills* are the values that replace NULLs.
"""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.scoring.forms.polynomial.terms import Terms
from joinfit.engine.scoring.forms.protocol import RecordContext, StoredForm
from joinfit.engine.scoring.forms.validation import require, require_indices

if TYPE_CHECKING:
    from joinfit.engine.scoring.forms.polynomial.form import Polynomial


def encode(polynomial: Polynomial, context: RecordContext) -> StoredForm:
    """Return the parameters and the two arrays."""
    layouts = []
    integers: list[NDArray[Any]] = [np.zeros(0)]
    reals = [polynomial.fills]
    for terms in polynomial.terms:
        is_listed, degree = _is_listed(terms, context), terms.degree
        factors = np.ravel([terms.padded(index, degree) for index in range(len(terms.monomials))])
        if is_listed:
            integers.append(factors)
            reals.append(terms.centres)
        else:
            integers += [terms.cells.ravel(), factors]
            reals += [terms.centres, terms.weights.ravel()]
        layouts.append(
            {
                "categories": list(map(int, terms.categories)),
                "weights": list(terms.weights.shape),
                "degree": degree,
                "first": int(terms.first),
                "listed": is_listed,
            }
        )
    return StoredForm(
        {"outputs": int(polynomial.outputs), "squared": polynomial.squared, "terms": layouts},
        {
            "integers": np.concatenate(integers).astype(np.int32),
            "reals": np.concatenate(reals).astype(np.float64, copy=False),
        },
    )


def decode(
    stored: StoredForm, context: RecordContext
) -> tuple[Floats, tuple[Terms, ...], int, bool]:
    """Return the fields of the stored polynomial, in order."""
    parameters, arrays = stored
    integers = _ArrayReader(arrays["integers"].astype(np.int32))
    reals = _ArrayReader(arrays["reals"].astype(np.float64))
    require(np.isfinite(reals.unread).all())
    # A size that no array has to back could ask for any amount of memory.
    outputs, layouts = int(parameters["outputs"]), parameters["terms"]
    require(1 <= outputs <= reals.unread.size)
    listed_cells = sum(int(layout["weights"][0]) for layout in layouts if layout.get("listed"))
    require(listed_cells <= 2 * outputs * int(context.level_counts.sum()))

    fills = reals.read(context.number_count)
    groups = tuple(_decode_terms(layout, integers, reals, outputs, context) for layout in layouts)
    return fills, groups, outputs, bool(parameters["squared"])


class _ArrayReader:
    """Cuts arrays, one after another, from the front of a flat one."""

    def __init__(self, flat: NDArray[Any]) -> None:
        self.unread = flat

    def read(self, *shape: int) -> NDArray[Any]:
        """Return the next array of this shape, or raise ValueError if too little is left."""
        taken, self.unread = np.split(self.unread, [prod(shape)])
        return taken.reshape(shape)


def _decode_terms(
    layout: dict[str, Any],
    integers: _ArrayReader,
    reals: _ArrayReader,
    outputs: int,
    context: RecordContext,
) -> Terms:
    categories = tuple(map(int, layout["categories"]))
    first, degree = int(layout["first"]), int(layout["degree"])
    cell_count, monomial_count, width = map(int, layout["weights"])
    require(cell_count >= 0 and monomial_count >= 0 and width >= 1)
    require(categories or cell_count == 1)
    require(degree > 0 or monomial_count <= 1)
    require(0 <= first <= outputs - width)
    require_indices(np.array(categories), len(context.level_counts))

    is_listed = layout.get("listed", False)
    stored_cells = 0 if is_listed else cell_count
    cells = integers.read(stored_cells, len(categories))
    require_indices(cells, context.level_counts[list(categories)])
    factors = integers.read(monomial_count, degree)
    require_indices(factors + context.number_count, 2 * context.number_count)  # ~i is negative
    monomials = tuple(tuple(filter(None, padded)) for padded in factors.tolist())
    centres = reals.read(context.number_count)
    weights = reals.read(stored_cells, monomial_count, width)
    if is_listed:
        [category] = categories
        listed = context.level_weights[category]
        require(listed is not None and (cell_count, monomial_count, width) == (len(listed), 1, 1))
        cells = np.arange(cell_count, dtype=np.int32)[:, None]
        weights = np.asarray(listed)[:, None, None]
    return Terms(categories, cells, monomials, weights, centres, first)


def _is_listed(terms: Terms, context: RecordContext) -> bool:
    if len(terms.categories) != 1:
        return False
    listed = context.level_weights[terms.categories[0]]
    return (
        listed is not None
        and np.array_equal(terms.weights, listed[:, None, None])
        and np.array_equal(terms.cells[:, 0], np.arange(len(listed)))
    )
