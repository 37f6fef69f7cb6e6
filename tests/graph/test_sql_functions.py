"""Graph models read in SQL. On a server that has pgvector, the searches also run with it."""

import subprocess
from pathlib import Path
from uuid import UUID

import numpy as np
import psycopg
import pytest
from psycopg import errors
from psycopg.conninfo import make_conninfo

import joinfit
from joinfit.engine.record import Record, Vertices
from joinfit.engine.registry import Registry, parts
from joinfit.sql.session import Session
from tests.extensions import need_extension
from tests.graph.helpers import PLANTED, load_planted, quick

TWO_SIDES = "SELECT src % 50 AS buyer, dst AS product FROM planted"
LABELS = {
    "one": "SELECT vertex, label FROM planted_labels WHERE vertex % 7 > 0 UNION SELECT -1, 0",
    "many": "SELECT vertex, ARRAY[label, 4 + label / 2] FROM planted_labels WHERE vertex % 7 > 0",
}


def install_pgvector(pg):
    need_extension(pg, "vector")
    pg.execute('CREATE SCHEMA "Add Ons"; GRANT USAGE ON SCHEMA "Add Ons" TO PUBLIC')
    pg.execute('CREATE EXTENSION vector SCHEMA "Add Ons"')


@pytest.fixture(scope="module", params=["stock", "pgvector"])
def stored(request, new_database):
    dsn = new_database()
    with psycopg.connect(dsn, autocommit=True) as pg, joinfit.connect(dsn) as db:
        if request.param == "pgvector":
            install_pgvector(pg)
        load_planted(dsn)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(parts, "_BLOCK_BYTES", 1000)  # arrays span chunks, as large ones do
            quick(db, PLANTED, "plain", dim=37)
            quick(db, PLANTED, "directed", directed=True)
            quick(db, TWO_SIDES, "shop", bipartite=True)
            for name, labels in LABELS.items():
                quick(db, PLANTED, name, model_type="node_classifier", labels=labels, dim=11)
        db.train("line", PLANTED, model_type="linear_reg", label="src")
        yield db, pg


def assert_same(found, wanted):
    assert [(row[0], row[2]) for row in found] == [(str(m.vertex), m.side) for m in wanted]
    assert [row[1] for row in found] == pytest.approx([m.score for m in wanted], abs=1e-5)


def search(pg, function, *arguments):
    marks = ", ".join(["%s"] * len(arguments))
    return pg.execute(f"SELECT * FROM joinfit.{function}({marks})", arguments).fetchall()


def store(dsn, name, vectors, ids=None):
    ids = ids or list(map(str, range(len(vectors))))
    vertices = Vertices(ids, np.asarray(vectors, np.float32))
    parameters = {"split": 0, "id_types": ["text"]}
    record = Record(parameters, vertices=vertices, model_type="node_embedding")
    session = Session(dsn)
    Registry(session).check_can_store(name, overwrite=True)
    Registry(session).store(name, record, overwrite=True)
    session.close()


def test_embeddings_are_those_of_python(stored):
    db, pg = stored
    model = db.model("shop")
    ids, vectors = model.embeddings()
    rows = pg.execute("SELECT * FROM joinfit.embeddings('shop')", binary=True).fetchall()
    wanted = zip(map(str, ids), model.sides, vectors.tolist(), strict=True)
    assert sorted(rows) == sorted(wanted)


@pytest.mark.parametrize("function", ["nearest", "recommend"])
@pytest.mark.parametrize(
    ("name", "side"), [("plain", None), ("directed", None), ("shop", "buyer"), ("shop", "product")]
)
def test_searches_agree_with_python(stored, function, name, side):
    db, pg = stored
    method = getattr(db.model(name), function)
    for vertex in (0, 7, 49):
        assert_same(search(pg, function, name, vertex, 6, side), method(vertex, 6, side))
    everyone = {row[0] for row in search(pg, function, name, "7", 9999, side)}
    assert everyone == {str(match.vertex) for match in method(7, 9999, side)}


@pytest.mark.parametrize("noise", [0, 0.3, 1, 30])
def test_a_scan_passes_over_no_vertex_that_is_among_the_nearest(stored, noise):
    db, pg = stored
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(8, 24))[rng.integers(8, size=1500)]
    vectors = (vectors + noise * rng.normal(size=vectors.shape)) * rng.lognormal(0, 3, (1500, 1))
    vectors[3] = 0
    store(pg.info.dsn, "groups", vectors)
    for vertex in "01234":
        found = search(pg, "nearest", "groups", vertex, 5, None, True)
        wanted = [match.score for match in db.model("groups").nearest(vertex, 5)]
        assert [row[1] for row in found] == pytest.approx(wanted, abs=1e-5)


def test_recommend_takes_an_id_on_both_sides_for_the_first(stored):
    db, pg = stored
    assert_same(search(pg, "recommend", "shop", "7"), db.model("shop").recommend(7))


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("all_labels", [False, True])
def test_labels_agree_with_python(stored, name, all_labels):
    db, pg = stored
    for vertices in (None, [8, -1, 14] if name == "one" else [8, 14]):
        query = "SELECT * FROM joinfit.predict_vertices(%s, %s::int[], %s)"
        found = pg.execute(query, (name, vertices, all_labels)).fetchall()
        wanted = db.model(name).predict_vertices(vertices, all_labels=all_labels)
        assert len(found) == len(wanted) > 0
        chances = {(str(v), str(label)): chance for v, label, chance in wanted}
        assert {row[:2]: row[2] for row in found} == pytest.approx(chances, abs=1e-5)
    one = search(pg, "predict_vertices", name, "8", all_labels)
    assert one == [row for row in found if row[0] == "8"]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("embeddings('nope')", errors.UndefinedObject, "no model 'nope'"),
        ("predict_vertices('nope')", errors.UndefinedObject, "no model 'nope'"),
        ("embeddings('line')", errors.WrongObjectType, "linear_reg, and this needs a graph model"),
        ("recommend('one', '1')", errors.WrongObjectType, "needs a node_embedding"),
        ("predict_vertices('plain')", errors.WrongObjectType, "needs a node_classifier"),
        ("predict_vertices('one', 'x')", errors.NoDataFound, "no vector for id 'x'"),
        ("nearest('plain', '600')", errors.NoDataFound, "no vector for id '600'"),
        ("nearest('shop', '99', side => 'buyer')", errors.NoDataFound, "no vector for buyer '99'"),
        ("nearest('shop', '7')", errors.InvalidParameterValue, "both sides: give side => 'buyer'"),
        ("nearest('shop', '7', 3, 'x')", errors.InvalidParameterValue, "are buyer and product"),
        ("nearest('plain', '7', 3, 'x')", errors.InvalidParameterValue, "not bipartite"),
        ("recommend('plain', '7', 0)", errors.InvalidParameterValue, "k must be at least 1"),
    ],
)
def test_a_bad_call_says_why(stored, call, error, words):
    with pytest.raises(error, match=words):
        stored[1].execute(f"SELECT * FROM joinfit.{call}")


def test_a_null_vertex_has_no_matches(stored):
    assert search(stored[1], "nearest", "plain", None) == []


@pytest.mark.parametrize(
    ("kind", "ids", "spelling"),
    [
        ("uuid", [UUID(int=0xABC), UUID(int=0xDEF)], str(UUID(int=0xABC)).upper()),
        ("numeric", ["1.50", "2"], "1.5"),
        ("int", ["7", "8"], "007"),
        ("bool", ["t", "f"], "true"),
    ],
)
def test_an_id_is_found_by_any_spelling(db, pg, kind, ids, spelling):
    model = quick(db, f"SELECT '{ids[0]}'::{kind}, '{ids[1]}'::{kind}", "m")
    assert [row[0] for row in search(pg, "nearest", "m", spelling)] == [str(ids[1])]
    assert model.nearest(spelling) == model.nearest(str(ids[0]))
    with pytest.raises(joinfit.errors.DataError, match="no vector"):
        model.nearest("nonsense")
    with pytest.raises(errors.NoDataFound):
        search(pg, "nearest", "m", "nonsense")


def test_awkward_vectors_and_ids(dsn, pg):
    long = np.random.default_rng(0).bytes(5000).hex()
    vectors = np.zeros((4, 2048))
    vectors[:3, :2] = [[1e-30, 1e14], [1e-30, 1], [1e-44, -3]]
    store(dsn, "m", vectors, [long, "O'Hare", "", "zero"])
    found = search(pg, "nearest", "m", long)
    assert found == [("O'Hare", pytest.approx(1), None), ("zero", 0, None), ("", -1, None)]


def test_one_vertex_is_an_index_probe(dsn, pg):
    store(dsn, "m", np.ones((2000, 2)))
    for call in ("embeddings", "predict_vertices"):
        query = f"EXPLAIN SELECT * FROM joinfit.{call}('m') WHERE vertex = '7'"
        plan = "\n".join(line for [line] in pg.execute(query))
        assert "Index Scan using model_vertex_by_id" in plan
        assert "model_vertex_pkey" not in plan


def cosine_ranking(vectors, vertex, k):
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return list(map(str, np.argsort(-units @ units[vertex])[1 : k + 1]))


def indexes(pg):
    return pg.execute("SELECT FROM pg_indexes WHERE indexdef LIKE '%USING ivfflat%'").rowcount


def test_ordinary_roles_get_an_index_each_and_see_only_their_own(dsn, pg, db):
    db.migrate()
    install_pgvector(pg)
    rng = np.random.default_rng(0)
    spaces = {"pg_monitor": rng.normal(size=(6000, 32)), "pg_signal_backend": rng.random((2000, 3))}
    dsns = {role: make_conninfo(dsn, options=f"-c role={role}") for role in spaces}
    for role, vectors in spaces.items():
        store(dsns[role], "m", vectors)
    assert indexes(pg) == 2

    for role, vectors in spaces.items():
        with psycopg.connect(dsns[role]) as own:
            missed = 0
            for vertex, k in [*((v, 10) for v in range(50)), (2, 1), (3, 200)]:
                wanted = set(cosine_ranking(vectors, vertex, k))
                found = {row[0] for row in search(own, "nearest", "m", vertex, k)}
                scanned = {row[0] for row in search(own, "nearest", "m", vertex, k, None, True)}
                assert len(found) == k
                assert scanned == wanted
                missed += len(wanted - found)
            # pgvector clusters at random, and misses about one of these 701 neighbours.
            assert missed <= 14
            assert len(search(own, "nearest", "m", 0, 9999)) == len(vectors) - 1
            [(version,)] = own.execute("SELECT joinfit._version_id('m')")
            scans = (
                f"SELECT pg_stat_get_xact_numscans('joinfit.nearest_{version}_0_index'::regclass)"
            )
            assert own.execute(scans).fetchone()[0] > 0
            assert own.execute("SHOW ivfflat.probes").fetchone() == ("1",)
            assert not own.execute(f"TABLE joinfit.nearest_{3 - version}_0").rowcount
    with joinfit.connect(dsns["pg_monitor"]) as owner:
        owner.drop("m")
    assert indexes(pg) == 1


def test_a_model_is_private_until_it_is_shared(dsn, pg, db):
    db.migrate()
    db.execute("SET ROLE pg_monitor")
    model = quick(db, "VALUES (1, 2), (2, 3)", "m")
    pg.execute("SET ROLE pg_signal_backend")
    for call in ("embeddings('m')", "nearest('m', 1)", "recommend('m', 1)"):
        with pytest.raises(errors.UndefinedObject):
            pg.execute(f"SELECT * FROM joinfit.{call}")
    assert pg.execute("SELECT joinfit._stored_bytes(1, 'edge_targets')").fetchone() == (None,)
    db.execute("SELECT joinfit.share('m', 'pg_signal_backend', whole => true)")
    assert_same(search(pg, "recommend", "m", 1), model.recommend(1))


def test_pgvector_may_come_late_be_dumped_and_go(dsn, pg, new_database):
    vectors = np.random.default_rng(0).normal(size=(2000, 4))
    store(dsn, "m", vectors)
    with pytest.raises(errors.UndefinedObject, match="needs pgvector"):
        pg.execute("SELECT joinfit.index_vectors('m')")
    install_pgvector(pg)

    def check(connection, count):
        assert indexes(connection) == count
        found = [row[0] for row in search(connection, "nearest", "m", 5)]
        assert found == cosine_ranking(vectors, 5, 10)

    check(pg, 0)
    pg.execute("SELECT joinfit.index_vectors('m')")
    check(pg, 1)

    [(folder,)] = pg.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
    programs, copy = Path(folder), new_database()
    dump = subprocess.run([programs / "pg_dump", "-Fc", dsn], check=True, capture_output=True)
    subprocess.run([programs / "pg_restore", "-e", "-d", copy], input=dump.stdout, check=True)
    with psycopg.connect(copy, autocommit=True) as restored:
        check(restored, 1)
        restored.execute("DROP EXTENSION vector CASCADE")
        check(restored, 0)
