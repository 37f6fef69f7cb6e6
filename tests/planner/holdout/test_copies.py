"""Copies of a label are found in the data, and honest signal is not taken for them."""

import pytest

import joinfit
from joinfit.planner.holdout.label_sample import LabelSample

TABLES = """
SELECT setseed(0.5);
CREATE TABLE cust (id int PRIMARY KEY, a float8, b float8, y float8, left_on date);
INSERT INTO cust SELECT i, random(), random(), random(),
    CASE WHEN random() < .5 THEN date '2020-01-10' + (random() * 60)::int END
FROM generate_series(1, 1000) i;
CREATE TABLE ord (id int PRIMARY KEY, cid int REFERENCES cust, amt float8, day date);
INSERT INTO ord SELECT i, 1 + i % 1000, random(), date '2020-01-01' + i / 1000
FROM generate_series(1, 10000) i;
CREATE MATERIALIZED VIEW flat AS SELECT c.*, amt FROM ord o JOIN cust c ON c.id = o.cid;
CREATE TABLE keyed AS SELECT row_number() OVER (ORDER BY amt) AS line, * FROM flat;
ALTER TABLE keyed ADD PRIMARY KEY (line);
CREATE FUNCTION listed() RETURNS SETOF flat LANGUAGE plpgsql
AS 'BEGIN RETURN QUERY TABLE flat; END';
CREATE VIEW guarded WITH (security_barrier) AS TABLE flat;
CREATE TABLE rate AS SELECT 1 AS id, 1.2 AS factor;
CREATE TABLE plain AS
SELECT i AS id, random() AS x, random() AS u, random() - 0.5 AS noise, i % 500 AS member
FROM generate_series(1, 10000) i;
CREATE TABLE sales AS
SELECT i AS id, i % 20 AS store, i / 20 AS day, random() AS amt FROM generate_series(0, 5999) i;
ALTER TABLE sales ADD PRIMARY KEY (id);
ANALYZE"""
JOIN = "ord o JOIN cust c ON c.id = o.cid"
TREES = {"model_type": "boosted_trees", "label": "y", "trees": 30}


@pytest.fixture(scope="module")
def dsn(new_database):
    return new_database(TABLES)


def section(db, query, title="Rows that repeat a label are kept together by", **options):
    """The lines of one section of the plan."""
    plan = db.explain(query, **{"model_type": "decision_tree", "label": "y"} | options)
    assert "SQL failed" not in plan
    return [line.strip() for line in plan.partition(title)[2].split("\n\n")[0].splitlines()[1:]]


def assert_no_better_than_chance(metrics):
    assert metrics["on"] == "held-out rows"
    assert metrics["roc_auc"] < 0.7 if "roc_auc" in metrics else metrics["r2"] < 0.1


@pytest.mark.parametrize("label", ["y", "y > 0.5"])
@pytest.mark.parametrize("source", ["flat", "keyed", "listed()", "guarded"])
def test_stored_copies_do_not_flatter_the_metrics(db, source, label):
    model = db.train(None, f"SELECT {label} AS y, a, b, amt FROM {source}", **TREES)
    assert_no_better_than_chance(model.metrics)
    assert any('a value of "a" also share their label' in notice for notice in model.notices)


@pytest.mark.parametrize(
    ("model_type", "execution"),
    [
        ("linear_reg", "database"),
        ("linear_reg", "client"),
        ("polynomial_reg", "auto"),
        ("factorization_machine", "auto"),
        ("logistic_reg", "auto"),
        ("naive_bayes", "database"),
        ("naive_bayes", "client"),
    ],
)
def test_every_model_keeps_copies_together(db, model_type, execution):
    label = "y > 0.5" if model_type in ("logistic_reg", "naive_bayes") else "y"
    query = f"SELECT {label} AS y, id::text, amt FROM flat"
    model = db.train(None, query, model_type=model_type, label="y", execution=execution)
    assert_no_better_than_chance(model.metrics)
    assert model.record.counts["held_out_rows"] % 10 == 0


@pytest.mark.parametrize(
    ("query", "told_by"),
    [
        ("SELECT y < 0.03 AS y, a, amt FROM flat", ["a"]),
        ("SELECT (y * 5)::int::text AS y, a, amt FROM flat", ["a"]),
        ("SELECT greatest(y - 0.9, 0) AS y, a, amt FROM flat", ["a"]),
        ("SELECT y + a * 5 AS y, a, amt FROM flat", ["a"]),
        ("SELECT y > 0.5 AS y, ARRAY[a, b] AS v FROM flat", ["v"]),
        ("SELECT y > 0.5 AS y, a, amt FROM flat WHERE id <= 40", ["a"]),
        ("SELECT y > 0.5 AS y, a, n FROM cust, generate_series(1, 2) n GROUP BY 1, 2, 3", ["a"]),
        ("SELECT y, (a * 9)::int AS a, (b * 9)::int AS b, amt FROM flat", ["y"]),
        ("SELECT y, a + amt / 50 AS a FROM flat", ["y"]),
        ("SELECT f.y > 0.5 AS y, c.a, amt FROM flat f JOIN cust c USING (id)", ["f.id"]),
        ("SELECT y > 0.5 AS y, nullif(id * (a > 0.3)::int, 0) AS k, b, amt FROM flat", ["b"]),
        ("SELECT y > 0.5 AS y, a * (b > 0.3)::int AS a, amt FROM flat", ["a"]),
        ("SELECT y > 0.5 AS y, a, 1 AS n FROM flat WHERE amt < 0.1"
         " UNION ALL SELECT y > 0.5, a, 2 FROM cust", ["a"]),
    ],
    ids=range(13),
)  # fmt: skip
def test_the_plan_names_the_column_that_tells_the_copies(db, query, told_by):
    assert section(db, query) == told_by


@pytest.mark.parametrize("label", ["y > 0.5", "(y > 0.8)::int", "(y * 3)::int::text"])
@pytest.mark.parametrize(
    "columns",
    [
        "(a * 60)::int AS p, (b * 40)::int AS q, (id % 7)::text AS r",
        "(a * 9)::int AS p, (b * 9)::int AS q, id % 10 AS r, (id / 100)::text AS s",
        "round(a::numeric, 3) AS p, round(b::numeric, 2) AS q",
    ],
    ids=range(3),
)
def test_several_coarse_columns_tell_the_copies_together(db, label, columns):
    query = f"SELECT {label} AS y, {columns}, amt, (amt * 4)::int AS channel FROM flat"
    [told_by] = section(db, query)
    assert {*told_by.split(", ")} <= {*"pqrs"}
    assert db.train(None, query, **TREES).record.counts["held_out_rows"] % 10 == 0


@pytest.mark.parametrize("count", [30, 1000])
def test_an_id_column_tells_the_copies(db, count):
    query = f"SELECT id > {count} / 2 AS y, id, a + amt / 1000 AS a FROM flat WHERE id <= {count}"
    assert section(db, query, id_columns=["id"]) == ["id"]


def test_one_column_stands_in_where_another_is_null(db):
    query = """SELECT y > 0.5 AS y, CASE WHEN id % 3 > 0 THEN a END AS a,
                      CASE WHEN id % 3 < 2 THEN b END AS b, amt FROM flat"""
    assert sorted(section(db, query)) == ["a", "b"]
    counts = db.train(None, query, **TREES).record.counts
    assert 600 < counts["held_out_rows"] < 1400
    assert counts["held_out_rows"] % 10 == 0


@pytest.mark.parametrize(
    "items",
    [
        "x + noise / 100 AS y, x",
        "3 * round(x::numeric, 2) AS y, round(x::numeric, 2) AS x, u",
        "sin(9 * round(x::numeric, 3)) AS y, round(x::numeric, 3) AS x, u",
        "round(x::numeric, 2) > 0.5 AS y, round(x::numeric, 2) AS x, u",
        "hashint4(id % 40) AS y, (id % 40)::text AS kind, u",
        "hashint4(id % 24) AS y, id % 24 AS hour, u",
        "hashint4(member) / 2e9 + noise / 5 AS y, member::text, u",
        "(member % 2 = 0) <> (x < 0.1) AS y, member::text, u",
        "greatest(x - 0.97, 0) AS y, member, u",
        "x < 0.002 AS y, member, u",
        "x AS y, CASE WHEN u < 0.02 THEN noise END AS rare, u",
        "ln(1 + round(300 * x + 50 * noise + 25)) AS y, x, member",
        "greatest(x - 0.9, 0) AS y, greatest(x - 0.9, 0) * u AS refund, u",
        "(x * 30)::int + (u * 30)::int > 30 AS y, (x * 30)::int AS p, (u * 30)::int AS q, id % 3 r",
        "hashint4(id % 20 * 20 + id / 500) > 0 AS y, (id % 20)::text AS p, (id / 500)::text AS q",
        "(member % 2 = 0) <> (x < 0.2) AS y, member % 20 AS p, member / 20 AS q, u",
        "(CASE WHEN x < 0.8 THEN member ELSE id / 7 END % 20)::text AS y, member::text, u",
    ],
    ids=range(17),
)
def test_honest_signal_is_not_taken_for_copies(db, items):
    assert section(db, f"SELECT {items} FROM plain") == []


def test_a_label_that_a_few_valued_category_fixes_is_predicted(db):
    query = "SELECT hashint4(id % 30) / 1e9 AS y, (id % 30)::text AS kind FROM plain"
    model = db.train(
        None, f"SELECT * FROM ({query} OFFSET 0) q", model_type="linear_reg", label="y"
    )
    assert model.metrics["r2"] > 0.99


@pytest.mark.parametrize(
    ("entity", "label"),
    [
        ("i % 150000", "> 0"),
        ("i / 2", "> 0"),
        ("abs(hashint4(i)) % 300", "> 0"),
        ("i / 1000", "> 0"),
        ("i % 150000", "> 1.9e9"),
    ],
)
def test_a_sample_of_a_large_table_finds_the_copies(db, pg, entity, label):
    pg.execute(f"""DROP TABLE IF EXISTS large; CREATE UNLOGGED TABLE large AS
        SELECT hashint4(e) {label} AS y, hashint8extended(e, 1) / 1e18::float8 AS a, i
        FROM (SELECT i, {entity} AS e FROM generate_series(0, 299999) i) rows""")
    assert section(db, "TABLE large") == ["a"]


@pytest.mark.parametrize("join", [JOIN, "cust c JOIN ord o ON c.id = o.cid"])
@pytest.mark.parametrize("around", ["{}", "WITH t AS MATERIALIZED ({}) TABLE t"])
def test_a_label_over_several_relations_goes_by_the_most_repeated(db, join, around):
    query = f"SELECT coalesce(c.left_on <= o.day + 90, false) AS y, c.a, c.b, o.amt FROM {join}"
    model = db.train(None, around.format(query), **TREES)
    assert_no_better_than_chance(model.metrics)
    assert model.record.counts["held_out_rows"] % 10 == 0


def test_a_relation_of_a_few_rows_does_not_decide_the_split(db):
    query = "SELECT factor * amt AS y, day FROM rate, ord"
    assert section(db, query, "Rows are held out by a hash of") == ['"ord"."id"']


AHEAD = "avg(amt) OVER (PARTITION BY store ORDER BY {} ROWS BETWEEN 1 FOLLOWING AND 30 FOLLOWING)"
WINDOWED = f"SELECT {AHEAD.format('day')} AS y, store::text, day FROM sales"


@pytest.mark.parametrize(
    "query",
    [
        WINDOWED,
        WINDOWED.replace("BY day", "BY day / 30, day % 30"),
        WINDOWED.replace("avg(amt)", "2 * avg(amt) FILTER (WHERE amt > 0.1)"),
        "SELECT sum(amt - 0.5) OVER b AS y, store::text, day FROM sales"
        " WINDOW a AS (PARTITION BY store), b AS (a ORDER BY day DESC ROWS 30 PRECEDING)",
        f"WITH w AS MATERIALIZED ({WINDOWED}) SELECT y, store, day * 2 AS t FROM w WHERE day < 200",
        f"SELECT DISTINCT * FROM ({WINDOWED}) w",
        f"SELECT * FROM ({WINDOWED} WHERE store < 9 UNION {WINDOWED} WHERE store >= 9) w",
        f"SELECT avg(y) AS y, store, day / 2 AS t FROM ({WINDOWED}) w GROUP BY 2, 3",
        f"SELECT y, store, day FROM (SELECT {AHEAD.format('id')} AS y, * FROM sales) w",
        "TABLE ahead",
        "TABLE guarded_ahead",
        "TABLE kept_ahead",
        "SELECT y, store, day FROM kept_ahead, rate",
    ],
    ids=range(13),
)
def test_a_label_from_a_frame_is_held_out_by_the_windows_order(db, pg, query):
    pg.execute(f"""CREATE OR REPLACE VIEW ahead AS {WINDOWED};
        CREATE MATERIALIZED VIEW IF NOT EXISTS kept_ahead AS {WINDOWED};
        CREATE OR REPLACE VIEW guarded_ahead WITH (security_barrier) AS {WINDOWED}""")
    model = db.train(None, query, **TREES)
    assert any("comes from a window frame" in notice for notice in model.notices)
    assert "SQL failed" not in model.record.plan
    counts = model.record.counts
    assert 0.09 < counts["held_out_rows"] / counts["rows"] < 0.12
    assert model.metrics["r2"] < 0.4


def test_the_windows_last_rows_are_the_ones_held_out(db):
    options = {"model_type": "linear_reg", "label": "y", "refit": False, "categorical": ["day"]}
    model = db.train(None, WINDOWED, **options)
    days = sorted(int(row.category) for row in model.weights() if row.feature == "day")
    assert days == list(range(269))
    assert section(db, WINDOWED, "The held-out rows are the last by", split_by=["store"]) == []


@pytest.mark.parametrize("model_type", ["linear_reg", "polynomial_reg"])
def test_a_windows_order_chooses_the_penalty_as_split_column_does(db, pg, model_type):
    pg.execute(f"CREATE TABLE IF NOT EXISTS stored_ahead AS {WINDOWED}")
    options = {"model_type": model_type, "label": "y"}
    by_window = db.train(None, WINDOWED, **options)
    by_column = db.train(None, "TABLE stored_ahead", split_column="day", eval_from=269, **options)
    assert by_window.record.parameters["l2_reg"] == by_column.record.parameters["l2_reg"]
    if model_type == "linear_reg":
        expected = by_column.record.arrays["penalty_curve"]
        for model in (by_window, by_window.retune(l2_reg=None)):
            assert model.record.arrays["penalty_curve"] == pytest.approx(expected, rel=0.1)


def test_a_keyless_table_may_have_more_columns_than_a_function_has_arguments(db, pg):
    columns = ", ".join(f"hashint4(id * 150 + {j}) % 9 AS x{j}" for j in range(150))
    pg.execute(f"CREATE TABLE wide AS SELECT y, {columns} FROM cust")
    model = db.train(None, "TABLE wide", model_type="linear_reg", label="y")
    assert_no_better_than_chance(model.metrics)
    assert "SQL failed" not in model.record.plan


@pytest.mark.parametrize(
    ("label", "customers"), [("round(y * 100)", 1000), ("round(y * 300)", 1000), ("y > 0.5", 150)]
)
def test_coarse_columns_tell_rounded_labels_and_few_sources(db, label, customers):
    columns = "(a * 60)::int AS p, (b * 40)::int AS q, (id % 7)::text AS r, amt"
    query = f"SELECT {label} AS y, {columns} FROM flat WHERE id <= {customers}"
    assert section(db, query)
    assert db.train(None, query, **TREES).record.counts["held_out_rows"] % 10 == 0


def test_a_crowd_of_idle_rows_is_not_taken_for_copies(db):
    games = "CASE WHEN x < 0.6 THEN (u * 9)::int ELSE 10 + (u * 150)::int END"
    hits = "CASE WHEN x < 0.6 THEN 0 ELSE (x * 500)::int - 299 END"
    items = f"x > 0.6 AND noise > -0.3 AS y, {games} AS games, {hits} AS hits"
    assert section(db, f"SELECT {items}, (member % 30)::text AS team FROM plain") == []


@pytest.mark.parametrize(
    ("query", "is_sampled"),
    [
        ("SELECT cid, sum(amt) AS y, count(*) AS n FROM ord GROUP BY cid", False),
        ("SELECT cid, day, count(*)::float8 AS y FROM ord GROUP BY 1, 2", False),
        (f"SELECT a, b, sum(amt) AS y FROM {JOIN} GROUP BY a, b", False),
        ("SELECT a, s AS y FROM cust JOIN (SELECT cid, sum(amt) AS s FROM ord GROUP BY 1) t"
         " ON cid = id", False),
        (f"SELECT a, day, sum(y) AS y FROM {JOIN} GROUP BY a, day", True),
        ("SELECT a, amt, sum(y) AS y FROM keyed GROUP BY a, amt", True),
        ("SELECT line, max(a) AS a, avg(y) AS y FROM keyed GROUP BY line", True),
        ("SELECT o.id, count(*) AS y, max(cid) FROM ord o JOIN ord p USING (cid) GROUP BY 1", True),
        ("SELECT cid, sum(amt) AS y, generate_series(1, 3) AS n FROM ord GROUP BY cid", True),
        ("SELECT cid, sum(sum(amt)) OVER (PARTITION BY cid / 5) AS y FROM ord GROUP BY cid", True),
        ("SELECT cid, count(*) AS y FROM ord GROUP BY ROLLUP (cid, day)", True),
    ],
    ids=range(11),
)  # fmt: skip
def test_a_groups_own_total_is_not_computed_again_to_look_for_copies(
    db, monkeypatch, query, is_sampled
):
    probes, sample = [], LabelSample.query
    monkeypatch.setattr(LabelSample, "query", lambda *given: probes.append(given) or sample(*given))
    section(db, query)
    assert bool(probes) == is_sampled


def test_a_materialised_window_needs_no_rights_on_its_tables(dsn, pg):
    pg.execute(f"""CREATE SCHEMA closed; CREATE TABLE closed.sales AS TABLE sales;
        CREATE MATERIALIZED VIEW shown AS {WINDOWED.replace("FROM ", "FROM closed.")};
        CREATE ROLE window_reader; GRANT SELECT ON shown TO window_reader""")
    with joinfit.connect(dsn) as reader:
        reader.execute("SET ROLE window_reader")
        model = reader.train(None, "TABLE shown", **TREES)
    assert "SQL failed" not in model.record.plan
    assert model.record.counts["rows"] == 5980
