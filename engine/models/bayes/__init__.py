"""Naive Bayes, which needs only each feature's sums by class.

`tallies` collects those, from the join's rows or from PostgreSQL's own sums. `distributions` turns
them into each class's Gaussians and multinomials. `estimator` joins the two for the training loop.
"""

from joinfit.engine.models.bayes.estimator import NaiveBayes

__all__ = ["NaiveBayes"]
