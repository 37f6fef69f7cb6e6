"""The pass that corrects the split, if the data shows that the SQL gave the wrong key for it."""

from collections.abc import Sequence

from joinfit.planner.holdout.check import SampleVerdict, check_for_copies
from joinfit.planner.holdout.copies import CopyKey
from joinfit.planner.holdout.identical_rows import KeylessSplit
from joinfit.planner.holdout.split import split_bits
from joinfit.planner.passes.factorise_join import factorise_join
from joinfit.planner.passes.find_label_row import find_label_row
from joinfit.planner.passes.state import PlannerPass, PlanState


def keep_copies_together(state: PlanState) -> PlannerPass | None:
    """Look in the sample for rows that are copies of one label, and split by what they share.

    A stored join repeats its labels, though its SQL shows no join. A copy of a held-out label
    among the training rows would flatter the model. The pass changes only which fold a row is in.

    Example: in `SELECT order_total AS label, order_id, product FROM order_lines`, rows with the
    same order_id have the same label. So the rows are split by order_id, and not by their own key.
    """
    if state.verdict is not None:
        return None  # planning has resumed from an earlier pass, and the sample has been judged
    state.verdict = verdict = _judge_samples(state)
    if verdict.copies:
        return _split_by(verdict.copies, state)
    if verdict.keyless == KeylessSplit.FEATURES and verdict.features:
        return _split_by([verdict.features], state)
    if verdict.keyless == KeylessSplit.PLACE:
        state.number_rows = True
        return find_label_row
    return None


def _judge_samples(state: PlanState) -> SampleVerdict:
    """Judge the samples of all the branches together, as a copy may be in another branch."""
    label_samples = [branch.label_sample for branch in state.branches if branch.label_sample]
    packed = [branch.packed_sample for branch in state.branches if branch.label_sample]
    if not label_samples:
        return SampleVerdict()
    return check_for_copies(label_samples, packed, state.request.label, state.server)


def _split_by(columns: Sequence[CopyKey], state: PlanState) -> PlannerPass | None:
    """Replace the key of the label's row by these columns, which are at the same node."""
    split = state.request.split
    for branch in state.branches:
        if branch.label_sample is None:
            continue
        branch.label_keys = branch.label_sample.keys_by(columns)
        if not split.hashes_rows:
            continue
        new_bits = split_bits(split, state.outputs(branch.query), branch.label_keys, branch.types)
        replacements = dict(zip(branch.split_bits, new_bits, strict=True))
        for node in branch.tree.root.walk():
            node.split_bits = [replacements[bits] for bits in node.split_bits]
        branch.split_bits = new_bits
    # A model that clusters by the key reads it as a category, which must be placed and sampled.
    return factorise_join if state.clusters_by_label_row else None
