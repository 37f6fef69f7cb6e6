"""Each stated limit is exact at its edge, and input far past it is a `LimitError` too."""

import pytest

from joinfit.engine.join import levels, planning
from joinfit.engine.models.linear import standard_errors
from joinfit.errors import LimitError, OptionError

RIDGE = {"model_type": "linear_reg", "label": "y"}
TREE = {"model_type": "decision_tree", "label": "y"}


@pytest.fixture(autouse=True)
def table(pg):
    pg.execute("CREATE TABLE t AS SELECT i id, sin(i) x, cos(i) y FROM generate_series(1, 60) i")


def joined(count, join="JOIN t a{i} ON a{i}.id = t.id"):
    return "SELECT t.y, t.x FROM t " + " ".join(join.format(i=i) for i in range(count - 1))


def columns(count):
    return f"SELECT y, {', '.join(f'x + {i} AS c{i}' for i in range(count))} FROM t"


def elements(count):
    return f"SELECT y, array_fill(x, ARRAY[{count}]) AS a FROM t"


def chained(count, link):
    links = "".join(f", c{i + 1} AS ({link.format(i=i)})" for i in range(count))
    return f"WITH c0 AS (TABLE t){links} SELECT y, x FROM c{count}"


def test_relations(db):
    assert db.train(None, joined(100), **RIDGE).record.counts["rows"] == 60
    with pytest.raises(LimitError, match="joins 101 relations"):
        db.explain(joined(101), **RIDGE)
    with pytest.raises(LimitError, match="joins 101 relations"):
        db.explain(f"SELECT q.y, q.x FROM ({joined(100)}) q, t", **RIDGE)
    assert db.explain(f"WITH q AS MATERIALIZED ({joined(100)}) SELECT q.y, q.x FROM q, t", **RIDGE)


@pytest.mark.parametrize("query", [columns, elements])
def test_features(db, query):
    assert len(db.train(None, query(1600), max_depth=1, **TREE).predict(query(1600))) == 60
    with pytest.raises(LimitError, match="has 1,601 features"):
        db.explain(query(1601), **TREE)


def test_classes(db):
    query = "SELECT (i % {})::text AS y, sin(i) AS x FROM generate_series(1, 2002) i"
    options = {"model_type": "naive_bayes", "label": "y", "eval_fraction": 0}
    assert len(db.train(None, query.format(1000), **options).classes) == 1000
    with pytest.raises(LimitError, match="1,001 classes"):
        db.train(None, query.format(1001), **options)


@pytest.mark.parametrize("level", ["{}::text", "{}", "nullif({}, 0)::text"])
@pytest.mark.parametrize("options", [RIDGE, TREE])
def test_levels(db, monkeypatch, level, options):
    """NULL is not counted."""
    for module in (levels, planning):
        monkeypatch.setattr(module, "MAX_LEVELS", 20)

    def train(count):
        column = level.format(f"(id % {count + ('nullif' in level)})")
        return db.train(None, f"SELECT y, {column} AS g FROM t", categorical="g", **options)

    train(20)
    with pytest.raises(LimitError, match="more than 20 levels"):
        train(21)


def test_levels_with_standard_errors(db, monkeypatch):
    monkeypatch.setattr(standard_errors, "MAX_LEVELS", 10)
    query = "SELECT y, (id % {})::text AS g FROM t"
    assert db.train(None, query.format(10), l2_reg=0, **RIDGE).summary()
    with pytest.raises(LimitError, match="10 levels"):
        db.train(None, query.format(11), l2_reg=0, **RIDGE).summary()


def test_the_text_of_a_job(db):
    statement = "CREATE MODEL m OPTIONS (model_type = 'pca') AS TABLE t"
    db.submit(statement.ljust(2**20))
    with pytest.raises(LimitError, match="1 MB"):
        db.submit(statement.ljust(2**20 + 1))


FAR = {
    "1,000 joins": lambda: joined(1000),
    "1,000 outer joins": lambda: joined(1000, "LEFT JOIN t a{i} USING (id)"),
    "20,000 joins": lambda: joined(20_000),
    "100,000 columns": lambda: columns(100_000),
    "100,000 elements": lambda: elements(100_000),
    "5,000 sub-selects": lambda: "SELECT y, x FROM (" * 5000 + "TABLE t" + ") q" * 5000,
    "50,000 terms": lambda: f"SELECT y, {' + '.join(['x'] * 50_000)} AS x FROM t",
    "20,000 branches": lambda: " UNION ALL ".join(["SELECT y, x FROM t"] * 20_000),
    "500 WITH queries": lambda: chained(500, "SELECT y, x FROM c{i}"),
}


@pytest.mark.parametrize("name", FAR)
def test_far_past_a_limit(db, name):
    with pytest.raises(LimitError):
        db.explain(FAR[name](), **RIDGE)


def test_with_queries_that_would_double_at_each_link_are_left_to_postgresql(db):
    query = chained(25, "SELECT id, a.y, b.x FROM c{i} a JOIN c{i} b USING (id)")
    assert db.train(None, query, **RIDGE).record.counts["rows"] == 60


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", 10**5000),
        ("timeout", 1e300),
        ("class_weight", '{"a":' * 10**5),
        ("loss", "x" * 10**6),
    ],
    ids=["long number", "long time", "deep JSON", "long text"],
)
def test_a_huge_option_gets_a_short_message(db, name, value):
    with pytest.raises(OptionError, match=name) as refusal:
        db.explain("TABLE t", model_type="logistic_reg", label="y", **{name: value})
    assert len(str(refusal.value)) < 500


def test_a_huge_join_is_refused_before_postgresql_sees_it(db):
    joins = " ".join(f"JOIN absent t{i} USING (id)" for i in range(2999))
    with pytest.raises(LimitError, match="joins 3,000 relations"):
        db.train(None, f"SELECT x, y FROM absent {joins}", **RIDGE)
