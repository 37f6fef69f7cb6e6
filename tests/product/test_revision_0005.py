"""A registry, whole from pg_dump, and two files that joinfit wrote at schema revision 0005.

They must open for ever. expected.json has what that joinfit gave. Its limits were lowered, so that
these few levels lie in several hashed pages.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

import joinfit

FOLDER = Path(__file__).with_name("revision_0005")
EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())
ROWS = EXPECTED["query"] + " WHERE i <= 14"


def assert_table_model(db, name):
    model, expected = db.model(name), EXPECTED[name]
    assert list(map(list, model.weights())) == expected["weights"]
    listed = db.execute(f"SELECT feature, category, weight FROM joinfit.weights('{name}')")
    assert list(map(list, listed)) == expected["weights"]
    assert model.predict(ROWS) == pytest.approx(expected["scores"], rel=1e-12)
    scores = db.execute(f"SELECT joinfit.predict('{name}', q.*) FROM ({ROWS}) q")
    assert [score for (score,) in scores] == pytest.approx(expected["scores"], rel=1e-12)


def assert_films(db):
    model, expected = db.model("films"), EXPECTED["films"]
    ids, vectors = model.embeddings()
    assert (ids.tolist(), model.sides) == (expected["ids"], expected["sides"])
    np.testing.assert_array_equal(vectors, np.array(expected["vectors"], np.float32), strict=True)
    for function in ("nearest", "recommend"):
        found = db.execute(f"SELECT vertex, score FROM joinfit.{function}('films', 'u1'::text)")
        own = {str(match.vertex): match.score for match in getattr(model, function)("u1")}
        assert dict(map(tuple, found)) == pytest.approx(own, abs=1e-5)


def test_the_registry_upgrades_whole(pg, dsn, tmp_path):
    pg.execute("SET check_function_bodies = off")
    pg.execute(gzip.decompress((FOLDER / "registry.sql.gz").read_bytes()))
    pg.execute("UPDATE joinfit.model SET owner = current_user")
    with joinfit.connect(dsn) as db:
        for _ in ("as upgraded", "as stored again"):
            for name in ("line", "curve", "tree"):
                assert_table_model(db, name)
            assert_films(db)
            in_sql = db.execute("SELECT * FROM joinfit.predict_vertices('kinds') ORDER BY 1")
            for rows in (db.model("kinds").predict_vertices(), in_sql):
                np.testing.assert_allclose(np.array(rows, float), EXPECTED["kinds"], atol=1e-6)
            for model in db.models():
                db.export_model(model.name, tmp_path / "file")
                db.import_model(tmp_path / "file", replace=True)


def test_the_files_import_whole(db):
    for name in ("line", "films"):
        db.import_model(FOLDER / f"{name}.joinfit")
    assert_table_model(db, "line")
    assert_films(db)
