"""A model type on an input: what both sides of a comparison are given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.paths.schemas import SCHEMAS

L2_REG = 1e-5
COMPONENTS, RANK = 5, 8
EDGES = "SELECT src, dst FROM edges"
LABELS = "SELECT vertex, community FROM vertices WHERE labelled"
TAGS = "SELECT vertex, tag FROM tags"


@dataclass(frozen=True)
class Kind:
    home: str  # the schema on which every operation is timed
    label: str | None = None
    penalised: bool = False


KINDS = {
    "linear_reg": Kind("levels", "amount", penalised=True),
    "polynomial_reg": Kind("chain", "amount", penalised=True),
    "naive_bayes": Kind("wide", "class"),
    "pca": Kind("wide"),
    "factorization_machine": Kind("keys", "amount", penalised=True),
    "logistic_reg": Kind("chain", "class", penalised=True),
    "svm": Kind("keys", "class", penalised=True),
    "poisson_reg": Kind("wide", "events", penalised=True),
    "decision_tree": Kind("wide", "amount"),
    "random_forest": Kind("keys", "amount"),
    "boosted_trees": Kind("chain", "amount"),
    "adaboost": Kind("keys", "class"),
    "node_embedding": Kind("graph"),
    "node_classifier": Kind("graph"),
    "category_embedding": Kind("graph"),
}
_NEEDED: dict[str, dict[str, Any]] = {
    "pca": {"components": COMPONENTS},
    "factorization_machine": {"rank": RANK},
    "node_classifier": {"labels": LABELS},
    "category_embedding": {"categories": TAGS},
}


@dataclass(frozen=True)
class Case:
    model: str
    schema: str
    size: str
    dsn: str  # with the schema as its search_path
    folder: Path

    @property
    def name(self) -> str:
        return f"paths_{self.model}_{self.schema}_{self.size}"

    @property
    def is_graph(self) -> bool:
        return self.schema == "graph"

    @property
    def label(self) -> str | None:
        return KINDS[self.model].label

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
        """For the work that the peer does: one fit to all rows, with a given penalty."""
        penalty = {"l2_reg": L2_REG} if KINDS[self.model].penalised else {}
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
