"""A file from which an interrupted run goes on."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from typing import NamedTuple

import torch
from torch import Tensor, nn

from joinfit.errors import OptionError
from joinfit.files import replacing


class Live(NamedTuple):
    """All that changes as a run goes."""

    model: nn.Module
    optimizer: torch.optim.Optimizer | None
    curve: dict[str, Tensor]
    generators: dict[str, torch.Generator]


@dataclass
class Checkpoint:
    """Holds tensors and numbers only, and is read without running any code."""

    path: Path
    run: str  # identifies the data and settings; a file from another run is refused
    interval: float = 60  # seconds
    notice: Callable[[str], None] = lambda text: None
    _saved: float = field(default_factory=time.monotonic)

    def due(self) -> bool:
        return time.monotonic() - self._saved >= self.interval

    def save(self, step: int, live: Live) -> None:
        model, optimizer, curve, generators = live
        state = {
            "run": self.run,
            "step": step,
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict() if optimizer else None,
            "curve": curve,
            **{name: generator.get_state() for name, generator in generators.items()},
        }
        with replacing(self.path, OptionError, "checkpoint ") as file:
            torch.save(state, file)
        self._saved = time.monotonic()

    def restore(self, live: Live) -> int:
        """Load the file, and return its number of steps. With no file, start one."""
        if not self.path.exists():
            self.save(0, live)  # a path that cannot be written fails now
            return 0
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            run = state["run"]
        except (OSError, RuntimeError, UnpicklingError, EOFError, LookupError, TypeError):
            raise OptionError(f"{self.path} exists and is not a joinfit checkpoint") from None
        if run != self.run:
            raise OptionError(
                f"checkpoint {self.path} is of other rows or options; delete it, or name another"
            )
        model, optimizer, curve, generators = live
        model.load_state_dict(state["model"])
        if optimizer:
            optimizer.load_state_dict(state["optimizer"])
        for name, tensor in curve.items():
            tensor.copy_(state["curve"][name])
        for name in generators.keys() & state.keys():  # the device may be another
            generators[name].set_state(state[name])
        self.notice(f"resumed from a checkpoint at step {state['step']:,}")
        return int(state["step"])
