"""One run of a query for training or scoring: its options, its limits and its reports.

The readers of engine/join/, the training loop and the graph models work through a `Job`. An
estimator never sees one.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

from joinfit.engine.blas import threads_within_quota
from joinfit.engine.progress import Progress
from joinfit.engine.record import Record
from joinfit.errors import Timeout
from joinfit.memory import MemoryBudget, available_memory
from joinfit.sql.session import Session
from joinfit.sql.snapshot import Snapshot, read_snapshot

T = TypeVar("T")


@dataclass
class Job:
    """A query with checked options, and the means to read it and to report on the work."""

    session: Session
    query: str  # one SELECT, with no closing semicolon
    options: dict[str, Any]  # every option of the model type, defaults filled in
    load_record: Callable[[str], Record]  # loads a stored model by its name
    progress: Progress = field(default_factory=Progress)
    notices: list[str] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # these join the record's parameters
    # Runs the step that stores the record, and returns its version. Of a job's several
    # processes, only one may take that step.
    publish: Callable[[Callable[[], int | None]], int | None] = field(default=lambda store: store())
    # To call once the model is safe: they delete what would let the fit be resumed.
    clean_ups: list[Callable[[], None]] = field(default_factory=list)
    # Entered around the first read that succeeds, to learn something more in its snapshot.
    observer: Callable[[Snapshot], AbstractContextManager[None]] | None = None
    started: float = field(default_factory=time.monotonic)

    @cached_property
    def memory(self) -> MemoryBudget:
        """The budget of `memory_limit`, which is half of the available memory by default."""
        return MemoryBudget(int(self.options["memory_limit"] or available_memory() // 2))

    @property
    def memory_limit(self) -> int:
        """The most bytes that the job may use."""
        return self.memory.limit

    @property
    def deadline(self) -> float | None:
        """The time on the monotonic clock at which the job's timeout passes, if it has one."""
        timeout = self.options["timeout"]
        return None if timeout is None else self.started + timeout

    def read(self, work: Callable[[Snapshot], T]) -> T:
        """Run `work` in one snapshot. It is run again if the snapshot did not hold."""
        return read_snapshot(
            self.session,
            partial(self._work_and_observe, work),
            max_connections=self.options["max_connections"],
            deadline=self.deadline,
        )

    def _work_and_observe(self, work: Callable[[Snapshot], T], snapshot: Snapshot) -> T:
        if self.observer is None:
            return work(snapshot)
        with self.observer(snapshot):
            result = work(snapshot)
        self.observer = None
        return result

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[None]:
        """Report and time a stage. `total` is its number of units of work, if that is known."""
        self._check_deadline()
        self.progress.stage(name, total)
        start = time.monotonic()
        with threads_within_quota(), self.memory.active():
            yield
        self.timings[name] = self.timings.get(name, 0.0) + time.monotonic() - start

    def advance(self, units: int = 1) -> None:
        """Report work done in the current stage. A job past its limits stops here."""
        self._check_deadline()
        self.memory.check()
        self.progress.advance(units)

    def notice(self, text: str) -> None:
        """Tell the user something about the data, now and in the model's record."""
        if text not in self.notices:
            self.notices.append(text)
            self.progress.notice(text)

    def _check_deadline(self) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise Timeout(f"the job ran past its timeout of {self.options['timeout']:g} s")
