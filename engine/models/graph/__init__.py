"""The model types that learn from a graph."""

from joinfit.engine.models.graph.categories import CategoryEmbedding
from joinfit.engine.models.graph.classifier import NodeClassifier
from joinfit.engine.models.graph.embedding import NodeEmbedding

__all__ = ["CategoryEmbedding", "NodeClassifier", "NodeEmbedding"]
