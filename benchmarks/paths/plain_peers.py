"""The peers and floors that are the same for every model type."""

import pickle
import sys
from pkgutil import resolve_name

import psycopg

from benchmarks.paths import programs
from benchmarks.paths.case import Case
from benchmarks.paths.measure import Clock


def explain(case: Case, clock: Clock) -> None:
    with psycopg.connect(case.dsn, autocommit=True) as connection, clock:
        connection.execute(f"EXPLAIN {case.query}".encode()).fetchall()


def load(case: Case, clock: Clock) -> None:
    with clock:
        pickle.loads(case.file("pickle").read_bytes())


def export(case: Case, clock: Clock) -> None:
    with clock:
        case.file("copy").write_bytes(pickle.dumps(pickle.loads(case.file("pickle").read_bytes())))


def as_script(work: str, case: Case, clock: Clock) -> float | None:
    """Run a peer in a new interpreter, which pays for its imports as a command does."""
    with clock:
        output = programs.run_module(__name__, work, given=pickle.dumps(case))
    return float(output) if output.strip() else None


if __name__ == "__main__":
    found = resolve_name(sys.argv[1])(pickle.load(sys.stdin.buffer), Clock())
    print("" if found is None else found)
