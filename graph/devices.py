"""Choosing a device, and seeding its random streams."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from shutil import which

import torch

from joinfit.errors import MissingDependency, OptionError
from joinfit.graph.ranks import local_place


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and not _missing() else "cpu"
    if name == "cpu":
        return torch.device(name)
    if name == "cuda" and local_place()[1] > 1:
        name = f"cuda:{local_place()[0]}"
    kind, _, index = name.partition(":")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise OptionError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    if int(index or 0) >= torch.cuda.device_count():
        raise OptionError(f"device {name!r} is not available to this Torch; use device = 'cpu'")
    if missing := _missing():
        raise MissingDependency(f"training on CUDA needs {missing}")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def _missing() -> str | None:
    if find_spec("triton") is None:
        return "Triton: pip install triton"
    if not any(map(which, (os.environ.get("CC", "gcc"), "clang"))):
        return "a C compiler for Triton's launchers: install gcc"
    return None


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed Torch for work on `device`, and leave the caller's random streams as they were."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        reseed(seed, device)
        yield


def reseed(seed: int, device: torch.device) -> None:
    for generator in generators(device).values():
        generator.manual_seed(seed)


def generators(device: torch.device) -> dict[str, torch.Generator]:
    """Those that a module on `device` may draw from, as dropout does."""
    found = {"rng": torch.default_generator}
    if device.type == "cuda":
        torch.cuda.init()  # type: ignore[no-untyped-call]
        index = torch.cuda.current_device() if device.index is None else device.index
        found["cuda_rng"] = torch.cuda.default_generators[index]
    return found
