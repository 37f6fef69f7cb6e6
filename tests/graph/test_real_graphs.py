"""Quality on public graphs, which JOINFIT_DATA points to."""

from benchmarks.datasets import DATASETS
from tests.graph.helpers import embed
from tests.public_data import needs_data

pytestmark = needs_data


def test_movielens_keeps_users_and_films_apart_and_beats_popularity(db, pg):
    with pg.transaction():
        DATASETS["movielens"](pg)
    model = embed(db, "SELECT userid, movieid FROM ratings", eval_fraction=0.1, refit=False)
    users, films = (set(model.embeddings(side)[0]) for side in ("userid", "movieid"))
    assert (len(users), len(films), len(users & films)) == (610, 9724, 523)
    assert model.metrics["recall_at_k"] > 2 * model.metrics["popular_recall_at_k"]


def test_blogcatalog_labels(db, pg):
    with pg.transaction():
        DATASETS["blogcatalog3"](pg)
    options = {"labels": "SELECT * FROM blogcatalog3_labels", "eval_fraction": 0.5, "refit": False}
    model = embed(db, "SELECT * FROM blogcatalog3", model_type="node_classifier", **options)
    assert model.metrics["macro_f1_top_k"] > 0.28
