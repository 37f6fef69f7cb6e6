"""A user's program for mypy, which must refuse just the lines that say so. It is never run."""

from typing import Any, assert_type

import sqlalchemy as sa

import joinfit


def train(db: joinfit.Database, query: str, chosen: str, options: dict[str, Any]) -> None:
    line = db.train("m", query, model_type="linear_reg", label="y", l2_reg=1, replace=True)
    assert_type(line, joinfit.LinearModel)
    assert_type(db.store("copy", line), joinfit.LinearModel)
    assert_type(db.train(None, query, model_type="adaboost", trees=5), joinfit.TreeModel)
    assert_type(db.train(None, sa.text(query), model_type="pca"), joinfit.PCAModel)
    assert_type(db.train(None, query, model_type="node_embedding", dim=8), joinfit.NodeEmbedding)
    db.train(None, query, model_type="svm", class_weight={True: 5}, categorical=["a"]).predict("")

    db.train(None, query, model_type=chosen, label="y", trees=5).predict(query)
    db.train(None, query, model_type=chosen, dim=8).nearest(1)
    db.train(None, query, model_type="a_type_with_no_overload", label="y").predict(query)
    db.train(None, query, **options).predict(query)
    db.train(None, query, model_type="linear_reg", **options).retune(l2_reg=1)

    db.train(None, query, model_type="linear_reg", lable="y")  # refused
    db.train(None, query, model_type=chosen, lable="y")  # refused
    db.train(None, query, model_type="linear_reg", dim=8, label="y")  # refused
    db.train(None, query, model_type="random_forest", trees="many")  # refused
    db.train(None, query, model_type="linear_reg", execution="databse")  # refused
    db.train(None, query, label="y")  # refused
    line.predcit(query)  # refused
    line.nearest(1)  # refused


def use(query: str, options: dict[str, Any]) -> joinfit.TreeModel:
    db = joinfit.connect(sa.create_engine("postgresql://"), progress=True)
    assert_type(db.explain(query, model_type="kmeans", clusters=3), str)
    db.explain(query, **options)
    assert_type(db.sample(query, batch_size=8), joinfit.Sample)
    db.model("m").predict(query)
    db.import_model("m.joinfit").recommend(1)
    db.execute("SELECT 1").to_pandas()

    joinfit.connect(5432)  # refused
    joinfit.conect()  # refused
    db.explain(query, model_type="kmeans", clustres=3)  # refused
    db.sample(query, batchsize=8)  # refused
    db.model("m").predcit(query)  # refused
    return db.model("m")
