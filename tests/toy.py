"""A tiny model type, so that the API and the registry are tested apart from any real learning."""

import itertools
import os
import signal
import time
from pathlib import Path

import numpy as np

from joinfit.engine.fitted.model import Model
from joinfit.engine.graphs import NodeEmbedding
from joinfit.engine.options import Option
from joinfit.engine.record import Record, Vertices, Weight
from joinfit.sql.statement import BinaryStatement

ROOT = Path(__file__).parents[1]  # from where another process can import this module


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


class Trouble(Mean):
    """Does to its process what a real model could."""

    OPTIONS = (Option("kind", "text"),)

    @classmethod
    def train(cls, job):
        kind = job.options["kind"]
        job.progress.stage(kind)
        if kind == "spin":
            sum(range(10**15))  # one call into C, which holds the GIL
        elif kind == "sleep_twice":
            sleep = BinaryStatement("SELECT pg_sleep(600)", portable=True)
            job.read(lambda snapshot: snapshot.run([(sleep, print)] * 2))
        elif kind == "hog":
            held = np.ones(2**29, np.uint8)
            time.sleep(len(held))
        elif kind == "refused_memory":
            np.empty(2**60, np.uint8)
        elif kind == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif kind == "bug":
            raise KeyError("a secret of the worker's")
        return super().train(job)


class Stalling(NodeEmbedding):
    """Stops for good after some steps, unless it has resumed from a checkpoint."""

    @classmethod
    def train(cls, job):
        calls = itertools.count()

        def advance(units):
            if next(calls) == 20 and not any("resumed" in text for text in job.notices):
                job.progress.stage("stalled")
                time.sleep(600)

        job.progress.advance = advance
        return super().train(job)
