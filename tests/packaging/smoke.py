"""What an installed wheel must do with no extra: train every table model, and ask for the rest."""

import subprocess
import sys
from importlib.metadata import files
from importlib.util import find_spec
from pathlib import Path

import joinfit
from joinfit.engine.model_types import TABLE_TYPES
from joinfit.errors import MissingDependency
from joinfit.sql.embedded import temporary_server

TABLES = """
CREATE TABLE a AS SELECT i, i % 7 AS k, sin(i) AS x, (sin(i) > cos(i * i))::int AS label
FROM generate_series(1, 600) i;
CREATE TABLE b AS SELECT k, k * k AS z FROM generate_series(0, 6) k
"""
QUERY = "SELECT label, x, k::text, z FROM a JOIN b USING (k)"
EDGES = "SELECT i, k FROM a"


def check_files():
    installed = [file for file in files("joinfit") if file.parts[0] != ".."]
    assert {file.parts[0].partition("-")[0] for file in installed} == {"joinfit"}
    assert not {file.suffix for file in installed} & {".pyx", ".pxd", ".h", ".c"}
    compiled, stubs = (
        {file.parent / file.name.partition(".")[0] for file in installed if file.suffix == suffix}
        for suffix in (".so", ".pyi")
    )
    assert compiled == stubs


def check_table_models(db):
    for model_type in TABLE_TYPES:
        model = db.train(model_type, QUERY, model_type=model_type)
        assert len(db.model(model_type).predict(QUERY)) == 600, model


def check_extras(db, dsn):
    def complaint(*arguments, script=""):
        command = [Path(sys.executable).with_name("joinfit"), *arguments, "--dsn", dsn]
        done = subprocess.run(command, input=script, capture_output=True, text=True)
        assert done.returncode == 1, done
        return done.stderr.splitlines()[-1]

    try:
        db.train(None, EDGES, model_type="node_embedding")
    except MissingDependency as error:
        assert "joinfit[graph]" in str(error)  # noqa: PT017
    else:
        raise AssertionError("a graph model trained without Torch")
    script = f"CREATE MODEL g OPTIONS (model_type = 'node_embedding') AS {EDGES}"
    assert "joinfit[graph]" in complaint("run", "-", script=script)
    assert "joinfit[report]" in complaint("report", "linear_reg", "-o", "-")
    assert "joinfit[demo]" in complaint("demo")


assert not find_spec("torch"), "run this in an environment with no extra"
check_files()
with temporary_server({}) as dsn, joinfit.connect(dsn) as db:
    db.execute(TABLES)
    check_table_models(db)
    check_extras(db, dsn)
print("ok")
