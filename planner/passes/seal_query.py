"""The pass that wraps up a query whose join cannot be taken apart."""

from joinfit.planner.bind.query import one_relation
from joinfit.planner.features.types import Types
from joinfit.planner.passes.state import PlanState, UnionBranch


def seal_query(state: PlanState) -> None:
    """Turn a query into one relation if something in it applies to the joined rows as a whole.

    A LIMIT, a window function or a volatile function does. Such a query is then evaluated once,
    as it is written, which is always safe. The keys that `find_label_row` found become extra
    columns. No later pass changes the relations, so their types can be asked for from here on.

    Example, where the key of the label's row is s.id:
        SELECT s.units, i.price FROM sales s JOIN items i USING (item) LIMIT 100
    becomes
        SELECT q.c0, q.c1 FROM (SELECT s.units, i.price, s.id FROM ... LIMIT 100) q (c0, c1, c2)
    """
    for branch in state.branches:
        if branch.query.indivisible is not None:
            _seal(branch, branch.query.indivisible)
        branch.types = Types(branch.query, state.server)


def _seal(branch: UnionBranch, reason: str) -> None:
    query, width = branch.query, len(branch.query.outputs)
    keys = [branch.order_key, branch.partition_key, *branch.label_keys]
    extra = [text for key in keys for text in key]
    branch.query = one_relation(query.select([*query.outputs, *extra]), width, reason, len(extra))

    [relation] = branch.query.relations.values()
    extra_columns = (relation.column(f"c{i}") for i in range(width, width + len(extra)))
    sealed_keys = [[next(extra_columns) for _ in key] for key in keys]
    branch.order_key, branch.partition_key, *branch.label_keys = sealed_keys
