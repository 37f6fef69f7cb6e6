"""The suites. Each is a module of this name, whose `SUITE` says what is compared."""

NAMES = (
    *("ridge", "lasso", "pca", "polynomial", "bayes", "groups"),
    *("factorization", "glm", "trees", "kmeans"),
    *("scoring", "sampling", "embedding_features"),
    *("graph_peers", "graph_paper", "graph_quality", "graph_scale", "ranks", "searches", "gpu"),
    *("paths", "round_trips", "shards", "jobs", "memory"),
)
