import pytest

from joinfit.errors import DataError, QueryError

ROWS = "FROM (SELECT i, sin(i) AS label FROM generate_series(1, 50) i) t"


@pytest.mark.parametrize(
    "model_type", ["linear_reg", "polynomial_reg", "factorization_machine", "pca"]
)
def test_a_column_too_large_to_be_squared_is_named(db, model_type):
    with pytest.raises(DataError, match='"huge"'):
        db.train(None, f"SELECT label, i * 1e200::float8 AS huge {ROWS}", model_type=model_type)


def test_the_querys_own_overflow_is_its_own_error(db):
    with pytest.raises(QueryError, match="integer out of range"):
        db.train(None, f"SELECT label, i * 2000000000 AS x {ROWS}", model_type="linear_reg")


def test_a_branch_that_no_sample_sees_keeps_its_digits(pg, exact):
    pg.execute(
        "CREATE TABLE t AS SELECT i, 4e9::float8 + i % 97 AS y, repeat('x', 300) AS padding"
        " FROM generate_series(1, 60000) i; ANALYZE t"
    )
    exact("SELECT y FROM t WHERE i < 3000 UNION ALL SELECT y FROM t WHERE i IN (50001, 50002)")
