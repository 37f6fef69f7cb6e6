"""The figures of several runs, kept as JSON and shown as Markdown."""

import fcntl
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks.paths.measure import Measurement

PATIENCE = 3  # a peer is stopped once it has taken so many times joinfit's time
_INSTANT = 0.05  # seconds: a gap counts any shorter time as this, so that it ranks what is felt
_SPARE_TRIPS = 10
_PATH = ("Model", "Schema", "Size", "Operation", "Interface")


@dataclass(frozen=True)
class Row:
    model: str
    schema: str
    size: str
    operation: str
    interface: str
    delay: int  # milliseconds
    beside: str
    ours: Measurement
    peer: Measurement

    @property
    def key(self) -> tuple[str, str, str, str, str, int]:
        return self.model, self.schema, self.size, self.operation, self.interface, self.delay

    @property
    def gap(self) -> float:
        """joinfit's time over the peer's. A failure on either side ranks first."""
        if self.ours.seconds is None or self.peer.seconds is None:
            return float("inf")
        return max(self.ours.seconds, _INSTANT) / max(self.peer.seconds, _INSTANT)


def read(file: Path) -> list[Row]:
    """A later figure replaces an earlier one."""
    rows = (
        Row(**row | {side: Measurement(**row[side]) for side in ("ours", "peer")})
        for row in json.loads((file.exists() and file.read_text()) or "[]")
    )
    return list({row.key: row for row in rows}.values())


def add(file: Path, row: Row) -> None:
    with file.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # runs may share the file
        rows = [*(old for old in read(file) if old.key != row.key), row]
        file.write_text(json.dumps(list(map(asdict, rows))))


def markdown(rows: Iterable[Row]) -> str:
    rows = sorted(rows, key=lambda row: -row.gap)
    times = ("Gap", "joinfit", "Peer", "Beside", "MB", "Peer's MB", "Quality", "Peer's quality")
    trips = ("Delay", "joinfit", "Peer", "Trips", "Peer's trips", "Over")
    worst = ("Paths", "Slower", "Median gap", "Worst", "Of", "joinfit", "Peer")
    tables = (
        ((*_PATH, *times), [cells(row) for row in rows if not row.delay]),
        ((*_PATH, *trips), list(_delayed(rows))),
        ((*_PATH, "Time, huge over large", "Memory, huge over large"), list(_growth(rows))),
        (("Size", "Operation", "Interface", *worst), list(_summary(rows))),
    )
    return "\n\n".join(
        "\n".join(map(line, [head, ["---"] * len(head), *body])) for head, body in tables if body
    )


def line(values: Iterable[str]) -> str:
    return f"| {' | '.join(value.replace('|', '/') for value in values)} |"


def cells(row: Row) -> list[str]:
    sides = (row.ours, row.peer)
    bound = {(True, False): "over ", (False, True): "under "}.get(
        (sides[0].stopped, sides[1].stopped)
    )
    known = row.gap != float("inf") and not all(side.stopped for side in sides)
    peer = _time(row.peer)
    if row.peer.stopped and (row.peer.seconds or 0) >= PATIENCE * (row.ours.seconds or 0) > 0:
        peer = f"over {PATIENCE}x"
    return [
        *row.key[:5],
        f"{bound or ''}{row.gap:.2f}" if known else "",
        _time(row.ours),
        peer,
        row.beside,
        *(f"{side.megabytes:.0f}" for side in sides),
        *("" if side.quality is None else f"{side.quality:.3f}" for side in sides),
    ]


def _time(side: Measurement) -> str:
    if side.seconds is None:
        return side.error or ""
    return f"{'over ' * side.stopped}{side.seconds:.3f} s"


def _delayed(rows: list[Row]) -> Iterator[list[str]]:
    def excess(row: Row) -> int:
        return (row.ours.round_trips or 0) - (row.peer.round_trips or 0)

    for row in sorted((row for row in rows if row.delay), key=excess, reverse=True):
        trips = (row.ours.round_trips, row.peer.round_trips)
        over = (
            "" if None in trips else f"{excess(row)}{' (too many)' * (excess(row) > _SPARE_TRIPS)}"
        )
        counts = ("" if count is None else str(count) for count in trips)
        yield [*row.key[:5], f"{row.delay} ms", _time(row.ours), _time(row.peer), *counts, over]


def _summary(rows: list[Row]) -> Iterator[list[str]]:
    """Of the paths that have a peer, which are given with the worst first."""
    kinds: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        if not row.delay and "floor" not in row.beside and row.size != "huge":
            kinds.setdefault((row.size, row.operation, row.interface), []).append(row)
    for kind, (first, *others) in sorted(kinds.items()):
        gaps = [row.gap for row in (first, *others)]
        yield [
            *kind,
            str(len(gaps)),
            str(sum(gap > 1 for gap in gaps)),
            f"{median(gaps):.2f}",
            f"{first.gap:.1f}",
            f"{first.model}, {first.schema}",
            _time(first.ours),
            _time(first.peer),
        ]


def _growth(rows: list[Row]) -> Iterator[list[str]]:
    found = {row.key: row.ours for row in rows}
    for row in rows:
        large, huge = found.get(replace(row, size="large").key), row.ours
        if row.size == "huge" and not row.delay and large and large.seconds and huge.seconds:
            growths = (huge.seconds / large.seconds, huge.megabytes / max(large.megabytes, 1))
            yield [*row.key[:5], *(f"{'over ' * huge.stopped}{each:.1f}" for each in growths)]
