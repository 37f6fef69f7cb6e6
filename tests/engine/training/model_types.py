"""Every table model type, by each route on which it takes its statistics."""

import pytest

TREES = {
    "decision_tree": {"model_type": "decision_tree"},
    "random_forest": {"model_type": "random_forest", "trees": 5},
    "boosted_trees": {"model_type": "boosted_trees", "trees": 10},
    "adaboost": {"model_type": "adaboost", "trees": 5},
}
REGRESSIONS = {
    "linear": {"model_type": "linear_reg"},
    "linear_in_database": {"model_type": "linear_reg", "execution": "database"},
    "groups": {"model_type": "linear_reg", "group_by": "half"},
    "polynomial": {"model_type": "polynomial_reg"},
    "machine_on_sums": {"model_type": "factorization_machine", "train_on": "aggregates"},
    "machine_on_rows": {"model_type": "factorization_machine", "train_on": "relations"},
    "poisson": {"model_type": "poisson_reg"},
    **TREES,
}
CLASSIFIERS = {
    "logistic": {"model_type": "logistic_reg"},
    "svm": {"model_type": "svm"},
    "bayes": {"model_type": "naive_bayes"},
    "bayes_in_database": {"model_type": "naive_bayes", "execution": "database"},
    **{f"{name}_of_classes": options for name, options in TREES.items()},
}
OTHERS = {
    "lasso": {"model_type": "linear_reg", "l1_reg": 0.001},
    "pca": {"model_type": "pca", "components": 2, "id_columns": "label"},
}
ALL = REGRESSIONS | CLASSIFIERS | OTHERS

every_type = pytest.mark.parametrize("name", ALL)


def train(db, name, columns, label="y", **options):
    """Train on these columns of t. A classifier learns whether y is above its middle."""
    label = "y > 5.75" if name in CLASSIFIERS else label
    query = f"SELECT {label} AS label, {columns}, kind, half FROM t"
    return db.train(None, query, **ALL[name] | options)


def scores(model, columns):
    return model.scores(f"SELECT {columns}, kind, half FROM t WHERE id <= 200 ORDER BY id")
