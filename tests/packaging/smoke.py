"""What an installed wheel must do with no extra: train every table model, and ask for Torch."""

from importlib.util import find_spec

import joinfit
from joinfit.engine.models import MODEL_TYPES
from joinfit.errors import MissingDependency
from joinfit.sql.embedded import temporary_server

ROWS = "(SELECT i, i % 7 AS k, sin(i) AS x FROM generate_series(1, 600) i) a"
QUERY = f"SELECT (x > 0)::int AS label, x, k::text, z FROM {ROWS} JOIN b USING (k)"

assert not any(map(find_spec, ("engine", "planner", "graph", "sql", "migrations")))
with temporary_server({}) as dsn, joinfit.connect(dsn) as db:
    db.execute("CREATE TABLE b AS SELECT k, k * k AS z FROM generate_series(0, 6) k")
    for model_type, home in MODEL_TYPES.items():
        if ".graph:" not in home:
            model = db.train(model_type, QUERY, model_type=model_type)
            assert len(db.model(model_type).predict(QUERY)) == 600, model
    try:
        _, vectors = db.train(
            None, f"SELECT i, k FROM {ROWS}", model_type="node_embedding"
        ).embeddings()
    except MissingDependency as error:
        assert "joinfit[graph]" in str(error)  # noqa: PT017
        assert not find_spec("torch")
    else:
        assert len(vectors) == 601
print("ok")
