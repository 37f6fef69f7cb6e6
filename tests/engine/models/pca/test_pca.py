import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

from joinfit.engine.models.pca import spectrum
from joinfit.errors import DataError, LimitError, OptionError
from tests.engine.join.reference import Join
from tests.engine.models.linear.helpers import sales, standardised

QUERY = sales("x, z, area, at, kind, shop, region") + " ORDER BY id"


def fit(db, query, name=None, **options):
    return db.train(name, query, model_type="pca", **{"eval_fraction": 0} | options)


def matrix(pg, query):
    return standardised(Join.of(pg, f"SELECT 0 AS y, * FROM ({query}) q"))


@pytest.mark.parametrize("dense", [1000, 0])
@pytest.mark.parametrize("execution", ["database", "client"])
def test_it_is_scikit_learns(pg, db, monkeypatch, dense, execution):
    monkeypatch.setattr(spectrum, "_DENSE", dense)
    fit(db, QUERY, "p", components=4, execution=execution, replace=True)
    model, (names, x, _) = db.model("p"), matrix(pg, QUERY)
    x -= x.mean(axis=0)
    peer = PCA(4, svd_solver="full").fit(x)
    np.testing.assert_allclose(model.explained_variance, peer.explained_variance_, 1e-9)
    np.testing.assert_allclose(model.explained_variance_ratio, peer.explained_variance_ratio_, 1e-9)
    np.testing.assert_allclose(model.transform(QUERY), peer.transform(x), atol=1e-7)
    listed = [(row.feature, row.category) for row in model.weights() if row.output == "pc1"]
    order = [names.index(name) for name in listed[1:]]
    np.testing.assert_allclose(model.components, peer.components_[:, order], atol=1e-7)
    share = model.metrics["variance_explained"]
    assert share == pytest.approx(peer.explained_variance_ratio_.sum())


def test_without_standardising(pg, db):
    query = sales("x, z, area, region")
    _, x, scales = matrix(pg, query)
    found = fit(db, query, standardize=False, components=5).explained_variance
    np.testing.assert_allclose(found, PCA(5).fit(x * scales).explained_variance_, 1e-8)


def test_a_data_frame_is_transformed_as_a_query_is(pg, db):
    model, cursor = fit(db, QUERY, components=1), pg.execute(QUERY)
    frame = pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])
    assert model.transform(frame).shape == (900, 1)
    np.testing.assert_allclose(model.transform(frame), model.transform(QUERY), atol=1e-9)


def test_a_repeated_variance_is_found_each_time_among_many_levels(db):
    """Six levels have 500 rows each, so five components are alike. Dense, this would take 3 GB."""
    level = "CASE WHEN i <= 3000 THEN i % 6 ELSE i END::text AS g"
    model = fit(db, f"SELECT {level} FROM generate_series(1, 23000) i", components=6)
    np.testing.assert_allclose(model.explained_variance[:5], 500 / 22999, 1e-9)
    assert model.explained_variance[5] < 0.9 * 500 / 22999
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(6), atol=1e-8)


def test_held_out_rows_are_measured_on_the_others_axes(pg, db):
    query = sales("id, x, area, noise, x + 20 * noise AS near") + " ORDER BY id"
    split = {"id_columns": "id", "split_column": "id", "eval_from": 701, "eval_fraction": None}
    x = np.array(pg.execute(query).fetchall())[:, 1:]
    x = (x - x[:700].mean(axis=0)) / x[:700].std(axis=0)
    along = PCA(2).fit(x[:700]).transform(x[700:])
    model = fit(db, query, components=2, **split)
    assert model.metrics["variance_explained"] == pytest.approx(
        (along**2).sum() / (x[700:] ** 2).sum()
    )
    assert (model.record.counts["refitted_rows"], model.metrics["rows"]) == (900, 200)


def test_a_whole_weight_repeats_its_row(db):
    query = sales("x, z, region, id % 3 AS n")
    repeated = fit(db, f"SELECT x, z, region FROM ({query}) q, generate_series(1, n)", components=3)
    model = fit(db, query, sample_weight="n", components=3)
    np.testing.assert_allclose(model.components, repeated.components, atol=1e-8)


def test_a_constant_column_is_named_and_has_no_weight(db):
    model = fit(db, sales("x, 4 AS c, noise"))
    assert model.notices == ['column "c" is constant']
    assert model.components.shape == (2, 3)
    assert not model.components[:, 1].any()


@pytest.mark.parametrize(
    ("query", "options", "error", "message"),
    [
        (sales("x, z"), {"components": 3}, OptionError, "at most 2"),
        (sales("x"), {"label": "x"}, OptionError, "pca has no option label"),
        ("SELECT 1 AS x, 'a' AS g", {}, DataError, "no column varies"),
        (sales("x") + " WHERE false", {}, DataError, "no rows"),
        (sales("id::text"), {"components": 800, "memory_limit": "20MB"}, LimitError, "fewer"),
    ],
)
def test_refusals(db, query, options, error, message):
    with pytest.raises(error, match=message):
        fit(db, query, **options)
