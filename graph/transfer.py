"""Moving batches to a device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from joinfit.graph import _kernels

_ALIGNMENT = 16  # bytes; Triton compiles a kernel again for a pointer that is aligned otherwise


class Parcel:
    """Nested tuples of tensors in one pinned buffer, which one asynchronous copy moves.

    Torch's host allocator reuses a pinned buffer only when the copy from it has ended.
    """

    def __init__(self, contents: Any, *, pin: bool = True) -> None:
        self._contents = contents
        tensors: dict[int, Tensor] = {}
        _map_tensors(lambda tensor: tensors.setdefault(id(tensor), tensor), contents)
        self._spans: dict[int, slice] = {}
        size, dense, parts = 0, [], []
        for key, tensor in tensors.items():
            room = -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT
            self._spans[key] = slice(size, size + tensor.nbytes)
            size += room
            dense.append(tensor.contiguous() if tensor.is_cpu else tensor.cpu().contiguous())
            parts.append((dense[-1].data_ptr(), tensor.nbytes, room))
        self._buffer = torch.empty(size, dtype=torch.uint8, pin_memory=pin)
        # In one call, as each of Torch's would give the GIL up, and then wait for it.
        _kernels.pack(self._buffer.numpy(), np.array(parts, np.int64).reshape(-1, 3))

    def open(self, device: torch.device) -> Any:
        """The contents on `device`. A tensor that stood twice in them is still one tensor."""
        buffer = self._buffer.to(device, non_blocking=True)
        views: dict[int, Tensor] = {}

        def view(like: Tensor) -> Tensor:
            found = buffer[self._spans[id(like)]].view(like.dtype).view(like.shape)
            return views.setdefault(id(like), found)

        return _map_tensors(view, self._contents)


def _map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, tuple):
        items = [_map_tensors(function, item) for item in value]
        return getattr(value, "_make", tuple)(items)
    return value
