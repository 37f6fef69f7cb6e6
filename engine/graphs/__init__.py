"""The model types that learn from a graph."""

from joinfit.engine.graphs.categories import CategoryEmbedding
from joinfit.engine.graphs.classifier import NodeClassifier
from joinfit.engine.graphs.embedding import NodeEmbedding

__all__ = ["CategoryEmbedding", "NodeClassifier", "NodeEmbedding"]
