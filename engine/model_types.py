"""The register of model types. Each is imported when it is first used, so tables need no Torch."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from joinfit.engine import imports
from joinfit.engine.fitted.model import Model
from joinfit.engine.job import Job
from joinfit.engine.options import COMMON_OPTIONS, Option, check_option, suggestion
from joinfit.engine.record import Record
from joinfit.engine.synonyms import our_model_type, our_options
from joinfit.engine.training import loop
from joinfit.engine.training.verdicts import baseline_notice
from joinfit.errors import OptionError


class SelfTraining(Protocol):
    """A model class that reads its own data and trains itself, as those of graphs do."""

    OPTIONS: tuple[Option, ...]  # beside COMMON_OPTIONS

    def train(self, job: Job) -> Record:
        """Fit a model, and return the fields of its record that the model type fills in."""

    def explain(self, job: Job) -> str:
        """Say what `train` would do, without doing it."""


@dataclass(frozen=True)
class ModelType:
    """A type of model, as the names of its classes in the form `module:Class`."""

    model: str  # the class that users hold
    estimator: str | None = None  # what the training loop fits; None if `model` is `SelfTraining`

    @property
    def modules(self) -> list[str]:
        """The modules that training imports, for a process that loads them ahead of time."""
        return [name.partition(":")[0] for name in (self.model, self.estimator) if name]

    @property
    def model_class(self) -> type[Model]:
        """The class of the trained model."""
        found: type[Model] = imports.load(self.model)
        return found

    @property
    def options(self) -> tuple[Option, ...]:
        """Every option that the type takes."""
        if self.estimator is None:
            return COMMON_OPTIONS + self._self_training.OPTIONS
        return COMMON_OPTIONS + loop.options_of(imports.load(self.estimator))

    def train(self, job: Job) -> Record:
        """Train a model, and return the fields of its record that do not come from the job."""
        if self.estimator is not None:
            return loop.train(job, imports.load(self.estimator).from_options(job.options))
        record = self._self_training.train(job)
        if notice := baseline_notice(record.metrics):
            job.notice(notice)
        return record

    def explain(self, job: Job) -> str:
        """Say what `train` would do, without doing it."""
        if self.estimator is None:
            return self._self_training.explain(job)
        return loop.explain(job, imports.load(self.estimator).from_options(job.options))

    @property
    def _self_training(self) -> SelfTraining:
        found: SelfTraining = imports.load(self.model)
        return found


def _table(estimator: str, model: str = "table_model:TableModel") -> ModelType:
    """Register an estimator in engine/models/, with the class in engine/fitted/ that users hold."""
    return ModelType(f"joinfit.engine.fitted.{model}", f"joinfit.engine.models.{estimator}")


def _graph(model: str) -> ModelType:
    return ModelType(f"joinfit.engine.graphs:{model}")


TABLE_TYPES = {
    "linear_reg": _table("linear:LinearRegression", "linear:LinearModel"),
    "polynomial_reg": _table("polynomial:PolynomialRegression", "table_model:PenalisedModel"),
    "pca": _table("pca:PCA", "pca:PCAModel"),
    "kmeans": _table("kmeans:KMeans", "kmeans:KMeansModel"),
    "naive_bayes": _table("bayes:NaiveBayes"),
    "factorization_machine": _table(
        "factorization:FactorizationMachine", "iterative:FactorizationModel"
    ),
    "logistic_reg": _table("glm:LogisticRegression", "iterative:IterativeModel"),
    "svm": _table("glm:SupportVectorMachine", "iterative:IterativeModel"),
    "poisson_reg": _table("glm:PoissonRegression", "iterative:IterativeModel"),
    "decision_tree": _table("trees.estimators:DecisionTree", "trees:TreeModel"),
    "random_forest": _table("trees.estimators:RandomForest", "trees:TreeModel"),
    "boosted_trees": _table("trees.estimators:BoostedTrees", "trees:TreeModel"),
    "adaboost": _table("trees.estimators:AdaBoost", "trees:TreeModel"),
}
GRAPH_TYPES = {
    "node_embedding": _graph("NodeEmbedding"),
    "node_classifier": _graph("NodeClassifier"),
    "category_embedding": _graph("CategoryEmbedding"),
}
MODEL_TYPES = TABLE_TYPES | GRAPH_TYPES

_GRAPH_WORDS = ("node", "vertex", "graph", "embed", "categor")


def check_model_type(given: object) -> str:
    """Return the model type in lower case, or refuse it with the name that was probably meant."""
    name: str | None = check_option(Option("model_type", "text"), given)
    if name is None:
        raise OptionError(f"option model_type is required: {suggestion('', MODEL_TYPES)}")
    name = name.lower()
    if name in MODEL_TYPES:
        return name
    # By spelling alone, every tool's "..._classifier" would be nearest to node_classifier.
    about_graphs = any(word in name for word in _GRAPH_WORDS)
    candidates = MODEL_TYPES if about_graphs else TABLE_TYPES
    nearest = difflib.get_close_matches(name, candidates, n=1, cutoff=0.7)
    meant = our_model_type(name) or next(iter(nearest), None)
    guess = "." if meant is None else f": did you mean {meant!r}?"
    lead = "You can" if about_graphs else "For tables, you can"
    raise OptionError(f"unknown model_type {given!r}{guess} {lead} {suggestion('', candidates)}")


def refuse_misplaced_options(model_type: str, names: Iterable[str]) -> None:
    """Refuse an option that belongs to another tool or another model type, and say which.

    Other unknown options are left to `check_options`, which treats them as misspellings.
    """
    accepted = _option_names(model_type)
    for name in sorted(set(names) - accepted):
        synonyms = our_options(name)
        for ours in synonyms:
            if ours in accepted:
                raise OptionError(f"unknown option {name!r}: did you mean {ours!r}?")
        if model_type not in TABLE_TYPES:
            continue
        for ours in (name, *synonyms):
            if others := [other for other in TABLE_TYPES if ours in _option_names(other)]:
                known_as = "" if ours == name else f"is called {ours!r} here and "
                raise OptionError(
                    f"{model_type} has no option {name}, which {known_as}is for {', '.join(others)}"
                )


def _option_names(model_type: str) -> set[str]:
    return {"model_type", *(option.name for option in MODEL_TYPES[model_type].options)}
