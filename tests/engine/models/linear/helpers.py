"""Dense references for the linear family."""

import numpy as np
from sklearn.linear_model import ElasticNet

from tests.engine.join.reference import weights_of


def sales(columns):
    return f"SELECT {columns} FROM sales JOIN shops USING (k)"


def standardised(join, weights=None):
    """The names of the features, their matrix with the numbers scaled, and the scales."""
    names, x = join.design()
    scales = np.ones(len(names))
    for i, values in enumerate(list(join.numbers.values())[1:]):
        known = ~np.isnan(values)
        mean = np.average(values[known], weights=None if weights is None else weights[known])
        x[~known, i] = mean
        scales[i] = np.sqrt(np.average((x[:, i] - mean) ** 2, weights=weights))
    return names, x / scales, scales


def objective(x, y, intercept, theta, l1_reg, l2_reg, weights=None):
    loss = np.average((y - intercept - x @ theta) ** 2, weights=weights) / 2
    return loss + l1_reg * abs(theta).sum() + l2_reg / 2 * theta @ theta


def objectives(model, names, x, scales, y, weights=None, **settings):
    """The model's objective, and that of scikit-learn's solution."""
    options, found = model.record.options, weights_of(model)
    l1_reg, l2_reg = options["l1_reg"], model.l2_reg
    peer = ElasticNet(
        l1_reg + l2_reg,
        l1_ratio=l1_reg / (l1_reg + l2_reg),
        fit_intercept=options["fit_intercept"],
        **{"tol": 1e-10, "max_iter": 100_000} | settings,
    ).fit(x, y, weights)
    theta = np.array([found[name] for name in names]) * scales
    return (
        objective(x, y, found["(intercept)", None], theta, l1_reg, l2_reg, weights),
        objective(x, y, peer.intercept_, peer.coef_, l1_reg, l2_reg, weights),
    )
