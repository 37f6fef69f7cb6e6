"""Any number of folds divides the rows evenly, and in the same way for every sink."""

from functools import cache

import pytest

from joinfit.engine.join.covariance.read import read_moments
from joinfit.engine.join.monomials.read import read_monomials
from joinfit.engine.join.monomials.space import MonomialRequest
from joinfit.engine.join.rows.read import read_rows
from joinfit.planner.holdout.split import HELD_OUT, MAX_FOLDS, Split
from tests.engine.join.monomials.reference import job_of

TABLES = """
CREATE TABLE visits AS SELECT i AS id, i AS customer, sin(i) AS x FROM generate_series(1, 4000) i;
CREATE TABLE purchases AS
SELECT i AS id, 2 * i AS customer, cos(i) AS y FROM generate_series(1, 2000) i;
ALTER TABLE visits ADD PRIMARY KEY (id);
ALTER TABLE purchases ADD PRIMARY KEY (id);
ANALYZE;
"""
QUERIES = {
    "one key": "SELECT x AS y, x * x AS x FROM visits",
    # Half of the rows have no purchase, and take their fold from the join key.
    "a fallback key": (
        "SELECT coalesce(y, 0) AS y, x FROM visits LEFT JOIN purchases USING (customer)"
    ),
}


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_every_sink_has_the_same_even_folds(pg, session, query):
    pg.execute(TABLES)

    @cache
    def moments(folds, execution):
        return read_moments(*job_of(session, query, folds=folds, execution=execution))

    for folds in (2, 3, 4, 5, MAX_FOLDS):
        counts = moments(folds, "client").counts
        assert counts.keys() == {*Split(folds=folds).training_folds, HELD_OUT}
        expected = (4000 - counts[HELD_OUT]) / folds
        for fold in counts.keys() - {HELD_OUT}:
            assert abs(counts[fold] - expected) < 4 * expected**0.5
        held_out, usual = (moments(n, "client").numbers([HELD_OUT]) for n in (folds, 3))
        assert held_out == pytest.approx(usual)

        assert moments(folds, "database").counts == counts
        job, choose = job_of(session, query, folds=folds, execution="database")
        assert read_monomials(job, choose, MonomialRequest(2)).counts == counts
        with read_rows(job, choose, ignore_execution=True) as rows:
            assert rows.counts == counts


@pytest.mark.parametrize("folds", [1, True, -2, MAX_FOLDS + 1])
def test_an_impossible_number_of_folds_is_refused(folds):
    with pytest.raises(ValueError, match="folds"):
        Split(folds=folds)
