import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import joinfit
from joinfit.engine.record import Record, Vertices, Weight
from joinfit.engine.registry import Registry, parts, weights
from joinfit.errors import ConnectionFailed, ModelExists, RegistryError, TrainingError
from joinfit.migrations import HEAD, tables
from joinfit.sql.embedded import Server
from joinfit.sql.session import Session

pytestmark = pytest.mark.usefixtures("toy_model_types")

TEXTS = ["c:d", "O'Hare", "", "NULL", "null", '"{\\,}', "Zürich 🚀", "a\tb\n", "%s $1", "x" * 9000]
PARTS = ("model", "model_version", "model_weight_block", "model_vertex", "model_array")
ONE = "SELECT 1 AS y"
FAILING = "SELECT 1 / 0 AS y"


def awkward_record():
    rng = np.random.default_rng(0)
    numbers = [5e-324, -0.0, 1.7976931348623157e308, *rng.normal(size=8).tolist()]
    vectors = rng.normal(size=(700, len(TEXTS))).astype(np.float32).T
    return Record(
        parameters={"z": [1e22, 2**70, 0.1, None, True], "a": {"texts": TEXTS}},
        weights=[Weight("f", *pair) for pair in zip([*TEXTS, None], numbers, strict=True)],
        vertices=Vertices(TEXTS, vectors, ["user", "film"] * 5),
        arrays={
            "matrix": rng.normal(size=(30, 50)).T,
            "swapped": np.arange(5, dtype=">i8"),
            "mask": np.array([True, False]),
            "scalar": np.array(1.5, np.float32),
            "empty": np.zeros((0, 3), np.uint32),
        },
        metrics={"on": "held-out rows", "rmse": 0.25},
        counts={"rows": 2**65},
        plan="a\n└ b",
        model_type="mean",
        query="SELECT '%s'",
        options={"seed": 0},
        notices=["x is constant"],
        timings={"read": 0.5},
    )


def assert_same(loaded, record):
    assert repr(replace(loaded, vertices=None, arrays={})) == repr(
        replace(record, vertices=None, arrays={})
    )
    np.testing.assert_equal(vars(loaded.vertices), vars(record.vertices))
    assert loaded.arrays.keys() == record.arrays.keys()
    for name, array in record.arrays.items():
        native = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(loaded.arrays[name], native, strict=True)


def row_counts(connection):
    """Of versions' parts: the versions that have any."""
    counted = ("*", "*", *["DISTINCT version_id"] * 3)
    queries = map("SELECT count({}) FROM joinfit.{}".format, counted, PARTS)
    return [connection.execute(query).fetchone()[0] for query in queries]


@pytest.fixture
def registry(dsn):
    with closing(Session(dsn)) as session:
        registry = Registry(session)
        registry.migrate(["public"])
        yield registry


@pytest.mark.parametrize("small_blocks", [False, True])
def test_a_record_comes_back_exactly(registry, pg, monkeypatch, small_blocks):
    if small_blocks:
        monkeypatch.setattr(weights, "_BLOCK_BYTES", 50)
        monkeypatch.setattr(parts, "_BATCH_BYTES", 4000)
        monkeypatch.setattr(parts, "_BLOCK_BYTES", 1001)
    stored = registry.store("m'; --", awkward_record(), overwrite=False)
    for table, place in (("model_weight_block", "start"), ("model_vertex", "position")):
        # Moves these rows to the end of their table.
        pg.execute(f"UPDATE joinfit.{table} SET version_id = version_id WHERE {place} % 3 = 0")
    listed = "SELECT position, feature, category, weight FROM joinfit.model_weight ORDER BY 1"
    assert pg.execute(listed).fetchall() == [(i, *row) for i, row in enumerate(stored.weights)]
    assert_same(registry.load("m'; --"), stored)
    bare = registry.store("bare", Record(), overwrite=False)
    assert registry.load("bare") == bare


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM joinfit.model_weight_block WHERE start = 0",
        "UPDATE joinfit.model_weight_block SET weights = NULL",
        "UPDATE joinfit.model_weight_block SET weights = substr(weights, 2)",
        r"UPDATE joinfit.model_weight_block SET weights = overlay(weights PLACING '\x7ff0' FROM 1)",
        r"UPDATE joinfit.model_weight_block SET categories = categories || '\x00'",
        r"UPDATE joinfit.model_weight_block SET categories = '\xc3' || categories",
        r"UPDATE joinfit.model_weight_block SET features = '\xff00'",
        "DELETE FROM joinfit.model_array WHERE name = 'matrix' AND start > 5000",
        "DELETE FROM joinfit.model_array WHERE name = 'vertices.ids'",
        "UPDATE joinfit.model_array SET shape = '{999999999999}' WHERE name = 'mask'",
        "UPDATE joinfit.model_array SET dtype = '<i4' WHERE name = 'vertices.vectors'",
    ],
)
def test_damaged_parts_are_refused(registry, pg, monkeypatch, damage):
    monkeypatch.setattr(weights, "_BLOCK_BYTES", 50)
    monkeypatch.setattr(parts, "_BLOCK_BYTES", 1001)
    registry.store("m", awkward_record(), overwrite=False)
    pg.execute(damage.encode())
    with pytest.raises(RegistryError, match="'m' is damaged"):
        registry.load("m")


def test_embeddings_are_ordinary_arrays(registry, pg):
    vectors = np.array([[1, 2], [3, 4.5]], np.float32)
    registry.store("m", Record(vertices=Vertices(["a", "b"], vectors)), overwrite=False)
    rows = pg.execute("SELECT vertex, side, embedding::text FROM joinfit.model_vertex").fetchall()
    assert rows == [("a", None, "{1,2}"), ("b", None, "{3,4.5}")]


def test_the_migrations_give_the_tables(registry, dsn):
    assert ScriptDirectory(Path(tables.__file__).parent).get_heads() == [HEAD]
    engine = sa.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(dsn), poolclass=sa.NullPool
    )
    options = {
        "include_schemas": True,
        "version_table_schema": "joinfit",
        "compare_server_default": True,
    }
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert context.get_current_revision() == HEAD
        assert compare_metadata(context, tables.metadata) == []
        for table in tables.metadata.tables.values():
            key = sa.inspect(connection).get_pk_constraint(table.name, "joinfit")
            assert key["constrained_columns"] == table.primary_key.columns.keys()


def test_dropping_deletes_every_version_and_nothing_else(registry, pg):
    kept = registry.store("kept", awkward_record(), overwrite=False)
    before = row_counts(pg)
    for _ in range(2):
        registry.store("m", awkward_record(), overwrite=True)
    assert row_counts(pg)[:2] == [2, 3]
    registry.drop("m", if_exists=False)
    assert row_counts(pg) == before
    assert_same(registry.load("kept"), kept)


@pytest.mark.parametrize("overwrite", [True, False])
def test_clients_race_to_create_the_schema_and_a_model(dsn, pg, overwrite):
    dsn = make_conninfo(dsn, options="-cdefault_transaction_isolation=serializable")
    start = threading.Barrier(4)

    def train(y):
        with joinfit.connect(dsn) as db:
            start.wait()
            try:
                return db.train("m", f"SELECT {y} AS y", model_type="mean", replace=overwrite)
            except ModelExists:
                return None

    with ThreadPoolExecutor(4) as pool:
        means = {model.version: model.mean for model in pool.map(train, range(4)) if model}
    assert sorted(means) == ([1, 2, 3, 4] if overwrite else [1])
    with joinfit.connect(dsn) as db:
        assert db.model("m").mean == means[max(means)]
    assert row_counts(pg) == [1, *[len(means)] * 4]


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda record: record.weights.append(Weight("f", None, np.inf)), TrainingError),
        (lambda record: record.vertices.vectors.fill(np.nan), TrainingError),
        (lambda record: record.parameters.update(mean=np.nan), TrainingError),
        (lambda record: record.arrays.update(pickled=np.array([object()])), RegistryError),
    ],
)
def test_a_spoilt_record_leaves_the_old_model_whole(registry, pg, spoil, error):
    old = registry.store("m", awkward_record(), overwrite=False)
    before, spoilt = row_counts(pg), awkward_record()
    spoil(spoilt)
    with pytest.raises(error):
        registry.store("m", spoilt, overwrite=True)
    assert_same(registry.load("m"), old)
    assert row_counts(pg) == before


def test_an_undefined_metric_is_stored_as_null(registry):
    registry.store("m", Record(metrics={"r2": np.nan}), overwrite=False)
    assert registry.load("m").metrics == registry.listing()[0].metrics == {"r2": None}


@pytest.mark.parametrize("error", [KeyboardInterrupt, ConnectionFailed])
def test_an_interrupted_store_leaves_the_old_model_whole(db, pg, monkeypatch, error):
    def interrupt(name, dtype):  # reached after the weights and vertices are written
        assert pg.execute("SELECT version FROM joinfit.models").fetchall() == [(1,)]
        if error is KeyboardInterrupt:
            raise error
        # Each new connection is ended too, until storing gives up.
        pg.execute("""SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
            WHERE datname = current_database() AND pid <> pg_backend_pid()""")
        return np.dtype(dtype)

    db.train("m", ONE, model_type="mean")
    with monkeypatch.context() as patch:
        patch.setattr(parts, "_number_type", interrupt)
        with pytest.raises(error):
            db.train("m", "SELECT 2 AS y", model_type="mean", replace=True)
    assert db.model("m").mean == 1
    assert row_counts(pg) == [1] * 5


def test_models_survive_dump_and_restore(registry, dsn, new_database, new_role, tmp_path):
    _, alice = new_role()
    with closing(Session(alice)) as session:
        stored = Registry(session).store("m", awkward_record(), overwrite=False)
    copy, dump = new_database(), tmp_path / "dump"
    with TemporaryDirectory() as folder:
        programs = Server(Path(folder)).binaries
        subprocess.run([programs / "pg_dump", "-Fc", "-f", dump, dsn], check=True)
        subprocess.run([programs / "pg_restore", "-e", "-d", copy, dump], check=True)
    with joinfit.connect(make_conninfo(copy, user=conninfo_to_dict(alice)["user"])) as db:
        assert_same(db.model("m").record, stored)
        assert db.train("m", ONE, model_type="mean", replace=True).version == 2
    with joinfit.connect(make_conninfo(copy, user=new_role()[0])) as db:
        assert db.models() == []


def test_a_newer_schema_or_record_is_refused(db, pg):
    db.train("m", ONE, model_type="mean")
    pg.execute("UPDATE joinfit.model_version SET format = format + 1")
    with pytest.raises(RegistryError, match="stored by a newer joinfit"):
        db.model("m")
    pg.execute("UPDATE joinfit.alembic_version SET version_num = '9999'")
    for use in (db.models, db.migrate, lambda: db.train("n", FAILING, model_type="mean")):
        with pytest.raises(RegistryError, match=r"revision 9999.*upgrade joinfit"):
            use()


def test_each_role_has_its_own_models(db, pg, new_role):
    db.migrate()
    (alice, alice_dsn), (_, bob_dsn) = new_role(), new_role()
    with (
        joinfit.connect(alice_dsn) as as_alice,
        joinfit.connect(bob_dsn) as as_bob,
        psycopg.connect(bob_dsn, autocommit=True) as bob,
    ):
        as_alice.train("m", ONE, model_type="mean")
        assert as_bob.models() == []
        assert row_counts(bob) == [0] * 5
        for use in (as_bob.model, as_bob.drop):
            with pytest.raises(RegistryError, match="none is stored"):
                use("m")
        for table in PARTS:
            assert bob.execute(f"DELETE FROM joinfit.{table}").rowcount == 0
        assert bob.execute("UPDATE joinfit.model SET current_version = 9").rowcount == 0

        as_bob.train("m", "SELECT 2 AS y", model_type="mean")
        for statement in (
            f"INSERT INTO joinfit.model (name, owner) VALUES ('planted', '{alice}')",
            f"UPDATE joinfit.model SET owner = '{alice}'",
            "INSERT INTO joinfit.model_version (model_id) VALUES (1)",
            "INSERT INTO joinfit.model_weight_block VALUES (1, 1, '{planted}', '{a}', '{9}')",
            "INSERT INTO joinfit.model_vertex VALUES (1, 1, 'planted', NULL, '{9}')",
            "INSERT INTO joinfit.model_array VALUES (1, 'planted', 0, '<f8', '{}', '')",
            "UPDATE joinfit.model_weight_block SET weights = '{9}'",
            "DELETE FROM joinfit.alembic_version",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                bob.execute(statement)
        assert (as_alice.model("m").mean, as_bob.model("m").mean) == (1, 2)
        with pytest.raises(RegistryError, match="several roles have a model"):
            db.model("m")

        as_bob.drop("m")
        assert row_counts(pg) == [1] * 5
        with pytest.raises(RegistryError, match=f"belongs to role {alice}"):
            db.drop("m")


def test_members_read_their_teams_models(db, pg, new_role):
    db.migrate()
    (team, _), (member, member_dsn) = new_role(), new_role()
    pg.execute(f'GRANT "{team}" TO "{member}"')
    with joinfit.connect(member_dsn) as as_member:
        as_member.execute(f"""SET ROLE "{team}";
            CREATE MODEL m OPTIONS (model_type = 'mean') AS {ONE}; RESET ROLE""")
        assert as_member.models()[0].owner == team
        assert as_member.model("m").mean == 1


def test_the_right_to_store_is_checked_before_training(db, pg, dsn, new_role):
    def refused(dsn, message):
        with joinfit.connect(dsn) as other:
            with pytest.raises(RegistryError, match=message):
                other.train("m", FAILING, model_type="mean")
            assert other.train(None, ONE, model_type="mean").mean == 1

    role, role_dsn = new_role()
    refused(role_dsn, "may not set up the joinfit schema")
    refused(make_conninfo(dsn, options="-cdefault_transaction_read_only=on"), "read-only")
    db.train("m", ONE, model_type="mean")
    refused(role_dsn, f"have postgres run `joinfit migrate --grant '{role}'`")
    db.migrate(role)
    pg.execute("REVOKE INSERT ON joinfit.model_array FROM PUBLIC")
    refused(role_dsn, "revoked")


def test_a_schema_made_on_first_use_serves_only_its_creator(db, pg, new_role):
    creator, creator_dsn = new_role()
    pg.execute(f'GRANT CREATE ON DATABASE {pg.info.dbname} TO "{creator}"')
    with joinfit.connect(creator_dsn) as as_creator:
        as_creator.train("m", ONE, model_type="mean")
        as_creator.execute("GRANT USAGE ON SCHEMA joinfit TO PUBLIC")
        assert as_creator.model("m").mean == 1
    with pytest.raises(RegistryError, match="serves only that role"):
        db.train("m", ONE, model_type="mean")
