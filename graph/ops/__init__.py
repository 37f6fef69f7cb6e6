"""The three operations of a training step: `gather`, `pair_loss` and `apply_rows`.

Each runs a Cython kernel on the CPU, and a Triton kernel on CUDA. Tables are contiguous float32
matrices, and row numbers are int32.

A *bag* is a list of row numbers whose rows are added up (see `batch.Bags`).
"""

from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from joinfit.graph.batch import Bags, Batch
from joinfit.graph.ops import cpu


def gather(table: Tensor, rows: Tensor | Bags, inverse: Bags | None = None) -> Tensor:
    """Return some rows of `table`, or for `Bags` the sum of each bag's rows.

    Plain rows carry no gradient. Sums are differentiable if `inverse` lists, for each row of
    `table`, the bags that hold it.
    """
    gathered: Tensor
    if isinstance(rows, Tensor):
        gathered = _kernels(table).take_rows(table.detach(), rows)
    else:
        gathered = _SumRows.apply(table, rows, inverse)  # type: ignore[no-untyped-call]
    return gathered


def pair_loss(vectors: Tensor, batch: Batch) -> Tensor:
    """Return the logistic loss of telling the batch's edges from its non-edges.

    `vectors` has shape (n, dim), with a row for each of `batch.vertices`. Over the pairs (i, j)
    with weights w, which are positive for edges and negative for non-edges, the loss is

        −Σ |w| · log σ(sign(w) · vectors[i] @ vectors[j])
    """
    if vectors.ndim != 2 or len(vectors) != len(batch.vertices):
        raise ValueError(
            f"{len(batch.vertices)} vertices need a vector each, not shape {tuple(vectors.shape)}"
        )
    loss: Tensor = _PairLoss.apply(vectors.float().contiguous(), batch)  # type: ignore[no-untyped-call]
    return loss


def apply_rows(
    table: Tensor, rows: Tensor, gradients: Tensor, rate: float, squares: Tensor | None = None
) -> None:
    """Update `rows` of `table` in place, by SGD or row-wise Adagrad. No row may repeat.

    For SGD a row with gradient g moves by −rate × g. With `squares`, which has a number for each
    row of the table, the row's number first grows by mean(g²), and the step is divided by its root.
    """
    _kernels(table).apply_rows(table, rows, gradients.contiguous(), squares, rate)


def _kernels(tensor: Tensor) -> ModuleType:
    """Return the module of kernels for the device that `tensor` is on."""
    return import_module("joinfit.graph.ops.cuda") if tensor.is_cuda else cpu


class _SumRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, bags: Bags, inverse: Bags | None) -> Any:
        ctx.inverse = inverse
        sums = _kernels(table).sum_rows(table.detach(), bags)
        if inverse is None:
            ctx.mark_non_differentiable(sums)
        return sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradients: Tensor) -> Any:
        return _kernels(gradients).sum_rows(gradients.contiguous(), ctx.inverse), None, None


class _PairLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, batch: Batch) -> Any:
        loss, ctx.slopes = _kernels(vectors).pair_terms(
            vectors.detach(), batch.pairs.contiguous(), batch.weights.contiguous()
        )
        ctx.save_for_backward(vectors)
        ctx.batch = batch
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> Any:
        [vectors] = ctx.saved_tensors
        weights = (ctx.slopes * scale).index_select(0, ctx.batch.pair_of)
        return _kernels(vectors).sum_rows(vectors.detach(), ctx.batch.partners, weights), None
