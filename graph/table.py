"""An embedding table, whose training step reads and writes only the rows that a batch used."""

from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from joinfit.graph.ops import apply_rows, gather

# Adagrad's sums start here, so that a tiny first gradient takes no full step.
_INITIAL_ACCUMULATOR = 1e-4


class RowGradients(NamedTuple):
    """The gradient of some rows of a table: `values[i]` belongs to row `rows[i]`."""

    rows: Tensor  # int32
    values: Tensor


class Table(nn.Module):
    """A trainable matrix of shape (size, dim), used like `nn.Embedding`.

    `weight` is a buffer and not a parameter, so Torch's optimizers ignore it. Instead the table
    remembers the rows that it gave out, and `step` updates only those. A float32 `start` is trained
    in place.

    >>> table = Table(100, 8)
    >>> table(torch.tensor([3, 7])).square().sum().backward()
    >>> table.step(rate=0.1, adaptive=True)
    """

    weight: Tensor
    squares: Tensor  # (size,) Adagrad's running sum of each row's mean squared gradient

    def __init__(self, size: int, dim: int, start: ArrayLike | None = None) -> None:
        super().__init__()
        weight = torch.randn(size, dim).div_(dim) if start is None else torch.as_tensor(start)
        self.register_buffer("weight", weight.float().contiguous())
        self.register_buffer("squares", torch.full((size,), _INITIAL_ACCUMULATOR))
        self._used: list[tuple[Tensor, Tensor]] = []

    def forward(self, rows: Tensor) -> Tensor:
        """Return the vectors of `rows`, with shape (*rows.shape, dim)."""
        flat = rows if rows.ndim == 1 else rows.reshape(-1)
        flat = flat.int().contiguous()
        vectors = gather(self.weight, flat)
        if self.training and torch.is_grad_enabled():
            self._used.append((flat, vectors.requires_grad_()))
        return vectors if rows.ndim == 1 else vectors.view(*rows.shape, self.weight.shape[1])

    def take_gradients(self, distinct: Tensor | None = None) -> RowGradients | None:
        """Return the gradients of the rows used since the last call, with each row once.

        If the only use was of the tensor `distinct`, which must repeat no row, the work of summing
        repeats is skipped.
        """
        used = [
            RowGradients(rows, vectors.grad)
            for rows, vectors in self._used
            if vectors.grad is not None
        ]
        self._used.clear()
        if len(used) == 1 and used[0].rows is distinct:
            return used[0]
        return summed(used) if used else None

    def descend(self, gradients: RowGradients | None, rate: float, adaptive: bool) -> None:
        """Update the rows that have `gradients`, by Adagrad if `adaptive` and else by SGD."""
        if gradients:
            apply_rows(self.weight, *gradients, rate, self.squares if adaptive else None)

    def step(self, rate: float, adaptive: bool, distinct: Tensor | None = None) -> None:
        """Take the gradients and descend. A training loop of your own calls this each step."""
        self.descend(self.take_gradients(distinct), rate, adaptive)


def summed(parts: list[RowGradients]) -> RowGradients:
    """Merge several gradients into one that has each row once."""
    given, values = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
    rows, places = torch.unique(given, return_inverse=True)
    return RowGradients(
        rows, values.new_zeros(len(rows), *values.shape[1:]).index_add_(0, places, values)
    )
