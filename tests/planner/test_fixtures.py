"""The planner gives the recorded plan and SQL for each query in `fixtures/`, with no server.

If a change to a plan is intended, `fixture_cases.py` says how to record them again.
"""

import pytest

from tests.planner.fixture_cases import CASES, FIXTURES, explain_case, replaying


@pytest.mark.parametrize("name", CASES)
def test_the_plan_and_its_sql_are_as_recorded(name):
    server = replaying(name)
    assert explain_case(name, server) == (FIXTURES / f"{name}.plan").read_text()
    assert server.asked == server.answers.keys()


def test_a_question_that_was_not_recorded_fails():
    with pytest.raises(AssertionError, match="no answer is recorded"):
        explain_case("star", replaying("snowflake"))
