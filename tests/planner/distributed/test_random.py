"""Random queries over random schemas whose tables are on shards."""

import os
from random import Random

import pytest

from joinfit.planner.physical import sampling
from tests.engine.join.random_schemas import random_schema
from tests.engine.join.test_differential import QUERIES_PER_SCHEMA, SEED, check_case

SCHEMAS = int(os.environ.get("JOINFIT_CASES", 32)) // QUERIES_PER_SCHEMA


@pytest.mark.parametrize("number", range(SCHEMAS))
def test_sums_over_foreign_tables(cluster, pg, session, monkeypatch, number):
    rng = Random(f"{SEED} {number}")
    schema = random_schema(rng)
    cluster.everywhere(schema.script.encode())
    pg.execute("SET jit = off")
    tables = pg.execute("SELECT tablename FROM pg_tables WHERE tablename ~ '^t\\d+$' ORDER BY 1")
    for i, (table,) in enumerate(tables.fetchall()):
        if i and rng.random() < 0.2:
            cluster.shards[0].execute(f"DROP TABLE {table} CASCADE")
            cluster.move(table)
        elif not i or rng.random() < 0.5:
            cluster.spread(table, "HASH (j)", places=rng.choice([(0, 1), (None, 1, 0)]))
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", rng.choice([5, 3000]))
    for _ in range(QUERIES_PER_SCHEMA):
        check_case(pg, session, schema, rng, sharded=True)
