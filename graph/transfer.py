"""Moving batches to a device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_ALIGNMENT = 16  # bytes; Triton compiles a kernel again for a pointer that is aligned otherwise


class Parcel:
    """Nested tuples of tensors in one pinned buffer, which one asynchronous copy moves.

    Torch's host allocator reuses a pinned buffer only when the copy from it has ended.
    """

    def __init__(self, contents: Any, *, pin: bool = True) -> None:
        self._contents = contents
        self._spans: dict[int, slice] = {}
        tensors: list[Tensor] = []
        _map_tensors(tensors.append, contents)
        size = 0
        for tensor in tensors:
            if id(tensor) not in self._spans:
                self._spans[id(tensor)] = slice(size, size + tensor.nbytes)
                size += -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT
        self._buffer = torch.empty(size, dtype=torch.uint8, pin_memory=pin)
        for tensor in tensors:
            self._view(self._buffer, tensor).copy_(tensor)

    def open(self, device: torch.device) -> Any:
        """The contents on `device`. A tensor that stood twice in them is still one tensor."""
        buffer = self._buffer.to(device, non_blocking=True)
        views: dict[int, Tensor] = {}
        return _map_tensors(
            lambda tensor: views.setdefault(id(tensor), self._view(buffer, tensor)), self._contents
        )

    def _view(self, buffer: Tensor, like: Tensor) -> Tensor:
        return buffer[self._spans[id(like)]].view(like.dtype).view(like.shape)


def _map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, tuple):
        items = [_map_tensors(function, item) for item in value]
        return getattr(value, "_make", tuple)(items)
    return value
