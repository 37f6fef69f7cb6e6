"""The linear models that differ only in their loss: logistic, hinge, Poisson, or the user's own.

`classifiers` and `poisson` hold the model types, each of which states a problem for the shared
`estimator` to fit. `solver` minimises one of the `objectives`, or that of the `hinge`.
"""

from joinfit.engine.models.glm.classifiers import LogisticRegression, SupportVectorMachine
from joinfit.engine.models.glm.poisson import PoissonRegression

__all__ = ["LogisticRegression", "PoissonRegression", "SupportVectorMachine"]
