"""Write the SELECT of the rows that a plan holds out, for models that must read them again."""

from collections.abc import Sequence

from joinfit.planner.holdout.split import is_held_out
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier


def held_out_rows(trees: Sequence[JoinTree], columns: Sequence[Column]) -> str:
    """Write a query with the same columns as the user's, and only its held-out rows."""
    names = ", ".join(identifier(column.name) for column in columns)
    branches = " UNION ALL ".join(_of_branch(tree, len(columns)) for tree in trees)
    return f"SELECT * FROM ({branches}) q ({names})"


def _of_branch(tree: JoinTree, width: int) -> str:
    """Select the held-out rows of one branch of a UNION ALL, as the columns c0, c1, ..."""
    outputs = [f"c{i}" for i in range(width)]
    bits = [f"bits{i}" for i in range(len(tree.split_bits))]
    rows = tree.query.select([*tree.query.outputs, *tree.split_bits]).sql
    # PostgreSQL may push the filter down to rows that the join drops. That is harmless for plain
    # columns, but an expression might fail there.
    computed = (text.sql for text in tree.query.outputs if not text.column)
    if any(sql in split_bits.sql for sql in computed for split_bits in tree.split_bits):
        rows += " OFFSET 0"
    return (
        f"SELECT {', '.join(outputs)} FROM ({rows}) q ({', '.join(outputs + bits)})"
        f" WHERE {is_held_out(bits)}"
    )
