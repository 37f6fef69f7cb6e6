"""A tiny model type, so that the API and the registry are tested apart from any real learning."""

from pathlib import Path

import numpy as np

from joinfit.engine.models.base import Model
from joinfit.engine.options import Option
from joinfit.engine.record import Record, Vertices, Weight

ROOT = Path(__file__).parents[2]  # from where another process can import this module


class Mean(Model):
    """The mean of the column `y`."""

    OPTIONS = (Option("note", "text"), Option("columns", "names"), Option("extra", "query"))

    @classmethod
    def train(cls, job):
        sql = f"SELECT avg(y)::float8, count(*) FROM (\n{job.query}\n) q"
        with job.stage("read"):
            [(mean, rows)] = job.read(lambda snapshot: snapshot.rows(sql))
        return Record(
            weights=[Weight("(intercept)", None, mean)],
            vertices=Vertices(["mean"], np.array([[mean]], np.float32)),
            arrays={"mean": np.array(mean)},
            counts={"rows": rows},
        )

    @classmethod
    def explain(cls, job):
        job.read(lambda snapshot: snapshot.rows(f"SELECT y FROM (\n{job.query}\n) q LIMIT 0"))
        return f"the mean of {job.query}"

    @property
    def mean(self):
        return self.record.weights[0].weight
