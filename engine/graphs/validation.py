"""Check that a graph model's record is consistent, as a file or another role may have made it.

A fault raises `ValueError`, or whatever reading the bad value raises. The registry reports either
as a damaged model.

The *record* is the plain data that is stored for a model. Its edges are in one of the two layouts
that `joinfit.graph.adjacency.stored_neighbours` reads. In a bipartite graph, `split` is the first
vertex of the second side, and in any other it is 0.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.record import Record


def check_graph_record(record: Record) -> None:
    """Check the vertices, and the edges or the classifier's head if the record has them."""
    if record.vertices is None:
        raise ValueError("it has no vectors")
    parameters, arrays, sides = record.parameters, record.arrays, record.vertices.sides
    size, dim = record.vertices.vectors.shape
    split = parameters["split"]
    _require(type(split) is int and 0 <= split < size and bool(split) == bool(sides), "split")
    _require(_are_texts(parameters["id_types"]) and parameters["id_types"], "id_types")
    if sides:
        first, second = set(sides[:split]), set(sides[split:])
        _require(len(first) == len(second) == 1 and first != second, "sides")
    if "link_priors" in arrays:
        _require(_are_reals(arrays["link_priors"], size), "link_priors")
        _check_edges(arrays, size, split)
    if record.model_type == "node_classifier":
        _check_head(record, size, dim)


def _check_edges(arrays: dict[str, NDArray[Any]], size: int, split: int) -> None:
    if "edge_offsets" in arrays:
        offsets, targets = arrays["edge_offsets"], arrays["edge_targets"]
        _require(_are_indices(offsets, len(targets) + 1) and len(offsets) == size + 1, "edges")
        _require((offsets[:-1] <= offsets[1:]).all() and _are_indices(targets, size), "edges")
        if split:  # each side's edges lead to the other
            first, second = np.split(targets, [offsets[split]])
            _require(first.min(initial=split) >= split > second.max(initial=0), "edges")
        return
    offsets, spans, members = (arrays[name] for name in ("span_offsets", "spans", "span_members"))
    _require(_are_indices(offsets, len(spans) + 1) and len(offsets) == size + 1, "spans")
    _require(not split and _are_indices(members, size), "spans")
    _require(spans.shape[1:] == (2,) and _are_indices(spans.ravel(), len(members) + 1), "spans")


def _check_head(record: Record, size: int, dim: int) -> None:
    parameters, arrays = record.parameters, record.arrays
    _require(_are_texts(parameters["labels"]) and parameters["labels"], "labels")
    _require(_are_texts([parameters["label_type"]]), "label_type")
    _require(_are_texts(parameters["ids_without_edges"]), "ids_without_edges")
    _require(_are_indices(np.array([parameters["labelled_row"]]), size), "labelled_row")
    _require(_are_indices(arrays["unlabelled"], size), "unlabelled rows")
    labels = len(parameters["labels"])
    _require(_are_reals(arrays["head_weights"], dim, labels), "head")
    _require(all(_are_reals(arrays[n], labels) for n in ("head_biases", "label_rates")), "head")
    _require(type(parameters["exclusive"]) is bool and 0 <= parameters["threshold"] <= 1, "head")


def _are_texts(values: object) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _are_reals(array: NDArray[Any], *shape: int) -> bool:
    return array.shape == shape and array.dtype.kind == "f"


def _are_indices(array: NDArray[Any], limit: int) -> bool:
    is_list = array.ndim == 1 and array.dtype in (np.int32, np.int64)
    return is_list and (not array.size or bool(0 <= array.min() <= array.max() < limit))


def _require(condition: object, name: str) -> None:
    if not condition:
        raise ValueError(f"its {name} and its vectors do not agree")
