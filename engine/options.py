"""Options as data, checked in one place."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal[
    "bool",
    "int",
    "float",
    "text",
    "names",  # a list of column names; one name stands for a list of one
    "query",  # a SELECT
    "bytes",  # a number of bytes, or text such as '2GB'
    "seconds",  # a number of seconds, or text such as '5min'
    "value",  # a constant that PostgreSQL will read: text, a number or a date
]


@dataclass(frozen=True)
class Option:
    """One option of a model type. A default of None means "not given"."""

    name: str
    kind: Kind
    default: Any = None
    choices: tuple[str, ...] = ()
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None


COMMON_OPTIONS = (
    Option("seed", "int", 0, at_least=0, below=2**63),
    Option("eval_fraction", "float", at_least=0, below=1),  # each model type has its own default
    Option("refit", "bool", True),
    Option("memory_limit", "bytes", above=0),
    Option("max_connections", "int", 2, at_least=1, at_most=64),
    Option("timeout", "seconds", above=0),
)


def check_options(given: Mapping[str, Any], declared: Iterable[Option]) -> dict[str, Any]:
    """The value of every declared option, as plain data."""
    return {option.name: given.get(option.name, option.default) for option in declared}
