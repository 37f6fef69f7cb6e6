"""The loop that adds trees to an ensemble, and the forest that it leaves."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.models.trees.binning import Bins
from joinfit.engine.models.trees.grower import Grower, Grown
from joinfit.engine.models.trees.methods import Method
from joinfit.engine.scoring.forms.forest.form import LEAF, Forest
from joinfit.engine.training.context import FitContext
from joinfit.errors import DataError

# The peak bytes of making a forest, and of storing it.
_NODE_BYTES, _VALUE_BYTES, _MEMBER_BYTES = 300, 32, 64


class Structure(NamedTuple):
    """A grown tree without its sums, which are as large as its values."""

    nodes: NDArray[Any]
    left_bins: Codes


class FittedTrees(NamedTuple):
    """What is reported about an ensemble once it is grown."""

    size: int  # the number of trees
    leaves: int
    importances: Floats  # each feature's share of the gain of all splits, numbers first
    loss_name: str
    unusable_categories: list[int]  # those in which no level has enough rows for a bin


@dataclass
class Ensemble:
    """Trees, and one method's values for their leaves."""

    method: Method
    trees: list[Structure] = field(default_factory=list)
    values: list[Floats] = field(default_factory=list)
    says: list[float] = field(default_factory=list)
    forest_bytes: int = 0  # that turning it into a stored model will take

    @property
    def per_round(self) -> int:
        return len(self.method.base) // self.method.outputs

    @property
    def first(self) -> int:
        """The first output of the next tree."""
        return len(self.trees) % self.per_round

    def take(self, tree: Grown, grower: Grower) -> None:
        self.values.append(self.method.values(tree.hessians, tree.gradients, grower.leaves))
        self.trees.append(Structure(tree.nodes, tree.left_bins))
        self.says.append(self.method.say)
        self.forest_bytes += _NODE_BYTES * len(tree.nodes) + _VALUE_BYTES * self.values[-1].size
        self.forest_bytes += _MEMBER_BYTES * len(tree.left_bins)
        self.method.setting.passes.memory.require(
            self.forest_bytes, f"a model of {len(self.trees):,} trees", "lower trees or max_depth"
        )

    def add_last(self, chunk: Chunk, grower: Grower) -> None:
        first = (self.first - 1) % self.per_round
        self.method.add(chunk, first, grower.leaves[chunk], self.values[-1])

    def scores(self, chunk: Chunk) -> Floats:
        """As its forest would give them."""
        return self.method.scores(chunk).T

    def summary(self, bins: Bins) -> FittedTrees:
        """Return the facts about the trees that a model's record keeps."""
        gains = np.zeros(len(bins.categorical) + 1)  # the first is for the leaves, which have none
        for tree, say in zip(self.trees, self.says, strict=True):
            gains += say * np.bincount(tree.nodes["feature"] + 1, tree.nodes["gain"], len(gains))
        return FittedTrees(
            size=len(self.trees),
            leaves=sum(len(tree.nodes) // 2 + 1 for tree in self.trees),
            importances=gains[1:] / (gains.sum() or 1),
            loss_name=self.method.LOSS,
            unusable_categories=[i for i, levels in enumerate(bins.levels) if not len(levels)],
        )

    def forest(self, bins: Bins) -> Forest:
        sizes = [len(tree.nodes) for tree in self.trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        nodes = np.concatenate([tree.nodes for tree in self.trees])
        split, numbers = nodes["feature"], len(bins.edges)
        is_number, is_category = (split >= 0) & (split < numbers), split >= numbers
        left = np.where(split >= 0, nodes["left"] + np.repeat(roots, sizes), 0)

        threshold = np.zeros(len(nodes))
        last_left = bins.offsets[split[is_number]] + nodes["threshold"][is_number]
        threshold[is_number] = bins.all_edges[last_left]

        places, chosen = np.concatenate([tree.left_bins for tree in self.trees]).T
        places = places + np.repeat(roots, [len(tree.left_bins) for tree in self.trees])
        members = bins.all_levels[bins.offsets[split[places]] + chosen]
        counts = np.bincount(places + 1, minlength=len(nodes) + 1)
        values = np.concatenate(self.values)
        values[split >= 0] = 0
        values /= self.method.divisor or 1
        return Forest(
            base=self.method.base,
            roots=roots,
            first=np.arange(len(roots), dtype=np.int32) % self.per_round,
            feature=np.select([is_number, is_category], [split + 1, ~(split - numbers)], LEAF),
            threshold=threshold,
            left=left,
            right=left + (split >= 0),
            default_left=nodes["null_left"].astype(bool),
            starts=np.cumsum(counts),
            members=members[np.argsort(places, kind="stable")],
            values=values,
        )


def grow_ensemble(
    grower: Grower, rounds: int, ensemble: Ensemble, refitted: Ensemble | None, context: FitContext
) -> Floats:
    """Add trees to `ensemble`, and return its summed losses, of shape (rounds, chunks).

    `refitted` gets the same trees, with leaves that are fitted to its own rows and scores.
    """
    method = ensemble.method
    passes, fitted = method.setting.passes, set(method.setting.chunks)
    chunks, store = passes.blocks.chunks, passes.blocks.store
    width = max(method.SPARE_ROWS, int(method.weighted))
    spare = {chunk: store.zeros((width, chunk.rows.size), float) for chunk in chunks}
    keys = np.random.default_rng(context.seed).bit_generator

    def aim(chunk: Chunk) -> None:
        if chunk in fitted:
            grower.aim(chunk, method.targets(chunk, ensemble.first, spare[chunk]))

    def refitted_sums(chunk: Chunk) -> Floats:
        assert refitted is not None
        targets = refitted.method.targets(chunk, refitted.first, spare[chunk])
        return grower.leaf_sums(chunk, targets, len(ensemble.trees[-1].nodes))

    def update(chunk: Chunk) -> float:
        ensemble.add_last(chunk, grower)
        if refitted:
            refitted.add_last(chunk, grower)
        with np.errstate(over="ignore"):
            loss = 0.0 if ensemble.first else method.loss(chunk)
        aim(chunk)
        return loss

    passes.map(aim, chunks)
    losses: list[list[float]] = []
    while len(losses) < rounds and not method.done:
        tree = grower.grow(keys.random_raw() >> 1)
        ensemble.take(tree, grower)
        if refitted:
            sums = np.sum(passes.map(refitted_sums, chunks), axis=0)
            refitted.take(tree._replace(hessians=sums[:, :1], gradients=sums[:, 1:]), grower)
        loss = passes.map(update, chunks)
        if not np.isfinite(loss).all():
            raise DataError("the label is too large to be squared: scale it down in the query")
        if not ensemble.first:
            losses.append(loss)
            context.advance(1)
    return np.array(losses)
