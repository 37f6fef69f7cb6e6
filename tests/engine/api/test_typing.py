"""What an editor is told about the API is what the API does."""

import ast
import doctest
import inspect
import re
import subprocess
import sys
import typing
from itertools import pairwise
from pathlib import Path

import pytest

import joinfit
from joinfit.engine.api import option_types
from joinfit.engine.model_types import GRAPH_TYPES, MODEL_TYPES
from joinfit.engine.sample import dataset
from tests.toy import ROOT

NAMES = vars(option_types) | vars(typing) | {n: getattr(joinfit, n) for n in joinfit.__all__}
KINDS = {
    "bool": bool,
    "int": int,
    "float": float,
    "text": str,
    "names": option_types.ColumnNames,
    "query": option_types.QueryLike,
    "bytes": int | str,
    "seconds": float | str,
    "value": option_types.Constant,
    "class": option_types.Constant,
    "weights": option_types.Mapping[typing.Any, float],
    "python": option_types.UserCode,
}


def typed_overloads():
    """Each model type that `train` has an overload for, with its options' type and its class."""
    for overload in typing.get_overloads(joinfit.Database.train):
        written = overload.__annotations__
        for model_type in typing.get_args(eval(written["model_type"], NAMES)):
            [options] = typing.get_args(eval(written["options"], NAMES))
            yield pytest.param(model_type, options, NAMES[written["return"]], id=model_type)


def members(hint):
    is_union = typing.get_origin(hint) in (typing.Union, type(int | str))
    return set(typing.get_args(hint)) if is_union else {hint}


def assert_agree(typed, declared):
    hints, declared = typing.get_type_hints(typed), {option.name: option for option in declared}
    assert hints.keys() == declared.keys()
    assert not typed.__required_keys__
    for name, option in declared.items():
        allowed = members(hints[name])
        literals = {hint for hint in allowed if typing.get_origin(hint) is typing.Literal}
        if option.default is None:
            assert type(None) in allowed, name
        allowed -= {type(None), *literals}
        expected = members(KINDS[option.kind])
        if literals:
            assert [typing.get_args(hint) for hint in literals] == [option.choices], name
            expected -= {str}
        elif option.choices:
            expected |= {str}
        assert allowed == expected, name


@pytest.mark.parametrize(("model_type", "options", "model_class"), list(typed_overloads()))
def test_an_overload_has_its_types_options_and_class(model_type, options, model_class):
    assert_agree(options, MODEL_TYPES[model_type].options)
    assert model_class is MODEL_TYPES[model_type].model_class
    general = NAMES["AnyGraphOptions" if model_type in GRAPH_TYPES else "AnyTableOptions"]
    assert options.__optional_keys__ <= general.__optional_keys__


def test_the_options_of_sample():
    assert_agree(option_types.SampleOptions, dataset.OPTIONS)


def test_every_option_has_a_docstring():
    classes = [n for n in ast.parse(inspect.getsource(option_types)).body if hasattr(n, "bases")]
    for typed in classes:
        for field, following in pairwise([*typed.body, None]):
            if isinstance(field, ast.AnnAssign):
                assert isinstance(following, ast.Expr), field.target.id


def test_the_classes_are_named_from_the_package():
    assert all(getattr(joinfit, name).__name__ == name for name in joinfit.__all__)
    assert set(joinfit.__all__) <= set(dir(joinfit))
    assert not hasattr(joinfit, "LinearModl")


def test_the_examples_in_the_help_run(db, pg):
    pg.execute("""
        CREATE TABLE planes AS SELECT i AS tailnum, 50 + i AS seats FROM generate_series(0, 9) i;
        CREATE TABLE flights AS SELECT i % 10 AS tailnum, 'o' || i % 3 AS origin,
            i % 10 + sin(i) AS arr_delay FROM generate_series(1, 600) i""")
    for method in (db.train, db.model, db.execute, db.sample):
        examples = doctest.DocTestParser().get_examples(method.__doc__)
        assert examples
        exec("".join(example.source for example in examples), {"db": db, "joinfit": joinfit})


def test_mypy_accepts_right_calls_and_catches_wrong_ones():
    program = Path(__file__).with_name("typed_program.py")
    command = [sys.executable, "-m", "mypy", program]
    # From the root it has the project's settings, and shares the cache of `make types`.
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    refused = {int(line) for line in re.findall(r"typed_program.py:(\d+): error", report)}
    lines = enumerate(program.read_text().splitlines(), 1)
    assert refused == {number for number, line in lines if line.endswith("# refused")}, report
