"""The model types. Each is imported when it is first asked for, so tables need no Torch."""

from collections.abc import Iterable

from joinfit.engine import imports
from joinfit.engine.models.base import Model
from joinfit.engine.options import COMMON_OPTIONS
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
    "node_embedding": "joinfit.engine.models.graph:NodeEmbedding",
    "node_classifier": "joinfit.engine.models.graph:NodeClassifier",
    "category_embedding": "joinfit.engine.models.graph:CategoryEmbedding",
}


def model_class(model_type: str) -> type[Model]:
    found: type[Model] = imports.load(MODEL_TYPES[model_type])
    return found


def refuse_options_of_others(model_type: str, names: Iterable[str]) -> None:
    """Say which table models take an option that this type does not: it is no misspelling."""

    def takes(each: str, name: str) -> bool:
        return any(option.name == name for option in model_class(each).OPTIONS)

    tables = [each for each, path in MODEL_TYPES.items() if ".graph:" not in path]
    if model_type not in tables:
        return
    for name in sorted({*names} - {option.name for option in COMMON_OPTIONS}):
        if not takes(model_type, name) and (others := [t for t in tables if takes(t, name)]):
            raise OptionError(
                f"{model_type} has no option {name}, which is for {', '.join(others)}"
            )
