"""The CPU's kernels for `graph.ops`. Their results do not depend on the number of threads.

A *bag* is a list of row numbers, which are its *members*.
"""

import numpy as np
import torch
from torch import Tensor

from joinfit.graph import _kernels
from joinfit.graph.batch import Bags
from joinfit.graph.ops import checks
from joinfit.graph.threads import run_in_parallel


def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`."""
    checks.take_rows(table, rows)
    count = len(rows)
    out = table.new_empty(count, table.shape[1])
    run_in_parallel(
        _kernels.take_rows, table.numpy(), rows.numpy(), out.numpy(), rows=count, reads=count
    )
    return out


def sum_rows(table: Tensor, bags: Bags, weights: Tensor | None = None) -> Tensor:
    """Return the sum of each bag's rows of `table`, with each member scaled by its weight."""
    checks.sum_rows(table, bags, weights)
    offsets, members = bags.offsets.numpy(), bags.members.numpy()
    out = table.new_empty(len(offsets) - 1, table.shape[1])
    arguments = table.numpy(), offsets, members, None if weights is None else weights.numpy()
    run_in_parallel(
        _kernels.sum_rows, *arguments, out.numpy(), rows=len(offsets) - 1, reads=len(members)
    )
    return out


def pair_terms(vectors: Tensor, pairs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return `pair_loss`, and its derivative by each pair's dot product, of shape (m,)."""
    checks.pair_terms(vectors, pairs, weights)
    signed, ends = weights.numpy(), pairs.numpy().ravel()
    margins = np.empty_like(signed)
    run_in_parallel(
        _kernels.pair_dots, vectors.numpy(), ends, margins, rows=len(signed), reads=len(signed)
    )
    with np.errstate(all="ignore"):  # the trainer reports a loss that is not finite
        margins *= np.sign(signed)
        small = np.exp(-np.minimum(np.abs(margins), 60))  # subnormal floats are slow
        losses = np.abs(signed) * (np.log(1 + small) - np.minimum(margins, 0))
        slopes = -signed * np.maximum(small, margins < 0) / (1 + small)
        return torch.from_numpy(np.asarray(losses.sum())), torch.from_numpy(slopes)


def apply_rows(
    table: Tensor, rows: Tensor, gradients: Tensor, squares: Tensor | None, rate: float
) -> None:
    """Take the step that `ops.apply_rows` describes."""
    checks.apply_rows(table, rows, gradients, squares)
    sums = None if squares is None else squares.numpy()
    arguments = table.numpy(), rows.numpy(), gradients.numpy(), sums, rate
    run_in_parallel(_kernels.apply_rows, *arguments, rows=len(rows), reads=len(rows))
