"""Converting a linear model into a fitted scikit-learn pipeline, for `to_sklearn`."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from joinfit.engine.scoring.inputs import from_frame
from joinfit.engine.scoring.predictor import Predictor
from joinfit.errors import DataError, MissingDependency

try:
    from sklearn.base import BaseEstimator, TransformerMixin
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import Pipeline
except ImportError:
    raise MissingDependency("to_sklearn needs scikit-learn: install joinfit[sklearn]") from None


def regression_pipeline(predictor: Predictor) -> Any:
    """Return a `FrameEncoder` followed by a `LinearRegression` with a linear model's weights."""
    intercept, *weights = (row.weight for row in predictor.linear_weights())
    estimator = LinearRegression()
    estimator.intercept_, estimator.coef_ = intercept, np.array(weights)
    estimator.n_features_in_ = len(weights)
    return Pipeline([("encoder", FrameEncoder(predictor)), ("model", estimator)])


class FrameEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a data frame into a sparse matrix: the numbers with NULLs filled in, then the levels.

    scikit-learn's own encoders would take 5.0 and '5' for different levels, and refuse times.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, rows: object, labels: object = None) -> "FrameEncoder":
        """Do nothing, as the levels and the means stay those of the model."""
        return self

    def transform(self, rows: object) -> csr_array:
        """Encode a data frame. A level that the model never saw has no column."""
        frame, form = from_frame.as_frame(rows), self.predictor.form.as_additive()
        if frame is None:
            raise DataError(f"columns bind by name: give a data frame, not {type(rows).__name__}")
        assert form is not None
        sizes = [len(levels) for levels in self.predictor.levels]
        blocks = [csr_array((0, len(form.fills) - 1 + sum(sizes)))]
        for block in from_frame.feature_tables(self.predictor, frame):
            columns = [csr_array(np.where(np.isnan(block.numbers), form.fills[1:], block.numbers))]
            for codes, size in zip(block.codes.T, sizes, strict=True):
                seen = np.flatnonzero(codes >= 0).astype(np.int32)
                ones = np.ones(len(seen)), (seen, codes[seen])
                columns.append(csr_array(ones, shape=(block.size, size)))
            blocks.append(csr_array(hstack(columns)))
        return csr_array(vstack(blocks))

    def get_feature_names_out(self, input_features: object = None) -> Any:
        """Return the name of each column that `transform` gives."""
        features = self.predictor.features
        names = [feature.name for feature in features.numbers[1:]]
        for feature, levels in zip(features.categories, self.predictor.levels, strict=True):
            names += [feature.column + (" IS NULL" if v is None else f"={v}") for v in levels]
        return np.array(names, object)
