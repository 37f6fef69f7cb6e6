"""Many small groups fitted at once give what each gives alone."""

import numpy as np
import pytest

from joinfit.engine.join.monomials.grouped import read_grouped_moments
from joinfit.engine.models.linear.groups import GroupedRegression
from joinfit.engine.models.linear.stacked import fit_stacked
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.folds import Folds
from joinfit.planner.holdout.split import HELD_OUT
from tests.engine.join.monomials.reference import job_of

QUERY = """
SELECT y, store, qty, channel, price, kind, area, day, 1 + id % 3 AS w
FROM sales JOIN items USING (item) LEFT JOIN stores USING (store)
"""


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("group_by", [["store"], ["store", "kind"], ["store", "kind", "channel"]])
def test_it_equals_a_ridge_for_each_group(session, shop, group_by, refit):
    options = {"l2_reg": 0.01, "eval_fraction": 0.3, "sample_weight": "w", "refit": refit}
    job, choose = job_of(session, QUERY, model_type="linear_reg", group_by=group_by, **options)
    grouped, folds = read_grouped_moments(job, choose), Folds([0], [HELD_OUT], refit)
    estimator = GroupedRegression(l2_reg=0.01)
    context = FitContext(0, job.memory, job.notice, job.advance, job.progress.stage)
    stacked = list(fit_stacked(grouped, 0.01, folds, context.check_cancelled))
    trained = [place for place, (_, moments) in enumerate(grouped) if 0 in moments.folds]
    assert sorted(group for group, _, _ in stacked) == trained
    for group, line, error in stacked[:: len(stacked) // 20]:
        _, moments = grouped[group]
        alone, tested = estimator.fit_group(moments, folds, None, context)
        found, expected = list(line.weights()), list(alone.weights())
        assert [row[:2] for row in found] == [row[:2] for row in expected]
        np.testing.assert_allclose([w[2] for w in found], [w[2] for w in expected], 1e-7, 1e-9)
        np.testing.assert_allclose(line.formula.means, alone.formula.means, 1e-12)
        assert error == pytest.approx(tested, 1e-6, 1e-8)
