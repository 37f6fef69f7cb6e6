"""A foreign key is a category, and the key of the label's row is an id."""

import numpy as np
import pytest

import joinfit
from joinfit.errors import OptionError

TABLES = """
SELECT setseed(0.1);
CREATE TABLE users AS SELECT i AS id, random() * 2 - 1 AS taste, i % 7 AS age
FROM generate_series(1, 40) i;
CREATE TABLE films AS SELECT i AS film_id, random() * 2 - 1 AS kind FROM generate_series(1, 30) i;
CREATE TABLE ratings AS
SELECT row_number() OVER ()::int AS id, u.id AS user_id, film_id, (random() * 9)::int AS seen,
       3 + 2 * taste * kind + random() * 0.1 AS y
FROM users u, films;
ALTER TABLE users ADD PRIMARY KEY (id);
ALTER TABLE films ADD PRIMARY KEY (film_id);
ALTER TABLE ratings ADD PRIMARY KEY (id), ADD UNIQUE (user_id, film_id),
    ADD FOREIGN KEY (user_id) REFERENCES users, ADD FOREIGN KEY (film_id) REFERENCES films;
CREATE VIEW renamed (rating, who, y) AS SELECT id, user_id, y FROM ratings;
CREATE VIEW guarded WITH (security_barrier) AS TABLE renamed;
CREATE TABLE parted (id int PRIMARY KEY, user_id int REFERENCES users, y float8)
    PARTITION BY HASH (id);
CREATE TABLE even PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE odd PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO parted SELECT id, user_id, y FROM ratings;
CREATE TABLE pairs (user_id int, film_id int, y float8, PRIMARY KEY (user_id, film_id),
    FOREIGN KEY (user_id, film_id) REFERENCES ratings (user_id, film_id));
INSERT INTO pairs SELECT user_id, film_id, y FROM ratings;
CREATE TABLE profiles (user_id int PRIMARY KEY REFERENCES users,
    boss int REFERENCES profiles, y real);
INSERT INTO profiles SELECT id, 1 + id / 10, taste FROM users;
"""
JOIN = "FROM ratings r JOIN users u ON r.user_id = u.id"
TYPES = """linear_reg polynomial_reg factorization_machine pca logistic_reg svm poisson_reg
    naive_bayes decision_tree random_forest boosted_trees adaboost"""


@pytest.fixture(scope="module")
def dsn(new_database):
    return new_database(TABLES)


def train(db, query, **options):
    return db.train(None, query, **{"model_type": "linear_reg", "label": "y"} | options)


@pytest.mark.parametrize(
    ("query", "categories", "ids"),
    [
        ("TABLE ratings", "user_id film_id", "id"),
        ("SELECT id::float8, user_id::int, film_id + 0 AS f, y FROM ratings", "", ""),
        ("SELECT * FROM (SELECT id::bigint, user_id::bigint, y FROM ratings) s", "", ""),
        ("TABLE renamed", "who", "rating"),
        ("TABLE guarded", "who", "rating"),
        ("TABLE parted", "user_id", "id"),
        ("TABLE even", "user_id", "id"),
        ("TABLE pairs", "", ""),
        ("SELECT * FROM (SELECT id, user_id, y FROM ratings LIMIT 900) s (a, b)", "b", "a"),
        ("WITH w (a, b) AS MATERIALIZED (TABLE renamed) SELECT b, a, 2 * y AS y FROM w", "b", "a"),
        ("SELECT id, film_id, kind, y FROM films JOIN ratings USING (film_id)", "film_id", "id"),
        ("SELECT film_id, y FROM films NATURAL FULL JOIN ratings", "film_id", ""),
        (f"SELECT u.id, age, y {JOIN}", "id", ""),
        ("SELECT u.id, y FROM users u, ratings r WHERE u.id = r.user_id AND seen > 1", "id", ""),
        ("SELECT u.id, y FROM renamed LEFT JOIN users u ON who = u.id", "id", ""),
        (f"SELECT u.id AS who, r.id, taste * y AS y {JOIN}", "who", "id"),
        (f"SELECT user_id, film_id, r.id, taste AS y {JOIN}", "film_id", "user_id"),
        (f"SELECT u.id, age, avg(y) AS y {JOIN} GROUP BY 1, age", "", "id"),
        ("SELECT user_id, count(*) AS n, avg(y) AS y FROM ratings GROUP BY user_id", "", "user_id"),
        ("SELECT user_id, seen, avg(y) AS y FROM ratings GROUP BY 1, 2", "user_id", ""),
        ("SELECT seen, avg(y) AS y FROM ratings GROUP BY seen", "", ""),
        ("TABLE renamed UNION ALL SELECT id, user_id, y FROM parted", "who", "rating"),
        (
            "SELECT p.user_id, b.user_id AS b, p.y FROM profiles p, profiles b"
            " WHERE p.boss = b.user_id",
            "b",
            "user_id",
        ),
    ],
)
def test_keys_are_traced_to_the_querys_columns(db, query, categories, ids):
    features = train(db, query).predictor.features
    assert [feature.column for feature in features.categories] == categories.split()
    names = set(db.execute(f"SELECT * FROM ({query}) q LIMIT 0").columns)
    assert {f.column for f in features.numbers} == names - {*categories.split(), *ids.split()}


@pytest.mark.parametrize("model_type", TYPES.split())
def test_every_type_says_what_it_makes_of_keys(db, model_type):
    classes = model_type in ("logistic_reg", "svm", "naive_bayes")
    query = f"SELECT id, user_id, seen, y {'> 3' * classes} AS y FROM ratings"
    options = {"model_type": model_type} | ({} if model_type == "pca" else {"label": "y"})
    model = db.train(None, query, **options)
    for text in (" ".join(model.notices), db.explain(query, **options)):
        assert '"user_id" is a foreign key' in text
        assert '"id" is the key of its row' in text
    assert db.execute(model.to_sql(query)).columns[0] == "id"
    assert len(model.predict("SELECT 3 AS user_id, 1 AS seen, 2 AS y")) == 1


def test_a_factorisation_machine_learns_from_bare_foreign_keys(db):
    assert train(db, "TABLE ratings", model_type="factorization_machine").metrics["r2"] > 0.9


def test_options_come_before_keys(db):
    model = train(db, "TABLE profiles", categorical="user_id", id_columns="boss")
    assert [feature.column for feature in model.predictor.features.categories] == ["user_id"]
    assert not any("key" in notice for notice in model.notices)


def test_a_stored_model_keeps_its_ids(db, dsn):
    db.train("kept", "TABLE renamed", model_type="linear_reg", label="y")
    with joinfit.connect(dsn) as other:
        other.model("kept").predict_into("kept_scores", "TABLE renamed")
    assert db.execute("TABLE kept_scores").columns[:2] == ["rating", "prediction"]


@pytest.mark.parametrize("model_type", ["linear_reg", "decision_tree"])
@pytest.mark.parametrize("name", ["store", "id0", "p0", "x1"])  # the SQL has such names of its own
def test_a_column_can_be_both_an_id_and_a_category(db, model_type, name):
    query = f"SELECT seen AS {name}, kind, seen * 7 % 10 AS y FROM ratings NATURAL JOIN films"
    model = train(db, query, model_type=model_type, categorical=name, id_columns=name)
    assert model.metrics["r2"] > 0.9
    scores = f"scores_{name}_{model_type}"
    model.predict_into(scores, query)
    for sql in (model.to_sql(query), f"TABLE {scores}"):
        rows = db.execute(sql)
        assert rows.columns[:2] == [name, "prediction"]
        np.testing.assert_allclose([r[1] for r in rows], [r[0] * 7 % 10 for r in rows], atol=0.1)


def test_an_id_with_the_name_of_a_result_is_refused(db):
    query = "SELECT id AS prediction, seen, y FROM ratings"
    model = train(db, query)
    with pytest.raises(OptionError, match='"prediction" has the name of a result'):
        model.to_sql(query)
    assert db.execute(model.to_sql(query, id_columns=[])).columns == ["prediction"]


@pytest.mark.parametrize("label", ["y", None])
def test_a_sample_gives_its_ids_and_encodes_none(db, label):
    pytest.importorskip("torch")
    sample = db.sample("TABLE ratings", label=label)
    batch = next(iter(sample))
    assert {batch[name].dtype for name in ("id", "user_id")} == {np.dtype(np.int64)}
    encoding = sample.encoded().encoding
    assert set(encoding.numbers) - {"y"} == {"seen"}
    assert list(encoding.categories) == ["user_id", "film_id"]
