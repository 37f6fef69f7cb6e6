"""The peers and floors that are the same for every model type."""

import pickle
import sys
from pkgutil import resolve_name

import psycopg

from benchmarks.harness import Clock, programs
from benchmarks.suites.operations.task import Task


def explain(task: Task, clock: Clock) -> None:
    with psycopg.connect(task.dsn, autocommit=True) as connection, clock:
        connection.execute(f"EXPLAIN {task.query}".encode()).fetchall()


def load(task: Task, clock: Clock) -> None:
    with clock:
        pickle.loads(task.file("pickle").read_bytes())


def export(task: Task, clock: Clock) -> None:
    with clock:
        task.file("copy").write_bytes(pickle.dumps(pickle.loads(task.file("pickle").read_bytes())))


def as_script(work: str, task: Task, clock: Clock) -> float | None:
    """Run a peer in a new interpreter, which pays for its imports as a command does."""
    with clock:
        output = programs.run(sys.executable, "-m", __name__, work, given=pickle.dumps(task))
    return float(output) if output.strip() else None


if __name__ == "__main__":
    found = resolve_name(sys.argv[1])(pickle.load(sys.stdin.buffer), Clock())
    print("" if found is None else found)
