"""The planner's pipeline. Each pass has a file in `passes/`, which explains it with an example."""

from joinfit.planner.passes.add_semi_joins import add_semi_joins
from joinfit.planner.passes.bind_names import bind_names
from joinfit.planner.passes.choose_validation_rows import choose_validation_rows
from joinfit.planner.passes.describe_split import describe_split
from joinfit.planner.passes.drop_zero_weights import drop_zero_weights
from joinfit.planner.passes.factorise_join import factorise_join
from joinfit.planner.passes.find_label_row import find_label_row
from joinfit.planner.passes.guard_expressions import guard_expressions
from joinfit.planner.passes.keep_copies_together import keep_copies_together
from joinfit.planner.passes.locate_partitions import locate_partitions
from joinfit.planner.passes.sample_nodes import sample_nodes
from joinfit.planner.passes.seal_query import seal_query
from joinfit.planner.passes.split_rows import split_rows
from joinfit.planner.passes.state import PlannerPass, PlanState
from joinfit.planner.probes import ServerProbes
from joinfit.planner.task import PlanRequest
from joinfit.planner.tree.join_tree import JoinTree

PASSES: tuple[PlannerPass, ...] = (
    bind_names,
    locate_partitions,
    find_label_row,
    seal_query,
    choose_validation_rows,
    split_rows,
    drop_zero_weights,
    factorise_join,
    guard_expressions,
    sample_nodes,
    keep_copies_together,
    describe_split,
    add_semi_joins,
)


def plan(request: PlanRequest, server: ServerProbes) -> list[JoinTree]:
    """Return a join tree for each branch of a UNION ALL, or one tree for any other query.

    Each pass changes the state in place. A pass that overturns an earlier decision returns the
    pass that made it, and planning resumes from there.
    """
    state = PlanState(request, server)
    position = 0
    while position < len(PASSES):
        resume_from = PASSES[position](state)
        position = position + 1 if resume_from is None else PASSES.index(resume_from)
    return [branch.tree for branch in state.branches]
