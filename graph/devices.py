"""Choose the device that a graph model trains on.

A GPU is used only after it has taken a trial step and got the CPU's answer. If it cannot,
`device = 'auto'` trains on the CPU and says why, and a GPU that was asked for by name is an error.
"""

import os
import re
from collections.abc import Callable
from importlib.util import find_spec
from shutil import which

import numpy as np
import torch

from joinfit.errors import Error, LimitError, MissingDependency, OptionError, TrainingError
from joinfit.graph.adjacency import Float32Array, Graph
from joinfit.graph.ranks import Ranks, local_place
from joinfit.graph.samplers import UniformEdge
from joinfit.graph.table import Table
from joinfit.graph.trainer import Trainer

CPU = torch.device("cpu")

_MIN_FREE_BYTES = 256 * 2**20  # for CUDA's own workspaces, beside the model and its batches
_TRIAL_VERTICES = 20  # more than the rows that one program of a Triton kernel takes
_TRIAL_TOLERANCE = 1e-3  # as a share of the step's length


class DeviceChoice:
    """The device that a job trains on. Under `auto` it may change from a GPU to the CPU.

    Under torchrun every process, or *rank*, must make the same calls, because they all use a GPU
    or none does.
    """

    def __init__(self, name: str, dim: int, ranks: Ranks, notice: Callable[[str], None]) -> None:
        """Find the device that `name` stands for, and try it with vectors of `dim` numbers."""
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", name):
            raise OptionError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}")
        self.device = CPU
        self.is_automatic = name == "auto"
        self._name, self._ranks, self._notice = name, ranks, notice

        wants_gpu = torch.cuda.is_available() if self.is_automatic else name != "cpu"
        if not any(ranks.from_all(wants_gpu)):
            return

        def try_gpu() -> None:
            if not wants_gpu:
                raise OptionError("device is 'cpu'" if name == "cpu" else "Torch finds no GPU")
            self.device = _find_gpu(name)
            _check_free_memory(self.device, 0)
            _check_trial_step(self.device, dim)

        if self._passes_on_all_ranks(try_gpu):
            self._passes_on_all_ranks(lambda: ranks.connect_gpus(self.device), short_wait=True)

    @property
    def is_gpu(self) -> bool:
        """Whether training runs on a GPU."""
        return self.device != CPU

    def make_room(self, needed_bytes: int) -> None:
        """Fall back to the CPU if the GPU has too little memory free, or raise if it was named."""
        if self.is_gpu:
            self._passes_on_all_ranks(lambda: _check_free_memory(self.device, needed_bytes))

    def fall_back(self, reason: str) -> None:
        """Use the CPU from now on, and tell the user why."""
        self.device = CPU
        self._notice(f"training on the CPU, and not on a GPU: {reason}")

    def _passes_on_all_ranks(self, check: Callable[[], None], *, short_wait: bool = False) -> bool:
        """Run `check`. If it raises on any rank, fall back, or raise if a GPU was named."""
        failure: Error | None = None
        try:
            check()
        except Error as error:
            failure = error
        except Exception as error:  # a driver or a compiler may raise anything
            failure = TrainingError(f"CUDA failed with {describe_failure(error)}")
            failure.__cause__ = error

        own_reason = None if failure is None else str(failure)
        try:
            reasons = self._ranks.from_all(own_reason, short_wait=short_wait)
        except TrainingError as error:
            if failure is None:
                raise
            raise failure from error  # the others did not answer, and this rank knows more
        for rank, reason in enumerate(reasons):
            if reason is None:
                continue
            if self._ranks.count > 1:
                reason = f"on rank {rank}, {reason}"
            if self._name.startswith("cuda"):
                raise failure or TrainingError(reason)
            self.fall_back(reason)
            return False
        return True


def describe_failure(error: BaseException) -> str:
    """Return the type and the text of the exception that `error` began with, on one line."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def _find_gpu(name: str) -> torch.device:
    """Return this process's GPU, if it and the tools that compile kernels for it are there."""
    count = torch.cuda.device_count()
    local_rank, local_ranks = local_place()
    _, _, number = name.partition(":")
    if int(number or 0) >= count:
        raise OptionError(f"device {name!r} is not available to this Torch")
    if number:
        index = int(number)
    elif local_ranks == 1:
        index = torch.cuda.current_device()
    elif local_rank < count:
        index = local_rank
    else:
        raise OptionError(f"{local_ranks} ranks need a GPU each, and this machine has {count}")

    if find_spec("triton") is None:
        raise MissingDependency("training on CUDA needs Triton: pip install triton")
    if not any(map(which, (os.environ.get("CC", "gcc"), "clang"))):
        raise MissingDependency(
            "training on CUDA needs a C compiler for Triton's launchers: install gcc"
        )
    return torch.device("cuda", index)


def _check_free_memory(device: torch.device, needed_bytes: int) -> None:
    free, _ = torch.cuda.mem_get_info(device)
    # Torch keeps what an earlier job has freed, and the driver counts that as used.
    free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    needed_bytes += _MIN_FREE_BYTES
    if free < needed_bytes:
        raise LimitError(
            f"{device} has {free / 2**20:,.0f} MB of memory free,"
            f" and training needs at least {needed_bytes / 2**20:,.0f} MB"
        )


def _check_trial_step(device: torch.device, dim: int) -> None:
    wanted = _trial_step(CPU, dim)
    try:
        found = _trial_step(device, dim)
    except Exception as error:
        raise TrainingError(
            f"a trial step on {device} failed with {describe_failure(error)}"
        ) from error
    if not np.linalg.norm(found - wanted) <= _TRIAL_TOLERANCE * np.linalg.norm(wanted):
        raise TrainingError(f"a trial step on {device} gave another result than on the CPU")


def _trial_step(device: torch.device, dim: int) -> Float32Array:
    """Take one step of the real trainer on a small ring, and return how each vector moved."""
    vertices = np.arange(_TRIAL_VERTICES)
    ring = Graph.from_edges(vertices, np.roll(vertices, 1))
    start = np.random.default_rng(0).normal(0, dim**-0.5, (ring.size, dim)).astype(np.float32)
    sampler = UniformEdge(ring, sample_edges=ring.size, negative_samples=2)
    table = Table(ring.size, dim, start.copy())
    trainer = Trainer(sampler, table, steps=1, device=device, threads=1)
    trainer.run()
    return trainer.vectors() - start
