"""Growing one tree after another on the same rows, to whatever targets they are given."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.models.trees._histograms import Histograms
from joinfit.engine.models.trees._rows import Rows
from joinfit.engine.models.trees._splits import Splitter
from joinfit.engine.models.trees._tree import Tree
from joinfit.engine.models.trees.binning import MIN_LEVEL_ROWS, Bins
from joinfit.engine.models.trees.layout import Layout
from joinfit.engine.models.trees.passes import Passes
from joinfit.engine.normalised.relation import Chunk, Codes

_BATCH_BYTES = 8 << 20  # of the histograms that one pass fills
_KEY_BYTES = 32 << 20  # of each thread's cells for dimensions' keys
_FEW_BINS = 20_000  # are searched before another thread has woken


@dataclass(frozen=True)
class Shape:
    """What holds a tree back."""

    max_depth: int
    min_leaf_rows: int
    row_fraction: float
    tried_features: int  # at each split
    l2_reg: float = 0
    min_hessian: float = 0
    smoothing: float = 0  # a hessian that is added to each level's, where there are many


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
        self, passes: Passes, bins: Bins, shape: Shape, outputs: int, unit_hessians: bool
    ) -> None:
        self._passes, self._shape, self._outputs = passes, shape, outputs
        blocks, store = passes.blocks, passes.blocks.store
        layout = Layout(bins, blocks)
        for relation in blocks.dimensions:
            layout.add_dimension(relation)
            passes.pulse()

        self._bins = int(bins.offsets[-1])
        batch = max(_BATCH_BYTES // (8 * (2 + outputs) * max(self._bins, 1000)), 1)
        self._tree = tree = Tree(
            bins.offsets, bins.categorical, outputs, shape.max_depth, shape.min_leaf_rows, batch
        )
        self._histograms = Histograms(
            tree,
            [subtree.binned for subtree in layout.dimensions.values()],
            np.array([layout.runs[relation] for relation in layout.dimensions], np.int64),
            unit_hessians and outputs == 1,
            blocks.threads,
            _KEY_BYTES,
            np.zeros if batch > 1 else store.zeros,
        )
        self._splitters = [
            Splitter(
                self._histograms,
                shape.tried_features,
                shape.l2_reg,
                shape.min_hessian,
                shape.smoothing,
                MIN_LEVEL_ROWS if shape.smoothing else 1,
            )
            for _ in range(blocks.threads)
        ]
        longest = max(chunk.rows.size for chunk in blocks.chunks)
        self._scratch = [np.empty(longest, np.int32) for _ in self._splitters]
        self.leaves: dict[Chunk, Codes] = {
            chunk: store.zeros(chunk.rows.size, np.int32) for chunk in blocks.chunks
        }

        def rows(chunk: Chunk) -> Rows:
            order = store.zeros(chunk.rows.size, np.int32)
            runs = np.zeros((tree.slots, 2, 2), np.int32)
            return Rows(layout.root(chunk.rows), order, self.leaves[chunk], runs)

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
        histograms.scale(*np.max(list(fitted.values()), axis=0) * size)
        tree.start(key, size)

        def start(thread: int, chunk: Chunk) -> None:
            rows = self._rows[chunk]
            rows.start(key + self._numbers[chunk], self._shape.row_fraction)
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
