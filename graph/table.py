"""A table of vectors that learns through the rows that a batch touches."""

from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from joinfit.graph.ops import apply_rows, gather

_FIRST_SQUARE = 1e-4  # Adagrad's sums start here, so a tiny first gradient takes no full step


class RowGradients(NamedTuple):
    rows: Tensor  # int32
    values: Tensor


class Table(nn.Module):
    """Like `nn.Embedding`, but a step costs only the rows used.

    A float32 `start` is trained in place.
    """

    weight: Tensor
    squares: Tensor

    def __init__(self, size: int, dim: int, start: ArrayLike | None = None) -> None:
        super().__init__()
        weight = torch.randn(size, dim).div_(dim) if start is None else torch.as_tensor(start)
        self.register_buffer("weight", weight.float().contiguous())
        self.register_buffer("squares", torch.full((size,), _FIRST_SQUARE))
        self._used: list[tuple[Tensor, Tensor]] = []

    def forward(self, rows: Tensor) -> Tensor:
        flat = rows if rows.ndim == 1 else rows.reshape(-1)
        flat = flat.int().contiguous()
        vectors = gather(self.weight, flat)
        if self.training and torch.is_grad_enabled():
            self._used.append((flat, vectors.requires_grad_()))
        return vectors if rows.ndim == 1 else vectors.view(*rows.shape, self.weight.shape[1])

    def take_gradients(self, distinct: Tensor | None = None) -> RowGradients | None:
        """The gradients of the rows used since the last call.

        `distinct` is a tensor known to repeat no row. Other uses have their repeats summed.
        """
        used = [RowGradients(rows, each.grad) for rows, each in self._used if each.grad is not None]
        self._used.clear()
        if len(used) == 1 and used[0].rows is distinct:
            return used[0]
        return summed(used) if used else None

    def descend(self, gradients: RowGradients | None, rate: float, adaptive: bool) -> None:
        if gradients:
            apply_rows(self.weight, *gradients, rate, self.squares if adaptive else None)

    def step(self, rate: float, adaptive: bool, distinct: Tensor | None = None) -> None:
        """Take the gradients and descend, as a training loop of your own must."""
        self.descend(self.take_gradients(distinct), rate, adaptive)


def summed(parts: list[RowGradients]) -> RowGradients:
    """With each row once."""
    given, values = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
    rows, places = torch.unique(given, return_inverse=True)
    return RowGradients(
        rows, values.new_zeros(len(rows), *values.shape[1:]).index_add_(0, places, values)
    )
