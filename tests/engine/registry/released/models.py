"""A model of every type, and what it answers on every route.

A release's fixtures are written by running this file with that release's Python:

    cd tests/engine/registry/released && python models.py DSN_OF_AN_EMPTY_DATABASE FOLDER

The server must have the roles in ROLES, or let this create them.
"""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import psycopg

import joinfit

ROLES = ("stored_author", "stored_reader", "stored_colleague")
AUTHOR, READER, COLLEAGUE = ROLES
TABLES = """
SELECT setseed(0.25);
CREATE TABLE shop AS
SELECT s AS shop, random()::real AS size, (ARRAY['O''Hare', 'Zürich', NULL])[1 + s % 3] AS town
FROM generate_series(1, 12) s;
CREATE TABLE sale AS
SELECT id, 1 + id * 7 % 12 AS shop, CASE WHEN id % 11 > 0 THEN random() END AS price,
       id % 5 AS slot, date '2021-05-01' + id % 9 AS day, 'sku' || id % 300 AS sku,
       random() AS noise
FROM generate_series(1, 600) id;
ALTER TABLE shop ADD PRIMARY KEY (shop);
ALTER TABLE sale ADD PRIMARY KEY (id), ADD FOREIGN KEY (shop) REFERENCES shop;
CREATE VIEW amounts AS
SELECT id, 2 * coalesce(price, 1) + size + (slot = 2)::int + noise AS y,
       price, slot, day, size, town
FROM sale JOIN shop USING (shop);
CREATE TABLE friend AS
SELECT a, b FROM generate_series(1, 30) a, generate_series(1, 30) b
WHERE a < b AND random() < CASE WHEN a % 3 = b % 3 THEN 0.7 ELSE 0.03 END;
ANALYZE;
GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC;
"""

FEATURES = "price, slot, day, size, town"
NUMBER = "SELECT * FROM amounts"
TWO = f"SELECT id, y > 2.2 AS y, {FEATURES} FROM amounts"
THREE = f"SELECT id, 'c' || width_bucket(y, '{{2, 3}}'::float8[]) AS y, {FEATURES} FROM amounts"
COUNT = f"SELECT id, floor(y)::int AS y, {FEATURES} FROM amounts"
EMBEDDED = """SELECT id, noise + shop % 3 AS y, embedding
    FROM sale JOIN joinfit.embeddings('friends') ON vertex = shop::text"""
LABELLED = {"label": "y", "id_columns": ["id"], "categorical": ["slot"]}
PLAIN = {"model_type": "linear_reg", "label": "y", "id_columns": ["id"]}
EDGES = "SELECT a, b FROM friend"
SMALL = {"dim": 4, "steps": 20, "threads": 1}

GRAPH_MODELS = {
    "friends": (EDGES, {"model_type": "node_embedding", "eval_fraction": 0.2, **SMALL}),
    "stock": (
        "SELECT shop, sku FROM sale WHERE id < 60",
        {"model_type": "node_embedding", **SMALL},
    ),
    "neighbours": (
        "SELECT a.id, b.id AS other FROM sale a JOIN sale b USING (shop) WHERE a.id <> b.id",
        {"model_type": "node_embedding", **SMALL},
    ),
    "circles": (
        EDGES,
        {
            "model_type": "node_classifier",
            "labels": "SELECT v, 'c' || v % 3 FROM generate_series(1, 22) v",
            **SMALL,
        },
    ),
    "tags": (
        EDGES,
        {
            "model_type": "category_embedding",
            "categories": "SELECT v, v % 6 FROM generate_series(1, 30) v",
            **SMALL,
        },
    ),
}
TABLE_MODELS = {
    "line": (NUMBER, {"model_type": "linear_reg", **LABELLED}),
    "grouped": (NUMBER, {"model_type": "linear_reg", "group_by": ["town"], **LABELLED}),
    "levels": ("SELECT id, noise AS y, 'n' || id AS name FROM sale", {**PLAIN, "l2_reg": 0.1}),
    "embedded": (EMBEDDED, PLAIN),
    "curve": (NUMBER, {"model_type": "polynomial_reg", **LABELLED}),
    "bayes": (THREE, {"model_type": "naive_bayes", **LABELLED}),
    "components": (
        "SELECT id, y, price, size FROM amounts",
        {"model_type": "pca", "id_columns": "id"},
    ),
    "machine": (NUMBER, {"model_type": "factorization_machine", **LABELLED}),
    "logistic": (TWO, {"model_type": "logistic_reg", **LABELLED}),
    "softmax": (THREE, {"model_type": "logistic_reg", **LABELLED}),
    "margin": (TWO, {"model_type": "svm", **LABELLED}),
    "counts": (COUNT, {"model_type": "poisson_reg", **LABELLED}),
    "tree": (NUMBER, {"model_type": "decision_tree", **LABELLED}),
    "forest": (THREE, {"model_type": "random_forest", "trees": 2, **LABELLED}),
    "boosted": (NUMBER, {"model_type": "boosted_trees", "trees": 3, **LABELLED}),
    "adaboost": (TWO, {"model_type": "adaboost", "trees": 3, **LABELLED}),
}


def rows_of(name):
    return f"SELECT * FROM ({TABLE_MODELS[name][0]}) q WHERE id <= 12 ORDER BY id"


def answers(db, name):
    """What a model gives in Python and in SQL, by route, as plain data."""
    model = db.model(name)

    def rows(query):
        return [list(row) for row in db.execute(query)]

    if name in TABLE_MODELS:
        query = rows_of(name)
        found = {
            "predict": model.predict(query).tolist(),
            "scores": model.scores(query).tolist(),
            "to_sql": rows(model.to_sql(query, id_columns=[])),
            "joinfit.scores": rows(f"SELECT joinfit.scores('{name}', t.*) FROM ({query}) t"),
            "joinfit.weights": rows(f"SELECT * FROM joinfit.weights('{name}') LIMIT 20"),
        }
        if name != "components":
            function = "predict_class" if TABLE_MODELS[name][0] in (TWO, THREE) else "predict"
            found[function] = rows(f"SELECT joinfit.{function}('{name}', t.*) FROM ({query}) t")
    else:
        ids, vectors = model.embeddings()
        vertex = ids.tolist()[0]
        found = {
            "embeddings": [ids.tolist()[:12], vectors[:12].tolist()],
            "joinfit.embeddings": rows(
                f"SELECT * FROM joinfit.embeddings('{name}') ORDER BY 1, 2 LIMIT 12"
            ),
        }
        functions = ["nearest"]
        if model.record.model_type == "node_embedding":
            functions.append("recommend")
        for function in functions:
            found[function] = [match.score for match in getattr(model, function)(vertex, 3)]
            found[f"joinfit.{function}"] = rows(
                f"SELECT score FROM joinfit.{function}('{name}', '{vertex}'::text, 3)"
            )
        if model.record.model_type == "node_classifier":
            found["predict_vertices"] = [list(row) for row in model.predict_vertices()]
            found["joinfit.predict_vertices"] = rows(
                f"SELECT * FROM joinfit.predict_vertices('{name}') ORDER BY 1, 2"
            )
    return json.loads(json.dumps(found | {"metrics": model.metrics}, default=np.generic.item))


def create_roles(connection):
    for role in ROLES:
        if not connection.execute("SELECT FROM pg_roles WHERE rolname = %s", (role,)).rowcount:
            connection.execute(f"CREATE ROLE {role} LOGIN")


def write_fixtures(dsn, folder):
    with psycopg.connect(dsn, autocommit=True) as pg:
        create_roles(pg)
        pg.execute(TABLES)
    with joinfit.connect(dsn) as db:
        db.migrate(list(ROLES))
        db.execute(f"SET ROLE {AUTHOR}")
        for name, (query, options) in (GRAPH_MODELS | TABLE_MODELS).items():
            db.train(name, query, **options)
            db.export_model(name, folder / f"{name}.joinfit")
        db.export_model("line", folder / "line_for_scoring.joinfit", whole=False)
        db.train("line", NUMBER, model_type="linear_reg", l2_reg=9, replace=True, **LABELLED)
        db.rollback("line")
        for name in (*GRAPH_MODELS, *TABLE_MODELS):
            db.share(name, READER)
            db.share(name, COLLEAGUE, whole=True)
        db.cancel(db.submit("SELECT 1"))
        db.retrain("tree")
        expected = {name: answers(db, name) for name in (*GRAPH_MODELS, *TABLE_MODELS)}

    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    dump = subprocess.check_output(["pg_dump", "--no-owner", "--rows-per-insert=1000", dsn])
    without_psql_commands = re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump)
    (folder / "dump.sql.gz").write_bytes(gzip.compress(without_psql_commands, mtime=0))


if __name__ == "__main__":
    write_fixtures(sys.argv[1], Path(sys.argv[2]))
