"""What a suite is made of: cases, the routes that each case compares, and checks of their answers.

A route's process imports this package, so it must stay free of large libraries.
"""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from benchmarks.harness.clock import Clock, Figures, Work

if TYPE_CHECKING:
    from benchmarks.harness.results import Result
    from benchmarks.link import Link

__all__ = ["Case", "Check", "Clock", "Figures", "Route", "Suite", "Table", "Work", "peer"]

Table = list[dict[str, Any]]  # rows, each of which maps a column's heading to a value


@dataclass(frozen=True)
class Check:
    """A route's time counts only if its answer is within `tolerance` of a reference route's."""

    references: Sequence[str]  # the first of these routes that has a result is the reference
    distance: Callable[[Figures, Figures], float]  # from the route's figures to the reference's
    tolerance: float

    @classmethod
    def equal(cls, figure: str, references: Sequence[str], tolerance: float) -> "Check":
        """Require the relative difference in one figure to be small."""
        return cls(references, lambda a, b: abs(a[figure] / b[figure] - 1), tolerance)

    @classmethod
    def no_higher(cls, figure: str, references: Sequence[str], tolerance: float) -> "Check":
        """Require a loss to be lower than the reference's, or only a little higher."""
        return cls(references, lambda a, b: a[figure] / b[figure] - 1, tolerance)


@dataclass(frozen=True)
class Route:
    """One way to do a case's job. `work` is pickled, and runs in a process of its own."""

    work: Work
    checks: Sequence[Check] = ()
    is_peer: bool = False
    by_default: bool = True  # otherwise it runs only if --routes names it
    runs: int | None = None  # by default, it is repeated for as long as --seconds allows
    grace: float = 0  # seconds of start-up that the route takes off its time, and off its limit
    python: str = sys.executable


@dataclass(frozen=True)
class Case:
    """Routes that do the same job on the same data, and take turns to run."""

    name: str
    routes: Mapping[str, Route]
    # Given a route's name and the seconds of those that have run, it says how long a run may take.
    limit: Callable[[str, Mapping[str, float]], float] | None = None
    links: Sequence["Link"] = ()  # the traffic over these is counted while a clock runs
    runs_programs: bool = False  # then the memory of the programs that a route starts is sampled
    worker: int | None = None  # a process whose children count as programs of joinfit's routes


@dataclass(frozen=True)
class Suite:
    """A benchmark. The generator `cases(name, options)` sets up, yields a case, and cleans up."""

    cases: Callable[[str, Namespace], Iterator[Case]]
    names: Sequence[str]
    default: Sequence[str] = ()  # the cases to run if none is named; all of them if this is empty
    options: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # for `add_argument`
    summaries: Callable[[list["Result"]], list[Table]] = lambda results: []
    seconds: float = 10
    needs_server: bool = True
    allows_beside: bool = True  # two versions of joinfit cannot share one registry


def peer(function: str, *arguments: Any, by_default: bool = True, **keywords: Any) -> Route:
    """Make a route that times a call of "module:function", from the `peers` package.

    The function is named, not imported, so that only the peer's own process holds its libraries.
    """
    work = partial(_time_call, f"benchmarks.peers.{function}", arguments, keywords)
    return Route(work, is_peer=True, by_default=by_default)


def _time_call(name: str, arguments: Sequence[Any], keywords: dict[str, Any], clock: Clock) -> Any:
    function = resolve_name(name)
    with clock:
        return function(*arguments, **keywords)
