"""Polynomial regression, fitted to the higher moments of a join."""

from joinfit.engine.models.polynomial.estimator import PolynomialRegression

__all__ = ["PolynomialRegression"]
