"""An exhaustive CART on the materialised join, and the queries that it is compared on."""

from itertools import combinations

import numpy as np

SNOWFLAKE = "sales JOIN visits USING (visit) JOIN towns USING (town) LEFT JOIN items USING (item)"
FEATURES = "x, warmth, wealth, region, price, kind"
EXACT = {"label": "y", "eval_fraction": 0}


def query(label="y", features=FEATURES, source=SNOWFLAKE):
    return f"SELECT {label} AS y, {features} FROM {source}"


def one_hot(labels):
    return np.eye(len(labels.cat.categories))[labels.cat.codes]


def cart(rows, targets, weights, depth, fewest):
    """Each row's leaf's mean of `targets`, from trying every threshold and every set of levels."""
    mean = np.average(targets, axis=0, weights=weights)
    centred = (targets - mean) * weights[:, None]
    best, chosen = 1e-9, None
    for left in _splits(rows) if depth else ():
        if min(left.sum(), (~left).sum()) >= fewest:
            gain = sum(((s @ centred) ** 2).sum() / (s @ weights) for s in (left, ~left))
            if gain > best:
                best, chosen = gain, left
    predicted = np.tile(mean, (len(rows), 1))
    for side in () if chosen is None else (chosen, ~chosen):
        predicted[side] = cart(rows[side], targets[side], weights[side], depth - 1, fewest)
    return predicted


def _splits(rows):
    for _, column in rows.items():
        if column.dtype == "category":
            codes = column.cat.codes.to_numpy()
            levels = np.unique(codes)
            for size in range(1, len(levels) // 2 + 1):
                yield from (np.isin(codes, some) for some in combinations(levels, size))
        else:
            values = column.to_numpy()
            for value in np.unique(values):
                yield values <= value
                yield ~(values > value)
