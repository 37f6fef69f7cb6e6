"""Train models on joins and graphs where they are: in PostgreSQL.

    import joinfit

    with joinfit.connect("postgresql://ana@db.example.com/flights") as db:
        query = "SELECT arr_delay, origin, seats FROM flights JOIN planes USING (tailnum)"
        model = db.train("delay", query, model_type="linear_reg", label="arr_delay")
        print(model.metrics)

The classes that these calls return can be named from here, as in `joinfit.LinearModel`. Each is
imported when it is first named, so importing joinfit itself costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from joinfit.errors import Error

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine

    from joinfit.engine.api.database import Database
    from joinfit.engine.fitted.iterative import FactorizationModel, IterativeModel
    from joinfit.engine.fitted.kmeans import KMeansModel
    from joinfit.engine.fitted.linear import LinearModel
    from joinfit.engine.fitted.model import Model
    from joinfit.engine.fitted.pca import PCAModel
    from joinfit.engine.fitted.table_model import PenalisedModel, TableModel
    from joinfit.engine.fitted.trees import TreeModel
    from joinfit.engine.frames import Rows
    from joinfit.engine.graphs import CategoryEmbedding, NodeClassifier, NodeEmbedding
    from joinfit.engine.progress import Progress
    from joinfit.engine.record import Record
    from joinfit.engine.registry import ModelSummary, Version
    from joinfit.engine.sample.dataset import Sample
    from joinfit.engine.worker.queue import JobState

__all__ = [
    "CategoryEmbedding",
    "Database",
    "Error",
    "FactorizationModel",
    "IterativeModel",
    "JobState",
    "KMeansModel",
    "LinearModel",
    "Model",
    "ModelSummary",
    "NodeClassifier",
    "NodeEmbedding",
    "PCAModel",
    "PenalisedModel",
    "Progress",
    "Record",
    "Rows",
    "Sample",
    "TableModel",
    "TreeModel",
    "Version",
    "connect",
]

# The module in joinfit.engine that holds each class.
_HOMES = {
    "Database": "api.database",
    "Model": "fitted.model",
    "TableModel": "fitted.table_model",
    "PenalisedModel": "fitted.table_model",
    "LinearModel": "fitted.linear",
    "IterativeModel": "fitted.iterative",
    "FactorizationModel": "fitted.iterative",
    "TreeModel": "fitted.trees",
    "PCAModel": "fitted.pca",
    "KMeansModel": "fitted.kmeans",
    "NodeEmbedding": "graphs",
    "NodeClassifier": "graphs",
    "CategoryEmbedding": "graphs",
    "Sample": "sample.dataset",
    "Rows": "frames",
    "Record": "record",
    "Progress": "progress",
    "ModelSummary": "registry",
    "Version": "registry",
    "JobState": "worker.queue",
}


def connect(
    target: "str | URL | Engine | None" = None, *, progress: "bool | Progress" = False
) -> "Database":
    """Connect to a PostgreSQL database, and return a `Database` on which to train models.

    `target` is a libpq DSN such as "host=db dbname=flights", a URL such as
    "postgresql://ana@db/flights", or a SQLAlchemy URL or Engine. With none, the PG* environment
    variables say where to connect. A server that cannot be reached raises `ConnectionFailed`.

    By default, training reports its stages and notices to the `joinfit` logger. With
    `progress=True` it shows them on standard error, and a `Progress` of your own receives them.
    """
    from joinfit.engine.api.database import Database

    return Database(target, progress=progress)


if not TYPE_CHECKING:  # or a type checker would accept every misspelt name

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'joinfit' has no attribute {name!r}")
        return getattr(import_module(f"joinfit.engine.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
