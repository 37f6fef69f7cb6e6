"""Store a forest in a record, as an array for each of its fields, and check it when it is read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.scoring.forms.protocol import RecordContext, StoredForm
from joinfit.engine.scoring.forms.validation import require, require_indices

if TYPE_CHECKING:
    from joinfit.engine.scoring.forms.forest.form import Forest

_DTYPES: dict[str, type[Any]] = {
    "base": np.float64,
    "roots": np.int32,
    "first": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "left": np.int32,
    "right": np.int32,
    "default_left": np.bool_,
    "starts": np.int64,
    "members": np.int32,
    "values": np.float64,
}


def encode(forest: Forest) -> StoredForm:
    """Return the forest's arrays. It needs no parameters."""
    arrays = {name: np.asarray(getattr(forest, name), dtype) for name, dtype in _DTYPES.items()}
    return StoredForm({}, arrays)


def typed_arrays(stored: StoredForm) -> dict[str, NDArray[Any]]:
    """Return a stored forest's fields by name, each cast to its type."""
    return {name: stored.arrays[name].astype(dtype) for name, dtype in _DTYPES.items()}


def validate(forest: Forest, context: RecordContext) -> None:
    """Raise ValueError unless the nodes form trees, and every index in them is within bounds."""
    node_count, leaf_width = forest.values.shape
    require(leaf_width >= 1 and forest.base.ndim == forest.roots.ndim == forest.members.ndim == 1)
    by_node = forest.feature, forest.threshold, forest.left, forest.right, forest.default_left
    require(all(array.shape == (node_count,) for array in (*by_node, forest.starts[1:])))
    require(forest.first.shape == forest.roots.shape)
    require_indices(forest.roots, node_count)
    require_indices(forest.first, forest.width - leaf_width + 1)
    category_count = len(context.level_counts)
    require_indices(forest.feature + category_count, context.number_count + category_count)

    # Children come after their parents, so there is no cycle. No node is reached in two ways.
    splits = np.flatnonzero(~forest.is_leaf)
    children = forest.left[splits], forest.right[splits]
    for side in children:
        require_indices(side - splits - 1, node_count - splits - 1)
    require(np.bincount(np.concatenate([forest.roots, *children])).max(initial=0) <= 1)

    # Members are levels of their node's category. Any other node has a limit of 0, and so none.
    require(forest.starts[0] == 0 and forest.starts[-1] == len(forest.members))
    categories = np.where(forest.feature < 0, ~forest.feature, -1)
    limits = np.append(context.level_counts, 0).take(categories)
    require_indices(forest.members, limits.repeat(np.diff(forest.starts)))
