"""Follow the functional dependencies that a query's conditions and unique keys give.

In `sales s JOIN items i ON s.item = i.id`, where `id` is unique in `items`, a row of `s` fixes
`s.item`, then `i.id`, and so all of `i`. A row of `i` fixes only `s.item`.
"""

from joinfit.planner.bind.query import Query, Relation
from joinfit.planner.parse.conditions import equality
from joinfit.planner.parse.text import ColumnId


def determined_by(query: Query, start: Relation) -> set[Relation]:
    """Return `start`, and the relations of which one of its rows meets one row at most."""
    conditions = [*query.filters, *(on for source in query.sources for on in source.on or ())]
    equalities = [sides for sides in map(equality, conditions) if sides]
    equalities += [(b, a) for a, b in equalities]
    determined, fixed = {start}, set[ColumnId]()
    while True:
        known = fixed | {(r.alias, name) for r in determined for name in r.columns}
        known |= {a.column for a, b in equalities if a.column and b.columns <= known}
        if known == fixed:
            return determined
        fixed = known
        for relation in query.relations.values():
            keys = relation.table.unique_keys if relation.table else ()
            if any(all((relation.alias, name) in fixed for name in key) for key in keys):
                determined.add(relation)
