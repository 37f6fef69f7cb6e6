"""The benchmark of every path runs, and both of its sides find the planted signal."""

import pytest

from benchmarks.__main__ import main
from benchmarks.harness.results import Result, Results
from benchmarks.suites.operations.task import SETUPS
from benchmarks.suites.paths import summaries
from joinfit.engine.model_types import MODEL_TYPES


def test_every_model_type_has_a_case():
    assert SETUPS.keys() >= MODEL_TYPES.keys()


def test_the_smallest_input(dsn, tmp_path):
    file = tmp_path / "results"
    operations = ["train", "explain", "predict", "evaluate", "load", "export", "report"]
    command = f"paths small/levels/linear_reg --interfaces python --runs 1 --results {file}"
    assert main([*command.split(), "--dsn", dsn, "--operations", *operations]) == 0

    results = Results("paths", file).read()
    assert sorted(result.case.split("/")[3] for result in results) == sorted(2 * operations)
    ours, peer = (result.figures["Quality"] for result in results if "/train/" in result.case)
    assert ours > 0.7
    assert ours == pytest.approx(peer, abs=0.01)


def test_the_worst_gap_comes_first():
    results = []
    for model, seconds in (("svm", 2), ("pca", 4), ("adaboost", None)):
        case = f"small/wide/{model}/train/python"
        ours = Result(case, "joinfit", seconds, error=None if seconds else "refused")
        results += [ours, Result(case, "fit", 1)]
    gaps, [summary], _, _ = summaries(results)
    assert [(row["Gap"], row["joinfit"]) for row in gaps] == [
        ("inf", "refused"),
        ("4.00", "4"),
        ("2.00", "2"),
    ]
    assert (summary["Paths"], summary["Slower"], summary["Median gap"]) == (3, 3, "4.00")
