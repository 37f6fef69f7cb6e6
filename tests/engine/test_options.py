import datetime
import json
from decimal import Decimal

import numpy as np
import pytest

from joinfit.engine.options import COMMON_OPTIONS, Option, check_options
from joinfit.errors import OptionError

DECLARED = (
    *COMMON_OPTIONS,
    Option("label", "text"),
    Option("categorical", "names", ()),
    Option("execution", "text", "auto", choices=("auto", "client", "database")),
    Option("labels", "query"),
    Option("eval_from", "value"),
)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("seed", None, 0),
        ("SEED", np.int64(7), 7),
        ("seed", 1e3, 1000),
        ("seed", 2**63 - 1, 2**63 - 1),
        ("eval_fraction", 0, 0.0),
        ("eval_fraction", Decimal("0.25"), 0.25),
        ("refit", np.False_, False),
        ("memory_limit", "1.5 gb", 3 * 2**29),
        ("memory_limit", 4096, 4096),
        ("timeout", "5min", 300.0),
        ("label", "Mixed Case", "Mixed Case"),
        ("categorical", None, []),
        ("categorical", "hour", ["hour"]),
        ("categorical", np.array(["a", "b", "a"]), ["a", "b"]),
        ("Execution", "CLIENT", "client"),
        ("labels", "SELECT 1; -- all", "SELECT 1"),
        ("eval_from", datetime.date(2013, 12, 1), "2013-12-01"),
        ("eval_from", 2**60 + 1, 2**60 + 1),
    ],
)
def test_values_become_plain_data(name, given, expected):
    options = check_options({name: given}, DECLARED)
    assert options[name.lower()] == expected
    assert type(options[name.lower()]) is type(expected)
    assert json.loads(json.dumps(options)) == options


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lable": "y"}, "unknown option 'lable': did you mean 'label'"),
        ({"zzz": 1}, "choose from categorical, eval_fraction"),
        ({"execution": "databse"}, "did you mean 'database'"),
        ({"seed": 1, "Seed": 2}, "seed is given twice"),
        ({"seed": True}, "seed must be a whole number"),
        ({"seed": 1.5}, "seed must be a whole number"),
        ({"seed": 10**400}, "seed must be a whole number"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"eval_fraction": 1}, "must be below 1"),
        ({"eval_fraction": float("nan")}, "must be a finite number"),
        ({"refit": "no"}, "must be true or false"),
        ({"memory_limit": "2 parsecs"}, "such as '2GB'"),
        ({"timeout": 0}, "must be above 0"),
        ({"max_connections": 65}, "must be at most 64"),
        ({"categorical": [1]}, "a column name or a list"),
        ({"label": "a\0b"}, "label must be text"),
        ({"labels": "SELECT 1; SELECT 2"}, "option labels: .* 2 statements"),
    ],
)
def test_bad_options_are_refused(given, message):
    with pytest.raises(OptionError, match=message):
        check_options(given, DECLARED)


def test_a_model_type_may_redeclare_a_common_option():
    declared = (*COMMON_OPTIONS, Option("eval_fraction", "float", 0.1))
    assert check_options({}, declared)["eval_fraction"] == 0.1
