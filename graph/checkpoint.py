"""Save training's state to a file, so that an interrupted run can be resumed."""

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


class TrainingState(NamedTuple):
    """Everything that changes during training. Restoring writes into these objects in place."""

    model: nn.Module
    optimizer: torch.optim.Optimizer | None
    curve: dict[str, Tensor]
    generators: dict[str, torch.Generator]


@dataclass
class Checkpoint:
    """A checkpoint file. It holds only tensors and numbers, so reading it runs no code."""

    path: Path
    run: str  # identifies the data and settings; a file from another run is refused
    interval: float = 60  # seconds
    notice: Callable[[str], None] = lambda text: None
    _saved: float = field(default_factory=time.monotonic)

    def due(self) -> bool:
        """Return whether `interval` has passed since the last save."""
        return time.monotonic() - self._saved >= self.interval

    def save(self, step: int, live: TrainingState) -> None:
        """Replace the file atomically with the state after `step` steps."""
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

    def restore(self, live: TrainingState) -> int:
        """Load the file into `live`, and return the number of steps already taken.

        If there is no file yet, one is written and the result is 0.
        """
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
