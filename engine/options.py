"""Declare options as data, and check the values that users give for them.

Values come from Python or from a CREATE MODEL statement. Either way they leave here as plain JSON
data, apart from the user's own code.
"""

import datetime
import difflib
import json
import math
import numbers
import operator
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import numpy as np

from joinfit.errors import OptionError, QueryError
from joinfit.sql.select import one_select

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
    "class",  # a value of a label, kept as text
    "weights",  # a positive number for each of some classes, as a mapping or JSON; or `choices`
    "python",  # a class or function, or else one of `choices`
]


@dataclass(frozen=True)
class Option:
    """One option's name, kind, default and limits. A default of None means "not given"."""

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
    Option("timeout", "seconds", above=0, at_most=10**9),
)


def check_options(given: Mapping[str, Any], declared: Iterable[Option]) -> dict[str, Any]:
    """Check the given options, and return the value of every declared one.

    If two declared options share a name, the later one counts.
    """
    options = {option.name: option for option in declared}
    values = lowered(given)
    for name in values:
        if name not in options:
            raise OptionError(f"unknown option {name!r}: {suggestion(name, options)}")
    return {name: check_option(option, values.get(name)) for name, option in options.items()}


def check_option(option: Option, given: object) -> Any:
    """Check one option's value, and return it in its standard form. None gives the default."""
    if given is None:
        return list(option.default) if isinstance(option.default, tuple) else option.default
    if option.kind == "python" and callable(given):
        return given
    if option.kind == "python" and not option.choices:
        raise OptionError(f"option {option.name} takes a class or function, given from Python")
    read, expected = _READERS[option.kind]
    try:
        value = read(given.item() if isinstance(given, np.generic) else given)
    except QueryError as error:
        raise OptionError(f"option {option.name}: {error}") from None
    except (TypeError, ValueError, OverflowError, RecursionError):
        raise OptionError(f"option {option.name} must be {expected}, not {_shown(given)}") from None
    if option.choices and isinstance(value, str):
        value = value.lower()
        if value not in option.choices:
            # The choices are few, so all of them help more than a far-fetched one.
            advice = suggestion(value, option.choices, cutoff=0.7)
            raise OptionError(f"unknown {option.name} {_shown(given)}: {advice}")
    for words, bound, holds in (
        ("at least", option.at_least, operator.ge),
        ("above", option.above, operator.gt),
        ("at most", option.at_most, operator.le),
        ("below", option.below, operator.lt),
    ):
        if bound is not None and not holds(value, bound):
            raise OptionError(f"option {option.name} must be {words} {bound}, not {_shown(given)}")
    return value


def _shown(given: object) -> str:
    """Return a value of any size or depth as a message may quote it."""
    if isinstance(given, int) and given.bit_length() > 1024:  # `repr` refuses very long ones
        return "a number of hundreds of digits"
    return f"{given!r:.200}" if isinstance(given, str) else reprlib.repr(given)


def recorded(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return checked options as a record keeps them. Code is only named, and never imported."""
    return {
        name: getattr(value, "__qualname__", type(value).__qualname__) if callable(value) else value
        for name, value in options.items()
    }


def lowered(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options under their names in lower case, refusing one that is given twice."""
    values: dict[str, Any] = {}
    for name, value in given.items():
        if name.lower() in values:
            raise OptionError(f"option {name.lower()} is given twice")
        values[name.lower()] = value
    return values


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return advice about an unknown word: the nearest known one, or else all of them."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(word, names, n=1, cutoff=cutoff):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(names)}"


def _bool(given: Any) -> bool:
    if not isinstance(given, bool):
        raise TypeError
    return given


def _float(given: Any) -> float:
    if isinstance(given, bool) or not isinstance(given, numbers.Real | Decimal):
        raise TypeError
    if not math.isfinite(given):
        raise ValueError
    return float(given)


def _int(given: Any) -> int:
    if not _float(given).is_integer():
        raise ValueError
    return int(given)


def _text(given: Any) -> str:
    if not isinstance(given, str) or "\0" in given:
        raise TypeError
    return given.encode().decode()  # refuses lone surrogates, and drops any subclass


def _names(given: Any) -> list[str]:
    return list(dict.fromkeys(map(_text, [given] if isinstance(given, str) else given)))


def _value(given: Any) -> str | int | float:
    if isinstance(given, datetime.date):
        return given.isoformat()
    if isinstance(given, str):
        return _text(given)
    number = _float(given)
    if isinstance(given, Decimal):
        return str(given)
    return given if isinstance(given, int) else number


def _class(given: Any) -> str:
    given = given.item() if isinstance(given, np.generic) else given
    return str(given).lower() if isinstance(given, bool) else str(_value(given))


def _weights(given: Any) -> str | dict[str, float]:
    if isinstance(given, str) and "{" not in given:
        return _text(given)
    mapping = json.loads(given) if isinstance(given, str) else given
    if not isinstance(mapping, Mapping):
        raise TypeError
    weights = {_class(name): _float(weight) for name, weight in mapping.items()}
    if any(weight <= 0 for weight in weights.values()):
        raise ValueError
    return weights


def _quantity(given: Any, units: Mapping[str, float]) -> float:
    if not isinstance(given, str):
        return _float(given)
    match = re.fullmatch(r"\s*([-0-9.]+)\s*([a-z]*)\s*", given.lower())
    if not match or match[2] not in units:
        raise ValueError
    return _float(float(match[1]) * units[match[2]])


# PostgreSQL's units for its own settings, in which a kB is 1024 bytes.
_BYTES = {"": 1, "b": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30, "tb": 2**40}
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "min": 60, "h": 3600, "d": 86400}

_READERS: dict[Kind, tuple[Callable[[Any], Any], str]] = {
    "bool": (_bool, "true or false"),
    "int": (_int, "a whole number"),
    "float": (_float, "a finite number"),
    "text": (_text, "text"),
    "names": (_names, "a column name or a list of them"),
    "query": (one_select, "a SELECT"),
    "bytes": (
        lambda given: int(_quantity(given, _BYTES)),
        "a number of bytes, or text such as '2GB' (kB, MB, GB, TB)",
    ),
    "seconds": (
        lambda given: _quantity(given, _SECONDS),
        "a number of seconds, or text such as '5min' (ms, s, min, h, d)",
    ),
    "python": (_text, "text, or a class or function"),
    "class": (_class, "a value of the label"),
    "weights": (
        _weights,
        """'balanced', or a positive weight for each class, such as '{"yes": 5, "no": 1}'""",
    ),
    "value": (_value, "text, a number or a date"),
}
