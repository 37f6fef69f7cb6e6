"""The benchmark of every path runs, and both of its sides find the planted signal."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.paths import results
from benchmarks.paths.case import KINDS
from benchmarks.paths.measure import Measurement
from joinfit.engine.model_types import MODEL_TYPES


def test_every_model_type_has_a_case():
    assert KINDS.keys() == MODEL_TYPES.keys()


def test_the_smallest_input(dsn, tmp_path):
    file = tmp_path / "results.json"
    choice = [
        "--sizes",
        "small",
        "--schemas",
        "levels",
        "--models",
        "linear_reg",
        "--interfaces",
        "python",
    ]
    command = [sys.executable, "-m", "benchmarks.paths", "--dsn", dsn, "--results", file, *choice]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    rows = {row.operation: row for row in results.read(file)}
    assert {"train", "explain", "predict", "evaluate", "load", "export", "report"} <= rows.keys()
    assert not [row for row in rows.values() if row.ours.error or row.peer.error]
    assert rows["train"].ours.quality > 0.7
    assert rows["train"].ours.quality == pytest.approx(rows["train"].peer.quality, abs=0.01)
    assert done.stdout == results.markdown(rows.values()) + "\n"


def test_a_later_figure_replaces_an_earlier_and_the_worst_comes_first(tmp_path):
    file = tmp_path / "results.json"
    for model, ours in (("svm", 9), ("pca", 4), ("svm", 2), ("adaboost", None)):
        own = Measurement(ours, error=None if ours else "refused")
        row = results.Row(model, "wide", "small", "train", "python", 0, "fit", own, Measurement(1))
        results.add(file, row)
    paths, summary = results.markdown(results.read(file)).split("\n\n")
    assert "| small | train | python | 3 | 3 | 4.00 |" in summary
    lines = [line.split(" | ") for line in paths.splitlines()[2:]]
    assert [(line[0], line[5], line[6]) for line in lines] == [
        ("| adaboost", "", "refused"),
        ("| pca", "4.00", "4.000 s"),
        ("| svm", "2.00", "2.000 s"),
    ]
