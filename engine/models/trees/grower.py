"""Growing one tree after another on the same rows, to whatever targets they are given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.models.trees._histograms import Histograms
from joinfit.engine.models.trees._rows import Rows
from joinfit.engine.models.trees._splits import Splitter
from joinfit.engine.models.trees._tree import Tree
from joinfit.engine.models.trees.binning import Bins
from joinfit.engine.models.trees.layout import Layout
from joinfit.engine.models.trees.passes import Passes

_BATCH_BYTES = 8 << 20  # of the histograms that one pass fills
_KEY_BYTES = 32 << 20  # of each thread's cells for dimensions' keys
_FEW_BINS = 20_000  # are searched before another thread has woken
# The best subset of up to this many levels gains no more by chance than a number's best threshold,
# so such a category is split on its sums as they are.
FEW_LEVELS = 12
_TREE_COPIES = 5  # of its nodes' sums, by the time that a tree has its values


@dataclass(frozen=True)
class Shape:
    """What holds a tree back."""

    max_depth: int
    min_leaf_rows: int
    row_fraction: float
    tried_features: int  # at each split
    l2_reg: float = 0
    min_hessian: float = 0
    step: float = 1  # the share of a leaf's own noise that reaches the prediction


class Targets(NamedTuple):
    """What a tree is fitted to, in one chunk. A leaf's best value is Σ gradient / Σ hessian."""

    gradients: Floats  # which point downhill
    hessians: Floats | None  # None is 1 throughout
    classes: Floats | None = None  # with several outputs, the one that has each row's gradient


class Grown(NamedTuple):
    nodes: NDArray[Any]  # records of feature, threshold, left, null_left and gain
    left_bins: Codes  # rows of a node that splits a category, and a bin that goes left there
    hessians: Floats  # a column, by node; 0 but in leaves
    gradients: Floats  # likewise, with a column for each output


class Grower:
    """Every chunk's rows are given leaves, whether or not the tree is fitted to them."""

    def __init__(
        self,
        passes: Passes,
        bins: Bins,
        row_counts: Mapping[Chunk, Codes],
        shape: Shape,
        outputs: int,
        unit_hessians: bool,
    ) -> None:
        self._passes, self._shape, self._outputs = passes, shape, outputs
        blocks, store = passes.blocks, passes.blocks.store
        layout = Layout(bins, blocks)
        for relation in blocks.dimensions:
            layout.add_dimension(relation)
            passes.check_cancelled()

        self._bins = int(bins.offsets[-1])
        narrow = unit_hessians and outputs == 1
        batch, key_bytes = _fit_histograms(passes, bins, shape.max_depth, outputs, narrow)
        self._tree = tree = Tree(
            bins.offsets, bins.categorical, outputs, shape.max_depth, shape.min_leaf_rows, batch
        )
        self._histograms = Histograms(
            tree,
            [subtree.binned for subtree in layout.dimensions.values()],
            np.array([layout.runs[relation] for relation in layout.dimensions], np.int64),
            narrow,
            blocks.threads,
            key_bytes,
            any(len(levels) > FEW_LEVELS for levels in bins.levels),
        )
        self._splitters = [
            Splitter(
                self._histograms,
                shape.tried_features,
                shape.l2_reg,
                shape.min_hessian,
                FEW_LEVELS,
                shape.step,
            )
            for _ in range(blocks.threads)
        ]
        longest = max(chunk.rows.size for chunk in blocks.chunks)
        self._scratch = [np.empty(longest, np.int32) for _ in self._splitters]
        self.leaves: dict[Chunk, Codes] = {
            chunk: store.zeros(chunk.rows.size, np.int32) for chunk in blocks.chunks
        }

        self._row_counts = row_counts
        self._drawn: dict[Chunk, Codes] = {}  # how many of each row's count are in the bag
        if shape.row_fraction < 1:
            self._drawn = {chunk: store.zeros(chunk.rows.size, np.int32) for chunk in row_counts}

        def rows(chunk: Chunk) -> Rows:
            order = store.zeros(chunk.rows.size, np.int32)
            runs = np.zeros((tree.slots, 2, 2), np.int32)
            counts, drawn = row_counts.get(chunk), self._drawn.get(chunk)
            return Rows(layout.root(chunk.rows), order, self.leaves[chunk], runs, counts, drawn)

        self._rows = dict(zip(blocks.chunks, passes.map(rows, blocks.chunks), strict=True))
        self._numbers = {chunk: i for i, chunk in enumerate(blocks.chunks)}
        self._bounds: dict[Chunk, tuple[float, float]] = {}

    def aim(self, chunk: Chunk, targets: Targets) -> None:
        """Have the next tree fitted to this chunk too."""
        gradients, hessians, _ = targets
        self._rows[chunk].aim(*targets)
        self._bounds[chunk] = (
            max(gradients.max(), -gradients.min()),
            1.0 if hessians is None else hessians.max(),
        )

    def grow(self, key: int) -> Grown:
        """A tree whose draws `key` decides."""
        tree, histograms = self._tree, self._histograms
        fitted, self._bounds = self._bounds, {}
        size = sum(chunk.rows.size for chunk in fitted)
        gradient_bound, hessian_bound = np.max(list(fitted.values()), axis=0)
        histograms.scale(gradient_bound, hessian_bound, size)
        tree.start(key, size)

        def start(thread: int, chunk: Chunk) -> None:
            rows, fraction = self._rows[chunk], self._shape.row_fraction
            chunk_key = key + self._numbers[chunk]
            if self._drawn:
                random = np.random.default_rng(chunk_key)
                self._drawn[chunk][:] = random.binomial(self._row_counts[chunk], fraction)
            rows.start(chunk_key, fraction)
            if chunk in fitted:
                histograms.add(thread, rows)

        def descend(thread: int, chunk: Chunk) -> None:
            rows = self._rows[chunk]
            rows.route(tree, self._scratch[thread])
            if chunk in fitted:
                histograms.add(thread, rows)

        work = start
        while work is start or tree.advance():
            histograms.plan()
            self._search(self._passes.run(work, self._passes.blocks.chunks))
            work = descend
            if (held := 8 * (2 + self._outputs) * tree.size) > 1 << 20:
                self._passes.memory.require(_TREE_COPIES * held, "a tree", "lower max_depth")
        nodes, sums, left_bins = tree.finish()
        sums[nodes["feature"] >= 0] = 0
        hessians: Floats = sums[:, 1:2].astype(float) * histograms.hessian_unit
        gradients: Floats = sums[:, 2:].astype(float) * histograms.gradient_unit
        if not self._bins:  # with no feature there is no histogram to take them from
            own = np.zeros((1, 1 + self._outputs))
            for chunk in filter(fitted.__contains__, self._rows):
                self._rows[chunk].sum_leaves(own)
            hessians, gradients = own[:, :1], own[:, 1:]
        return Grown(nodes, left_bins, hessians, gradients)

    def leaf_sums(self, chunk: Chunk, targets: Targets, nodes: int) -> Floats:
        """For each leaf of the last tree: the hessian and gradients of this chunk's bag there."""
        sums = np.zeros((nodes, 1 + self._outputs))
        self._rows[chunk].aim(*targets)
        self._rows[chunk].sum_leaves(sums)
        return sums

    def _search(self, threads: int) -> None:
        nodes, splitters = self._tree.small_count, self._splitters
        count = min(len(splitters), nodes) if nodes * self._bins >= _FEW_BINS else 1
        if count > 1:
            self._passes.share(
                lambda thread, first: splitters[thread].search(first, count, threads),
                range(count),
                count,
            )
        elif nodes:
            splitters[0].search(0, 1, threads)


def _fit_histograms(
    passes: Passes, bins: Bins, depth: int, outputs: int, narrow: bool
) -> tuple[int, int]:
    """Return the nodes to sum in one pass, and each thread's bytes for keys, that memory allows.

    Each node of a batch needs a histogram for every thread, and one for every level of depth.
    """
    threads, lanes = passes.blocks.threads, 2 + outputs
    histogram = 8 * (2 if narrow else lanes + -lanes % 4) * max(int(bins.offsets[-1]), 1000)
    per_node = histogram * (depth + threads)
    key_bytes = min(_KEY_BYTES, passes.working_bytes // (4 * threads))
    room = passes.working_bytes - threads * key_bytes
    batch = max(min(_BATCH_BYTES // histogram, room // per_node), 1)
    search = 16 * lanes * int(np.diff(bins.offsets).max(initial=1))
    passes.memory.require(
        per_node + threads * search,
        "holding the histograms",
        "use a lower max_depth, or fewer bins, classes or levels",
    )
    return batch, key_bytes
