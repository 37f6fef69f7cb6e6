"""k-means over a join finds what scikit-learn finds on the materialised rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans

import joinfit
from joinfit.errors import DataError, OptionError

SHOPS = """
SELECT setseed(0.5);
CREATE TABLE shops AS SELECT i AS shop, 1e9 + i % 3 * 500 + random() * 100 AS area,
    'r' || i % 4 AS region FROM generate_series(1, 60) i;
CREATE TABLE sales AS SELECT i AS id, 1 + i % 60 AS shop, i / 60 % 2 * 5 + random() AS price,
    CASE WHEN random() > 0.05 THEN random() END AS discount, 1 + i % 7 AS w
FROM generate_series(1, 30000) i;
ALTER TABLE shops ADD PRIMARY KEY (shop); ALTER TABLE sales ADD PRIMARY KEY (id); ANALYZE"""
QUERY = "SELECT price, discount, area, region FROM sales JOIN shops USING (shop)"


@pytest.fixture(scope="module")
def db(new_database):
    with joinfit.connect(new_database(SHOPS)) as database:
        yield database


def train(db, query=QUERY, name=None, **options):
    return db.train(name, query, model_type="kmeans", replace=True, **options)


def encoded(frame, standardize=True):
    numbers = frame[["price", "discount", "area"]]
    numbers = (numbers - numbers.mean()).fillna(0)
    numbers = numbers / numbers.std(ddof=0) if standardize else numbers
    return np.hstack([numbers, pd.get_dummies(frame["region"])]).astype(float)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("clusters", [1, 2, 6, 11])
def test_the_inertia_is_right_and_as_low_as_scikit_learns(db, clusters, standardize):
    model = train(db, clusters=clusters, standardize=standardize)
    frame = db.execute(QUERY).to_pandas()
    rows, numbers = encoded(frame, standardize), model.predict(frame)
    groups = [rows[numbers == number] for number in range(1, clusters + 1)]
    assert model.sizes.tolist() == [len(group) for group in groups]
    assert model.sizes.tolist() == sorted(model.sizes, reverse=True)
    inertia = sum(((group - group.mean(axis=0)) ** 2).sum() for group in groups)
    assert model.inertia == pytest.approx(inertia, rel=1e-5)
    peers = [KMeans(clusters, random_state=seed).fit(rows).inertia_ for seed in range(5)]
    assert inertia <= 1.01 * np.median(peers)


def test_centres_are_the_means_in_the_columns_own_units(db):
    model, frame = train(db, clusters=6), db.execute(QUERY).to_pandas()
    frame["cluster"] = model.predict(frame)
    filled = pd.get_dummies(frame.fillna({"discount": frame["discount"].mean()}))
    means = filled.groupby("cluster").mean().to_numpy()
    np.testing.assert_allclose(model.centres - means, 0, atol=0.01)
    assert [row.output for row in model.weights()] == [
        str(n) for n in range(1, 7) for _ in means[0]
    ]


def test_held_out_metrics_describe_the_clusters(db):
    query = QUERY.replace("price,", "id, price,")
    split = {"split_column": "id", "eval_from": 24001, "id_columns": ["id"], "refit": False}
    model = train(db, query, clusters=6, standardize=False, **split)
    frame = db.execute(f"{query} ORDER BY id").to_pandas()
    frame["discount"] = frame["discount"].fillna(frame["discount"][:24000].mean())
    rows = pd.get_dummies(frame.drop(columns="id")).to_numpy(float)
    held_out, numbers = rows[24000:], model.predict(frame[24000:])
    inertia = ((held_out - model.centres[numbers - 1]) ** 2).sum()
    baseline = ((held_out - rows[:24000].mean(axis=0)) ** 2).sum()
    assert model.metrics["inertia"] == pytest.approx(inertia, rel=1e-6)
    assert model.metrics["variance_explained"] == pytest.approx(1 - inertia / baseline)
    assert model.metrics["cluster_shares"] == pytest.approx(np.bincount(numbers)[1:] / 6000)


def test_every_route_gives_the_same_numbers(db, tmp_path):
    model = train(db, name="segments", clusters=5)
    query = f"{QUERY.replace('price,', 'id, price,')} WHERE id <= 300 ORDER BY id"
    expected = model.predict(query).tolist()
    assert set(expected) == {1, 2, 3, 4, 5}
    db.export_model("segments", tmp_path / "file")
    assert db.import_model(tmp_path / "file", "copy").predict(query).tolist() == expected
    assert [row[-1] for row in db.execute(model.to_sql(query))] == expected
    by_function = db.execute(f"SELECT joinfit.predict('segments', q.*) FROM ({query}) q")
    assert [row[0] for row in by_function] == expected
    model.predict_into("scores", query, id_columns=["id"])
    assert [row[0] for row in db.execute("SELECT prediction FROM scores ORDER BY id")] == expected


def test_counts_as_weights_equal_the_rows_that_they_count(db):
    few = "FROM sales JOIN shops USING (shop)"
    options = {"clusters": 6, "eval_fraction": 0}
    weighted = train(db, f"SELECT price, area, w {few}", sample_weight="w", **options)
    listed = train(db, f"SELECT price, area {few}, generate_series(1, w)", **options)
    assert weighted.inertia == pytest.approx(listed.inertia, rel=1e-6)


def test_a_tiny_distant_cluster_is_found(db):
    query = "SELECT price + (id % 10000 = 0)::int * 1e4 AS x, discount FROM sales"
    assert train(db, query, clusters=3, eval_fraction=0).sizes[-1] == 3


def test_a_seed_repeats_a_fit(db):
    first, again = (train(db, clusters=11, seed=4).centres for _ in range(2))
    np.testing.assert_allclose(first, again, rtol=1e-9)


@pytest.mark.parametrize("column", ["region", "shop % 4 * 1e9", "shop % 4 * 1e-9"])
def test_more_clusters_than_different_rows(db, column):
    assert len(train(db, f"SELECT {column} AS x FROM shops", clusters=4).sizes) == 4
    with pytest.raises(DataError, match="different rows, and the training rows have only 4"):
        train(db, f"SELECT {column} AS x FROM shops", clusters=5)


def test_a_label_is_refused(db):
    with pytest.raises(OptionError, match="kmeans has no option label"):
        train(db, label="price")


def test_the_report_describes_each_cluster(db):
    model = train(db, clusters=6)
    page = model.report()
    assert f"Cluster 6: {model.sizes[5] / 30000:.0%} of the rows" in page
    assert "variance explained" in page


def test_metrics_print_as_plain_numbers(db):
    assert "np." not in repr(train(db, clusters=2).metrics)
