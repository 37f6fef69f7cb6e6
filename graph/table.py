"""A table of vectors that learns through the rows that a batch touches."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from joinfit.graph.ops import apply_rows, gather

_FIRST_SQUARE = 1e-4  # Adagrad's sums start here, so a tiny first gradient takes no full step


class Table(nn.Module):
    """Like `nn.Embedding`, but a step costs only the rows used. The trainer calls `step`.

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

    def step(self, rate: float, adaptive: bool, distinct: Tensor | None = None) -> None:
        """Apply the gradients of the rows used since the last step.

        `distinct` is a tensor known to repeat no row. Other uses have their repeats summed first.
        """
        used = [(rows, vectors.grad) for rows, vectors in self._used if vectors.grad is not None]
        self._used.clear()
        if not used:
            return
        rows, gradients = used[0]
        if len(used) > 1 or rows is not distinct:
            rows, places = torch.unique(torch.cat([rows for rows, _ in used]), return_inverse=True)
            gradients = gradients.new_zeros(len(rows), gradients.shape[1])
            gradients.index_add_(0, places, torch.cat([each for _, each in used]))
        apply_rows(self.weight, rows, gradients, rate, self.squares if adaptive else None)
