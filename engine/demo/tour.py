"""The tour that `joinfit demo` gives: load real tables, train on them, and show the results."""

from importlib.resources import files
from typing import Any

from joinfit.engine.demo import flights
from joinfit.engine.fitted.model import Model
from joinfit.engine.statements.display import table
from joinfit.engine.statements.script import run_script
from joinfit.engine.statements.summary import record_text
from joinfit.engine.trainer import ModelTrainer
from joinfit.engine.worker.queue import Queue
from joinfit.sql.lexer import statements

SCHEMA = "joinfit_demo"
_WITH_VECTORS = "demo_delay_embedded"
_AIRCRAFT = "N14228"
_AIRCRAFT_FACTS = """
SELECT f.tailnum, mode() WITHIN GROUP (ORDER BY l.name), coalesce(min(p.model), ''),
       mode() WITHIN GROUP (ORDER BY f.dest)
FROM flights f JOIN airlines l USING (carrier) LEFT JOIN planes p USING (tailnum)
WHERE f.tailnum = ANY (%s) GROUP BY 1
"""


def run(trainer: ModelTrainer) -> None:
    """Train the demo's three models, and print their plans and what they learned."""
    load_tables(trainer)
    job = _job_text()
    _heading("The job")
    print(job, end="", flush=True)
    for _, result in run_script(trainer, job):
        if isinstance(result, Model) and result.name != _WITH_VECTORS:
            _heading(f"The plan of {result.name}")
            print(f"{result.record.plan}\n\n{record_text(result.record)}", flush=True)
    _heading(f"The aircraft most like {_AIRCRAFT}, judged only by where they flew")
    print(_neighbours(trainer))
    _heading("Do the aircraft's vectors help to predict delays?")
    print(_comparison(trainer))


def submit_models(trainer: ModelTrainer) -> None:
    """Queue each of the demo's models as a job of its own, as someone with only psql would."""
    queue = Queue(trainer.session)
    trainer.session.execute(f"SET search_path = {SCHEMA}")  # a job takes its submitter's
    text = _job_text()
    for tokens in statements(text):
        if tokens[0].key == "CREATE":
            job = queue.submit(text[tokens[0].start : tokens[-1].end])
            # Each is awaited before the next is queued, since the last reads the one before it.
            print(queue.wait(job, trainer.progress).output, flush=True)


def _job_text() -> str:
    return files(__package__).joinpath("job.sql").read_text(encoding="utf-8")


def load_tables(trainer: ModelTrainer) -> None:
    """Load the flights into the demo's schema, unless that schema exists."""
    with trainer.session.connection() as connection, connection.transaction():
        [(present,)] = connection.execute("SELECT to_regnamespace(%s) IS NOT NULL", (SCHEMA,))
        if not present:
            trainer.progress.stage(f"loading the nycflights13 tables into schema {SCHEMA}")
            connection.execute(f"CREATE SCHEMA {SCHEMA}; SET LOCAL search_path = {SCHEMA}")
            flights.load(connection)
            trainer.progress.close()


def _neighbours(trainer: ModelTrainer) -> str:
    fleet: Any = trainer.load("demo_fleet")
    scores = {_AIRCRAFT: 1.0} | {match.vertex: match.score for match in fleet.nearest(_AIRCRAFT, 5)}
    with trainer.session.connection() as connection:
        facts = {row[0]: row for row in connection.execute(_AIRCRAFT_FACTS, (list(scores),))}
    rows = [(*facts[aircraft], f"{score:.3f}") for aircraft, score in scores.items()]
    return table(("aircraft", "airline", "model", "most often to", "similarity"), rows)


def _comparison(trainer: ModelTrainer) -> str:
    """Set the two delay models against each other, and against predicting the mean."""
    without = trainer.load("demo_delay").metrics
    with_vectors = trainer.load(_WITH_VECTORS).metrics
    mean_only = without | without["baseline"]
    compared = {"always the mean": mean_only, "demo_delay": without, _WITH_VECTORS: with_vectors}
    rows = [
        (name, f"{metrics['rows']:,}", f"{metrics['rmse']:.3f}", f"{metrics['r2']:.4f}")
        for name, metrics in compared.items()
    ]
    figures = table(("model", "held-out rows", "rmse in minutes", "r2"), rows)
    ratio = with_vectors["rmse"] / without["rmse"]
    change = f"{abs(ratio - 1):.2%} {'lower' if ratio < 1 else 'higher'}"
    return f"{figures}\n\nWith the vectors, the error on the same held-out rows is {change}."


def _heading(text: str) -> None:
    print(f"\n== {text} ==\n", flush=True)
