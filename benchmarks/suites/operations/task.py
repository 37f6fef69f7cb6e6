"""A model type on an input: what both sides of a comparison are given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.datasets.shapes import SCHEMAS

MOST_SECONDS = 40.0  # for any one run
L2_REG = 1e-5
COMPONENTS, RANK, CLUSTERS = 5, 8, 8
EDGES = "SELECT src, dst FROM edges"
LABELS = "SELECT vertex, community FROM vertices WHERE labelled"
TAGS = "SELECT vertex, tag FROM tags"


@dataclass(frozen=True)
class Setup:
    """How a model type is trained."""

    home: str  # the schema on which every operation is timed
    label: str | None = None
    penalised: bool = False


SETUPS = {
    "linear_reg": Setup("levels", "amount", penalised=True),
    "polynomial_reg": Setup("chain", "amount", penalised=True),
    "naive_bayes": Setup("wide", "class"),
    "pca": Setup("wide"),
    "kmeans": Setup("chain"),
    "factorization_machine": Setup("keys", "amount", penalised=True),
    "logistic_reg": Setup("chain", "class", penalised=True),
    "svm": Setup("keys", "class", penalised=True),
    "poisson_reg": Setup("wide", "events", penalised=True),
    "decision_tree": Setup("wide", "amount"),
    "random_forest": Setup("keys", "amount"),
    "boosted_trees": Setup("chain", "amount"),
    "adaboost": Setup("keys", "class"),
    "node_embedding": Setup("graph"),
    "node_classifier": Setup("graph"),
    "category_embedding": Setup("graph"),
}
_NEEDED: dict[str, dict[str, Any]] = {
    "pca": {"components": COMPONENTS},
    "kmeans": {"clusters": CLUSTERS},
    "factorization_machine": {"rank": RANK},
    "node_classifier": {"labels": LABELS},
    "category_embedding": {"categories": TAGS},
}


@dataclass(frozen=True)
class Task:
    """A model type on one schema at one size."""

    model: str
    schema: str
    size: str
    dsn: str  # with the schema as its search_path
    folder: Path
    peers_python: str  # the interpreter that has gensim

    @property
    def name(self) -> str:
        return f"paths_{self.model}_{self.schema}_{self.size}"

    @property
    def is_graph(self) -> bool:
        return self.schema == "graph"

    @property
    def label(self) -> str | None:
        return SETUPS[self.model].label

    @property
    def features(self) -> tuple[str, ...]:
        return SCHEMAS[self.schema].numbers + SCHEMAS[self.schema].categories

    @property
    def query(self) -> str:
        """The rows to train on."""
        return EDGES if self.is_graph else self.select(self.label, *self.features)

    @property
    def defaults(self) -> dict[str, Any]:
        label = {"label": self.label} if self.label else {}
        return {"model_type": self.model} | label | _NEEDED.get(self.model, {})

    @property
    def options(self) -> dict[str, Any]:
        """The options for the peer's work: one fit to all rows, with a given penalty."""
        penalty = {"l2_reg": L2_REG} if SETUPS[self.model].penalised else {}
        return self.defaults | penalty | {"eval_fraction": 0}

    @property
    def statement(self) -> str:
        options = ", ".join(f"{name} = {value!r}" for name, value in self.options.items())
        return f"CREATE OR REPLACE MODEL {self.name} OPTIONS ({options}) AS {self.query}"

    def select(self, *columns: str | None, table: str = "fact") -> str:
        joins = SCHEMAS[self.schema].joins
        return f"SELECT {', '.join(filter(None, columns))} FROM {table} f {joins}"

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}.{suffix}"
