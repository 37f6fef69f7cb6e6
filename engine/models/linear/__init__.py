"""Linear models, fitted to the moments of a join."""

from joinfit.engine.models.linear.estimator import LinearRegression

__all__ = ["LinearRegression"]
