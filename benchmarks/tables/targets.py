"""The figures that joinfit is held to, worked out from whatever has been measured."""

import statistics
import subprocess
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.tables.results import Results

# A workload, joinfit's route, a peer, and how many times as fast joinfit must be.
_SPEEDUPS = [
    *(
        (workload, route, peer, factor)
        for workload in ("retailer", "retailer_shuffled")
        for route, peer, factor in (
            ("database", "export", 10),
            ("database", "duckdb", 2.2),
            ("client", "export", 20),
            ("client", "duckdb", 4),
        )
    ),
    ("lahman", "auto", "flat_sql", 50),
    ("lahman", "auto", "flat_sql_no_jit", 50),
    ("lahman", "auto", "duckdb", 10),
]

# A measurement, the one that it is divided by, and the most that the ratio may be.
_CEILINGS = [
    (("retailer_item", "auto"), ("retailer", "database"), 1.5),
    (("housing", "auto"), ("housing", "scans"), 25),
    (("housing_shuffled", "auto"), ("housing_shuffled", "scans"), 25),
    (("retailer_86m", "database"), ("retailer", "database"), 10),
    (("retailer_86m", "auto"), ("retailer", "auto"), 10),
]
_MEGABYTES = {"retailer": 500, "retailer_86m": 1000}


def target_lines(results: Results, workloads: list[str]) -> Iterator[str]:
    get = results.checked
    for workload, route, peer, factor in _SPEEDUPS:
        if (ours := get(workload, route)) and (theirs := get(workload, peer)):
            speedup = theirs.seconds / ours.seconds
            yield _line(f"{workload}: {peer} / {route}", speedup, "×", least=factor)
    with_defaults = [((name, "defaults"), (name, "auto"), 2) for name in workloads]
    for above, below, factor in _CEILINGS + with_defaults:
        if (ours := get(*above)) and (base := get(*below)):
            ratio = ours.seconds / base.seconds
            yield _line(f"{' '.join(above)} / {' '.join(below)}", ratio, "×", most=factor)
    for workload in ("flights", "tiny"):
        if (ours := get(workload, "auto")) and (theirs := get(workload, "export")):
            lag = 1000 * (ours.seconds - theirs.seconds)
            yield _line(f"{workload}: auto − export", lag, " ms", most=50)
    for workload, limit in _MEGABYTES.items():
        if ours := get(workload, "database"):
            yield _line(f"{workload}: client memory in database", ours.megabytes, " MB", most=limit)
    yield _line("joinfit --help", _help_seconds(), " s", most=0.2)


def _line(what: str, value: float, unit: str, least: float = 0, most: float = 0) -> str:
    met = value >= least if least else value <= most
    target = f"at least {least}{unit}" if least else f"at most {most}{unit}"
    return f"{what:62} {value:8.2f}{unit:3}  {'met' if met else 'MISSED':6}  ({target})"


def _help_seconds() -> float:
    command = [Path(sysconfig.get_path("scripts")) / "joinfit", "--help"]
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return statistics.median(times)
