"""The loop that adds trees to an ensemble, and the conversion of the result to a stored forest.

A *method* says what each tree is fitted to, and how the trees combine (see `methods/base.py`). A
*round* adds to every output once, which may take a tree for each class.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.models.trees.binning import Bins
from joinfit.engine.models.trees.grower import Grower, GrownTree
from joinfit.engine.models.trees.methods.base import EnsembleMethod
from joinfit.engine.scoring.forms.forest.form import LEAF, Forest
from joinfit.engine.training.context import FitContext
from joinfit.errors import DataError

# The peak memory of building and storing a forest: for each node, each leaf value, and each level
# that a split sends left.
_NODE_BYTES, _VALUE_BYTES, _MEMBER_BYTES = 300, 32, 64


class EnsembleMember(NamedTuple):
    """One tree of an ensemble. Its splits are as in `GrownTree`."""

    nodes: NDArray[Any]
    left_bins: Codes
    values: Floats  # (nodes, outputs)
    weight: float  # its weight in the ensemble, which `values` already includes


class FittedTrees(NamedTuple):
    """What is reported about an ensemble once it is grown."""

    size: int  # the number of trees
    leaves: int
    importances: Floats  # each feature's share of the gain of all splits, numbers first
    loss_name: str
    unusable_categories: list[int]  # those in which no level has enough rows for a bin


@dataclass
class Ensemble:
    """The trees so far, with the leaf values that one method gave them."""

    method: EnsembleMethod
    trees: list[EnsembleMember] = field(default_factory=list)
    forest_bytes: int = 0  # the memory that turning it into a stored model will take

    @property
    def trees_per_round(self) -> int:
        """The number of trees that it takes to add to every output once."""
        return len(self.method.base) // self.method.outputs_per_tree

    @property
    def next_output(self) -> int:
        """The first output that the next tree adds to. It is 0 when a round is complete."""
        return len(self.trees) % self.trees_per_round

    def append(self, tree: GrownTree, grower: Grower) -> None:
        """Add a tree, or raise `LimitError` if the model would not fit in memory."""
        values = self.method.leaf_values(tree.hessians, tree.gradients, grower.leaves)
        weight = self.method.tree_weight
        self.trees.append(EnsembleMember(tree.nodes, tree.left_bins, values, weight))
        self.forest_bytes += _NODE_BYTES * len(tree.nodes) + _VALUE_BYTES * values.size
        self.forest_bytes += _MEMBER_BYTES * len(tree.left_bins)
        self.method.inputs.passes.memory.require(
            self.forest_bytes, f"a model of {len(self.trees):,} trees", "lower trees or max_depth"
        )

    def truncate(self, size: int) -> None:
        """Keep only the first trees of a weighted mean. `scores` is not valid afterwards."""
        del self.trees[size:]
        self.method.divisor = sum(tree.weight for tree in self.trees)

    def update_scores(self, chunk: Chunk, grower: Grower) -> None:
        """Add the last tree to the scores of a chunk's rows."""
        output = (self.next_output - 1) % self.trees_per_round
        self.method.add_tree(chunk, output, grower.leaves[chunk], self.trees[-1].values)

    def scores(self, chunk: Chunk) -> Floats:
        """Return the scores that the forest would give a chunk, of shape (rows, outputs)."""
        return self.method.scores(chunk).T

    def summary(self, bins: Bins) -> FittedTrees:
        """Return the facts about the trees that a model's record keeps."""
        gains = np.zeros(len(bins.categorical) + 1)  # the first is for the leaves, which have none
        for nodes, _, _, weight in self.trees:
            gains += weight * np.bincount(nodes["feature"] + 1, nodes["gain"], len(gains))
        return FittedTrees(
            size=len(self.trees),
            leaves=sum(len(tree.nodes) // 2 + 1 for tree in self.trees),
            importances=gains[1:] / (gains.sum() or 1),
            loss_name=self.method.LOSS,
            unusable_categories=[i for i, levels in enumerate(bins.levels) if not len(levels)],
        )

    def to_forest(self, bins: Bins) -> Forest:
        """Put all trees' nodes in one array, and turn their bins back into values and levels."""
        sizes = [len(tree.nodes) for tree in self.trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        nodes = np.concatenate([tree.nodes for tree in self.trees])
        feature, number_count = nodes["feature"], len(bins.edges)
        is_split, is_category = feature >= 0, feature >= number_count
        is_number = is_split & ~is_category
        left = np.where(is_split, nodes["left"] + np.repeat(roots, sizes), 0)

        threshold = np.zeros(len(nodes))
        last_left_bin = bins.offsets[feature[is_number]] + nodes["threshold"][is_number]
        threshold[is_number] = bins.all_edges[last_left_bin]

        # A split on a category lists its members, which are the levels that it sends left.
        owners, left_bins = np.concatenate([tree.left_bins for tree in self.trees]).T
        owners = owners + np.repeat(roots, [len(tree.left_bins) for tree in self.trees])
        members = bins.all_levels[bins.offsets[feature[owners]] + left_bins]
        member_starts = np.cumsum(np.bincount(owners + 1, minlength=len(nodes) + 1))

        values = np.concatenate([tree.values for tree in self.trees])
        values[is_split] = 0
        values /= self.method.divisor or 1
        # A forest names a number by its column, where 0 is the label, and category i by ~i.
        number_column, category = feature + 1, feature - number_count
        return Forest(
            base=self.method.base,
            roots=roots,
            first=np.arange(len(roots), dtype=np.int32) % self.trees_per_round,
            feature=np.select([is_number, is_category], [number_column, ~category], LEAF),
            threshold=threshold,
            left=left,
            right=left + is_split,
            default_left=nodes["null_left"].astype(bool),
            starts=member_starts,
            members=members[np.argsort(owners, kind="stable")],
            values=values,
        )


def grow_ensemble(
    grower: Grower, rounds: int, ensemble: Ensemble, refitted: Ensemble | None, context: FitContext
) -> Floats:
    """Add trees to `ensemble`, and return its summed losses, of shape (rounds, chunks).

    `refitted` gets the same splits, with leaves that are fitted to its own rows and scores.
    """
    method = ensemble.method
    passes, training_chunks = method.inputs.passes, set(method.inputs.training_chunks)
    chunks, store = passes.data.chunks, passes.data.store
    arrays = max(method.SCRATCH_ARRAYS, 1) if method.has_weights else method.SCRATCH_ARRAYS
    scratch = {chunk: store.zeros((arrays, chunk.rows.size), float) for chunk in chunks}
    seeds = np.random.default_rng(context.seed).bit_generator

    def set_targets(chunk: Chunk) -> None:
        if chunk in training_chunks:
            grower.set_targets(chunk, method.targets(chunk, ensemble.next_output, scratch[chunk]))

    def refitted_sums(chunk: Chunk) -> Floats:
        assert refitted is not None
        targets = refitted.method.targets(chunk, refitted.next_output, scratch[chunk])
        return grower.leaf_sums(chunk, targets, len(ensemble.trees[-1].nodes))

    def finish_tree(chunk: Chunk) -> float:
        """Update the scores, the loss and the next targets while the chunk is in the cache."""
        ensemble.update_scores(chunk, grower)
        if refitted:
            refitted.update_scores(chunk, grower)
        with np.errstate(over="ignore"):
            loss = method.loss(chunk) if ensemble.next_output == 0 else 0.0
        set_targets(chunk)
        return loss

    passes.map(set_targets, chunks)
    losses: list[list[float]] = []
    while len(losses) < rounds and not method.finished:
        tree = grower.grow(seeds.random_raw() >> 1)  # 63 bits, so that adding to it cannot overflow
        ensemble.append(tree, grower)
        if refitted:
            sums = np.sum(passes.map(refitted_sums, chunks), axis=0)
            refitted.append(tree._replace(hessians=sums[:, :1], gradients=sums[:, 1:]), grower)
        chunk_losses = passes.map(finish_tree, chunks)
        if not np.isfinite(chunk_losses).all():
            raise DataError("the label is too large to be squared: scale it down in the query")
        if ensemble.next_output == 0:
            losses.append(chunk_losses)
            context.advance(1)
    return np.array(losses)
