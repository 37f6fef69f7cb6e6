"""The sum of two sets of moments is the moments of all their rows."""

import numpy as np
import pytest

from tests.engine.join.reference import EXACT, Join, assert_moments, dense, moments_of

pytestmark = pytest.mark.usefixtures("shop")

# A city determines its country, so each half has an expansion of its own.
SALES = """
SELECT y, {qty} AS qty, channel, kind, c.city, country, people{weight}
FROM sales JOIN items USING (item) JOIN stores t USING (store) LEFT JOIN cities c USING (city)
WHERE {rows}
"""
HALVES = {
    "the same levels": ("id <= 600", "id > 600"),
    "other levels": ("id % 3 = 0 AND store < 5", "id % 3 > 0 AND store > 3"),
    "an empty first": ("id < 0", "id > 0"),
    "an empty second": ("id > 0", "id < 0"),
}


def sales(rows, qty="qty + id * 10", weight=""):
    return SALES.format(rows=rows, qty=qty, weight=weight)


def in_order_of(total, moments, folds):
    """Return the dense Σ of `moments`, with the shifts and the order of levels of `total`."""
    head = 1 + 2 * len(total.shifts)
    order = list(range(head))
    for start, levels, wanted in zip(moments.offsets, moments.levels, total.levels, strict=False):
        order += [head + start + list(levels).index(level) for level in wanted]
    return dense(moments.with_shifts(total.shifts), folds)[np.ix_(order, order)]


@pytest.mark.parametrize(("first", "second"), HALVES.values(), ids=HALVES)
def test_the_sum_has_the_moments_of_the_union(pg, session, first, second):
    left, right = (moments_of(session, sales(rows), **EXACT)[0] for rows in (first, second))
    join = Join.of(pg, sales(f"({first}) OR ({second})"))
    assert_moments(left + right, join)
    assert_moments(right + left, join)
    assert (left + right).counts == {0: len(join.label)}


def test_other_shifts_keep_the_moments_exact(pg, session):
    early, late = (moments_of(session, sales(r), **EXACT)[0] for r in ("id <= 600", "id > 600"))
    far = late.with_shifts(late.shifts + 1000)
    assert not np.array_equal(far.shifts, early.shifts)
    assert_moments(far, Join.of(pg, sales("id > 600")))
    total = early + far
    np.testing.assert_array_equal(total.shifts, early.shifts)
    assert_moments(total, Join.of(pg, sales("true")))


def test_a_column_of_nulls_takes_the_shift_of_the_other(session):
    qty = "CASE WHEN id > 600 THEN 1e9 + qty END::float8"
    nulls, values = (
        moments_of(session, sales(rows, qty), **EXACT)[0] for rows in ("id <= 600", "id > 600")
    )
    stats, expected = (nulls + values).column_stats([0]), values.column_stats([0])
    share = values.counts[0] / (values.counts[0] + nulls.counts[0])
    assert stats.variances[1] == pytest.approx(expected.variances[1] * share, rel=1e-9)


def test_folds_and_sample_weights_add_up_as_in_one_read(session):
    options = {"sample_weight": "w", "folds": 5}
    first, second, whole = (
        moments_of(session, sales(rows, weight=", id / 100.0 AS w"), **options)[0]
        for rows in ("id <= 600", "id > 600", "true")
    )
    total = first + second
    assert first.mean_weight < whole.mean_weight < second.mean_weight
    assert total.mean_weight == pytest.approx(whole.mean_weight)
    assert (total.counts, total.unlabelled) == (whole.counts, whole.unlabelled)
    assert len(total.folds) == 6
    for fold in whole.folds:
        expected = in_order_of(total, whole, [fold])
        np.testing.assert_allclose(dense(total, [fold]), expected, rtol=1e-9, atol=1e-5)


def test_moments_of_other_features_are_refused(session):
    first, _ = moments_of(session, "SELECT y, qty FROM sales", **EXACT)
    second, _ = moments_of(session, "SELECT y, channel FROM sales", **EXACT)
    with pytest.raises(ValueError, match="same features"):
        first + second
