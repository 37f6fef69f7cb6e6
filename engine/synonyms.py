"""What BigQuery ML, scikit-learn and LightGBM call our model types and options.

These names are never accepted, because their meanings and defaults differ a little from ours.
They only let an error message point to the name that joinfit uses.
"""

import re

# Matched against a model type's name in lower case, without its separators. The first match wins.
_MODEL_TYPE_PATTERNS = (
    (r"node2vec|deepwalk", "node_embedding"),
    (r"^(node|vertex|graph).*class", "node_classifier"),
    (r"adaboost", "adaboost"),
    (r"boost|gbm|gbdt|gbt|xgb|^dart$", "boosted_trees"),
    (r"forest|extratrees|^rf$", "random_forest"),
    (r"tree|^cart$", "decision_tree"),
    (r"logistic|logit|softmax", "logistic_reg"),
    (r"sv[cm]", "svm"),
    (r"poisson", "poisson_reg"),
    (r"bayes|nb$", "naive_bayes"),
    (r"polynomial", "polynomial_reg"),
    (r"factori[sz]ation|^fm$", "factorization_machine"),
    (r"kmeans|cluster", "kmeans"),
    (r"pca|principal|svd", "pca"),
    (r"(ridge|sgd|linear)classif", "logistic_reg"),
    (r"linear|ridge|lasso|elasticnet|^ols$|sgdregress", "linear_reg"),
)

# For each of our options, the other tools' names for it. A name that stands under several of
# our options, as `alpha` does, points to the first one that the model type takes.
_OPTION_SYNONYMS = {
    "model_type": "model algorithm estimator boosting boosting_type booster_type",
    "label": "input_label_cols input_label_col label_column label_col labels target y",
    "categorical": "categorical_feature categorical_features categorical_column cat_features",
    "id_columns": "ignore_column ignore_feature id id_column",
    "sample_weight": "instance_weight_col weight weights weight_column",
    "class_weight": "auto_class_weights class_weights is_unbalance scale_pos_weight",
    "positive_class": "pos_label",
    "eval_fraction": "data_split_eval_fraction data_split_method test_size validation_fraction",
    "split_column": "data_split_col",
    "split_by": "groups",
    "folds": "cv n_splits nfold n_folds num_folds",
    "seed": "random_state random_seed",
    "timeout": "max_time time_limit",
    "standardize": "scale_features normalize standardise",
    "fit_intercept": "intercept",
    "l2_reg": "alpha c penalty reg_lambda lambda lambda_l2 l2 l2_regularization",
    "l1_reg": "l1_ratio reg_alpha lambda_l1 l1",
    "trees": (
        "n_estimators num_iterations num_boost_round num_round num_rounds num_trees n_trees"
        " num_parallel_tree max_iter max_iterations"
    ),
    "max_iterations": "max_iter n_iter num_iterations",
    "learning_rate": "learn_rate eta shrinkage_rate lr",
    "max_depth": "max_tree_depth depth num_leaves max_leaves max_leaf_nodes",
    "min_leaf_rows": (
        "min_samples_leaf min_data_in_leaf min_child_samples min_tree_child_weight"
        " min_child_weight min_samples_split"
    ),
    "row_fraction": "subsample bagging_fraction max_samples",
    "feature_fraction": "colsample_bytree colsample_bylevel colsample_bynode max_features",
    "bins": "max_bin max_bins",
    "task": "objective",
    "loss": "objective",
    "components": "n_components num_principal_components",
    "clusters": "n_clusters num_clusters k",
    "starts": "n_init",
    "rank": "num_factors n_factors n_components",
    "dim": "num_factors n_components dimensions embedding_dim vector_size",
    "threads": "n_jobs num_threads workers",
    "max_connections": "n_jobs num_threads",
}


def our_model_type(name: str) -> str | None:
    """Return the model type that another tool's name stands for, such as `LGBMClassifier`."""
    letters = re.sub(r"[\W_]", "", name.lower())
    for pattern, model_type in _MODEL_TYPE_PATTERNS:
        if re.search(pattern, letters):
            return model_type
    return None


def our_options(name: str) -> list[str]:
    """Return the options that another tool's name, such as `n_estimators`, may stand for."""
    return [ours for ours, theirs in _OPTION_SYNONYMS.items() if name in theirs.split()]
