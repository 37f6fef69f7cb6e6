"""How a running job reports what it is doing."""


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
