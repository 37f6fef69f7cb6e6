"""What a model gives to those that it is shared with, in a file, and in a dump."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit.engine.model_types import MODEL_TYPES
from joinfit.sql.embedded import Server
from tests.workers import TOYS

pytestmark = pytest.mark.usefixtures("toy_model_types")

SECRET = "hunter2"
ROWS = f"SELECT pay, age, name FROM staff JOIN teams ON md5(team || '{SECRET}') = code"
EDGES = "SELECT name, team FROM staff"
SELF_JOIN = "SELECT a.name, b.name FROM staff a JOIN staff b USING (team)"
GRAPH = {"model_type": "node_embedding", "dim": 4, "steps": 5}


def train(db):
    db.execute(f"""
        CREATE TABLE staff AS SELECT 'n' || i AS name, 't' || i % 4 AS team, 20 + i AS age,
            91234.5 + i * i AS pay FROM generate_series(1, 21) i;
        CREATE TABLE teams AS SELECT DISTINCT md5(team || '{SECRET}') AS code FROM staff""")
    db.train("pay", ROWS, model_type="linear_reg", label="pay", execution="database")
    db.train("teams", EDGES, bipartite=True, **GRAPH)
    db.train("peers", SELF_JOIN, **GRAPH)
    labels = f"SELECT name, age > 30 FROM staff WHERE name <> '{SECRET}'"
    db.train("old", SELF_JOIN, **GRAPH | {"model_type": "node_classifier", "labels": labels})
    return ["pay", "teams", "peers", "old"]


def assert_withheld(db):
    with pytest.raises(joinfit.Error, match="whole"):
        db.model("pay").retune(l2_reg=1)
    for name in ("teams", "peers"):
        with pytest.raises(joinfit.Error, match="needs the graph's edges"):
            db.model(name).recommend("n1")
        with pytest.raises(joinfit.Error, match="needs the graph's edges"):
            db.execute(f"SELECT joinfit.recommend('{name}', 'n1')")


def test_a_reader_and_a_file_get_only_what_scoring_needs(db, cli, new_role, tmp_path):
    names, (role, dsn) = train(db), new_role()
    db.migrate()
    frame, own = db.execute(ROWS).to_pandas(), db.model("pay")
    assert SECRET in own.record.plan
    for name in names:
        db.share(name, role)
        db.export_model(name, tmp_path / name, whole=False)
    with joinfit.connect(dsn) as reader:
        assert_withheld(reader)
        assert reader.model("pay").predict(frame) == pytest.approx(own.predict(frame))
        assert reader.model("pay").metrics == own.metrics
        assert reader.model("teams").nearest("n1") == db.model("teams").nearest("n1")
        assert reader.execute("SELECT joinfit.predict_vertices('old', 'n1')")
        everything = (
            "SELECT table_name FROM information_schema.tables WHERE table_schema = 'joinfit'"
        )
        for (table,) in reader.execute(everything):
            assert SECRET not in str(reader.execute(f"SELECT t::text FROM joinfit.{table} t"))
        for name in names:
            shared, imported = reader.model(name), reader.import_model(tmp_path / name)
            assert SECRET not in shared.report()
            assert set(shared.record.arrays) == set(imported.record.arrays)
            for field in ("query", "plan", "options", "parameters"):
                assert getattr(shared.record, field) == getattr(imported.record, field)
        assert_withheld(reader)
        with pytest.raises(joinfit.Error, match="came without its query"):
            reader.retrain("pay")
        assert cli("export", "pay", "--for-scoring", "-o", tmp_path / "less")[0] == 0
        assert reader.import_model(tmp_path / "less", "less").record.query == ""
        assert cli("export", "pay", "-o", tmp_path / "all")[0] == 0
        assert reader.import_model(tmp_path / "all", "all").retune(l2_reg=1).record.query == ROWS


def test_a_model_can_be_shared_whole_and_closed_again(db, new_role):
    names, (role, dsn) = train(db), new_role()
    db.migrate()
    with joinfit.connect(dsn) as reader:
        for name in names:
            db.share(name, role, whole=True)
        assert reader.model("pay").retune(l2_reg=1).record.query == ROWS
        assert reader.model("teams").recommend("n1") == db.model("teams").recommend("n1")
        assert len(reader.execute("SELECT joinfit.recommend('teams', 'n1')")) == 3
        for name in names:
            db.unshare(name, role)
            db.share(name, "public")
        assert_withheld(reader)


@pytest.mark.parametrize(
    "dumper", ["database's owner", "superuser", "reader of all", "model's owner"]
)
def test_a_dump_restores_whole(db, dsn, pg, new_database, new_role, dumper):
    (owner, owners), (ana, anas), (backup, backups) = new_role(), new_role(), new_role()
    pg.execute(f"""ALTER DATABASE {pg.info.dbname} OWNER TO "{owner}";
        GRANT CREATE ON SCHEMA public TO "{ana}"; ALTER ROLE "{backup}" BYPASSRLS;
        GRANT pg_read_all_data TO "{backup}" """)
    db.migrate()  # as a superuser
    with joinfit.connect(anas) as first:
        names = train(first)
        first.submit("SELECT 1")
        first.execute("GRANT SELECT ON staff, teams TO public")
        records = [first.model(name).record for name in names]
        recommended = first.execute("SELECT joinfit.recommend('teams', 'n1')")
    source = {"database's owner": [owners], "superuser": [dsn], "reader of all": [backups]}
    with TemporaryDirectory() as folder:
        programs, copy = Server(Path(folder)).binaries, new_database()
    arguments = source.get(dumper, ["--enable-row-security", anas])
    dump = subprocess.check_output([programs / "pg_dump", "-Fc", *arguments])
    subprocess.run([programs / "pg_restore", "-e", "-d", copy], input=dump, check=True)
    with joinfit.connect(make_conninfo(copy, user=ana)) as second:
        for name, record in zip(names, records, strict=True):
            found = second.model(name).record
            np.testing.assert_equal(found.arrays, record.arrays)
            assert repr(replace(found, arrays={})) == repr(replace(record, arrays={}))
        assert second.execute("SELECT joinfit.recommend('teams', 'n1')") == recommended
        assert len(second.jobs()) == 1
        assert (
            second.train("pay", ROWS, model_type="linear_reg", label="pay", replace=True).version
            == 2
        )


def test_an_unknown_array_or_text_option_is_withheld(db, new_role, tmp_path):
    role, dsn = new_role()
    db.migrate()
    model = db.train(None, "SELECT 1 AS y", model_type="mean")
    model.record.arrays |= {"row_samples": np.arange(3.0), "loss_curve": np.zeros((1, 2))}
    model.record.options["filter"] = f"name <> '{SECRET}'"
    db.store("m", model)
    db.share("m", role)
    db.export_model("m", tmp_path / "m", whole=False)
    with joinfit.connect(dsn) as reader:
        for found in (reader.model("m"), reader.import_model(tmp_path / "m")):
            assert found.record.arrays.keys() == {"loss_curve"}
            assert found.record.options["filter"] is None


def test_the_only_text_options_that_are_withheld_are_queries(db, pg):
    db.migrate()
    for model_type in set(MODEL_TYPES) - set(TOYS):
        texts = {
            option.name: option.kind
            for option in MODEL_TYPES[model_type].options
            if option.kind in ("text", "query", "value", "class", "weights", "python")
        }
        [(shared,)] = pg.execute("SELECT joinfit._shared_options(%s)", (json.dumps(texts),))
        assert shared == {name: None if kind == "query" else kind for name, kind in texts.items()}
