"""A job file under torchrun, whose statements must take effect once however many ranks run it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from joinfit.engine.statements.parser import CreateModel, Plain, Statement
from joinfit.engine.trainer import TrainingRequest
from joinfit.graph.ranks import Ranks

T = TypeVar("T")


def once_for_all(
    script: Sequence[Statement], run: Callable[[Statement], T]
) -> Callable[[Statement], T | str]:
    """`run`, but on rank 0 alone while the others wait, unless the statement needs them all.

    A script that shares out no model is left as it is, since its rank may be running it alone.
    """
    if not any(map(_is_shared, script)):
        return run

    def run_once(statement: Statement) -> T | str:
        setting = isinstance(statement, Plain) and statement.tokens[0].key in ("SET", "RESET")
        if setting or _is_shared(statement):
            return run(statement)
        results: list[T] = []
        with Ranks.joined() as ranks:
            ranks.on_first(lambda: results.append(run(statement)))
        return results[0] if results else "run by rank 0"

    return run_once


def _is_shared(statement: Statement) -> bool:
    if not isinstance(statement, CreateModel) or statement.explain:
        return False
    return bool(
        TrainingRequest.check(statement.query, statement.options).options.get("distributed")
    )
