"""A stored model's embeddings join a feature query like any dimension."""

import pytest

from joinfit.errors import Error
from tests.engine.join.reference import Join, assert_weights, section, train

SALES = """
CREATE TABLE sales AS
SELECT (i * 7 % 23 - 3)::int8 AS item, 'shop ' || i % 9 AS shop, sin(i) + i % 23 AS y
FROM generate_series(1, 3000) i;
"""


@pytest.mark.parametrize("execution", ["database", "client"])
@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_the_fit_is_that_of_the_materialised_join(db, pg, join, execution):
    pg.execute(SALES)
    edges = "SELECT item, shop FROM sales WHERE item < 15 AND y > 8"
    db.train("items", edges, model_type="node_embedding", dim=4, steps=5)
    rest = f"FROM sales {join} joinfit.embeddings('items') e ON e.vertex = item::text"
    model = train(db, f"SELECT y, shop, embedding {rest}", execution=execution)
    columns = ", ".join(f'embedding[{i}] AS "embedding[{i}]"' for i in range(1, 5))
    assert_weights(model, Join.of(pg, f"SELECT y, shop, {columns} {rest}").ridge(0.1))
    assert "joined by PostgreSQL" not in section(
        model.record.plan, "Work that joinfit cannot speed up"
    )


def embed(db, where="", name="it's"):
    edges = f"SELECT item, shop FROM sales {where}"
    db.train(name, edges, model_type="node_embedding", dim=4, steps=5, replace=True)


def joining(call="Joinfit.embeddings('it''s')"):
    return f"SELECT y, embedding FROM sales JOIN {call} ON vertex = item::text ORDER BY y"


@pytest.fixture
def trained(db, pg):
    pg.execute(SALES)
    embed(db, "WHERE y > 8")
    pg.execute(f"CREATE VIEW inner_view WITH (security_barrier) AS {joining()}")
    pg.execute("CREATE VIEW new_rows AS TABLE inner_view")


@pytest.mark.parametrize("query", [joining(), "TABLE new_rows"])
def test_a_query_keeps_reading_the_embeddings_that_were_trained_on(db, pg, trained, query):
    model = train(db, query, "m")
    before, metrics = model.predict(joining()), model.evaluate(joining())
    written = model.to_sql(joining())
    embed(db)
    db.execute("SET search_path = public, joinfit")
    for call in ("joinfit.embeddings('it''s')", '"embeddings"(model => $$it\'s$$::text)'):
        assert db.model("m").predict(joining(call)) == pytest.approx(before)
    assert model.evaluate(joining())["rmse"] == pytest.approx(metrics["rmse"])
    assert [row[0] for row in pg.execute(written)] == pytest.approx(before)
    db.prune("it's")
    for use in (model.predict, lambda _: db.execute(written)):
        with pytest.raises(Error, match="no longer has the embeddings"):
            use(joining())


def test_the_arguments_of_a_pinned_call_may_be_in_either_order(db, pg, trained):
    [(pin,)] = pg.execute("SELECT joinfit._fingerprint(joinfit._graph_version('it''s'))")
    before = train(db, joining()).predict(joining())
    embed(db)
    query = joining(f"joinfit.embeddings(fingerprint => '{pin}', model => 'it''s')")
    assert train(db, query).predict(joining()) == pytest.approx(before)


def test_other_embeddings_are_refused_where_rows_bring_them(db, pg, trained):
    model, rows = train(db, "TABLE new_rows", "m"), "TABLE new_rows"
    written = [model.to_sql(), model.to_sql(rows)]
    uses = [
        lambda: model.predict(rows),
        lambda: model.predict(db.execute(rows).to_pandas()),
        lambda: [p for (p,) in db.execute("SELECT joinfit.predict('m', r.*) FROM new_rows r")],
        *(lambda sql=sql: [p for (p,) in db.execute(sql)] for sql in written),
    ]
    before = model.predict(joining())
    embed(db)
    for use in (*uses, lambda: model.evaluate(rows), lambda: model.predict_into("out", rows)):
        with pytest.raises(Error, match="not those that this model was trained on"):
            use()
    db.rollback("it's")
    for use in uses:
        assert use() == pytest.approx(before)


STORED = [
    joining(),
    "TABLE new_rows",
    "TABLE lower",
    "SELECT y, embedding[1] AS a, embedding[2] AS b FROM lower",
]


def store(pg, query):
    pg.execute(f"""
        CREATE MATERIALIZED VIEW lower AS {joining()};
        CREATE MATERIALIZED VIEW stored AS {query};
        CREATE VIEW above AS TABLE stored""")


def refresh(pg):
    for view in ("lower", "stored"):
        pg.execute(f"REFRESH MATERIALIZED VIEW {view}")


@pytest.mark.parametrize("query", STORED, ids=range(4))
def test_a_materialised_view_of_other_embeddings_is_refused(db, pg, trained, query):
    store(pg, query)
    model, rows = train(db, "TABLE above"), "SELECT * FROM stored ORDER BY y"
    before, written = model.predict(rows), model.to_sql(rows)

    def assert_refused():
        for use in (model.predict, model.evaluate, lambda _: db.execute(written)):
            with pytest.raises(Error, match="not those that this model was trained on"):
                use(rows)

    embed(db)
    refresh(pg)
    assert_refused()
    db.rollback("it's")
    assert_refused()
    pg.execute("REFRESH MATERIALIZED VIEW stored")
    if "lower" in query:
        assert_refused()
    refresh(pg)
    assert model.predict(rows) == pytest.approx(before)
    assert [p for (p,) in db.execute(written)] == pytest.approx(before)


def test_a_materialised_view_may_be_older_than_the_current_version(db, pg, trained):
    store(pg, joining())
    expected = train(db, joining()).predict(joining())
    embed(db)
    model = train(db, "TABLE stored")
    for rows in ("SELECT * FROM stored ORDER BY y", joining()):
        assert model.predict(rows) == pytest.approx(expected)
    with pytest.raises(Error, match="not those that this model was trained on"):
        model.predict("TABLE new_rows")
    with pytest.raises(Error, match="REFRESH MATERIALIZED VIEW stored"):
        train(db, "TABLE stored UNION ALL TABLE new_rows")
    db.prune("it's")
    with pytest.raises(Error, match="REFRESH MATERIALIZED VIEW stored"):
        train(db, "TABLE stored")
    db.execute('DROP MODEL "it\'s"')
    assert "embeddings" not in train(db, "TABLE stored").record.parameters


def test_embeddings_are_known_under_another_name(db, trained, tmp_path):
    model = train(db, joining())
    db.export_model("it's", tmp_path / "file")
    db.import_model(tmp_path / "file", "copy")
    embed(db, name="other")
    assert model.predict(joining("joinfit.embeddings('copy')")) == pytest.approx(
        model.predict(joining())
    )
    for call in ("joinfit.embeddings('other')", "joinfit.embeddings('it''s', 'wrong')"):
        with pytest.raises(Error, match="trained on"):
            model.predict(joining(call))


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_an_integer_cast_to_text_matches_only_its_own_spelling(pg, exact, join):
    pg.execute(SALES + "INSERT INTO sales VALUES (-9223372036854775808, 'shop 0', 1)")
    spellings = ["7", "07", "+7", " 7", "7\n", "7.0", "-0", "0", "-3", "x", "", "٧", None]  # noqa: RUF001
    spellings += ["-9223372036854775808", "9223372036854775808"]
    pg.execute("CREATE TABLE names (name text, x serial)")
    pg.execute("INSERT INTO names SELECT unnest(%s::text[])", [spellings])
    plan = exact(f"SELECT y, x FROM sales {join} names ON item::text = name")
    assert "::int8" in plan


def test_a_fingerprint_is_given_in_training_and_travels_with_the_file(db, pg, trained, tmp_path):
    model, graph = train(db, joining()), db.model("it's")
    before = model.predict(joining())
    assert model.record.parameters["embeddings"] == {"it's": graph.record.parameters["fingerprint"]}
    db.export_model("it's", tmp_path / "file", whole=False)
    db.drop("it's")
    db.import_model(tmp_path / "file")
    pg.execute("UPDATE joinfit.model_version SET timings = '{}'")
    embed(db)
    assert model.predict(joining()) == pytest.approx(before)
