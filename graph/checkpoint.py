"""A file from which an interrupted run goes on."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from secrets import token_hex

import torch
from torch import Tensor, nn

from joinfit.errors import OptionError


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

    def save(
        self,
        step: int,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None,
        curve: dict[str, Tensor],
    ) -> None:
        state = {
            "run": self.run,
            "step": step,
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict() if optimizer else None,
            "curve": curve,
            "rng": torch.get_rng_state(),
        }
        # A worker that was presumed dead may still be writing, so the name is this write's own.
        partial = self.path.with_name(f"{self.path.name}.{token_hex(4)}.partial")
        try:
            with partial.open("wb") as file:
                torch.save(state, file)
            partial.replace(self.path)
        except OSError as error:
            raise OptionError(f"cannot write checkpoint {self.path}: {error.strerror}") from None
        finally:
            with suppress(OSError):
                partial.unlink()
        self._saved = time.monotonic()

    def restore(
        self, model: nn.Module, optimizer: torch.optim.Optimizer | None, curve: dict[str, Tensor]
    ) -> int:
        """Load the file, and return its number of steps. With no file, start one."""
        if not self.path.exists():
            self.save(0, model, optimizer, curve)  # a path that cannot be written fails now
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
        model.load_state_dict(state["model"])
        if optimizer:
            optimizer.load_state_dict(state["optimizer"])
        for name, tensor in curve.items():
            tensor.copy_(state["curve"][name])
        torch.set_rng_state(state["rng"])
        self.notice(f"resumed from a checkpoint at step {state['step']:,}")
        return int(state["step"])
