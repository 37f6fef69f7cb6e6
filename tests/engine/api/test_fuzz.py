"""Seeded mutations of job files and model files. Bad ones must give a `joinfit.Error`.

JOINFIT_CASES and JOINFIT_SEED make a longer or another run.
"""

import io
import json
import os
import random
import warnings
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import joinfit
from joinfit.engine.statements.parser import CreateModel, parse_script
from joinfit.engine.trainer import TrainingRequest
from joinfit.sql.lexer import tokens

CASES = int(os.environ.get("JOINFIT_CASES", 30))
SEED = int(os.environ.get("JOINFIT_SEED", 0))

SCRIPTS = [
    """CREATE OR REPLACE MODEL "m" OPTIONS (model_type = 'logistic_reg', label = 'y', seed = 1_0,
    l2_reg = 1e-3, id_columns = ARRAY['a', 'b'], class_weight = {'yes': 5, 1: +.5}, refit = true,
    eval_from = DATE '2013-12-01', memory_limit = '1GB', timeout = '5min') AS SELECT * FROM t;""",
    """EXPLAIN CREATE MODEL IF NOT EXISTS g OPTIONS (model_type = 'node_classifier', dim = 8,
    labels = $q$SELECT 1, E'\\''$q$, sampler = 'walk') AS (TABLE e) /* a /* b */ */; -- c""",
    """CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END;
    DROP MODEL IF EXISTS m; COPY t TO 'f'""",
]
ODD_TOKENS = [
    *"()[]{},;:=.-+'\"$\\\0\u00a0\ud800İ²",
    *("''", '""', "$$", "/*", "NULL", "1e999", "1e-999", "1_", "1__.e1", "9" * 5000, "(" * 3000),
    *("'1e5GB'", "'-.'", "'{}'", "'{\"a\": NaN}'", "'" + '{"a":' * 3000 + "'", "$$($$", "$$()$$"),
]


def test_mutated_job_files_are_checked_or_refused():
    rng = random.Random(SEED)
    scripts = [[token.text for token in tokens(script)] for script in SCRIPTS]
    known = [word for script in scripts for word in script]
    accepted = 0
    for _ in range(100 * CASES):
        words = list(rng.choice(scripts))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(words) + 1)
            added = rng.choices(rng.choice([known, ODD_TOKENS]), k=rng.choice([0, 1, 1]))
            words[at : at + rng.choice([0, 1, 1, 1, 4, 100])] = added
        with suppress(joinfit.Error):
            for statement in parse_script(rng.choice("   \n").join(words)):
                if isinstance(statement, CreateModel):
                    TrainingRequest.check(statement.query, statement.options)
                    accepted += 1
    assert accepted


ROWS = """SELECT i % 3 AS y, sin(i) AS x, nullif(i % 5, 0) AS n, (i % 4)::text AS g,
    ARRAY[cos(i), i] AS a FROM generate_series(1, 120) i"""
EDGES = "SELECT i % 20 AS a, i * i % 23 AS b FROM generate_series(1, 120) i"
PAIRS = "SELECT p.a, q.a AS b FROM edge p JOIN edge q ON p.b = q.b AND p.a <> q.a"
CLASSES = {"label": "y", "categorical": "y"}
GRAPH = {"dim": 4, "steps": 2, "device": "cpu", "bipartite": False}
MODELS = {
    "linear_reg": {"label": "y", "group_by": "g"},
    "polynomial_reg": {"label": "y"},
    "factorization_machine": {"label": "y", "rank": 2},
    "pca": {"components": 2},
    "naive_bayes": CLASSES,
    "logistic_reg": CLASSES,
    "boosted_trees": CLASSES | {"trees": 2, "min_leaf_rows": 2},
    "node_embedding": GRAPH,
    "node_embedding of a self-join": GRAPH,
    "node_classifier": GRAPH | {"labels": "SELECT i, i % 2 FROM generate_series(0, 15) i"},
}
ODD_VALUES = [None, True, 0, 1, 2, -1, 7, 10**7, 2**31, 10**30, 0.5, 1e308, "", "x", "'%s", [], {}]


def places(value):
    """Each (container, key) within a JSON value."""
    for key in value if isinstance(value, dict) else range(min(len(value), 3)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutated_document(content, rng):
    document = json.loads(content)
    parameters = document["parameters"]
    read_by_scoring = [parameters.get(name) or parameters for name in ("predictor", "features")]
    found = list(places(rng.choice([document, parameters, *read_by_scoring])))
    (container, key), (other, other_key) = rng.choice(found), rng.choice(found)
    old, kind = container[key], rng.randrange(6)
    if kind == 0:
        del container[key]
    elif kind == 1:
        container[key] = json.loads(json.dumps(other[other_key]))
    elif kind == 2 and isinstance(old, list | str | int):
        container[key] = old * 2
    else:
        container[key] = rng.choice(ODD_VALUES)
    return json.dumps(document)


def mutated_array(content, rng):
    array, kind = np.load(io.BytesIO(content)), rng.randrange(8)
    if kind < 3 and array.size:
        odd = rng.choice([0, 1, -1, 5, 2**31 - 1, -(2**31), np.nan, np.inf, 1e300])
        array.flat[rng.randrange(array.size)] = np.array(odd).astype(array.dtype)
    elif kind == 3:
        array = array.astype(rng.choice(["?", "u1", "i8", "u8", "f2", ">f8"]))
    else:
        shapes = [array[1:], array[:0], array[..., :1], array[None], array.T, array.ravel()]
        array = rng.choice([*shapes, array.repeat(2, -1), array.sum(), np.zeros((10**9, 0))])
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def uses(db, model, frame):
    """Every way to score with a model."""
    if model.record.model_type.startswith("node_"):
        yield lambda: model.nearest(1)
        yield lambda: model.recommend(1)
        yield lambda: model.predict_vertices([1, 2, 19])
        yield lambda: model.predict_vertices()
        yield lambda: db.execute("SELECT * FROM joinfit.nearest('mutant', '1', 3)")
        return
    yield model.weights
    yield lambda: model.predict(frame)
    yield lambda: model.predict_proba(frame)
    yield lambda: model.evaluate(frame)
    yield lambda: model.predict(ROWS)
    yield lambda: db.execute(model.to_sql(ROWS))
    yield lambda: db.execute(f"SELECT joinfit.predict('mutant', q) FROM ({ROWS} LIMIT 2) q")


@pytest.mark.parametrize("kind", MODELS)
def test_a_mutated_model_file_is_refused_or_scores(db, pg, tmp_path, kind):
    pg.execute(f"CREATE TABLE edge AS {EDGES}")
    query = PAIRS if "self-join" in kind else EDGES if kind.startswith("node_") else ROWS
    db.train("m", query, model_type=kind.split()[0], **MODELS[kind])
    path = tmp_path / "m.joinfit"
    db.export_model("m", path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    frame = pd.DataFrame(pg.execute(f"{ROWS} LIMIT 9").fetchall(), columns=list("yxnga"))
    rng = random.Random(SEED)
    for _ in range(CASES):
        name = rng.choice(["model.json", rng.choice(list(members))])
        with warnings.catch_warnings(action="ignore"):  # of overflow, from the odd values
            mutate = mutated_document if name == "model.json" else mutated_array
            mutant = members | {name: mutate(members[name], rng)}
            with zipfile.ZipFile(path, "w") as archive:
                for each, content in mutant.items():
                    archive.writestr(each, content)
            with suppress(joinfit.Error):
                for use in uses(db, db.import_model(path, "mutant", replace=True), frame):
                    with suppress(joinfit.Error):
                        use()
