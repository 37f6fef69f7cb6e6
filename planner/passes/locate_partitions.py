"""The pass that finds out whether a foreign table can be summed on its shards."""

from joinfit.planner.distributed.locate import locate_foreign_sources
from joinfit.planner.passes.state import PlanState


def locate_partitions(state: PlanState) -> None:
    """Find the partitions of each foreign table that the query reads, and count their rows.

    Summing them one by one is safe only if this role may read each directly, and each is a real
    table behind postgres_fdw. Any other foreign table is marked as *gathered*, which means that its
    rows are fetched from the shards, and the reason is recorded.

    Example: if `sales` has a foreign partition for each year, then for
        SELECT ... FROM sales WHERE year >= 2023
    the source `sales` gets the partitions sales_2023 and sales_2024.
    """
    for query in state.queries:
        locate_foreign_sources(query, state.server)
