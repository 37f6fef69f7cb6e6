"""Principal components, from the moments of a join."""

from joinfit.engine.models.pca.estimator import PCA

__all__ = ["PCA"]
