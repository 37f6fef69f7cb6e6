"""Report what a running job is doing: to a logger, as lines, or as a progress bar."""

import logging
import sys
import time
from typing import Any

_SECONDS_BETWEEN_LINES = 5


class Progress:
    """Receives a job's reports, and shows nothing. Subclass it to show them your own way."""

    def stage(self, name: str, total: int | None = None) -> None:
        """Begin a stage. `total` is its number of units of work, where that is known."""

    def advance(self, units: int) -> None:
        """Add `units` to the work that the current stage has done."""

    def notice(self, text: str) -> None:
        """Tell the user something about the data or the model."""

    def close(self) -> None:
        """End the last stage, because the job has ended."""


class LoggedProgress(Progress):
    """Reports to the `joinfit` logger: stages as information, and notices as warnings."""

    _logger = logging.getLogger("joinfit")

    def stage(self, name: str, total: int | None = None) -> None:
        self._logger.info(name)

    def notice(self, text: str) -> None:
        self._logger.warning(text)


class LineProgress(Progress):
    """Prints plain lines on standard error: one for each stage, and more while it lasts."""

    def __init__(self) -> None:
        self._name, self._total, self._done = "", 0, 0
        self._begun_at = self._shown_at = time.monotonic()

    def stage(self, name: str, total: int | None = None) -> None:
        self._name, self._total, self._done = name, total or 0, 0
        self._begun_at = time.monotonic()
        self._show(f"{name} ...")

    def advance(self, units: int) -> None:
        self._done += units
        now = time.monotonic()
        if now - self._shown_at < _SECONDS_BETWEEN_LINES:
            return
        if self._total:
            self._show(f"{self._name} ... {self._done / self._total:.0%}")
        else:
            self._show(f"{self._name} ... {now - self._begun_at:.0f} s")

    def notice(self, text: str) -> None:
        self._show(f"notice: {text}")

    def _show(self, line: str) -> None:
        self._shown_at = time.monotonic()
        print(line, file=sys.stderr, flush=True)


class BarProgress(Progress):
    """Draws a bar for the current stage on a terminal, and erases it when the stage ends."""

    def __init__(self) -> None:
        from tqdm import tqdm  # only a terminal pays for the import

        self._tqdm = tqdm
        self._bar: Any = None

    def stage(self, name: str, total: int | None = None) -> None:
        self.close()
        bar_format = (
            "{l_bar}{bar}| {elapsed}, {remaining} left" if total else "{desc} ... {elapsed}"
        )
        # With miniters=0, the clock runs on while a solver reports no units.
        self._bar = self._tqdm(
            desc=name, total=total, bar_format=bar_format, leave=False, miniters=0
        )

    def advance(self, units: int) -> None:
        if self._bar is not None:
            self._bar.update(units)

    def notice(self, text: str) -> None:
        self._tqdm.write(f"notice: {text}", file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def shown_progress() -> Progress:
    """Return a bar if standard error is a terminal, and otherwise plain lines."""
    return BarProgress() if sys.stderr.isatty() else LineProgress()
