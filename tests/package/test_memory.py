"""A container's limits, from fake control groups, and the accounting of a job's memory."""

import pickle
import threading
from itertools import count, islice

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from joinfit import cgroups, cores, memory
from joinfit.engine import blas
from joinfit.engine.join.covariance.sparse_sums import SparseSums
from joinfit.engine.sample import dataset, population
from joinfit.errors import LimitError
from joinfit.memory import MemoryBudget, available_memory

MB = 1 << 20


@pytest.fixture
def container(tmp_path, monkeypatch):
    """A function that puts this process in control groups with these files, on 64 cores."""

    def enter(membership, files):
        for name, text in ({"cgroup": membership} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        cores.quota_cores.cache_clear()

    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    yield enter
    cores.quota_cores.cache_clear()


@pytest.fixture
def resident(monkeypatch):
    """The process's size in bytes, as a list of one that the test sets."""
    size = [500 * MB]
    monkeypatch.setattr(memory, "_private_bytes", lambda: size[0])
    monkeypatch.setattr(memory, "_CHECK_SECONDS", 0)
    monkeypatch.setattr(MemoryBudget, "_by_thread", {})
    return size


def test_version_2_limits_less_what_cannot_be_reclaimed(container):
    stat = f"anon 1\nactive_file {10 * MB}\ninactive_file {20 * MB}"
    files = {"memory.max": 100 * MB, "memory.current": 70 * MB, "memory.stat": stat}
    container("0::/", files | {"cpu.max": "150000 100000"})
    assert (available_memory(), cores.available_cores()) == (60 * MB, 2)


def test_version_1_with_the_containers_group_mounted_as_the_root(container):
    files = {
        "memory/memory.limit_in_bytes": 100 * MB,
        "memory/memory.usage_in_bytes": 50 * MB,
        "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {5 * MB}",
        "cpu/cpu.cfs_quota_us": 20000,
        "cpu/cpu.cfs_period_us": 100000,
    }
    container("4:memory:/docker/a:b\n2:cpu,cpuacct:/docker/a:b\n1:name=systemd:/\n0::/", files)
    assert (available_memory(), cores.available_cores()) == (55 * MB, 1)


def test_the_tightest_ancestor_counts(container):
    pod = {"pod/memory.max": 80 * MB, "pod/memory.current": 50 * MB, "pod/cpu.max": "3000 1000"}
    job = {"pod/job/memory.max": 70 * MB, "pod/job/memory.current": MB}
    container("0::/pod/job", pod | job | {"pod/job/cpu.max": "max 100000"})
    assert (available_memory(), cores.available_cores()) == (30 * MB, 3)


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"memory.max": "max", "memory.current": 5, "cpu.max": "max 100000"},
        {"memory/memory.limit_in_bytes": 2**63 - 4096, "cpu/cpu.cfs_quota_us": -1},
        {"cpu.max": "100000 1000"},
    ],
)
def test_no_limit_leaves_the_machines(container, files):
    container("2:memory:/\n1:cpu:/\n0::/", files | {"cpu/cpu.cfs_period_us": 100000})
    assert list(cgroups.free_memory()) == []
    assert cores.available_cores() == 64


@pytest.mark.parametrize(("before", "within"), [(3, 2), (1, 1)])
def test_blas_is_lowered_to_the_quota_and_never_raised(container, before, within):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    container("0::/", {"cpu.max": "2000 1000"})
    blas._found_pools.cache_clear()
    with threadpool_limits(before, "blas"):
        with blas.threads_within_quota():
            assert threads() == {within}
        assert threads() == {before}


def test_a_budget_counts_growth_since_its_start(resident):
    budget = MemoryBudget(100 * MB)
    budget.start()
    resident[0] += 70 * MB
    budget.start()  # as when a read is tried again
    assert (budget.used, budget.free) == (70 * MB, 30 * MB)
    budget.require(50 * MB, "a matrix", "shrink it")
    with pytest.raises(LimitError, match=r"a matrix needs about 121 MB.* is 100 MB.* or shrink it"):
        budget.require(51 * MB, "a matrix", "shrink it")
    budget.check()
    resident[0] += 51 * MB
    with pytest.raises(LimitError, match="raise memory_limit"):
        budget.check()


def test_jobs_side_by_side_pool_their_limits(resident):
    first, second = MemoryBudget(100 * MB), MemoryBudget(200 * MB)
    first.start()
    thread = threading.Thread(target=second.start)
    thread.start()
    thread.join()
    resident[0] += 250 * MB
    assert first.free == second.free == 50 * MB


@pytest.fixture
def sales(pg):
    pg.execute("""
        CREATE TABLE sale AS SELECT i % 40 AS shop, sin(i) AS x, nullif(i % 7, 0) AS n, i % 3 AS y
        FROM generate_series(1, 9000) i;
        CREATE TABLE shop AS SELECT i % 40 AS shop, 1e9 + cos(i) AS z, (i % 4)::text AS kind
        FROM generate_series(1, 100) i;
        ANALYZE""")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT y, x, n FROM sale",
        "SELECT y, x, n, z, kind FROM sale JOIN shop USING (shop)",
        "SELECT y, x FROM sale UNION ALL (SELECT shop, z FROM shop ORDER BY z LIMIT 1)",
    ],
)
def test_a_sample_from_a_file_is_the_same_as_from_memory(db, sales, monkeypatch, query):
    held = db.sample(query, label="y", batch_size=50)
    monkeypatch.setattr(population, "row_bytes", lambda _: 4000)
    monkeypatch.setattr(dataset, "_DRAWN_ROWS", 100)
    swept = db.sample(query, label="y", batch_size=50, memory_limit="64kB")
    assert held._population.spilled is None
    assert swept._population.spilled.store.streamed
    for pair in ((held, swept), (held.encoded(), pickle.loads(pickle.dumps(swept.encoded())))):
        for wanted, found in islice(zip(*pair, strict=True), 50):
            for name, column in wanted.items():
                if name == "numbers":
                    np.testing.assert_allclose(found[name], column, atol=1e-5)
                else:
                    np.testing.assert_array_equal(found[name], column)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("(shop * 40 + n)::text AS c, x::text", {"l2_reg": 0}, "solving for .* l2_reg above 0"),
        ("array_fill(x, ARRAY[1590]) AS a", {"model_type": "logistic_reg"}, "fewer features"),
    ],
)
def test_a_solver_that_cannot_fit_is_refused(db, sales, columns, options, message):
    query = f"SELECT y, {columns} FROM (SELECT * FROM sale LIMIT 1700) s"
    options = {"model_type": "linear_reg", "label": "y", "memory_limit": "64MB"} | options
    with pytest.raises(LimitError, match=message):
        db.train(None, query, **options)


@pytest.mark.parametrize("model_type", ["linear_reg", "naive_bayes", "svm", "decision_tree"])
def test_a_job_that_outgrows_its_limit_is_stopped(db, sales, resident, monkeypatch, model_type):
    sizes = count(0, 100 * MB)
    monkeypatch.setattr(memory, "_private_bytes", lambda: next(sizes))
    with pytest.raises(LimitError, match="memory_limit is 64 MB; raise memory_limit"):
        db.train(None, "TABLE sale", model_type=model_type, label="y", memory_limit="64MB")


@pytest.mark.parametrize("model_type", ["naive_bayes", "logistic_reg"])
def test_levels_times_classes_are_refused_before_they_are_made(db, model_type):
    query = "SELECT (i % 500)::text AS y, (i % 9001)::text AS g FROM generate_series(1, 20000) i"
    with pytest.raises(LimitError, match=r"needs about [\d,]{3,} MB.* use fewer"):
        db.train(None, query, model_type=model_type, label="y", memory_limit="64MB")


@pytest.mark.parametrize("options", [{"model_type": "pca"}, {"model_type": "linear_reg"}])
def test_too_many_numbers_are_refused_before_any_is_summed(db, sales, monkeypatch, options):
    monkeypatch.delattr(SparseSums, "add_product")
    query = "SELECT y AS label, array_fill(x, ARRAY[900]) AS a FROM sale WHERE shop < 3"
    with pytest.raises(LimitError, match=r"products of 90. numbers needs about .* select fewer"):
        db.train(None, query, memory_limit="64MB", **options)


def test_a_batch_that_cannot_fit_is_refused(db, sales):
    with pytest.raises(LimitError, match=r"a batch of 5,000,000 rows needs .* lower batch_size"):
        db.sample("TABLE sale", batch_size=5_000_000, memory_limit="64MB")


def test_a_machines_factorisations_are_refused_before_they_are_made(db, sales):
    query = "SELECT y AS label, array_fill(x, ARRAY[500]) AS a FROM sale WHERE shop < 2"
    options = {"rank": 64, "l2_reg": 1, "train_on": "relations", "memory_limit": "64MB"}
    with pytest.raises(LimitError, match=r"solver's matrices needs about .* lower rank"):
        db.train(None, query, model_type="factorization_machine", **options)
