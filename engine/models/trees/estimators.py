"""The four kinds of tree model. They differ only in their defaults and in how trees combine."""

from dataclasses import dataclass
from math import sqrt
from typing import Any, ClassVar

from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.trees.binning import MAX_BINS, MIN_LEVEL_ROWS
from joinfit.engine.models.trees.ensemble import FittedTrees
from joinfit.engine.models.trees.methods.adaboost import AdaBoostR2, Samme
from joinfit.engine.models.trees.methods.averaging import AveragedClassification, AveragedRegression
from joinfit.engine.models.trees.methods.base import EnsembleMethod
from joinfit.engine.models.trees.methods.gradient_boosting import (
    LogisticBoosting,
    SoftmaxBoosting,
    SquaredErrorBoosting,
)
from joinfit.engine.models.trees.preparation import with_binary_classes, with_short_chunks
from joinfit.engine.models.trees.training import TreeFit, TreeSettings, TreeTrainer
from joinfit.engine.record import Weight
from joinfit.engine.scoring.metrics.measuring import Measured, measure
from joinfit.engine.training.classes import Classifier, class_totals
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.estimator import DataRequest, Description, Fits, option
from joinfit.engine.training.folds import Folds
from joinfit.errors import OptionError

# With this many rows, a random tenth more hardly moves a split, so `refit` fits only the leaves.
ROWS_TO_KEEP_SPLITS = 100_000


def _depth(default: int) -> Any:
    return option("int", default, at_least=1, at_most=64)


def _leaf_rows(default: int) -> Any:
    return option("int", default, at_least=1, below=2**31)


def _tree_count(default: int) -> Any:
    return option("int", default, at_least=1, at_most=100_000)


def _fraction(default: float | None) -> Any:
    return option("float", default, above=0, at_most=1)


@dataclass(frozen=True, kw_only=True)
class DecisionTree(Classifier[JoinRows, TreeFit]):
    """One tree, whose leaves hold the mean label or each class's share. Ensembles extend it."""

    READS_ROWS = True
    FIT_STAGE = "binning features"
    UNUSED_OPTIONS: ClassVar[tuple[str, ...]] = ("standardize", "fit_intercept")
    # How trees are fitted and combined for a number, for two classes, and for more classes.
    METHODS: ClassVar[tuple[type[EnsembleMethod], ...]] = (
        AveragedRegression,
        AveragedClassification,
        AveragedClassification,
    )
    REFITS_LEAVES: ClassVar[bool] = False  # whether a refit of many rows may keep the splits

    task: str | None = option("text", choices=("regression", "classification"))
    max_depth: int = _depth(8)
    min_leaf_rows: int = _leaf_rows(5)
    bins: int = option("int", 255, at_least=2, at_most=MAX_BINS)
    # The ensembles turn these into options.
    trees: int = 1
    row_fraction: float = 1
    feature_fraction: float | None = 1
    learning_rate: float = 1

    def data_request(self, execution: str) -> DataRequest:
        if self.task is None:
            return DataRequest("rows", label=None)
        return DataRequest("rows", label="number" if self.task == "regression" else "class")

    def prepare(self, data: JoinRows) -> JoinRows:
        return with_short_chunks(with_binary_classes(data) if self.task is None else data)

    def fit(self, data: JoinRows, folds: Folds, context: FitContext) -> TreeFit:
        keeps_splits = (
            self.REFITS_LEAVES
            and folds.refits
            and folds.is_random
            and sum(chunk.rows.size for chunk in data.chunks) >= ROWS_TO_KEEP_SPLITS
        )
        trainer = self._trainer(data, folds.training, context)
        context.begin_stage("growing trees", self.trees)
        return trainer.fit(folds.held_out, refit_leaves=keeps_splits)

    def evaluate(self, fit: TreeFit, data: JoinRows, folds: Folds) -> Measured:
        # Growing the trees scored every row already.
        scores = fit.take_scores()
        return measure(fit.predictor, data, folds.evaluated, folds.evaluated_on, scores)

    def refit(self, first: TreeFit, data: JoinRows, folds: Folds, context: FitContext) -> TreeFit:
        if first.with_refitted_leaves is not None:
            return first.with_refitted_leaves
        trainer = self._trainer(data, folds.final, context)
        context.begin_stage("growing trees on all rows", self.trees)
        return trainer.fit(held_out=[], refit_leaves=False)

    def describe(
        self, fits: Fits[TreeFit], data: JoinRows, folds: Folds, context: FitContext
    ) -> Description:
        first, final = fits
        features = [*data.features.numbers[1:], *data.features.categories]
        shares = zip(features, final.trees.importances.tolist(), strict=True)
        importances = {f.name: share for f, share in sorted(shares, key=lambda pair: -pair[1])}
        refitted = None
        if final is not first:
            refitted = "leaves" if final is first.with_refitted_leaves else "trees"
        self._give_notices(final.trees, data, context)
        return Description(
            [Weight(name, None, share) for name, share in importances.items()],
            parameters={
                "importances": importances,
                "loss": final.trees.loss_name,
                "loss_step": "round",
                "refitted": refitted,
            },
            arrays=first.loss_curves,
            counts={"trees": final.trees.size, "leaves": final.trees.leaves},
        )

    def features_to_try(self, features: int, has_classes: bool) -> float:
        """Return how many features each split draws, if `feature_fraction` does not say."""
        return features

    def _trainer(self, data: JoinRows, training: list[int], context: FitContext) -> TreeTrainer:
        label, (method, for_two, for_many) = data.features.numbers[0], self.METHODS
        classes = class_weights = None
        if data.features.target == "class":
            classes = self.choose_classes(data)
            method = for_two if len(classes) == 2 else for_many
            weights = self.class_weights(label, classes, class_totals(data, training), context)
            class_weights = weights if self.class_weight else None
        else:
            self._refuse_class_options(label.column)

        features = len(data.features.numbers) - 1 + len(data.features.categories)
        if self.feature_fraction is None:
            tried_features = self.features_to_try(features, classes is not None)
        else:
            tried_features = features * self.feature_fraction
        settings = TreeSettings(
            method=method,
            classes=classes,
            class_weights=class_weights,
            rounds=self.trees,
            bins=self.bins,
            max_depth=self.max_depth,
            min_leaf_rows=self.min_leaf_rows,
            row_fraction=self.row_fraction,
            tried_features=tried_features,
            learning_rate=self.learning_rate,
            l2_reg=self.l2_reg,
        )
        return TreeTrainer(data, training, settings, context)

    def _refuse_class_options(self, label: str) -> None:
        for name in ("class_weight", "positive_class", "threshold"):
            if getattr(self, name):
                raise OptionError(
                    f'option {name} is for classes, and "{label}" is read as a number:'
                    " set task = 'classification'"
                )

    def _give_notices(self, trees: FittedTrees, data: JoinRows, context: FitContext) -> None:
        for category in trees.unusable_categories:
            feature, levels = data.features.categories[category], len(data.levels[category])
            if levels > 1:
                context.notice(
                    f'column "{feature.name}" is not used, as each of its {levels:,} levels has'
                    f" under {MIN_LEVEL_ROWS} rows: should it be in id_columns?"
                )
        if trees.leaves == trees.size:
            context.notice(
                "the model is a constant: no split improves the fit and leaves min_leaf_rows"
                f" ({self.min_leaf_rows}) on both sides"
            )
        elif trees.size < self.trees:
            context.notice(f"boosting ended with tree {trees.size}, as later trees would not help")


@dataclass(frozen=True, kw_only=True)
class RandomForest(DecisionTree):
    """The mean of trees that each see a random bag of rows, and random features at each split."""

    REFITS_LEAVES = True

    max_depth: int = _depth(10)
    trees: int = _tree_count(100)
    row_fraction: float = _fraction(0.632)  # as many different rows as a bootstrap sample has
    feature_fraction: float | None = _fraction(None)

    def features_to_try(self, features: int, has_classes: bool) -> float:
        return sqrt(features) if has_classes else features / 3


@dataclass(frozen=True, kw_only=True)
class BoostedTrees(DecisionTree):
    """Gradient boosting, in which each leaf takes a Newton step on the loss."""

    METHODS = (SquaredErrorBoosting, LogisticBoosting, SoftmaxBoosting)
    REFITS_LEAVES = True

    max_depth: int = _depth(6)
    min_leaf_rows: int = _leaf_rows(20)
    trees: int = _tree_count(100)
    row_fraction: float = _fraction(1)
    feature_fraction: float | None = _fraction(1)
    learning_rate: float = _fraction(0.1)


@dataclass(frozen=True, kw_only=True)
class AdaBoost(DecisionTree):
    """Boosting that gives more weight to the rows that earlier trees got wrong."""

    METHODS = (AdaBoostR2, Samme, Samme)
    UNUSED_OPTIONS = (*DecisionTree.UNUSED_OPTIONS, "l2_reg")

    max_depth: int = _depth(3)
    min_leaf_rows: int = _leaf_rows(1)
    trees: int = _tree_count(50)
    row_fraction: float = _fraction(1)
    feature_fraction: float | None = _fraction(1)
    learning_rate: float = _fraction(1)
