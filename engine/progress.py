"""How a running job reports what it is doing."""

import logging
import sys
import time
from typing import Any

_SECONDS_BETWEEN_LINES = 5


class Progress:
    """Takes a job's reports. This base shows nothing."""

    def stage(self, name: str, total: int | None = None) -> None:
        """A stage begins. `total` is its number of units of work, where that is known."""

    def advance(self, units: int) -> None:
        """The current stage has done `units` more."""

    def notice(self, text: str) -> None:
        """Something about the data that the user should know."""

    def close(self) -> None:
        """The job has ended."""


class LoggedProgress(Progress):
    """Reports to the `joinfit` logger: stages as information, and notices as warnings."""

    _logger = logging.getLogger("joinfit")

    def stage(self, name: str, total: int | None = None) -> None:
        self._logger.info(name)

    def notice(self, text: str) -> None:
        self._logger.warning(text)


class LineProgress(Progress):
    """Plain lines on standard error: one for each stage, and more while it lasts."""

    def __init__(self) -> None:
        self._name, self._total, self._done = "", 0, 0
        self._begun = self._shown = time.monotonic()

    def stage(self, name: str, total: int | None = None) -> None:
        self._name, self._total, self._done = name, total or 0, 0
        self._begun = time.monotonic()
        self._show(f"{name} ...")

    def advance(self, units: int) -> None:
        self._done += units
        if (now := time.monotonic()) - self._shown >= _SECONDS_BETWEEN_LINES:
            done = (
                f"{self._done / self._total:.0%}" if self._total else f"{now - self._begun:.0f} s"
            )
            self._show(f"{self._name} ... {done}")

    def notice(self, text: str) -> None:
        self._show(f"notice: {text}")

    def _show(self, line: str) -> None:
        self._shown = time.monotonic()
        print(line, file=sys.stderr, flush=True)


class BarProgress(Progress):
    """A bar for the current stage, on a terminal. It is erased when the stage ends."""

    def __init__(self) -> None:
        from tqdm import tqdm  # only a terminal pays for the import

        self._tqdm = tqdm
        self._bar: Any = None

    def stage(self, name: str, total: int | None = None) -> None:
        self.close()
        shape = "{l_bar}{bar}| {elapsed}, {remaining} left" if total else "{desc} ... {elapsed}"
        # With no least step, the clock runs on while a solver reports no units.
        self._bar = self._tqdm(desc=name, total=total, bar_format=shape, leave=False, miniters=0)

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
    return BarProgress() if sys.stderr.isatty() else LineProgress()
