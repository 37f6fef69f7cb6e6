"""Find the columns of a query that are declared keys, and so are not measurements.

In `SELECT r.id, u.id AS who, r.stars FROM ratings r JOIN users u ON r.user_id = u.id`, with the
label `stars`, `id` is the key of the label's row, and `who` equals a foreign key.
"""

from collections.abc import Sequence
from typing import NamedTuple

from joinfit.planner.bind.definitions import Definitions
from joinfit.planner.bind.lineage import Tracer, renamed
from joinfit.planner.parse.text import Unsupported
from joinfit.planner.probes import ServerProbes


class DeclaredKeys(NamedTuple):
    """The names of the columns of a query that are keys."""

    foreign: frozenset[str] = frozenset()  # each is a one-column foreign key, or is joined to one
    of_row: frozenset[str] = frozenset()  # each is the one-column primary key of the label's row


def find_keys(
    query: str, names: Sequence[str], label: str | None, server: ServerProbes
) -> DeclaredKeys:
    """Find the keys among the columns of `query`, which are called `names`.

    With no label, the row is that of all the columns together. A query that cannot be parsed has
    no keys.
    """
    tables = server.tables.values()
    if not any(t.definition or t.foreign_keys or len(t.primary_key) == 1 for t in tables):
        return DeclaredKeys()
    try:
        tracer = Tracer(Definitions(query, server))
        outputs = tracer.trace()
    except Unsupported:
        return DeclaredKeys()
    if len(outputs) == len(names):
        outputs = renamed(outputs, names)
    row_keys = {key for name, column in outputs if label in (name, None) for key in column.row_keys}
    if label is None or len(row_keys) > 1:
        # Of several rows, those that the join refers to are repeated, and are not the label's own.
        row_keys -= tracer.joined_to(tracer.foreign_keys - row_keys)
    foreign, of_row = tracer.joined_to(tracer.foreign_keys), tracer.joined_to(row_keys)
    return DeclaredKeys(
        frozenset(name for name, column in outputs if column.origins & foreign),
        frozenset(name for name, column in outputs if column.origins & of_row),
    )
