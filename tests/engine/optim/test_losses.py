"""Each loss's derivatives against finite differences, and its factorised terms against itself."""

import numpy as np
import pytest

from joinfit.engine.optim import losses

STEP = 1e-5
SIGNS, COUNTS, CLASSES = [-1, 1], [0, 1, 2.5, 7], [0, 1, 2]
CASES = [
    (losses.logistic, SIGNS, 1),
    (losses.exponential, SIGNS, 1),
    (losses.hinge, SIGNS, 1),
    (losses.poisson, COUNTS, 1),
    (losses.multinomial, CLASSES, 3),
    (losses.multiclass_exponential, CLASSES, 3),
]


def draw(values, width):
    random = np.random.default_rng(0)
    return random.uniform(-3, 3, (50, width)), random.choice(values, 50).astype(float)


def call(loss, scores, labels):
    """Return the three arrays with a column for each score, even if there is only one."""
    given = scores[:, 0] if scores.shape[1] == 1 else scores
    values, slopes, curvatures = loss(given.copy(), labels)
    return values, slopes.reshape(scores.shape), curvatures.reshape(scores.shape)


@pytest.mark.parametrize(("loss", "label_values", "width"), CASES)
def test_the_slopes_and_curvatures_are_the_derivatives(loss, label_values, width):
    scores, labels = draw(label_values, width)
    _, slopes, curvatures = call(loss, scores, labels)
    for k, step in enumerate(STEP * np.eye(width)):
        above, below = call(loss, scores + step, labels), call(loss, scores - step, labels)
        np.testing.assert_allclose((above[0] - below[0]) / (2 * STEP), slopes[:, k], atol=1e-6)
        differences = (above[1] - below[1])[:, k] / (2 * STEP)
        np.testing.assert_allclose(differences, curvatures[:, k], atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "label_values", "width"), [c for c in CASES if losses.factorised_terms(c[0], c[2])]
)
def test_the_factorised_terms_add_up_to_the_loss(loss, label_values, width):
    scores, labels = draw(label_values, width)
    total = np.zeros(len(labels))
    for term in losses.factorised_terms(loss, width):
        values = term.coefficient(labels).astype(float)
        assert (values >= 0).all()
        if term.rates is not None:
            values *= np.exp(scores @ term.rates)
        elif term.is_linear:
            values *= scores[:, 0]
        total += term.sign * values
    np.testing.assert_allclose(total, call(loss, scores, labels)[0], atol=1e-10)
