import pytest

from benchmarks.tables.datasets import ensure_loaded
from benchmarks.tables.measure import Measurement
from benchmarks.tables.problem import INTERCEPT, Answer
from benchmarks.tables.results import Results
from benchmarks.tables.workloads import WORKLOADS


def measured(slope, scales=None, **others):
    weights = {INTERCEPT: 1.0, ("price", None): slope, **{(k, "a"): w for k, w in others.items()}}
    return Measurement(1.0, 1, 100.0, Answer(weights, scales or {}))


@pytest.mark.parametrize(
    ("ours", "counts"),
    [
        (measured(2 + 1e-10), True),
        (measured(2 + 1e-7), False),  # a small gap, but the feature's spread is large
        (measured(float("nan")), False),
        (measured(2, kind=0.0), False),
    ],
)
def test_a_time_counts_only_if_a_peer_agrees(tmp_path, ours, counts):
    Results(tmp_path / "results").add("tiny", "auto", ours)
    results = Results(tmp_path / "results")
    assert results.checked("tiny", "auto") is None
    results.add("tiny", "export", measured(2, {"price": (0, 1000), "amount": (5, 1)}))
    assert bool(results.checked("tiny", "auto")) == counts


def test_a_generated_join_has_its_stated_size(dsn, pg):
    for _ in range(2):
        ensure_loaded(dsn, "housing_2m")
    pg.execute("SET search_path = bench_housing_2m")
    [(rows,)] = pg.execute(f"SELECT count(*) FROM ({WORKLOADS['housing_2m'].query}) q")
    assert rows == pytest.approx(2e6, rel=0.01)
