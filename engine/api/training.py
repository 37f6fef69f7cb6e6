"""The two methods of `Database` that take a model type and its options.

They stand apart because of their overloads, which tell an editor the options and the class of each
model type. A type needs no overload to work. Without one it falls to the last two, which take any
`model_type` and the options of any table model or any graph model.
"""

# The last two overloads overlap with the others on purpose.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from joinfit.engine.trainer import ModelTrainer, TrainingRequest

if TYPE_CHECKING:
    from joinfit.engine.api.option_types import (
        AnyGraphOptions,
        AnyTableOptions,
        BayesOptions,
        BoostingOptions,
        CategoryEmbeddingOptions,
        FactorizationOptions,
        ForestOptions,
        KMeansOptions,
        LinearClassifierOptions,
        LinearOptions,
        NodeClassifierOptions,
        NodeEmbeddingOptions,
        PCAOptions,
        PoissonOptions,
        PolynomialOptions,
        QueryLike,
        TreeOptions,
    )
    from joinfit.engine.fitted.iterative import FactorizationModel, IterativeModel
    from joinfit.engine.fitted.kmeans import KMeansModel
    from joinfit.engine.fitted.linear import LinearModel
    from joinfit.engine.fitted.pca import PCAModel
    from joinfit.engine.fitted.table_model import PenalisedModel, TableModel
    from joinfit.engine.fitted.trees import TreeModel
    from joinfit.engine.graphs import CategoryEmbedding, NodeClassifier, NodeEmbedding

    class AnyModel(
        NodeClassifier,
        NodeEmbedding,
        CategoryEmbedding,
        LinearModel,
        FactorizationModel,
        PCAModel,
        KMeansModel,
        TreeModel,
    ):
        """A model whose type is known only at run time, such as one that was loaded by name.

        This class exists only for type checkers. It has the methods of every model type, and can be
        assigned to a variable of any of their classes.
        """


class TrainingMethods:
    """The part of `Database` that trains models and explains their plans."""

    _trainer: ModelTrainer

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["linear_reg"],
        replace: bool = False,
        **options: Unpack[LinearOptions],
    ) -> LinearModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["polynomial_reg"],
        replace: bool = False,
        **options: Unpack[PolynomialOptions],
    ) -> PenalisedModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["pca"],
        replace: bool = False,
        **options: Unpack[PCAOptions],
    ) -> PCAModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["kmeans"],
        replace: bool = False,
        **options: Unpack[KMeansOptions],
    ) -> KMeansModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["naive_bayes"],
        replace: bool = False,
        **options: Unpack[BayesOptions],
    ) -> TableModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["factorization_machine"],
        replace: bool = False,
        **options: Unpack[FactorizationOptions],
    ) -> FactorizationModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["logistic_reg", "svm"],
        replace: bool = False,
        **options: Unpack[LinearClassifierOptions],
    ) -> IterativeModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["poisson_reg"],
        replace: bool = False,
        **options: Unpack[PoissonOptions],
    ) -> IterativeModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["decision_tree"],
        replace: bool = False,
        **options: Unpack[TreeOptions],
    ) -> TreeModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["random_forest"],
        replace: bool = False,
        **options: Unpack[ForestOptions],
    ) -> TreeModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["boosted_trees", "adaboost"],
        replace: bool = False,
        **options: Unpack[BoostingOptions],
    ) -> TreeModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["node_embedding"],
        replace: bool = False,
        **options: Unpack[NodeEmbeddingOptions],
    ) -> NodeEmbedding: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["node_classifier"],
        replace: bool = False,
        **options: Unpack[NodeClassifierOptions],
    ) -> NodeClassifier: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: Literal["category_embedding"],
        replace: bool = False,
        **options: Unpack[CategoryEmbeddingOptions],
    ) -> CategoryEmbedding: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: str,
        replace: bool = False,
        **options: Unpack[AnyTableOptions],
    ) -> AnyModel: ...

    @overload
    def train(
        self,
        name: str | None,
        query: QueryLike,
        *,
        model_type: str,
        replace: bool = False,
        **options: Unpack[AnyGraphOptions],
    ) -> AnyModel: ...

    def train(
        self, name: str | None, query: QueryLike, *, replace: bool = False, **options: Any
    ) -> Any:
        """Train a model on the rows of a query, store it as `name`, and return it.

        `query` is one SELECT, as text or from SQLAlchemy. `model_type` says what to learn, such as
        "linear_reg", "logistic_reg", "boosted_trees", "kmeans" or "node_embedding". It decides
        which other options there are, and which methods the model has. The options are those of
        CREATE MODEL, and an unknown one raises `OptionError` before anything is read.

        If `name` is None, nothing is stored, so the right to SELECT is enough. If the name is
        taken, `replace=True` stores the model as its next version.

        For a table model, every column is a feature unless one of these options says otherwise.
        NULLs and text need no preparation. docs/reference/options.md lists all the options.

            label: The column to predict. "kmeans" and "pca" take none.
            id_columns: The columns that identify a row, and are not features.
            categorical: The numeric columns that are codes, and so are one-hot encoded.
            sample_weight: A column that says how many rows each row stands for.
            eval_fraction: The share of the rows that is held out for the metrics. It is 0.1, or 0
                under 500 rows. The model is then refitted to all the rows, unless `refit=False`.
            split_column, eval_from: Hold out the rows from a date on, instead of random ones.
            split_by: The columns whose rows are held out together, such as a customer's id.

        Example:
            >>> query = "SELECT arr_delay, origin, seats FROM flights JOIN planes USING (tailnum)"
            >>> model = db.train("delay", query, model_type="linear_reg", label="arr_delay")
            >>> error = model.metrics["rmse"]  # on rows that were held out
            >>> predictions = model.predict(query)
        """
        return self._trainer.train(name, TrainingRequest.check(query, options), overwrite=replace)

    @overload
    def explain(
        self, query: QueryLike, *, model_type: str, **options: Unpack[AnyTableOptions]
    ) -> str: ...

    @overload
    def explain(
        self, query: QueryLike, *, model_type: str, **options: Unpack[AnyGraphOptions]
    ) -> str: ...

    def explain(self, query: QueryLike, **options: Any) -> str:
        """Return the plan and the SQL by which `train` would read a query, without training.

        It takes the same `model_type` and options as `train`.
        """
        return self._trainer.explain(TrainingRequest.check(query, options))
