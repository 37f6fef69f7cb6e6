"""The usual tool for each table model type. Each is imported only when it is used."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.datasets.shapes import SCHEMAS
from benchmarks.peers.arrow import DENSE_COLUMNS
from benchmarks.suites.operations.task import CLUSTERS, COMPONENTS, L2_REG, Task

_LIGHTGBM: dict[str, dict[str, Any]] = {
    "decision_tree": {"n_estimators": 1, "learning_rate": 1, "max_depth": 8},
    "random_forest": {
        "boosting_type": "rf",
        "max_depth": 10,
        "subsample": 0.632,
        "subsample_freq": 1,
        "feature_fraction_bynode": 1 / 3,
    },
    "boosted_trees": {"max_depth": 6, "min_child_samples": 20, "reg_lambda": 1},
}
_ON_CODES = (*_LIGHTGBM, "adaboost", "naive_bayes")


class Pipeline:
    """An encoding and an estimator. Arrow encodes faster than a ColumnTransformer does."""

    def __init__(self, task: Task, table: pa.Table, rows: int | None = None) -> None:
        """The estimator is fitted to the first `rows`, and by default to all."""
        self.model, self.numbers = task.model, SCHEMAS[task.schema].numbers
        columns = {
            name: table[name].dictionary_encode().combine_chunks()
            for name in SCHEMAS[task.schema].categories
        }
        self.levels = {name: column.dictionary for name, column in columns.items()}
        self.means = [pc.mean(table[name]).as_py() for name in self.numbers]
        self.spreads = [pc.stddev(table[name]).as_py() for name in self.numbers]
        table = table[:rows]
        x = self._matrix(table, [column.indices.to_numpy()[:rows] for column in columns.values()])
        self.estimator = self._fitted(x, table[task.label].to_numpy() if task.label else None)

    def predict(self, table: pa.Table) -> Any:
        codes = [
            pc.index_in(table[name], levels).fill_null(len(levels)).to_numpy()
            for name, levels in self.levels.items()
        ]
        x = self._matrix(table, codes)
        return self.estimator.transform(x) if self.model == "pca" else self.estimator.predict(x)

    def _matrix(self, table: pa.Table, codes: list[Any]) -> Any:
        """Standardised numbers, then codes or one-hot levels. The last level is for unseen ones."""
        starts = np.cumsum([len(self.numbers), *(len(own) + 1 for own in self.levels.values())])
        rows, first = len(table), starts[0]
        dense = starts[-1] <= DENSE_COLUMNS
        one_hot = dense and self.model not in _ON_CODES
        x = np.zeros((rows, starts[-1] if one_hot else first + len(codes)), order="F")
        for i, name in enumerate(self.numbers):
            x[:, i] = (table[name].to_numpy() - self.means[i]) / self.spreads[i]
        if self.model in _ON_CODES:
            x[:, first:] = np.column_stack(codes)
            return x
        places = np.column_stack(codes) + starts[:-1]
        if one_hot:
            x[np.arange(rows)[:, None], places] = 1
            return x
        from scipy.sparse import csr_matrix

        x[:, first:] = 1
        places = np.hstack([np.tile(np.arange(first), (rows, 1)), places])
        ends = np.arange(rows + 1) * x.shape[1]
        return csr_matrix((x.ravel(), places.ravel(), ends), (rows, starts[-1]))

    def _fitted(self, x: Any, y: Any) -> Any:
        first, dense = len(self.numbers), isinstance(x, np.ndarray)
        if settings := _LIGHTGBM.get(self.model):
            from lightgbm import LGBMRegressor

            leaves = {"num_leaves": 2 ** settings["max_depth"], "min_child_samples": 5}
            trees = LGBMRegressor(**leaves | settings, n_jobs=os.cpu_count(), verbose=-1)
            return trees.fit(x, y, categorical_feature=list(range(first, x.shape[1])))
        if self.model == "naive_bayes":
            return _NaiveBayes(x, y, first, [len(own) + 1 for own in self.levels.values()])
        return _in_scikit_learn(self.model, x.shape[0], dense).fit(x, y)


def _in_scikit_learn(model: str, rows: int, dense: bool) -> Any:
    from sklearn import linear_model

    ridge = linear_model.Ridge(rows * L2_REG, solver="cholesky" if dense else "sparse_cg")
    match model:
        case "linear_reg" | "factorization_machine":  # to the second, ridge is a floor
            return ridge
        case "logistic_reg":
            return linear_model.LogisticRegression(C=1 / (rows * L2_REG), max_iter=1000)
        case "poisson_reg":
            return linear_model.PoissonRegressor(alpha=L2_REG, max_iter=1000)
        case "polynomial_reg":
            from sklearn.pipeline import make_pipeline
            from sklearn.preprocessing import PolynomialFeatures

            return make_pipeline(PolynomialFeatures(2, include_bias=False, order="F"), ridge)
        case "svm":
            from sklearn.svm import LinearSVC

            return LinearSVC(C=1 / (rows * L2_REG), loss="hinge")
        case "kmeans":
            from sklearn.cluster import KMeans

            return KMeans(CLUSTERS, random_state=0, copy_x=False)
        case "pca":
            from sklearn.decomposition import PCA

            return PCA(COMPONENTS, svd_solver="covariance_eigh" if dense else "arpack")
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.tree import DecisionTreeClassifier

    return AdaBoostClassifier(DecisionTreeClassifier(max_depth=3))


class _NaiveBayes:
    """Gaussian in the columns before `first`, and categorical in the others."""

    def __init__(self, x: Any, y: Any, first: int, sizes: list[int]) -> None:
        from sklearn.naive_bayes import CategoricalNB, GaussianNB

        self.first, self.numbers = first, GaussianNB().fit(x[:, :first], y)
        self.levels = CategoricalNB(fit_prior=False, min_categories=sizes).fit(x[:, first:], y)

    def predict(self, x: Any) -> Any:
        scores = self.numbers.predict_joint_log_proba(x[:, : self.first])
        scores += self.levels.predict_joint_log_proba(x[:, self.first :])
        return self.numbers.classes_[scores.argmax(axis=1)]
