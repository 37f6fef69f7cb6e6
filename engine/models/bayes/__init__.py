"""Naive Bayes, fitted to sums by class."""

from joinfit.engine.models.bayes.classifier import NaiveBayes

__all__ = ["NaiveBayes"]
