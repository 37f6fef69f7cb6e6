"""The model types. Each is imported when it is first asked for, so tables need no Torch."""

from pkgutil import resolve_name

from joinfit.engine.models.base import Model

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
    found: type[Model] = resolve_name(MODEL_TYPES[model_type])
    return found
