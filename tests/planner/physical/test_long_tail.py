"""A few common levels can hide from a small sample how many rare ones there are."""

import re

import pytest

from joinfit.errors import LimitError
from joinfit.planner.physical import measure


@pytest.mark.parametrize(
    ("level", "count"),
    [("CASE WHEN i % 5 > 0 THEN i ELSE -(hashint4(i) & 511) END", 240_512), ("i % 9000", 9000)],
)
def test_levels_are_estimated_within_a_factor_of_two(db, monkeypatch, level, count):
    monkeypatch.setattr(measure, "_WORTH_A_SECOND_SAMPLE", 0)
    db.execute(f"""CREATE TEMP TABLE visit AS
        SELECT sin(i) AS label, 'n' || {level} AS item FROM generate_series(1, 300000) i;
        ANALYZE visit""")
    with pytest.raises(LimitError) as refusal:
        db.explain("SELECT * FROM visit", model_type="linear_reg", memory_limit="1MB")
    [estimate] = re.findall(r"about ([\d,]+) levels", str(refusal.value))
    assert count / 2 < int(estimate.replace(",", "")) < count * 2
