import numpy as np
import pytest

from joinfit.engine.join.monomials import half_degree
from joinfit.engine.join.monomials._kernels import list_powers
from joinfit.engine.join.monomials.basis import Powers


@pytest.mark.parametrize("band", [1, 3, 200])
@pytest.mark.parametrize(("most", "degree"), [(2, 2), (4, 2), (4, 3), (4, 4), (6, 5), (6, 6)])
def test_the_products_of_halves_give_every_monomial(monkeypatch, band, most, degree):
    monkeypatch.setattr(half_degree, "_BAND", band)
    degrees = {3: 1, 5: 1, 1: most // 2, 7: 1, -2: most, 9: 1, 11: 1}  # with a label and a tally
    powers, rows = Powers.of(degrees, most), np.arange(20)
    data = np.random.default_rng(0).normal(size=(len(rows), len(degrees)))
    halves = half_degree.HalfDegreeProducts(powers, degree, degrees.get)
    products = np.zeros(halves.size)
    halves.add(
        products,
        *(list_powers(data, rows, None, h.parents, h.factors) for h in (halves.left, halves.right)),
    )
    expected = list_powers(data, rows, None, *powers.steps(degree)).sum(axis=0)
    np.testing.assert_allclose(products[halves.product_of_monomial], expected, atol=1e-9)
