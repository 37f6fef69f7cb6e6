"""How long a job takes on an idle worker, and how soon a cancelled one stops.

python -m benchmarks.jobs
"""

import statistics
import subprocess
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import psycopg

from joinfit.sql.embedded import temporary_server

RUNS = 7
TABLES = """
CREATE TABLE d AS SELECT k, random() AS z, 'g' || k % 5 AS g FROM generate_series(0, 99) k;
CREATE TABLE f AS SELECT i % 100 AS k, random() AS x, random() AS y
FROM generate_series(1, 10000) i;
ANALYZE
"""
JOIN = "SELECT y, x, z, g FROM f JOIN d USING (k)"
EDGES = "SELECT k AS a, (k * 7 + 1) % 100 AS b FROM d"
SMALL = {
    "linear_reg": ("label = 'y'", JOIN),
    "logistic_reg": ("label = 'g'", JOIN),
    "boosted_trees": ("label = 'y', trees = 20", JOIN),
    "node_embedding": ("dim = 16", EDGES),
}
ENDLESS = {
    "in the server": ("linear_reg", "label = 'y'", f"{JOIN} CROSS JOIN pg_sleep(600)"),
    "in the solver": ("node_embedding", "steps = 1000000000", EDGES),
}
BACKENDS = "SELECT FROM pg_stat_activity WHERE application_name LIKE 'joinfit job%'"


def main() -> None:
    program = Path(sysconfig.get_path("scripts")) / "joinfit"
    with temporary_server() as dsn, psycopg.connect(dsn, autocommit=True) as pg:
        pg.execute(TABLES)

        def submit(model_type: str, options: str, query: str) -> int:
            text = f"CREATE OR REPLACE MODEL m OPTIONS (model_type = '{model_type}', {options})"
            [(job,)] = pg.execute("SELECT joinfit.submit(%s)", (f"{text} AS {query}",))
            return job

        def is_done(job: int) -> bool:
            [(status, error)] = pg.execute(
                "SELECT status, error FROM joinfit.job WHERE id = %s", (job,)
            )
            assert error is None, error
            return status == "done"

        def train(model_type: str) -> None:
            job = submit(model_type, *SMALL[model_type])
            until(lambda: is_done(job))

        def cancel(job: int) -> None:
            [process] = worker.children()  # a spare one will take its place
            pg.execute("SELECT joinfit.cancel(%s)", (job,))
            until(lambda: not (process.is_running() or pg.execute(BACKENDS).rowcount))

        with psutil.Popen([program, "worker", "--dsn", dsn], stderr=subprocess.PIPE) as worker:
            try:
                worker.stderr.readline()  # it is ready
                for model_type in SMALL:
                    times = [timed(train, model_type, after=0.1) for _ in range(RUNS)]
                    show(f"submit to done, {model_type}", times)
                for place, job in ENDLESS.items():
                    times = [timed(cancel, submit(*job), after=0.7) for _ in range(RUNS)]
                    show(f"cancel to stopped, {place}", times)
            finally:
                worker.terminate()


def timed(work: Callable[..., None], argument: object, after: float) -> float:
    time.sleep(after)
    start = time.perf_counter()
    work(argument)
    return time.perf_counter() - start


def until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(0.005)


def show(name: str, times: list[float]) -> None:
    print(f"{name}: median {statistics.median(times):.3f} s, worst {max(times):.3f} s", flush=True)


if __name__ == "__main__":
    main()
