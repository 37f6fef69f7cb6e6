"""Random queries over random schemas: both placements give the sums of the materialised join.

JOINFIT_CASES sets the number of queries, and JOINFIT_SEED draws others.
"""

import os
from contextlib import contextmanager
from random import Random

import numpy as np
import psycopg
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from joinfit.engine.join import broadcast, dependencies, messages
from joinfit.engine.join.covariance import block_products, sparse_sums
from joinfit.errors import QueryError
from joinfit.planner.emit import projection
from joinfit.planner.holdout.split import HELD_OUT, Split
from joinfit.planner.physical import choose_views, cost, reduce, sampling, scans
from joinfit.sql import packing
from tests.engine.join.random_queries import random_case
from tests.engine.join.random_schemas import random_schema
from tests.engine.join.reference import (
    Join,
    assert_moments,
    assert_same_sums,
    dense,
    level_spans,
    moments_of,
)

CASES = int(os.environ.get("JOINFIT_CASES", 240))
SEED = int(os.environ.get("JOINFIT_SEED", 0))
QUERIES_PER_SCHEMA = 8
LARGEST_JOIN = 20_000

# Values that send small tables down the routes that large ones take.
THRESHOLDS = {
    (scans, "_SHARED_PAGES"): [0],
    (scans, "_MAX_BLOCK_PAGES"): [1, 3],
    (reduce, "_SMALL_JOIN"): [0],
    (reduce, "_WORTH_IT"): [1.0],
    (packing, "_BLOCK_VALUES"): [16, 200],
    (sampling, "SAMPLE_PAGES"): [2],
    (projection, "MAX_SUMMED_TOGETHER"): [2, 3],
    (choose_views, "_EFFORT"): [choose_views._EFFORT * 30],
    (block_products, "_SPARSE_ROW_COST"): [0, 10**6],
    (dependencies, "_FIRST_LOOK"): [2],
    (messages, "_DENSE_LEVELS"): [0, 100],
    (broadcast, "_SUMMED_LEVELS"): [0, 100],
    (sparse_sums, "_PENDING"): [4],
}
COSTS = [
    name
    for name, value in vars(cost).items()
    if name.isupper()
    and type(value) in (int, float)
    and not name.lstrip("_").startswith(("MAX", "WORK"))
]


def test_sums_equal_those_of_the_materialised_join(pg, session):
    @seed(SEED)
    @settings(
        max_examples=max(CASES // QUERIES_PER_SCHEMA, 1),
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**64))
    def check_schema(number):
        schema = load_schema(pg, number)
        for query in range(QUERIES_PER_SCHEMA):
            check_case(pg, session, schema, Random(f"{number} {query}"))

    check_schema()


@pytest.mark.parametrize("number", [248, 1130])
def test_schemas_on_which_a_longer_run_found_a_fault(pg, session, number):
    schema = load_schema(pg, number)
    for query in range(QUERIES_PER_SCHEMA):
        check_case(pg, session, schema, Random(f"{number} {query}"))


def load_schema(pg, number):
    schema = random_schema(Random(number))
    pg.execute("SET jit = off; DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    pg.execute(schema.script.encode())
    return schema


def check_case(pg, session, schema, rng, sharded=False):
    case = drawn_case(pg, schema, rng)
    options = {"categorical": case.categorical}
    with random_thresholds(rng) as thresholds:
        try:
            try:
                join = Join.of(pg, case.query, **options)
            except psycopg.DataError:
                assert case.fallible
                for execution in ("database", "client"):
                    with pytest.raises(QueryError, match="zero"):
                        moments_of(session, case.query, execution=execution, **options)
                return
            options |= random_split(rng, join)
            results = []
            for execution in ("database", "client"):
                moments, plan = moments_of(session, case.query, execution=execution, **options)
                # A flat query gives the right sums too, and would hide a fault in the planner.
                # A shard evaluates what it is sent before any join.
                assert (sharded and case.fallible) or "SQL failed" not in plan, plan
                assert case.fallible or "an expression failed" not in plan, plan
                assert_moments(moments, join)
                check_folds(moments, join, options)
                results.append(moments)
            assert_same_parts(*results)
        except BaseException as error:
            error.add_note(f"{schema.script}\n\n{case.query};\n\n{options}\n{thresholds}")
            raise


def drawn_case(pg, schema, rng):
    """The next query whose join is small enough to be materialised, and is seldom empty."""
    while True:
        case = random_case(rng, schema)
        count = f"SELECT count(*) FROM (SELECT 1 FROM ({case.query}) q LIMIT {LARGEST_JOIN}) q"
        try:
            with pg.transaction():
                pg.execute("SET LOCAL statement_timeout = '2s'")
                [(rows,)] = pg.execute(count.encode())
        except psycopg.errors.QueryCanceled:
            continue
        except psycopg.DataError:
            return case
        if rows < LARGEST_JOIN and rng.random() < (rows + 1) / 12:
            return case


@contextmanager
def random_thresholds(rng):
    share = rng.choice([0, 0.3, 0.7])
    chosen = {where: rng.choice(own) for where, own in THRESHOLDS.items() if rng.random() < share}
    for name in COSTS * (rng.random() < 0.7):
        chosen[cost, name] = getattr(cost, name) * 10 ** rng.randint(-5, 3)
    with pytest.MonkeyPatch.context() as patch:
        for (module, name), value in chosen.items():
            patch.setattr(module, name, value)
        yield {name: value for (_, name), value in chosen.items()}


def random_split(rng, join):
    # With no penalty given, the rows are cut into folds.
    penalty = {"l2_reg": rng.choice([None, None, 0.1]), "folds": rng.choice([2, 3, 4, 9, 20])}
    kind = rng.choice(["none", "none", "hashed", "hashed", "grouped", "ordered"])
    if kind == "none":
        return {"l2_reg": 0.1, "eval_fraction": 0}
    if kind == "grouped" and join.categories:
        return penalty | {"eval_fraction": 0.4, "split_by": [rng.choice(list(join.categories))]}
    small = [name for name, values in join.numbers.items() if (np.abs(values) < 1e6).any()]
    if kind == "ordered" and small:
        return penalty | {"split_column": rng.choice(small), "eval_from": rng.randint(0, 6)}
    return penalty | {"eval_fraction": rng.choice([0, 0.3]), "seed": rng.randrange(9)}


def check_folds(moments, join, options):
    allowed = Split(folds=options.get("folds", 0)).training_folds
    assert moments.folds.keys() <= {*allowed, HELD_OUT}
    if "split_column" in options:
        later = join.where(join.numbers[options["split_column"]] >= options["eval_from"])
        held_out = dense(moments, {HELD_OUT} & moments.folds.keys())
        assert_same_sums(held_out, later.sigma(moments), join.sigma(moments))
    if "split_by" in options and moments.folds:
        place = [feature.column for feature in moments.features.categories]
        place = place.index(*options["split_by"])
        levels = level_spans(moments)[place]
        folds_of_level = sum(dense(moments, [p]).diagonal()[levels] > 0.5 for p in moments.folds)
        assert (folds_of_level == 1).all(), "a group is in several folds"


def assert_same_parts(first, second):
    assert first.levels == second.levels
    assert first.folds.keys() == second.folds.keys()
    whole = dense(first)
    change = np.eye(len(whole))  # to the first's shifts
    for slot, moved in enumerate(second.shifts - first.shifts):
        change[1 + 2 * slot, [0, 2 + 2 * slot]] = moved, -moved
    for part in first.folds:
        assert_same_sums(change @ dense(second, [part]) @ change.T, dense(first, [part]), whole)
