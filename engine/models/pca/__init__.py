"""Principal components, from the moments of a join."""

from joinfit.engine.models.pca.components import PCA

__all__ = ["PCA"]
