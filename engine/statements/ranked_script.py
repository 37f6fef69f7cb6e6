"""Run a job file under torchrun, so that each statement takes effect once and not on each rank."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from joinfit.engine.statements.parser import CreateModel, Plain, Statement
from joinfit.engine.trainer import TrainingRequest
from joinfit.graph.ranks import Ranks

T = TypeVar("T")


def once_for_all(
    script: Sequence[Statement], run: Callable[[Statement], T]
) -> Callable[[Statement], T | str]:
    """Wrap `run` so that only rank 0 runs a statement, while the other ranks wait for it.

    Every rank still runs SET, RESET and the training of a distributed model. A script with no such
    model is left as it is, since one rank may be running it alone.
    """
    if not any(map(_is_distributed, script)):
        return run

    def run_once(statement: Statement) -> T | str:
        is_setting = isinstance(statement, Plain) and statement.tokens[0].key in ("SET", "RESET")
        if is_setting or _is_distributed(statement):
            return run(statement)
        results: list[T] = []
        with Ranks.joined() as ranks:
            ranks.on_first(lambda: results.append(run(statement)))
        return results[0] if results else "run by rank 0"

    return run_once


def _is_distributed(statement: Statement) -> bool:
    if not isinstance(statement, CreateModel) or statement.explain:
        return False
    return bool(
        TrainingRequest.check(statement.query, statement.options).options.get("distributed")
    )
