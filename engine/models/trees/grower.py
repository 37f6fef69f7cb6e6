"""Growing one tree after another on the same binned rows, by driving the compiled kernels.

Each pass over the chunks moves the rows through the latest splits (`_partition`) and sums the
histograms of the new nodes (`_histograms`). Those are searched for the next splits (`_splits`),
and the tree then schedules the next pass (`_tree`).

A *chunk* is some of the join's rows. A tree's *bag* is the random share of the rows that it is
fitted to. A *message* sums a node's gradients for each row of a dimension (see `_histograms.pyx`).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.models.trees._histograms import Histograms
from joinfit.engine.models.trees._partition import RowPartition
from joinfit.engine.models.trees._splits import Splitter
from joinfit.engine.models.trees._tree import Tree
from joinfit.engine.models.trees.binning import Bins
from joinfit.engine.models.trees.layout import BinnedJoin
from joinfit.engine.models.trees.passes import Passes

_BATCH_BYTES = 8 << 20  # the most that the histograms of one pass take
_MESSAGE_BYTES = 32 << 20  # the most that one thread's dense messages take
_FEW_BINS = 20_000  # one thread searches this many bins before another has woken
_FEWEST_BUDGETED_BINS = 1000  # a node is budgeted at least this many, which bounds a batch
_TREE_COPIES = 5  # a tree's sums exist this many times before it has its leaf values
_SMALL_TREE_BYTES = 1 << 20  # a smaller tree is not checked against the memory limit


@dataclass(frozen=True)
class GrowthSettings:
    """The limits and penalties that regularise each tree."""

    max_depth: int
    min_leaf_rows: int
    row_fraction: float
    tried_features: int  # at each split
    l2_reg: float
    min_hessian: float
    few_levels: int  # a category with more levels is judged with shrinkage
    step_size: float  # the share of a leaf's own noise that reaches the prediction
    design_effects: Floats  # for each position in a histogram, the rows per independent label


class Targets(NamedTuple):
    """What a tree is fitted to, for each row of a chunk.

    A leaf's best value is Σ gradient / Σ Hessian, so the gradients are those of the negated loss.
    """

    gradients: Floats
    hessians: Floats | None  # None if all are 1
    classes: Floats | None = None  # with several outputs, the only one that gets the row's gradient


class GrownTree(NamedTuple):
    """A tree's splits, and the sums in its leaves."""

    nodes: NDArray[Any]  # records with the fields of `TreeNode` in _tree.pxd
    left_bins: Codes  # pairs of a node that splits a category and a bin that it sends left
    hessians: Floats  # (nodes, 1); 0 except in leaves
    gradients: Floats  # (nodes, outputs); 0 except in leaves


class Grower:
    """Grows trees on the chunks that are given targets, and finds the leaves of all chunks' rows.

    After `grow`, `leaves` holds the leaf of every row, so that no tree needs to be scored again.
    """

    def __init__(
        self,
        passes: Passes,
        bins: Bins,
        row_counts: Mapping[Chunk, Codes],
        settings: GrowthSettings,
        outputs: int,
        unit_hessians: bool,
    ) -> None:
        self._passes, self._settings, self._outputs = passes, settings, outputs
        data, store = passes.data, passes.data.store
        binned = BinnedJoin(bins, data)
        for relation in data.dimensions:
            binned.add_dimension(relation)
            passes.check_cancelled()

        self._bin_count = int(bins.offsets[-1])
        narrow, depth = unit_hessians and outputs == 1, settings.max_depth
        batch_size, message_bytes = _budget_histograms(passes, bins, depth, outputs, narrow)
        self._tree = Tree(
            bins.offsets, bins.categorical, outputs, depth, settings.min_leaf_rows, batch_size
        )
        self._histograms = Histograms(
            self._tree,
            [subtree.relation for subtree in binned.dimensions.values()],
            np.array([binned.key_runs[relation] for relation in binned.dimensions], np.int64),
            narrow,
            data.threads,
            message_bytes,
            with_products=any(len(levels) > settings.few_levels for levels in bins.levels),
        )
        self._splitters = [
            Splitter(
                self._histograms,
                settings.tried_features,
                settings.l2_reg,
                settings.min_hessian,
                settings.few_levels,
                settings.step_size,
                settings.design_effects,
            )
            for _ in range(data.threads)
        ]
        longest = max(chunk.rows.size for chunk in data.chunks)
        self._scratch = [np.empty(longest, np.int32) for _ in range(data.threads)]
        self.leaves: dict[Chunk, Codes] = {
            chunk: store.zeros(chunk.rows.size, np.int32) for chunk in data.chunks
        }

        self._row_counts = row_counts
        self._bag_counts: dict[Chunk, Codes] = {}  # how much of each row's count is in the bag
        if settings.row_fraction < 1:
            for chunk in row_counts:
                self._bag_counts[chunk] = store.zeros(chunk.rows.size, np.int32)

        def partition(chunk: Chunk) -> RowPartition:
            return RowPartition(
                binned.bin_root(chunk),
                order=store.zeros(chunk.rows.size, np.int32),
                leaves=self.leaves[chunk],
                ranges=np.zeros((self._tree.workspace_count, 2, 2), np.int32),
                counts=row_counts.get(chunk),
                bag_counts=self._bag_counts.get(chunk),
            )

        self._partitions = dict(zip(data.chunks, passes.map(partition, data.chunks), strict=True))
        self._chunk_indices = {chunk: i for i, chunk in enumerate(data.chunks)}
        # The largest gradient and Hessian of each chunk that has targets for the next tree.
        self._target_bounds: dict[Chunk, tuple[float, float]] = {}

    def set_targets(self, chunk: Chunk, targets: Targets) -> None:
        """Include a chunk in the fit of the next tree. Any thread may call this."""
        gradients, hessians, _ = targets
        self._partitions[chunk].set_targets(*targets)
        self._target_bounds[chunk] = (
            max(gradients.max(), -gradients.min()),
            1.0 if hessians is None else hessians.max(),
        )

    def grow(self, seed: int) -> GrownTree:
        """Grow a tree on the targets that were set since the last one."""
        tree, histograms = self._tree, self._histograms
        bounds_by_chunk, self._target_bounds = self._target_bounds, {}
        rows = sum(chunk.rows.size for chunk in bounds_by_chunk)
        largest_gradient, largest_hessian = np.max(list(bounds_by_chunk.values()), axis=0)
        histograms.choose_units(largest_gradient, largest_hessian, rows)
        tree.start(seed, rows)

        def sum_root(thread: int, chunk: Chunk) -> None:
            self._draw_bag(chunk, seed + self._chunk_indices[chunk])
            if chunk in bounds_by_chunk:
                histograms.add_chunk(thread, self._partitions[chunk])

        def sum_children(thread: int, chunk: Chunk) -> None:
            self._partitions[chunk].route(tree, self._scratch[thread])
            if chunk in bounds_by_chunk:
                histograms.add_chunk(thread, self._partitions[chunk])

        self._run_pass(sum_root)
        while tree.advance():
            self._run_pass(sum_children)

        nodes, sums, left_bins = tree.finish()  # `sums` has the columns rows, Hessian, gradients
        sums[nodes["feature"] >= 0] = 0
        hessians: Floats = sums[:, 1:2].astype(float) * histograms.hessian_unit
        gradients: Floats = sums[:, 2:].astype(float) * histograms.gradient_unit
        if not self._bin_count:  # with no features, there is no histogram to take the sums from
            root_sums = np.zeros((1, 1 + self._outputs))
            for chunk, partition in self._partitions.items():
                if chunk in bounds_by_chunk:
                    partition.sum_leaves(root_sums)
            hessians, gradients = root_sums[:, :1], root_sums[:, 1:]
        return GrownTree(nodes, left_bins, hessians, gradients)

    def leaf_sums(self, chunk: Chunk, targets: Targets, nodes: int) -> Floats:
        """Sum other targets of a chunk's bag by the last tree's leaves, as (nodes, 1 + outputs).

        The first column has the Hessians, and the others have the gradients.
        """
        sums = np.zeros((nodes, 1 + self._outputs))
        self._partitions[chunk].set_targets(*targets)
        self._partitions[chunk].sum_leaves(sums)
        return sums

    def _draw_bag(self, chunk: Chunk, seed: int) -> None:
        fraction = self._settings.row_fraction
        if self._bag_counts:
            random = np.random.default_rng(seed)
            self._bag_counts[chunk][:] = random.binomial(self._row_counts[chunk], fraction)
        self._partitions[chunk].start(seed, fraction)

    def _run_pass(self, sum_chunk: Callable[[int, Chunk], None]) -> None:
        """Sum the histograms of the scheduled nodes, and find their splits."""
        self._histograms.plan_messages()
        self._find_splits(self._passes.run(sum_chunk, self._passes.data.chunks))
        tree_bytes = 8 * (2 + self._outputs) * self._tree.size
        if tree_bytes > _SMALL_TREE_BYTES:
            self._passes.memory.require(_TREE_COPIES * tree_bytes, "a tree", "lower max_depth")

    def _find_splits(self, summing_threads: int) -> None:
        pairs, splitters = self._tree.pair_count, self._splitters
        threads = min(len(splitters), pairs) if pairs * self._bin_count >= _FEW_BINS else 1
        if threads > 1:
            self._passes.distribute(
                lambda thread, first: splitters[thread].search(first, threads, summing_threads),
                range(threads),
                threads,
            )
        elif pairs:
            splitters[0].search(0, 1, summing_threads)


def _budget_histograms(
    passes: Passes, bins: Bins, depth: int, outputs: int, narrow: bool
) -> tuple[int, int]:
    """Return how many nodes one pass may sum, and how many bytes each thread has for messages.

    Each node of a batch needs a histogram for every thread, and one for every depth of the tree.
    """
    threads, statistics = passes.data.threads, 2 + outputs
    integers_per_bin = 2 if narrow else 4 * ceil(statistics / 4)
    histogram_bytes = 8 * integers_per_bin * max(int(bins.offsets[-1]), _FEWEST_BUDGETED_BINS)
    node_bytes = histogram_bytes * (depth + threads)
    message_bytes = min(_MESSAGE_BYTES, passes.working_bytes // (4 * threads))
    free_bytes = passes.working_bytes - threads * message_bytes
    batch_size = max(min(_BATCH_BYTES // histogram_bytes, free_bytes // node_bytes), 1)
    # A splitter holds two copies of the sums of the feature with the most bins.
    splitter_bytes = 2 * 8 * statistics * int(np.diff(bins.offsets).max(initial=1))
    passes.memory.require(
        node_bytes + threads * splitter_bytes,
        "holding the histograms",
        "use a lower max_depth, or fewer bins, classes or levels",
    )
    return batch_size, message_bytes
