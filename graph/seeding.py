"""Seed Torch's random streams, on the CPU and on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed Torch for work on `device`, and leave the caller's random streams as they were."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        reseed(seed, device)
        yield


def reseed(seed: int, device: torch.device) -> None:
    """Seed every random stream that a module on `device` may draw from."""
    for generator in generators(device).values():
        generator.manual_seed(seed)


def generators(device: torch.device) -> dict[str, torch.Generator]:
    """Return the streams that a module on `device` may draw from, as dropout does."""
    found = {"rng": torch.default_generator}
    if device.type == "cuda":
        torch.cuda.init()  # type: ignore[no-untyped-call]
        index = torch.cuda.current_device() if device.index is None else device.index
        found["cuda_rng"] = torch.cuda.default_generators[index]
    return found
