"""The options of each model type, described for editors and type checkers.

Nothing here is imported while joinfit runs. The options themselves, with their defaults and limits,
are declared beside each model type, and a test checks that the two agree. Passing None is the same
as leaving an option out.
"""

import datetime
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, TypedDict

from sqlalchemy import SelectBase, TextClause

QueryLike = str | SelectBase | TextClause
ColumnNames = str | Sequence[str]
Constant = str | float | Decimal | datetime.date
UserCode = Callable[..., Any]


class ReadingOptions(TypedDict, total=False):
    """The options of everything that reads a query."""

    seed: int
    """Seeds the held-out split and all sampling. The default is 0."""
    memory_limit: int | str | None
    """The client memory to use, in bytes or as text such as "2GB". The default is half of free."""
    max_connections: int
    """The most connections to read over, the session's own included. The default is 2."""
    timeout: float | str | None
    """Stop with an error after this long, in seconds or as text such as "5min"."""


class SampleOptions(ReadingOptions, total=False):
    """The options of `Database.sample`."""

    batch_size: int
    """The rows in each batch. The default is 1,024."""
    label: str | None
    """The column to predict. Rows in which it is NULL are left out."""
    categorical: ColumnNames
    """Columns of numbers to read as categories."""


class TrainingOptions(ReadingOptions, total=False):
    """The options of every model type."""

    eval_fraction: float | None
    """The share of the data to hold out for the metrics. 0 holds out nothing."""
    refit: bool
    """Whether to fit the stored model on all the data after evaluating. The default is true."""


class TableOptions(TrainingOptions, total=False):
    """The options of every table model."""

    categorical: ColumnNames
    """Columns to treat as categories, whatever their type."""
    id_columns: ColumnNames
    """Columns that accompany predictions, and are not features."""
    sample_weight: str | None
    """A column that holds each row's weight."""
    l2_reg: float | None
    """The strength of the ridge penalty. Its default depends on the model type."""
    standardize: bool
    """Whether to treat numbers as if they had unit variance. The default is true."""
    fit_intercept: bool
    """Whether to fit an intercept. The default is true."""
    split_by: ColumnNames
    """Columns whose groups of rows are held out whole, such as a customer's id."""
    split_column: str | None
    """A column, such as a date, whose last rows are held out."""
    eval_from: Constant | None
    """Hold out the rows whose `split_column` is this value or later."""
    folds: int
    """The cross-validation folds by which a penalty that is left open is chosen."""
    execution: Literal["auto", "database", "client"]
    """Whether PostgreSQL or the client computes the sums. The default is "auto"."""


class LabelOptions(TableOptions, total=False):
    """The options of every table model that predicts a label."""

    label: str | None
    """The column to predict. The default is the one called `label`."""


class RowPassOptions(TypedDict, total=False):
    """The options of the models that may pass over the join's rows many times."""

    max_listed_rows: int
    """A many-to-many join with more rows than this is sampled. The default is 50 million."""


class IterationOptions(RowPassOptions, total=False):
    """The options of the models that an iterative solver fits."""

    max_iterations: int
    """The most steps that one fit may take."""


class ClassOptions(TypedDict, total=False):
    """The options of the models that can classify."""

    class_weight: Literal["balanced"] | Mapping[Any, float] | None
    """A weight for each of some classes, or "balanced" to give all the same total weight."""
    positive_class: Constant | None
    """The class that precision, recall and `threshold` are about, when there are two."""
    threshold: float | None
    """The probability above which the positive class is predicted. The default is 0.5."""


class LinearOptions(LabelOptions, total=False):
    """The options of `linear_reg`."""

    l1_reg: float
    """The strength of the lasso penalty. The default is 0."""
    features: ColumnNames | None
    """Fit only these of the query's features. The others stay available to `retune`."""
    group_by: ColumnNames
    """Fit a separate model for each group of these columns."""
    keep_aggregates: bool | None
    """Whether to store the sums, for `retune`. By default they are stored if under 1 MB."""


class PolynomialOptions(LabelOptions, total=False):
    """The options of `polynomial_reg`."""

    degree: int
    """The most factors in a term. The default is 2."""


class PCAOptions(TableOptions, total=False):
    """The options of `pca`."""

    components: int | None
    """How many components to keep. The default is 10, or all if there are fewer."""


class KMeansOptions(TableOptions, IterationOptions, total=False):
    """The options of `kmeans`."""

    clusters: int
    """How many clusters to find. The default is 8."""
    starts: int
    """How many k-means++ starts to try. The default is 10."""


class BayesOptions(LabelOptions, RowPassOptions, ClassOptions, total=False):
    """The options of `naive_bayes`."""

    alpha: float
    """The count that is added to each level in each class. The default is 1."""
    var_smoothing: float
    """The share of a number's variance that is added to it in each class. The default is 1e-9."""


class FactorizationOptions(LabelOptions, IterationOptions, total=False):
    """The options of `factorization_machine`."""

    rank: int
    """The factors for each feature. The default is 8."""
    factor_l2_reg: float | None
    """The penalty on the factors. By default it is `l2_reg`, or is chosen with it."""
    train_on: Literal["auto", "aggregates", "relations"]
    """Whether to fit to sums over the join, or to its tables' rows. The default is "auto"."""


class LossOptions(LabelOptions, IterationOptions, total=False):
    """The options of the linear models that minimise a loss."""

    loss: str | UserCode
    """The name of one of the model type's losses, or a loss of your own."""


class LinearClassifierOptions(LossOptions, ClassOptions, total=False):
    """The options of `logistic_reg` and `svm`."""


class PoissonOptions(LossOptions, total=False):
    """The options of `poisson_reg`."""

    link: Literal["log", "identity"]
    """With a loss of your own, "identity" predicts the score itself. The default is "log"."""


class TreeOptions(LabelOptions, RowPassOptions, ClassOptions, total=False):
    """The options of `decision_tree`."""

    task: Literal["regression", "classification"] | None
    """Whether the label is a number or a class. By default that is inferred."""
    max_depth: int
    """The most splits between a tree's root and a leaf."""
    min_leaf_rows: int
    """The fewest rows in a leaf."""
    bins: int
    """The most intervals into which a number is cut. The default is 255."""


class ForestOptions(TreeOptions, total=False):
    """The options of `random_forest`."""

    trees: int
    """The number of trees, or of boosting rounds."""
    row_fraction: float
    """The share of the rows that each tree is grown on."""
    feature_fraction: float | None
    """The share of the features that each split chooses from."""


class BoostingOptions(ForestOptions, total=False):
    """The options of `boosted_trees` and `adaboost`."""

    learning_rate: float
    """The factor by which each tree is scaled."""


class GraphOptions(TrainingOptions, total=False):
    """The options of every graph model."""

    weight: str | None
    """A column that holds each edge's weight."""
    directed: bool
    """Whether walks follow edges only forwards. The default is false."""
    bipartite: bool | None
    """Whether the two ends of an edge have separate ids. By default that is inferred."""
    largest_component: bool
    """Whether to keep only the largest connected component. The default is false."""
    preset: Literal["paper"] | None
    """Take the settings of the relational ERM paper and its code as the defaults."""
    sampler: (
        Literal["skipgram_walk", "induced_walk", "p_sampling", "uniform_edge", "node2vec"]
        | UserCode
        | None
    )
    """How subgraphs are drawn, or a subclass of `Sampler`. The default is "skipgram_walk"."""
    walk_length: int | None
    """The length of a random walk. The default is 40."""
    window: int | None
    """How far apart on a walk two vertices may be to count as a pair. The default is 5."""
    p: float | None
    """node2vec's return parameter: a higher one steps back less often. The default is 1."""
    q: float | None
    """node2vec's in-out parameter: a higher one stays closer. The default is 1."""
    sample_edges: int | None
    """The edges in a subgraph of "p_sampling" or "uniform_edge"."""
    edge_weight: float | None
    """The weight of an edge in the loss, against that of a non-edge."""
    negatives: Literal["unigram", "induced"] | None
    """How non-edges are drawn. The default is "unigram"."""
    negative_samples: int | None
    """The non-edges that are drawn for each vertex, or with "induced" for each edge."""
    unigram: Literal["degree", "inclusion"] | None
    """Whether non-edges are drawn by degree, or by the chance of being in a subgraph."""
    unigram_power: float | None
    """The power to which that degree or chance is raised. The default is 0.75."""
    check_negatives: bool | None
    """Whether to drop a drawn non-edge that turns out to be an edge."""
    dim: int | None
    """The length of each vector. The default is 128."""
    start_deviation: float | None
    """The standard deviation of the random part of the first vectors. The default is 1 / dim."""
    warm_start: str | None
    """The name of a stored model whose vectors to start from."""
    steps: int | None
    """The number of gradient steps. The default depends on the graph's size."""
    batch_size: int | None
    """The subgraphs in each step. The default depends on the graph's size."""
    optimizer: Literal["adagrad", "sgd"] | None
    """How gradients are applied. The default is "adagrad"."""
    learning_rate: float | None
    """The size of a step for the vectors."""
    schedule: Literal["linear", "constant"] | None
    """Whether the learning rate falls to zero or stays constant. The default is "linear"."""
    device: str
    """Where to train: "cpu", "cuda" or "cuda:N". The default is "auto"."""
    distributed: bool
    """Whether torchrun's ranks train one model together. The default is true."""
    threads: int | None
    """The threads for sampling and kernels. The default is one for each core."""
    checkpoint: str | None
    """A file in which to save progress, so that an interrupted training resumes."""
    checkpoint_interval: float | str | None
    """The time between checkpoints, in seconds or as text such as "5min"."""


class VertexOptions(GraphOptions, total=False):
    """The options of the graph models that learn a vector for each vertex."""

    start: Literal["spectral", "random"] | None
    """Whether the vectors start from a spectral embedding, or at random."""
    dense_learning_rate: float | None
    """The size of a step for a classifier's head, or for a module of your own."""


class LinkOptions(GraphOptions, total=False):
    """The options of the graph models that are evaluated on held-out edges."""

    recall_k: int
    """The number of recommendations at which recall is measured. The default is 10."""


class NodeEmbeddingOptions(VertexOptions, LinkOptions, total=False):
    """The options of `node_embedding`."""

    module: UserCode | None
    """A Torch module of your own that maps vertices to vectors, or a function that makes one."""
    loss: UserCode | None
    """A loss of your own, as a function of (vectors, batch)."""
    features: QueryLike | None
    """A query of (vertex, number, ...) rows, for a module of your own."""


class NodeClassifierOptions(VertexOptions, total=False):
    """The options of `node_classifier`."""

    labels: QueryLike | None
    """A query of (vertex, label) rows. It is required."""
    label_weight: float | None
    """The labels' share of the loss that trains the vectors. At 0 only the edges do."""
    l2_reg: float
    """The strength of the ridge penalty on the classifier's head. The default is 1."""
    eval_sampler: Literal["uniform", "p_sampling", "walk"]
    """How the held-out vertices are drawn. The default is "uniform"."""


class CategoryEmbeddingOptions(LinkOptions, total=False):
    """The options of `category_embedding`."""

    categories: QueryLike | None
    """A query of (vertex, category) rows. It is required."""


class AnyTableOptions(
    LinearOptions,
    PolynomialOptions,
    PCAOptions,
    KMeansOptions,
    BayesOptions,
    FactorizationOptions,
    LinearClassifierOptions,
    PoissonOptions,
    BoostingOptions,
    total=False,
):
    """The options of all table models, for a `model_type` that is known only at run time."""


class AnyGraphOptions(
    NodeEmbeddingOptions, NodeClassifierOptions, CategoryEmbeddingOptions, total=False
):
    """The options of all graph models, for a `model_type` that is known only at run time."""
