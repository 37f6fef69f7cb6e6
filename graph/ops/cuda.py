"""The CUDA kernels for `graph.ops`, written in Triton.

No kernel uses atomics. No call waits for the device, except to check row numbers that were computed
there. A *bag* is a list of row numbers, which are its *members*.
"""

# Triton reads a kernel's annotations as its own types, and has no stubs.
# mypy: disable-error-code="import-untyped, import-not-found, no-untyped-def, untyped-decorator"

import torch
import triton
import triton.language as tl
from torch import Tensor

from joinfit.graph import _kernels
from joinfit.graph.batch import Bags
from joinfit.graph.ops import checks
from joinfit.graph.transfer import host_copy

_TILE = 16  # rows that a program holds at a time


def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`."""
    checks.take_rows(table, rows)
    _check_range(rows, table)
    return table.index_select(0, rows)


def sum_rows(table: Tensor, bags: Bags, weights: Tensor | None = None) -> Tensor:
    """Return the sum of each bag's rows of `table`, with each member scaled by its weight."""
    checks.sum_rows(table, bags, weights)
    _check_range(bags.members, table)
    out = table.new_empty(len(bags.offsets) - 1, table.shape[1])
    if len(out):
        _sum_rows[(len(out),)](table, *bags, weights, out, **_shape(table))
    return out


def pair_terms(vectors: Tensor, pairs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return `pair_loss`, and its derivative by each pair's dot product, of shape (m,)."""
    checks.pair_terms(vectors, pairs, weights)
    _check_range(pairs, vectors)
    count = len(weights)
    losses, slopes = weights.new_empty(triton.cdiv(count, _TILE)), torch.empty_like(weights)
    if count:
        _pair_terms[(len(losses),)](
            vectors, pairs, weights, losses, slopes, count, **_shape(vectors)
        )
    return losses.sum(), slopes


def apply_rows(
    table: Tensor, rows: Tensor, gradients: Tensor, squares: Tensor | None, rate: float
) -> None:
    """Take the step that `ops.apply_rows` describes."""
    checks.apply_rows(table, rows, gradients, squares)
    _check_range(rows, table)
    if count := len(rows):
        _apply_rows[(triton.cdiv(count, _TILE),)](
            table, rows, gradients, squares, float(rate), count, **_shape(table)
        )


def _check_range(rows: Tensor, table: Tensor) -> None:
    """Run the check that the CPU's kernels begin with, as a Triton kernel cannot raise an error."""
    _kernels.check_range(host_copy(rows).numpy().ravel(), len(table))


def _shape(table: Tensor) -> dict[str, int]:
    """Return the kernels' compile-time constants. Triton's blocks are a power of 2 wide."""
    return {"DIM": table.shape[1], "WIDTH": triton.next_power_of_2(table.shape[1]), "TILE": _TILE}


@triton.jit
def _load_rows(table, rows, live, DIM: tl.constexpr, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)[None, :]
    cells = table + rows.to(tl.int64)[:, None] * DIM + columns
    return tl.load(cells, mask=live[:, None] & (columns < DIM), other=0.0)


@triton.jit
def _sum_rows(
    table,
    offsets,
    members,
    weights,
    out,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
):
    bag = tl.program_id(0).to(tl.int64)
    start, stop = tl.load(offsets + bag), tl.load(offsets + bag + 1)
    sums = tl.zeros((TILE, WIDTH), tl.float32)
    while start < stop:
        at = start + tl.arange(0, TILE)
        live = at < stop
        rows = _load_rows(table, tl.load(members + at, mask=live, other=0), live, DIM, WIDTH)
        if weights is not None:
            rows *= tl.load(weights + at, mask=live, other=0.0)[:, None]
        sums += rows
        start += TILE
    columns = tl.arange(0, WIDTH)
    tl.store(out + bag * DIM + columns, tl.sum(sums, axis=0), mask=columns < DIM)


@triton.jit(do_not_specialize=["count"])
def _pair_terms(
    vectors,
    pairs,
    weights,
    losses,
    slopes,
    count,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
):
    at = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    live = at < count
    left = _load_rows(vectors, tl.load(pairs + 2 * at, mask=live, other=0), live, DIM, WIDTH)
    right = _load_rows(vectors, tl.load(pairs + 2 * at + 1, mask=live, other=0), live, DIM, WIDTH)
    signed = tl.load(weights + at, mask=live, other=0.0)
    margins = tl.sum(left * right, axis=1) * tl.where(signed < 0, -1.0, 1.0)
    small = tl.exp(-tl.abs(margins))
    terms = tl.abs(signed) * (tl.log(1 + small) + tl.where(margins > 0, 0.0, -margins))
    tl.store(losses + tl.program_id(0), tl.sum(terms, axis=0))
    tl.store(slopes + at, -signed * tl.where(margins < 0, 1.0, small) / (1 + small), mask=live)


@triton.jit(do_not_specialize=["count"])
def _apply_rows(
    table,
    rows,
    gradients,
    squares,
    rate,
    count,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
):
    at = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    live = at < count
    row = tl.load(rows + at, mask=live, other=0).to(tl.int64)
    steps = _load_rows(gradients, at, live, DIM, WIDTH)
    if squares is not None:
        sums = tl.load(squares + row, mask=live, other=1.0) + tl.sum(steps * steps, axis=1) / DIM
        tl.debug_barrier()  # several threads may have read a sum that one of them now writes
        tl.store(squares + row, sums, mask=live)
        steps = steps / tl.sqrt(sums)[:, None]
    columns = tl.arange(0, WIDTH)[None, :]
    cells, inside = table + row[:, None] * DIM + columns, live[:, None] & (columns < DIM)
    tl.store(cells, tl.load(cells, mask=inside) - rate * steps, mask=inside)
