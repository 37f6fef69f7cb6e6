"""Move batches from the host's memory to a device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from joinfit.graph import _kernels

_ALIGNMENT = 16  # bytes; Triton compiles a kernel again for a pointer that is aligned otherwise


class Parcel:
    """Tensors, nested in tuples, lists and dicts, that move to a device in one asynchronous copy.

    Dense tensors are packed into one pinned buffer. Any other, such as a sparse one, is copied by
    itself. Torch's host allocator reuses a pinned buffer only when the copy from it has ended.
    """

    def __init__(self, contents: Any, *, pin: bool = True) -> None:
        self._contents = contents
        tensors: dict[int, Tensor] = {}
        _map_tensors(lambda tensor: tensors.setdefault(id(tensor), tensor), contents)
        self._spans: dict[int, slice] = {}  # each packed tensor's bytes in the buffer
        size, contiguous, parts = 0, [], []
        for key, tensor in tensors.items():
            if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
                continue
            padded = -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT
            self._spans[key] = slice(size, size + tensor.nbytes)
            size += padded
            contiguous.append(tensor.contiguous() if tensor.is_cpu else tensor.cpu().contiguous())
            parts.append((contiguous[-1].data_ptr(), tensor.nbytes, padded))
        self._buffer = torch.empty(size, dtype=torch.uint8, pin_memory=pin)
        # In one call, as each of Torch's would give the GIL up, and then wait for it.
        _kernels.pack(self._buffer.numpy(), np.array(parts, np.int64).reshape(-1, 3))

    def open(self, device: torch.device) -> Any:
        """Return the contents on `device`. A tensor that occurs twice is still one object."""
        buffer = self._buffer.to(device, non_blocking=True)
        moved: dict[int, Tensor] = {}

        def move(original: Tensor) -> Tensor:
            span = self._spans.get(id(original))
            if span is None:
                return original.to(device)
            view = buffer[span].view(original.dtype).view(original.shape)
            vars(view)["_host_bytes"] = self._buffer, span, view._version
            return view

        def move_once(original: Tensor) -> Tensor:
            if id(original) not in moved:
                moved[id(original)] = move(original)
            return moved[id(original)]

        return _map_tensors(move_once, self._contents)


def host_copy(tensor: Tensor) -> Tensor:
    """Return the values of `tensor` on the host, to be read only.

    Copying from a device waits for all its queued work. A tensor that came in a `Parcel`, and has
    not been written to since, is read from the parcel's own buffer instead.
    """
    if packed := vars(tensor).get("_host_bytes"):
        buffer, span, version = packed
        if version == tensor._version:
            values: Tensor = buffer[span].view(tensor.dtype).view(tensor.shape)
            return values
    return tensor.cpu()


def _map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, tuple):
        items = [_map_tensors(function, item) for item in value]
        return getattr(value, "_make", tuple)(items)  # a named tuple keeps its type
    if type(value) is list:
        return [_map_tensors(function, item) for item in value]
    if type(value) is dict:
        return {key: _map_tensors(function, item) for key, item in value.items()}
    return value
