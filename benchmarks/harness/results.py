"""Results: how they are stored, checked against their references, and printed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.harness import Case, Check, Figures, Table

BESIDE = " (beside)"  # ends the name of a route that ran on another checkout


@dataclass
class Result:
    """What one route measured on one case."""

    case: str
    route: str
    seconds: float | None = None  # the median of `times`
    times: list[float] = field(default_factory=list)
    peak: float = 0  # MB, as in `Clock`
    growth: float = 0
    figures: Figures = field(default_factory=dict)
    stopped: bool = False  # then `seconds` is the limit that it passed
    error: str | None = None
    verdict: str = ""  # of its checks, in words
    agrees: bool | None = None  # None if it has no check, or no reference has run

    @property
    def finished(self) -> bool:
        return not (self.error or self.stopped)

    @property
    def fault(self) -> str | None:
        """Why the time must not be reported."""
        return self.verdict if self.agrees is False else self.error

    def cells(self) -> dict[str, Any]:
        """Return its row of the table. A route that failed, or was wrong, shows no time."""
        cells: dict[str, Any] = {"Case": self.case, "Route": self.route}
        cells |= dict.fromkeys(("Seconds", "Slowest", "Runs", "Peak MB", "Growth MB"), "")
        if not self.fault:
            cells["Seconds"] = self.seconds_text()
            cells["Slowest"] = f"{max(self.times):.4g}"
            cells["Runs"] = len(self.times)
            cells["Peak MB"] = round(self.peak)
            cells["Growth MB"] = round(self.growth)
        cells |= {name: value for name, value in self.figures.items() if name != "answer"}
        if self.error or self.verdict:
            cells["Check"] = self.error or self.verdict
        return cells

    def seconds_text(self) -> str:
        if self.fault:
            return self.fault
        return f"over {self.seconds:.4g}" if self.stopped else f"{self.seconds:.4g}"


class Results:
    """The results of one suite. With a `path`, they add up over runs, as lines of JSON."""

    def __init__(self, suite: str, path: Path | None = None) -> None:
        self._suite, self._path = suite, path
        self._results: dict[tuple[str, str], Result] = {}
        if path and path.exists():
            for entry in map(json.loads, path.read_text().splitlines()):
                if entry.pop("suite") == suite:
                    self._results[entry["case"], entry["route"]] = Result(**entry)

    def read(self) -> list[Result]:
        """Return the latest result of each route on each case."""
        return list(self._results.values())

    def add(self, case: Case, results: Sequence[Result]) -> None:
        """Store new results, and check all of the case's against the references that have run."""
        self._results |= {(case.name, result.route): result for result in results}
        of_case = [result for result in self._results.values() if result.case == case.name]
        finished = {result.route: result for result in of_case if result.finished}
        for name, result in finished.items():
            if route := case.routes.get(name.removesuffix(BESIDE)):
                _check(result, route.checks, finished)
        if self._path:
            lines = [json.dumps({"suite": self._suite} | asdict(result)) for result in of_case]
            with self._path.open("a") as file:
                file.write("".join(f"{line}\n" for line in lines))


def _check(result: Result, checks: Sequence[Check], finished: Mapping[str, Result]) -> None:
    verdicts = []
    for check in checks:
        reference = next((name for name in check.references if name in finished), None)
        if reference is None:
            continue
        distance = check.distance(result.figures, finished[reference].figures)
        result.agrees = bool(distance <= check.tolerance)  # which is false for NaN
        if not result.agrees:
            result.verdict = f"DIFFERS from {reference} by {distance:.1e}"
            return
        if reference == result.route:
            verdicts.append("the reference")
        else:
            verdicts.append(f"agrees with {reference} ({distance:.0e})")
    if checks:
        result.verdict = "; ".join(verdicts) or "unchecked: no reference has run"


def beside_rows(results: Sequence[Result]) -> Table:
    """Divide this checkout's time and memory by those of the other checkout."""
    valid = {(result.case, result.route): result for result in results if not result.fault}
    return [
        {
            "Case": case,
            "Route": route,
            "Time over the other checkout's": f"{this.seconds / other.seconds:.3f}",
            "Peak memory over its": f"{this.peak / other.peak:.3f}",
        }
        for (case, route), this in valid.items()
        if (other := valid.get((case, route + BESIDE)))
    ]


def markdown(table: Table) -> str:
    """Format rows as a Markdown table, with a column for every heading that any row has."""
    headings = list(dict.fromkeys(heading for row in table for heading in row))
    lines = [headings, *([_text(row.get(heading, "")) for heading in headings] for row in table)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _text(value: object) -> str:
    return f"{value:.9g}" if isinstance(value, float) else str(value).replace("|", "/")
