"""The little that an estimator knows of the job that runs it."""

from collections.abc import Callable
from dataclasses import dataclass

from joinfit.memory import MemoryBudget


@dataclass(frozen=True)
class FitContext:
    """The seed and the memory budget of a fit, and its means of reporting to the user."""

    seed: int
    memory: MemoryBudget
    # Tells the user something about the data, now and in the model's record.
    notice: Callable[[str], None]
    # Reports units of work done in the current stage. It raises an error if the job must stop.
    advance: Callable[[int], None]
    # Ends the current stage and begins another, given its name and its units of work if known.
    begin_stage: Callable[[str, int | None], None]

    def check_cancelled(self) -> None:
        """Raise an error if the job was cancelled, or is past its timeout or its memory limit."""
        self.advance(0)
