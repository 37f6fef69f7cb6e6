"""A fact table on other servers, by way of postgres_fdw: a coordinator and two shards."""

import re
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import joinfit
from benchmarks.link import link_to
from joinfit.planner.physical import cost, scans
from joinfit.sql import parallel
from joinfit.sql.statement import Reader
from tests.engine.join.reference import (
    Join,
    assert_moments,
    assert_weights,
    moments_of,
    section,
    train,
)
from tests.engine.join.shop import SHOP, STAR
from tests.engine.join.test_differential import assert_same_parts
from tests.engine.join.watching import At

GATHERED = "Tables whose rows are fetched from their shards"
MANY = """
INSERT INTO sales SELECT id + 1200 * i, store, item, day, qty, channel, y + random()
FROM sales, generate_series(1, 15) i
"""
TYPED = """
ALTER TABLE sales ADD at timestamptz, ADD seen timestamp, ADD flag bool, ADD mood mood,
    ADD code uuid, ADD paid numeric, ADD tag char(4), ADD extra json;
UPDATE sales SET at = day + id * interval '1 min', seen = day + id * interval '1 s',
    flag = id % 7 > 2, mood = (enum_range(NULL::mood))[id % 3], code = md5(item::text)::uuid,
    paid = (ARRAY[1.0, 1.00, 2.5])[id % 4], tag = id % 3,
    extra = json_build_object('a', id % 5);
CREATE TABLE codes AS SELECT md5(item::text)::uuid AS code, price FROM items;
CREATE TABLE channels AS SELECT 'channel ' || i AS channel, s AS store, random() AS reach
FROM generate_series(0, 1) i, generate_series(1, 18) s;
"""


@pytest.fixture(autouse=True)
def shop(cluster, pg):
    pg.execute(SHOP)


def assert_only_aggregates(queries):
    facts = [query for query in queries if "public.sales" in query]
    assert facts
    for query in facts:
        assert re.match(r"SELECT .*\b(count|sum)\(.* FROM public", query), query
        assert not re.match(r"SELECT (.*, )?(id|y),.*GROUP BY", query), query


@pytest.mark.parametrize("layout", ["partitions", "mixed", "plain", "foreign dimensions"])
def test_only_aggregates_leave_the_shards_by_default(cluster, pg, db, session, layout):
    pg.execute(MANY)
    if layout == "plain":
        cluster.move("sales")
    else:
        cluster.spread("sales", places=(0, None, 1, 0) if layout == "mixed" else (0, 1))
    if layout == "foreign dimensions":
        cluster.move("items", 0)
        cluster.move("stores", 1)
    query = STAR.replace("i.kind,", "").replace(", c.country", "")
    join = Join.of(pg, query)
    with link_to(cluster.servers[0].dsn) as link:
        port = psycopg.conninfo.conninfo_to_dict(link.dsn)["port"]
        where = f"SET host '127.0.0.1', SET port '{port}', sslmode 'disable'"
        pg.execute(f"ALTER SERVER shard0 OPTIONS ({where})")
        pg.execute("TABLE sales")
        rows, link.received = link.received, 0
        with cluster.watched() as queries:
            moments, plan = moments_of(session, query)
        assert link.received < rows / 3
        assert_moments(moments, join)
        assert_only_aggregates(queries)
        assert len(moments.folds) == 4
        assert re.search(r"PostgreSQL computes [\d,]+ sums? on \d shard", plan)
        assert_same_parts(moments, moments_of(session, query, execution="client")[0])


def test_shapes_and_types(cluster, pg, session):
    cluster.everywhere("CREATE TYPE mood AS ENUM ('good', 'bad')")
    pg.execute(TYPED)
    cluster.spread("sales")
    pg.execute("ANALYZE sales, sales_0, sales_1")
    for query, options in [
        ("SELECT y, at, seen, day, flag, paid, tag, code FROM sales", {}),
        ("SELECT y, day, paid FROM sales", {"categorical": ["day", "paid"]}),
        ("SELECT y, coalesce(qty, store, 0) AS a, nullif(item, 3) AS b FROM sales", {}),
        ("SELECT y, extract(dow FROM day) AS a, date_trunc('hour', seen) AS b FROM sales", {}),
        ("SELECT qty, y AS z, ascii(paid::text) AS y FROM sales", {}),
        ("SELECT y, y * qty AS z, paid::text AS p, length(day::text) AS n FROM sales", {}),
        ("SELECT y, price FROM sales JOIN codes USING (code)", {}),
        ("SELECT y, qty, reach FROM sales LEFT JOIN channels USING (channel, store)", {}),
        ("SELECT y, temp, stars, source FROM sales JOIN weather USING (store, day)"
         " JOIN reviews USING (item)", {}),
        ("SELECT y, qty * price AS worth, kind FROM sales JOIN items USING (item)", {}),
        ("SELECT y, qty FROM sales WHERE day < now() AND item IN (SELECT item FROM reviews)", {}),
        ("SELECT y, qty FROM sales WHERE id < 0", {}),
        ("SELECT y, qty FROM sales WHERE id > 9 UNION ALL SELECT y, item FROM sales", {}),
    ]:  # fmt: skip
        with cluster.watched() as queries:
            moments, plan = moments_of(session, query, execution="database", **options)
        assert_moments(moments, Join.of(pg, query, **options))
        assert "SQL failed" not in plan, plan
        assert GATHERED not in plan, plan
        assert_only_aggregates(queries)


def test_weights_and_other_models(cluster, pg, db):
    pg.execute("ALTER TABLE sales ADD pair float8[]; UPDATE sales SET pair = ARRAY[qty, random()]")
    query = STAR.replace("s.y, s.qty", "s.y, s.id % 4 AS w, s.pair")
    kinds = [{"sample_weight": "w"}, {"model_type": "polynomial_reg", "id_columns": ["w"]}]
    expected = [train(db, query, execution="client", **kind).predict(query).sum() for kind in kinds]
    cluster.spread("sales")
    with cluster.watched() as queries:
        models = [train(db, query, execution="database", **kind) for kind in kinds]
    # An array's length is read from the first row that has one.
    assert_only_aggregates([each for each in queries if not each.endswith("(pair IS NOT NULL))")])
    assert [model.predict(query).sum() for model in models] == pytest.approx(expected, 1e-8)


def test_what_cannot_be_summed_on_the_shards_is_gathered_once(cluster, pg, exact):
    cluster.everywhere(
        "CREATE TYPE mood AS ENUM ('good', 'bad');"
        " CREATE COLLATION loose"
        " (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
    )
    pg.execute(TYPED)
    pg.execute("ALTER TABLE sales ADD word text COLLATE loose")
    pg.execute("UPDATE sales SET word = CASE WHEN flag THEN 'a' ELSE 'A' END")
    cluster.spread("sales")
    for query, reason in [
        ("SELECT y, length(s::text) AS n FROM sales s", "its whole row"),
        ("SELECT y, extra::text AS e FROM sales", "its column extra"),
        ("SELECT y, mood FROM sales", "its column mood"),
        ("SELECT y, word FROM sales", "its column word"),
        ("SELECT y, price FROM items LEFT JOIN sales USING (item)", "an outer join pads it"),
    ]:
        assert reason in section(exact(query), GATHERED)


@pytest.mark.parametrize("told_by", ["a", "name"])
def test_copies_on_the_shards_are_held_out_together(cluster, pg, db, told_by):
    pg.execute("""CREATE TABLE flat AS
        SELECT i AS id, hashint4(e) > 0 AS y, hashint4(-e) / 1e9::float8 AS a, 'n' || e AS name
        FROM (SELECT i, 1 + i % 500 AS e FROM generate_series(1, 10000) i) rows""")
    cluster.spread("flat")
    model = train(db, f"SELECT y::int AS y, {told_by}, id FROM flat", eval_fraction=0.1)
    assert section(model.record.plan, "Rows that repeat a label are kept together by").split() == [
        told_by
    ]
    assert model.record.counts["held_out_rows"] % 20 == 0


def test_a_view_on_the_shard_is_evaluated_once(cluster, pg, session):
    cluster.shards[0].execute(
        "CREATE VIEW drawn AS SELECT random() AS y FROM generate_series(1, 99)"
    )
    pg.execute("CREATE FOREIGN TABLE drawn (y float8) SERVER shard0")
    with cluster.watched() as queries:
        _, plan = moments_of(session, "SELECT y, y * y AS x FROM drawn", execution="database")
    assert "stands for a view" in section(plan, GATHERED)
    assert [query for query in queries if "ctid" not in query] == ["SELECT y FROM public.drawn"]


def test_a_pruned_shard_is_not_asked(cluster, pg, exact):
    bounds = ["FROM (0) TO (600)", "FROM (600) TO (9999)"]
    cluster.spread("sales", "RANGE (id)", bounds)
    pg.execute("ALTER SERVER shard1 OPTIONS (SET dbname 'missing')")
    plan = exact(f"{STAR} WHERE s.id < 500")
    assert section(plan, "Partitions that are skipped") == "s: sales_1"
    assert "on 1 shard" in plan


@pytest.mark.parametrize(
    ("rights", "reason"),
    [
        ("GRANT SELECT ON sales_0, sales_1 TO {}", ""),
        ("GRANT SELECT ON sales_0 TO {}", "may not SELECT from public.sales_1"),
        (
            "GRANT SELECT ON sales_0, sales_1 TO {}; ALTER TABLE sales ENABLE ROW LEVEL SECURITY;"
            " CREATE POLICY few ON sales USING (store < 9)",
            "row-level security",
        ),
        (
            "GRANT SELECT ON sales_0, sales_1 TO {0}; REVOKE SELECT ON sales FROM {0};"
            " GRANT SELECT (y, qty, channel, item, store) ON sales TO {0}",
            "only some of its columns",
        ),
    ],
)
def test_a_role_gets_what_the_parent_gives_it(cluster, pg, dsn, rights, reason):
    cluster.spread("sales")
    role = f"reader_{uuid4().hex}"
    pg.execute(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON sales, items, stores, cities TO {role}")
    pg.execute(rights.format(role))
    own = make_conninfo(dsn, user=role)
    with psycopg.connect(own, autocommit=True) as reader, joinfit.connect(own) as db:
        model = train(db, STAR, execution="database")
        assert_weights(model, Join.of(reader, STAR).ridge(0.1))
        gathered = section(model.record.plan, GATHERED)
        assert reason in gathered
        assert bool(gathered) == bool(reason)
        notices = [each for each in model.record.notices if "come to the coordinator" in each]
        assert [reason in each for each in notices] == [True] * bool(reason)
        pg.execute(f"REVOKE SELECT ON sales FROM {role}")
        with pytest.raises(joinfit.Error, match="permission denied for table sales"):
            train(db, STAR)


def test_every_pass_sees_the_same_rows_beside_a_writer(cluster, pg, session, monkeypatch):
    cluster.spread("sales")
    join, stream = Join.of(pg, STAR), Reader.stream

    def after_a_write(reader, *statements):
        for i, shard in enumerate(cluster.shards):
            shard.execute(
                f"UPDATE sales_{i} SET y = y + 1; DELETE FROM sales_{i} WHERE random() < 0.1"
            )
        return stream(reader, *statements)

    monkeypatch.setattr(Reader, "stream", after_a_write)
    monkeypatch.setattr(parallel, "LARGE_PARAMETER_BYTES", 0)  # a statement at a time
    monkeypatch.setattr(scans, "_SHARED_PAGES", 0)
    monkeypatch.setattr(cost, "_GROUP", 10**6)  # so that several small views are chosen
    moments, plan = moments_of(session, STAR, execution="database")
    assert int(re.search(r"sales: (\d+)", section(plan, "Times each table is read"))[1]) > 1
    assert_moments(moments, join)


@pytest.mark.parametrize("execution", ["database", "client"])
@pytest.mark.parametrize("fault", ["down", "killed", "dropped", "failing"])
def test_a_shard_that_fails_fails_the_job(cluster, pg, dsn, fault, execution):
    cluster.spread("sales")
    shard, query = cluster.shards[1], STAR
    kill = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE xact_start < now()"
    if fault == "down":
        pg.execute("ALTER SERVER shard1 OPTIONS (SET dbname 'missing')")
    elif fault == "dropped":
        shard.execute("DROP TABLE sales_1")
    elif fault == "failing":
        shard.execute("UPDATE sales_1 SET qty = -1 WHERE id < 50")
        query = STAR.replace("s.qty", "1 / (s.qty + 1) AS x")
    progress = At("summing the join", lambda: shard.execute(kill), times=fault == "killed")
    with joinfit.connect(dsn, progress=progress) as db:
        with pytest.raises(joinfit.Error, match="shard" if fault in ("down", "killed") else None):
            train(db, query, "m", execution=execution)
        assert db.models() == []
