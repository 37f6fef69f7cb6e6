"""Recognise a label that counts or sums each group's own rows, and so has no copies.

*Copies* are rows that repeat one observation of the label, and `check.py` looks for them in a
sample. Sampling a GROUP BY costs as much as computing all of it, so such a label is not checked.
"""

from joinfit.planner.bind.dependencies import determined_by
from joinfit.planner.bind.pullup import cross_row_calls
from joinfit.planner.bind.query import Query, Relation, Summary
from joinfit.planner.bind.subselects import inner_expressions, open_relation
from joinfit.planner.parse.expressions import as_call, as_cast
from joinfit.planner.parse.ordering import may_be_grouping_set, read_tail
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes


def is_own_total(query: Query, label: SqlText, server: ServerProbes) -> bool:
    """Say whether a label is a count or a sum of rows that no other group has.

    An example is `SELECT customer, sum(amount) FROM orders GROUP BY customer`. An average or a
    maximum never qualifies, as that of a repeated value is one more copy of it.
    """
    if label.column is None:
        return False
    relation = query.relations[label.column[0]]
    inner = None if relation.is_lateral else open_relation(relation)
    if inner is None or inner.summary != Summary.GROUPS:
        return False
    keys = _returned_keys(query, relation, inner)
    if not keys or cross_row_calls(SqlText.join(",", inner.outputs), server) != {"aggregate"}:
        return False

    total = inner_expressions(label, relation, inner)
    cast = as_cast(total)
    call = as_call(cast.operand if cast else total)
    if call is None or call.schema or call.filter or total.has_subquery:
        return False
    facts = [alias for alias in _never_repeated(inner) if total.aliases <= {alias}]
    if not facts:
        return False
    if call.name == "sum":
        # Several keys may cut the summed table into single rows, which may be stored copies.
        grouped = SqlText.of(*keys).aliases
        return len(keys) == 1 or (len(grouped) == 1 and grouped.isdisjoint(facts))
    return call.name == "count"


def _returned_keys(query: Query, relation: Relation, inner: Query) -> list[SqlText]:
    """Return the GROUP BY keys if `query` reads them all, so that they tell its rows apart."""
    written = read_tail(inner.tail).group_by
    if any(map(may_be_grouping_set, written)):
        return []
    keys = [inner.outputs[int(key.sql) - 1] if key.sql.isdigit() else key for key in written]
    used = {column for text in query.texts for column in text.columns}
    outputs = zip(relation.columns, inner.outputs, strict=False)
    returned = {text for name, text in outputs if (relation.alias, name) in used}
    return keys if returned.issuperset(keys) else []


def _never_repeated(query: Query) -> list[str]:
    """List the stored tables whose rows are each in at most one row of the join."""
    stored = (source.relations[0] for source in query.sources if source.stored)
    return [r.alias for r in stored if len(determined_by(query, r)) == len(query.relations)]
