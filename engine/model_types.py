"""The register of model types. Each is imported when it is first used, so tables need no Torch."""

import difflib
from collections.abc import Iterable

from joinfit.engine import imports
from joinfit.engine.fitted.model import Model
from joinfit.engine.options import COMMON_OPTIONS, Option, check_option, suggestion
from joinfit.engine.synonyms import our_model_type, our_options
from joinfit.errors import OptionError

MODEL_TYPES = {
    "linear_reg": "joinfit.engine.models.linear:LinearRegression",
    "polynomial_reg": "joinfit.engine.models.polynomial:PolynomialRegression",
    "naive_bayes": "joinfit.engine.models.bayes:NaiveBayes",
    "pca": "joinfit.engine.models.pca:PCA",
    "factorization_machine": "joinfit.engine.models.factorization:FactorizationMachine",
    "logistic_reg": "joinfit.engine.models.glm:LogisticRegression",
    "svm": "joinfit.engine.models.glm:SupportVectorMachine",
    "poisson_reg": "joinfit.engine.models.glm:PoissonRegression",
    "decision_tree": "joinfit.engine.models.trees:DecisionTree",
    "random_forest": "joinfit.engine.models.trees:RandomForest",
    "boosted_trees": "joinfit.engine.models.trees:BoostedTrees",
    "adaboost": "joinfit.engine.models.trees:AdaBoost",
    "node_embedding": "joinfit.engine.graphs:NodeEmbedding",
    "node_classifier": "joinfit.engine.graphs:NodeClassifier",
    "category_embedding": "joinfit.engine.graphs:CategoryEmbedding",
}
_TABLE_TYPES = [name for name, path in MODEL_TYPES.items() if ".graphs:" not in path]
_GRAPH_WORDS = ("node", "vertex", "graph", "embed", "categor")


def model_class(model_type: str) -> type[Model]:
    """Import and return the class of a model type."""
    found: type[Model] = imports.load(MODEL_TYPES[model_type])
    return found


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
    candidates = list(MODEL_TYPES) if about_graphs else _TABLE_TYPES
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
        if model_type not in _TABLE_TYPES:
            continue
        for ours in (name, *synonyms):
            if others := [other for other in _TABLE_TYPES if ours in _option_names(other)]:
                known_as = "" if ours == name else f"is called {ours!r} here and "
                raise OptionError(
                    f"{model_type} has no option {name}, which {known_as}is for {', '.join(others)}"
                )


def _option_names(model_type: str) -> set[str]:
    declared = COMMON_OPTIONS + model_class(model_type).OPTIONS
    return {"model_type", *(option.name for option in declared)}
