"""The objective that `polynomial_reg` reaches on public data is scikit-learn's.

Each query is cut to a join that can be written out in a moment.
"""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from benchmarks.datasets import DATASETS
from benchmarks.datasets.workloads import WORKLOADS
from tests.engine.join.monomials.reference import Expansion
from tests.engine.join.reference import Join
from tests.public_data import datasets

L2_REG = 1e-3
CUTS = {
    "flights": "f.day = 11 AND f.month < 7",
    "lahman": "h.yearid = 2015 AND b.yearid % 3 = 0 AND f.yearid % 3 = 0 AND a.yearid % 3 = 0",
    "movielens": "r.userid <= 60",
}


@pytest.mark.parametrize("name", datasets(CUTS))
def test_the_objective_is_scikit_learns(db, pg, name):
    with pg.transaction():
        DATASETS[name](pg)
    workload = WORKLOADS[name]
    pg.execute(f"ANALYZE {', '.join(workload.tables)}")
    query = f"{workload.query} WHERE {CUTS[name]}"
    roles = {"label": workload.label, "categorical": workload.categorical}
    join = Join.of(pg, query, **roles)
    assert len(join.label) > 4000
    expansion = Expansion(join, 2)
    terms, h = expansion.matrix(join)
    x, solver = (h[:, 1:].toarray(), "cholesky") if len(terms) < 2000 else (h[:, 1:], "sparse_cg")
    ridge = Ridge(L2_REG * len(join.label), solver=solver, tol=1e-9).fit(x, join.label)

    def objective(weights):
        return np.mean((h @ weights - join.label) ** 2) + L2_REG * weights[1:] @ weights[1:]

    least = objective(np.append(ridge.intercept_, ridge.coef_))
    for execution in ("database", "client"):
        options = {"l2_reg": L2_REG, "eval_fraction": 0, "execution": execution}
        model = db.train(None, query, model_type="polynomial_reg", **roles, **options)
        found = standardised(model.predictor, expansion.scales)
        assert objective(np.array([found[term] for term in terms])) == pytest.approx(least, 1e-8)


def standardised(predictor, scales):
    """A polynomial's weights by term, for numbers that are centred and scaled."""
    features, found = predictor.features, {}
    for terms in predictor.form.terms:
        for cell, weights in zip(terms.cells.tolist(), terms.weights[:, :, 0], strict=True):
            places = zip(terms.categories, cell, strict=True)
            levels = sorted(
                (features.categories[c].column, predictor.levels[c][p]) for c, p in places
            )
            for monomial, weight in zip(terms.monomials, weights, strict=True):
                names = sorted(features.numbers[slot].name for slot in monomial)
                found[tuple(names), tuple(levels)] = weight * np.prod([scales[n] for n in names])
    return found
