"""The manual's examples run on the demo's data, and print what the manual shows.

A `text` block that directly follows a block of code is that code's output. Every Python and SQL
block is run, and a shell block is run if it is marked `sh run`. The words must match, and the
numbers must be close. In a block marked `text varies`, numbers and codes such as `JFK` may be
anything, because they depend on the processor or on the server's version.

To rewrite the outputs, run `JOINFIT_UPDATE_DOCS=1 pytest tests/docs/test_examples.py`.
"""

import io
import math
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from joinfit.engine.cli import commands
from joinfit.engine.demo import flights
from tests.docs.pages import PAGES

EXAMPLE = re.compile(
    r"^```(?P<language>python|sql|sh run)\n(?P<code>(?:(?!```).*\n)*)```\n"
    r"(?:\n```text(?P<varies> varies)?\n(?P<output>(?:(?!```).*\n)*)```\n)?",
    re.M,
)
NUMBER = re.compile(r"-?\d(?:\d|,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?")
DURATION = re.compile(r"[\d.]+ ?m?s\b|\d+:\d\d:\d\d[\d.]*")
CODE = re.compile(r"\b[A-Z][A-Z0-9]{2,5}\b")


def words_and_numbers(output, varies):
    """Split an output into its words, without layout or timings, and the numbers among them."""
    output = DURATION.sub("TIME", re.sub(r"-{2,}", "-", output))
    if varies:
        output = NUMBER.sub("0", CODE.sub("CODE", output))
    numbers = [float(number.replace(",", "")) for number in NUMBER.findall(output)]
    return NUMBER.sub(" 0 ", output).split(), numbers


def agrees(printed, shown, varies=False):
    words, numbers = words_and_numbers(printed, varies)
    shown_words, shown_numbers = words_and_numbers(shown, varies)
    return words == shown_words and all(
        math.isclose(number, shown_number, rel_tol=0.1, abs_tol=0.02)
        for number, shown_number in zip(numbers, shown_numbers, strict=True)
    )


def run(example, variables):
    """Run an example as a reader would, and return its standard output."""
    if example["language"] == "sh run":
        command = ["sh", "-ec", example["code"]]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    with redirect_stdout(io.StringIO()) as output:
        if example["language"] == "python":
            exec(example["code"], variables)
        else:
            Path("job.sql").write_text(example["code"])
            commands.run(None, Path("job.sql"))
    return output.getvalue()


@pytest.fixture(scope="module")
def demo_dsn(new_database):
    dsn = make_conninfo(new_database(), options="-csearch_path=joinfit_demo")
    with psycopg.connect(dsn) as connection:
        connection.execute("CREATE SCHEMA joinfit_demo")
        flights.load(connection)
    return dsn


@pytest.fixture
def variables(demo_dsn, monkeypatch, tmp_path):
    """Set up a reader's shell, with no stored models, and yield the variables of their Python."""
    with psycopg.connect(demo_dsn) as connection:
        connection.execute("DROP SCHEMA IF EXISTS joinfit CASCADE")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JOINFIT_DSN", raising=False)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name, value in conninfo_to_dict(demo_dsn).items():
        monkeypatch.setenv("PGDATABASE" if name == "dbname" else f"PG{name.upper()}", value)
    variables = {"__name__": "example"}
    yield variables
    if "db" in variables:
        variables["db"].close()


@pytest.mark.parametrize(
    "page",
    [page for page, path in PAGES.items() if re.search("```(python|sql)\n", path.read_text())],
)
def test_examples_print_what_is_shown(page, variables):
    text = PAGES[page].read_text()
    results = [(example, run(example, variables)) for example in EXAMPLE.finditer(text)]
    results = [(example, printed) for example, printed in results if example["output"] is not None]
    if os.environ.get("JOINFIT_UPDATE_DOCS"):
        for example, printed in reversed(results):
            start, end = example.span("output")
            lines = [line.rstrip() + "\n" for line in printed.rstrip().splitlines()]
            text = text[:start] + "".join(lines) + text[end:]
        PAGES[page].write_text(text)
        return
    for example, printed in results:
        assert agrees(printed, example["output"], example["varies"]), (
            f"{example['code']}\nprinted:\n{printed}\nbut the manual shows:\n{example['output']}"
        )


def test_an_output_may_differ_only_in_digits_and_timings():
    shown = "rmse 17.9 on 27,410 rows from JFK in 0.3 s"
    assert agrees("rmse  18.04 on 27,398 rows from JFK in 2.5 s", shown)
    assert not agrees(shown.replace("17.9", "35.0"), shown)
    assert not agrees(shown.replace("JFK", "LGA"), shown)
    assert agrees(shown.replace("JFK", "LGA").replace("17.9", "35.0"), shown, varies=True)
    assert not agrees(shown.replace("rmse", "mae"), shown, varies=True)
