"""Recognising a label that counts or sums each group's own rows, and so has no copies.

Sampling a GROUP BY costs as much as computing all of it, so such a label is spared the check.
"""

from joinfit.planner.bind.query import Query, Relation, Summary
from joinfit.planner.holdout.label_row import determined_by
from joinfit.planner.holdout.subselects import inner_label, open_relation
from joinfit.planner.parse.ordering import cut_grouping
from joinfit.planner.parse.pullup import calls
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes

_GROUPING_SETS = ("ROLLUP", "CUBE", "GROUPING", "(")


def is_own_total(query: Query, label: SqlText, server: ServerProbes) -> bool:
    """Say whether a label is a count or a sum of rows that no other group has.

    An example is `SELECT customer, sum(amount) FROM orders GROUP BY customer`. An average or a
    maximum never qualifies, as that of a repeated value is one more copy of it.
    """
    if label.column is None:
        return False
    relation = query.relations[label.column[0]]
    inner = None if relation.text.aliases else open_relation(relation)
    if inner is None or inner.summary != Summary.GROUPS:
        return False
    keys = _returned_keys(query, relation, inner)
    if not keys or calls(SqlText.join(",", inner.outputs), server) != {"aggregate"}:
        return False

    total = inner_label(label, relation, inner)
    if total.key(1) != "(" or total.has_subquery:
        return False
    after = total[total.closing(1) + 1 :]
    is_plain_call = not after or (after.key(0) == "::" and len(after) == 2)
    facts = [alias for alias in _never_repeated(inner) if total.aliases <= {alias}]
    if not (is_plain_call and facts):
        return False
    if total.pieces[0].name == "sum":
        # Several keys may cut the summed table into single rows, which may be stored copies.
        grouped = SqlText.of(*keys).aliases
        return len(keys) == 1 or (len(grouped) == 1 and grouped.isdisjoint(facts))
    return total.pieces[0].name == "count"


def _returned_keys(query: Query, relation: Relation, inner: Query) -> list[SqlText]:
    """Return the GROUP BY keys if `query` reads them all, so that they tell its rows apart."""
    if inner.tail.key(0) != "GROUP":
        return []
    written, _ = cut_grouping(inner.tail)
    if any(key.key(0) in _GROUPING_SETS for key in written):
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
