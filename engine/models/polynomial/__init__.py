"""Polynomial regression, fitted to the higher moments of a join."""

from joinfit.engine.models.polynomial.regression import PolynomialRegression

__all__ = ["PolynomialRegression"]
