"""Decide in which types, and under which settings, a trained column may be scored.

A column must mean at scoring what it meant in training. A *family* is a set of types whose values
always mean the same, and each feature accepts some families. Which ones a category accepts depends
on its levels: an integer can stand for the text '7', but not where there is a level '007'. Every
way of scoring applies this one rule, and `joinfit.predict` reads its result from the stored scorer.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from joinfit.engine.scoring.predictor import Level, Predictor
from joinfit.engine.texts import Texts
from joinfit.errors import QueryError
from joinfit.planner.features.level_settings import PROBES
from joinfit.planner.features.roles import Feature, Features, columns_by_name
from joinfit.planner.features.values import INTEGERS, kind_of
from joinfit.sql.describe import Column
from joinfit.sql.quoting import identifier, literal
from joinfit.sql.snapshot import Snapshot

_TEXTS = ("text", "varchar", "name", "char", "citext")
# The significant digits that each family of numbers is sure to keep.
_DIGITS = {"decimal": 1000, "float8": 15, "float4": 6}
_FAMILIES_BY_KIND = {
    "number": [*_DIGITS, "money", "bool"],
    "boolean": ["bool", *_DIGITS],
    "instant": ["timestamp", "date", "timestamptz"],
    "duration": ["interval", "time", "timetz"],
    "array": ["array"],
    "text": ["text", "bpchar"],
}
_ZONED = ("timestamptz", "timetz")
# Text cannot stand for these, since one value has several spellings.
_SPELT_SEVERAL_WAYS = re.compile(r"uuid|inet|cidr|macaddr8?|bytea|[^_].*range")

# These match one of the packed levels, each of which has a zero byte on either side.
_NUMBER = rb"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*\0"
_PLAIN_NUMBER = rb"(?:0|-?[1-9]\d*|-?(?:0|[1-9]\d*)\.\d*[1-9])\0"
_BINARY_FRACTION = rb"-?\d+(?:\.(?:25|5|75))?\0"
_UUID = rb"\{?(?:[0-9a-fA-F]{4}-?){8}\}?\0"
_PLAIN_UUID = rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\0"


def family(type_name: str, category: str = "") -> str:
    """Return the family of a type. `_family`, in sql/schema/features.sql, does the same."""
    if type_name in (*INTEGERS, "numeric"):
        return "decimal"
    is_text = type_name in _TEXTS or (category in ("S", "E") and type_name != "bpchar")
    return "text" if is_text else type_name


def number_families(feature: Feature) -> list[str]:
    """Return the families that may stand for a number. No time gains or loses its zone."""
    if feature.type_name in _ZONED:
        return [feature.type_name]
    families = _FAMILIES_BY_KIND[feature.kind]
    return [name for name in families if name not in _ZONED] if feature.type_name else families


def level_families(feature: Feature, levels: Sequence[Level]) -> Iterator[str]:
    """Yield the families whose values are named as these levels are, the trained one first."""
    trained = family(feature.type_name)
    if not trained:  # the feature's type was not recorded
        yield from _FAMILIES_BY_KIND[feature.kind]
        return
    yield trained
    if trained in _DIGITS:
        yield from _alike_numbers(feature, Texts.of(levels))
    elif trained in ("text", "bpchar"):
        yield from _alike_texts(trained, Texts.of(levels))
    elif feature.kind in ("text", "array") and not _SPELT_SEVERAL_WAYS.fullmatch(trained):
        yield from _FAMILIES_BY_KIND["text"]


def _alike_texts(trained: str, levels: Texts) -> Iterator[str]:
    """Yield the other families that would write each of these texts just as it is."""
    packed = b"\0" + levels.packed.tobytes()
    if trained == "bpchar":
        yield "text"
    elif b" \0" not in packed:  # char(n) would drop a level's trailing spaces
        yield "bpchar"
    has_numbers = re.search(rb"\0(?=%s)" % _NUMBER, packed)
    for other, digits in _DIGITS.items():
        if not has_numbers or _are_plain(packed, digits):
            yield other
    if not re.search(rb"\0(?=%s)(?!%s)" % (_UUID, _PLAIN_UUID), packed):
        yield "uuid"


def _alike_numbers(feature: Feature, levels: Texts) -> Iterator[str]:
    """Yield the other families of numbers that have enough digits for these levels."""
    trained, packed = family(feature.type_name), b"\0" + levels.packed.tobytes()
    for other in _DIGITS:
        if other == trained:
            continue
        digits = min(_DIGITS[trained], _DIGITS[other])
        if feature.type_name in INTEGERS:  # a million of them are too many to search
            alike = bool(np.diff(levels.starts).max(initial=0) <= digits + 1)
        else:
            alike = _are_plain(packed, digits)
        if (trained, other) == ("float4", "float8"):  # a real's 0.1 is widened to 0.10000000149...
            alike &= not re.search(rb"\0(?=%s)(?!%s)" % (_NUMBER, _BINARY_FRACTION), packed)
        if alike:
            yield other


def _are_plain(packed: bytes, digits: int) -> bool:
    """Return whether a type with this many digits writes each number among the levels as it is."""
    fits = rb"(?=-?(?:\.?\d){1,%d}\0)" % digits
    if digits < _DIGITS["decimal"]:
        fits += rb"(?!-?0\.0000)"  # a float so small is written with an exponent
    return not re.search(rb"\0(?=%s)(?!%s%s)" % (_NUMBER, fits, _PLAIN_NUMBER), packed)


def check_columns(predictor: Predictor, features: Features, columns: Sequence[Column]) -> None:
    """Refuse a query that lacks one of these features, or has it in a type of another meaning."""
    numbers = _numbers_read(features)
    wanted = [feature.column for feature in (*numbers, *features.coded)]
    found = columns_by_name([column for column in columns if column.name in wanted])
    if missing := [name for name in wanted if name not in found]:
        raise QueryError(f'the query has no column "{missing[0]}", which the model needs')
    for feature in numbers:
        column = found[feature.column]
        given = "array" if kind_of(column) == "array" else family(column.type_name)
        if given not in number_families(feature):
            raise QueryError(_wrong_type(feature, column.type_sql))
    # If the label is read, it comes after the categories, and its levels are the classes.
    classes = [predictor.classes.names] if predictor.classes else []
    for feature, levels in zip(features.coded, [*predictor.levels, *classes], strict=False):
        column = found[feature.column]
        given = family(column.type_name, column.category)
        if column.type_name != feature.type_name and given not in level_families(feature, levels):
            raise QueryError(_wrong_type(feature, column.type_sql))


def check_settings(features: Features, snapshot: Snapshot) -> None:
    """Refuse a session that would give one of these features' values another meaning."""
    if expected := list(_expected_settings(features)):
        [found] = snapshot.rows(f"SELECT {', '.join(probe for probe, _, _ in expected)}")
        for (_, trained, message), current in zip(expected, found, strict=True):
            if current != trained:
                raise QueryError(message)


def setting_conditions(features: Features) -> list[str]:
    """Return `check_settings` as conditions in plain SQL."""
    return [
        _required(f"{probe} = {literal(trained)}", f"{literal(message)} || left({probe}, 0)")
        for probe, trained, message in _expected_settings(features)
    ]


def type_conditions(predictor: Predictor) -> list[str]:
    """Return conditions for SQL that is written without a query, and so for the trained types.

    The planner reduces `CASE WHEN false` to a constant of the column's base type. So each condition
    is tested once, and not for each row.
    """
    features, allowed = predictor.features, {}
    for feature in features.numbers[1:]:
        if feature.kind in ("instant", "duration"):
            allowed[feature] = number_families(feature)
    for feature, levels in zip(features.categories, predictor.levels, strict=True):
        if feature.type_name in INTEGERS:
            allowed[feature] = list(INTEGERS)
        elif feature.type_name:
            trained, *others = level_families(feature, levels)
            allowed[feature] = [
                trained,
                *(name for name in others if name in _FAMILIES_BY_KIND["text"]),
            ]
    conditions = []
    for feature, families in allowed.items():
        names = [*families, *INTEGERS, "numeric"] if "decimal" in families else families
        types = f"SELECT oid FROM pg_type WHERE typname IN ({', '.join(map(literal, names))})"
        if "text" in families:
            types += " OR typcategory IN ('S', 'E', 'Z') AND typname <> 'bpchar'"
        given = f"pg_typeof(CASE WHEN false THEN {identifier(feature.column)} END)"
        before, after = map(literal, _wrong_type(feature, "\0").rsplit("\0", 1))
        message = f"{before} || {given} || {after}"
        conditions.append(_required(f"{given} = ANY (ARRAY({types}))", message))
    return conditions


def _numbers_read(features: Features) -> Sequence[Feature]:
    """Return the features that are read as numbers. The label is one only in a regression."""
    return features.read if features.target == "number" else features.read[1:]


def _required(condition: str, message: str) -> str:
    """Return SQL that is true, or else raises an error that quotes the message.

    Plain SQL has no RAISE, so the message is cast to a boolean. It must not be a constant, or the
    cast would fail as the statement is planned.
    """
    return f"CASE WHEN {condition} THEN true ELSE ({message})::bool END"


def _expected_settings(features: Features) -> Iterator[tuple[str, str, str]]:
    """Yield, for each setting that a feature depends on, the SQL that probes it.

    Each probe comes with its result in training, and the error message for any other result.
    """
    for feature in (*_numbers_read(features), *features.coded):
        for setting, probe in PROBES.items():
            if setting in feature.settings:
                trained = str(feature.settings[setting])
                message = (
                    f'column "{feature.column}" depends on {setting}, which gave {trained} in'
                    " training: SET it as it was then"
                )
                yield probe, trained, message


def _wrong_type(feature: Feature, given: str) -> str:
    trained = feature.type_name or feature.kind
    if trained.startswith("_"):  # as PostgreSQL names an array's type
        trained = f"{trained[1:]}[]"
    return f'column "{feature.column}" is {given}, but the model was trained on {trained}: cast it'
