"""Every type names the same duplicate columns."""

import pytest

from tests.engine.training.model_types import ALL, train

COLUMNS = """a, 32 - 1.8 * a AS scaled, CASE id WHEN 302 THEN 7 ELSE a END AS nearly,
    CASE WHEN id % 7 > 0 THEN b END AS sparse, CASE WHEN id % 7 > 0 THEN b * 1e6 END AS millions,
    (id = 5)::int AS rare, (id = 6)::int AS other_rare, 1 AS one, 1 AS also_one,
    'z' || 2 - id % 3 AS renamed, 'k' || id / 3 % 3 AS as_many"""


@pytest.mark.parametrize("name", [n for n in ALL if n not in ("groups", "bayes_in_database")])
def test_duplicates_may_differ_in_units_and_names(db, name):
    notices = train(db, name, COLUMNS).notices
    assert [notice for notice in notices if "duplicates" in notice] == [
        'column "scaled" duplicates "a"',
        'column "millions" duplicates "sparse"',
        'column "kind" duplicates "renamed"',
    ]
