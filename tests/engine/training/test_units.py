"""Under the default options, a change of units or origin changes no prediction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.engine.training.model_types import REGRESSIONS, every_type, scores, train

# Pairs of scale and origin. Each leaves a float8 at least six digits of the values.
UNITS = [(1e-8, 0), (1e8, 0), (60, 1.7e9), (1, -4e9), (1e-8, 1)]


def tolerance(name):
    """As a share of the predictions' deviation. An iterative fit stops short of its minimum."""
    return 0.02 if name.startswith("machine") else 2e-3 if name == "svm" else 1e-4


@every_type
def test_the_units_of_features_do_not_matter(db, name):
    expected = scores(train(db, name, "a, b, c"), "a, b, c")
    for units in np.random.default_rng(0).permutation(UNITS * 2)[:9].reshape(3, 3, 2).tolist():
        columns = ", ".join(
            f"{column} * {scale} + {origin} AS {column}"
            for column, (scale, origin) in zip("abc", units, strict=True)
        )
        found = scores(train(db, name, columns), columns)
        if name.startswith("bayes"):  # a density has units, which all the classes share
            found += (expected - found)[:, :1]
        assert_allclose(found, expected, 0, tolerance(name) * expected.std(), err_msg=columns)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_the_units_of_the_label_do_not_matter(db, name):
    rows = "SELECT * FROM t WHERE id <= 200 ORDER BY id"
    model = train(db, name, "a, b, c")
    expected = model.predict(rows)
    for scale, origin in UNITS:
        if origin and name == "poisson":  # an amount has a true 0
            continue
        label = f"y * {scale} + {origin}"
        other = train(db, name, "a, b, c", label=label)
        found = (other.predict(rows) - origin) / scale
        assert_allclose(found, expected, 0, tolerance(name) * expected.std(), err_msg=label)
        assert other.metrics["r2"] == pytest.approx(model.metrics["r2"], abs=tolerance(name))
