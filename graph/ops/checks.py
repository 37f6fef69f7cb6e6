"""Check what each kernel requires of its arguments, on any device.

The kernels read memory through raw pointers, and a user's module can call them. Without these
checks, a tensor of another layout or type would give wrong numbers and no error.
"""

import torch
from torch import Tensor

from joinfit.graph.batch import Bags


def take_rows(table: Tensor, rows: Tensor) -> None:
    """Raise ValueError unless the kernel `take_rows` can take these arguments."""
    _require("the table", table, torch.float32, 2)
    _require("the rows", rows, torch.int32, 1)


def sum_rows(table: Tensor, bags: Bags, weights: Tensor | None) -> None:
    """Raise ValueError unless the kernel `sum_rows` can take these arguments."""
    take_rows(table, bags.members)
    _require("the bags' offsets", bags.offsets, torch.int64, 1)
    if weights is not None:
        _require_number_for_each("the weights", weights, bags.members)


def pair_terms(vectors: Tensor, pairs: Tensor, weights: Tensor) -> None:
    """Raise ValueError unless the kernel `pair_terms` can take these arguments."""
    _require("the vectors", vectors, torch.float32, 2)
    _require("the pairs", pairs, torch.int32, 2)
    if pairs.shape[1] != 2:
        raise ValueError(f"the pairs must have two columns, not {pairs.shape[1]}")
    _require_number_for_each("the weights", weights, pairs)


def apply_rows(table: Tensor, rows: Tensor, gradients: Tensor, squares: Tensor | None) -> None:
    """Raise ValueError unless the kernel `apply_rows` can take these arguments."""
    take_rows(table, rows)
    _require("the gradients", gradients, torch.float32, 2)
    if gradients.shape != (rows.shape[0], table.shape[1]):
        raise ValueError(f"{len(rows)} rows cannot take gradients of {tuple(gradients.shape)}")
    if squares is not None:
        _require_number_for_each("the squares", squares, table)


def _require(name: str, tensor: Tensor, dtype: torch.dtype, ndim: int) -> None:
    if tensor.dtype != dtype or tensor.ndim != ndim:
        raise ValueError(
            f"{name} must be {ndim}-dimensional {dtype},"
            f" not {tensor.ndim}-dimensional {tensor.dtype}"
        )
    if tensor.layout != torch.strided or not tensor.is_contiguous():
        raise ValueError(f"{name} must be dense and contiguous")


def _require_number_for_each(name: str, numbers: Tensor, rows: Tensor) -> None:
    _require(name, numbers, torch.float32, 1)
    if numbers.shape[0] != rows.shape[0]:
        raise ValueError(f"{name} must be {len(rows):,} numbers, not {len(numbers):,}")
