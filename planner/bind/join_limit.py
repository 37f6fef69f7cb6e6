"""Refuse a join of more relations than the planner takes."""

from joinfit.errors import LimitError
from joinfit.planner.parse.clauses import cut_set_operation
from joinfit.planner.parse.joins import count_relations
from joinfit.planner.parse.text import SqlText

MAX_RELATIONS = 100
_HUGE_JOIN = 5 * MAX_RELATIONS


def check_relations(count: int) -> None:
    """Raise `LimitError` if a join of this many relations is past the limit."""
    if count > MAX_RELATIONS:
        raise LimitError(
            f"the query joins {count:,} relations, and the limit is {MAX_RELATIONS}:"
            " put some of them in a WITH query that is AS MATERIALIZED"
        )


def refuse_huge_join(sql: str) -> None:
    """Refuse a join that is far past the limit, from its text alone.

    PostgreSQL takes many seconds just to analyse a chain of some thousand joins with USING.
    """
    if sql.upper().count("JOIN") < _HUGE_JOIN:
        return
    text = SqlText.located(sql)
    if cut_set_operation(text) is None and (count := count_relations(text)) > _HUGE_JOIN:
        check_relations(count)
