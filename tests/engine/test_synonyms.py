"""Other tools' names for model types and options point to ours."""

import pytest

from joinfit.engine.trainer import TrainingRequest
from joinfit.errors import OptionError


def refusal(**options):
    with pytest.raises(OptionError) as caught:
        TrainingRequest.check("SELECT 1", options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("boosted_trees", "BOOSTED_TREE_CLASSIFIER BOOSTED_TREE_REGRESSOR LGBMClassifier lightgbm"),
        ("boosted_trees", "HistGradientBoostingRegressor gradient_boosting XGBClassifier gbdt"),
        ("random_forest", "RANDOM_FOREST_CLASSIFIER RandomForestRegressor ExtraTreesClassifier"),
        ("decision_tree", "DecisionTreeClassifier tree"),
        ("adaboost", "AdaBoostClassifier"),
        ("logistic_reg", "LogisticRegression logistic_regression SGDClassifier RidgeClassifier"),
        ("linear_reg", "LinearRegression Ridge Lasso ElasticNet linear_regression linaer_reg"),
        ("svm", "LinearSVC SVC"),
        ("poisson_reg", "PoissonRegressor"),
        ("naive_bayes", "GaussianNB CategoricalNB"),
        ("factorization_machine", "MATRIX_FACTORIZATION factorisation_machine"),
        ("node_embedding", "node2vec node_embeding"),
        ("node_classifier", "node_clasifier"),
    ],
)
def test_model_types(ours, theirs):
    for name in theirs.split():
        assert f"did you mean {ours!r}?" in refusal(model_type=name)


@pytest.mark.parametrize(
    "name", ["DNN_CLASSIFIER", "AUTOML_CLASSIFIER", "MLPClassifier", "knn_classifier", "classifier"]
)
def test_a_type_that_we_lack_is_not_taken_for_a_graph_model(name):
    message = refusal(model_type=name)
    assert "boosted_trees" in message
    assert "node_classifier" not in message


@pytest.mark.parametrize(
    ("model_type", "theirs", "ours"),
    [
        ("logistic_reg", "input_label_cols", "label"),
        ("logistic_reg", "auto_class_weights", "class_weight"),
        ("logistic_reg", "max_iter", "max_iterations"),
        ("logistic_reg", "C", "l2_reg"),
        ("linear_reg", "alpha", "l2_reg"),
        ("linear_reg", "data_split_eval_fraction", "eval_fraction"),
        ("boosted_trees", "n_estimators", "trees"),
        ("boosted_trees", "max_iterations", "trees"),
        ("boosted_trees", "learn_rate", "learning_rate"),
        ("boosted_trees", "min_child_samples", "min_leaf_rows"),
        ("random_forest", "max_features", "feature_fraction"),
        ("pca", "n_components", "components"),
        ("factorization_machine", "num_factors", "rank"),
        ("node_embedding", "random_state", "seed"),
    ],
)
def test_options(model_type, theirs, ours):
    assert refusal(model_type=model_type, **{theirs: 1}).endswith(f"did you mean {ours!r}?")


def test_another_tools_option_for_another_type():
    message = refusal(model_type="linear_reg", n_estimators=5)
    assert "called 'trees' here and is for random_forest, boosted_trees, adaboost" in message
