import re
from html.parser import HTMLParser

import numpy as np
import psycopg
import pytest

from joinfit.engine import report
from joinfit.engine.model_types import MODEL_TYPES, TABLE_TYPES
from joinfit.engine.record import Record, Vertices
from joinfit.engine.report.layout import layout
from joinfit.errors import MissingDependency, OptionError

ODD = "<script>$x^{$ & 日本 {{ 1 }}\"'"
QUOTED = '"' + ODD.replace('"', '""') + '"'
CLASSIFIERS = {"logistic_reg", "svm", "naive_bayes", "adaboost"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self._texts = [], [], []
        self.feed(html)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self._texts.append(data)

    def assert_inert(self):
        assert not {"script", "link", "img", "iframe"} & {*self.tags}
        links = [value for name, value in self.attributes if name.endswith(("href", "src"))]
        assert all(link.startswith("#") for link in links)


@pytest.fixture(scope="module")
def dsn(new_database):
    made = new_database()
    with psycopg.connect(made) as pg:
        pg.execute("CREATE TABLE d AS SELECT k, %s || k AS g FROM generate_series(0, 2) k", (ODD,))
        pg.execute(
            f"CREATE TABLE f AS SELECT i % 3 AS k, sin(i) AS {QUOTED}, 1000 * cos(2 * i) AS wide,"
            " 4 + 2 * sin(i) + i % 3 + cos(7 * i) / 2 AS y FROM generate_series(1, 600) i"
        )
    return made


def query(label="y"):
    return f"SELECT {label} AS y, {QUOTED}, wide, g FROM f JOIN d USING (k)"


def vectors_model(vectors, split=0):
    ids = [f"{ODD}{row}" for row in range(len(vectors))]
    sides = [ODD] * split + ["film"] * (len(ids) - split) if split else None
    record = Record(
        parameters={"split": split, "id_types": ["text"] * (1 + bool(split))},
        vertices=Vertices(ids, vectors.astype(np.float32), sides),
        model_type="node_embedding",
    )
    return MODEL_TYPES["node_embedding"].model_class(record, session=None)


@pytest.mark.parametrize("model_type", TABLE_TYPES)
def test_every_table_model_has_a_page_on_which_names_stay_text(db, model_type):
    label = "g || (y > 5)" if model_type == "naive_bayes" else "y > 5"
    options = {} if model_type in ("pca", "kmeans") else {"label": "y"}
    options |= {"trees": 3} if model_type in ("random_forest", "boosted_trees", "adaboost") else {}
    rows = query(label if model_type in CLASSIFIERS else "y")
    db.train(ODD, rows, model_type=model_type, replace=True, **options)
    page = Page(db.model(ODD).report())
    page.assert_inert()
    for heading in ("Metrics", "How the tables join", "The plan and its SQL"):
        assert heading in page.text
    drawn = "Confusion" if model_type == "naive_bayes" else "What it learned"
    assert ODD in page.text.partition(drawn)[2].partition("How the tables join")[0]
    assert ("Confusion" in page.text) == (model_type in CLASSIFIERS)


def test_metrics_stand_beside_baselines_and_numbers_rank_by_their_effect(db):
    model = db.train(None, query("y + wide / 200"), model_type="linear_reg", label="y")
    text, metrics = Page(model.report()).text, model.metrics
    assert f"RMSE {metrics['rmse']:.4g} baseline {metrics['baseline']['rmse']:.4g}" in text
    assert re.search(rf"Weights of numbers wide 0\.00\d+ {re.escape(ODD)} (2|1\.9)", text)


def test_a_query_is_read_only_when_it_is_given(pg, db):
    pg.execute(f"CREATE TABLE gone AS {query()}")
    model = db.train(None, "TABLE gone", model_type="linear_reg", label="y")
    pg.execute("DROP TABLE gone")
    assert "Residuals" not in Page(model.report()).text
    text = Page(model.report(query())).text
    assert "Residuals" in text
    assert "on the query's rows (600)" in text
    with pytest.raises(OptionError, match="omit it"):
        vectors_model(np.eye(3)).report(query())


def test_a_notebook_gets_a_fragment_whose_style_is_its_own(db):
    html = db.train(None, query("y > 5"), model_type="logistic_reg", label="y")._repr_html_()
    page = Page(html)
    assert page.tags.count("style") == 1
    assert not {"html", "body"} & {*page.tags}
    assert all(title in page.text for title in ("ROC", "Loss by iteration"))
    style = re.sub(r"/\*.*?\*/|@media.*?\{", "", html.split("<style>")[1].split("</style>")[0])
    selectors = [each for rule in re.findall(r"([^{}]+)\{", style) for each in rule.split(",")]
    assert all(selector.strip().startswith(".joinfit") for selector in selectors)


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr(report, "find_spec", lambda name: None)
    model = vectors_model(np.eye(3))
    assert model._repr_html_() is None
    with pytest.raises(MissingDependency, match=r"joinfit\[report\]"):
        model.report()


@pytest.mark.parametrize("split", [0, 500])
def test_the_neighbours_on_a_map_are_the_nearest_of_all(split):
    model = vectors_model(np.random.default_rng(0).normal(size=(1500, 8)), split)
    page = Page(model.report())
    page.assert_inert()
    listed = re.findall(rf"{re.escape(ODD)}\d+", page.text.partition("Nearest neighbours")[2])
    assert len(listed) == 36
    for start in range(0, 36, 6):
        assert listed[start + 1 : start + 6] == [m.vertex for m in model.nearest(listed[start], 5)]


@pytest.mark.parametrize("shape", [(1, 4), (2, 1), (5, 2), (40, 3)])
@pytest.mark.parametrize("value", [0, 1])
def test_a_map_of_few_or_equal_vectors(shape, value):
    page = Page(vectors_model(np.full(shape, value)).report())
    assert all(0 <= float(value) <= 640 for name, value in page.attributes if name in ("cx", "cy"))
    assert page.tags.count("title") == shape[0] + 1


def test_a_layout_keeps_clusters_apart():
    random, clusters = np.random.default_rng(0), np.arange(300) % 10
    vectors = random.normal(size=(10, 32))[clusters] + 0.6 * random.normal(size=(300, 32))
    points = layout((vectors / np.linalg.norm(vectors, axis=1)[:, None]).astype(np.float32))
    distances = np.linalg.norm(points[:, None] - points, axis=2) + 9 * np.eye(300)
    assert (clusters[distances.argmin(axis=1)] == clusters).mean() > 0.98


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_embeddings_and_matches_become_data_frames(library):
    vectors = np.arange(8).reshape(4, 2)
    model = vectors_model(vectors, split=1)
    frame = model.embeddings_frame(library=library)
    assert list(frame.columns) == ["vertex", "side", "v1", "v2"]
    assert list(frame["side"]) == [ODD, "film", "film", "film"]
    np.testing.assert_array_equal(frame[["v1", "v2"]].to_numpy(), vectors)
    matches = getattr(model.nearest(f"{ODD}3"), f"to_{library}")()
    assert list(matches["vertex"]) == [f"{ODD}2", f"{ODD}1"]
