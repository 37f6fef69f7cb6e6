"""The four model types."""

from math import sqrt
from typing import Any, ClassVar

from joinfit.engine.fitted.table_model import TableModel
from joinfit.engine.job import Job
from joinfit.engine.join.planning import FeatureChooser
from joinfit.engine.join.rows import read
from joinfit.engine.models.trees import methods
from joinfit.engine.models.trees.binning import MAX_BINS
from joinfit.engine.models.trees.training import Recipe, train
from joinfit.engine.options import Option
from joinfit.engine.record import Record
from joinfit.engine.training import table
from joinfit.engine.training.classes import CLASS_OPTIONS
from joinfit.planner.features.roles import LabelKind

_TARGETS: dict[str | None, LabelKind] = {"regression": "number", "classification": "class"}


def _options(*own: Option, max_depth: int, min_leaf_rows: int) -> tuple[Option, ...]:
    return (
        *table.TABLE_OPTIONS,
        *table.ITERATIVE_OPTIONS,
        *CLASS_OPTIONS,
        Option("task", "text", choices=("regression", "classification")),
        Option("max_depth", "int", max_depth, at_least=1, at_most=64),
        Option("min_leaf_rows", "int", min_leaf_rows, at_least=1, below=2**31),
        Option("bins", "int", 255, at_least=2, at_most=MAX_BINS),
        *own,
    )


def _ensemble(trees: int, rows: float, features: float | None) -> tuple[Option, ...]:
    return (
        Option("trees", "int", trees, at_least=1, at_most=100_000),
        _fraction("row_fraction", rows),
        _fraction("feature_fraction", features),
    )


def _fraction(name: str, default: float | None) -> Option:
    return Option(name, "float", default, above=0, at_most=1)


def _choice(job: Job) -> FeatureChooser:
    return table.choice(job, _TARGETS.get(job.options["task"]))


class TreeModel(TableModel):
    """Its record's weights are the features' importances."""

    RECIPE: ClassVar[Recipe]

    @classmethod
    def train(cls, job: Job) -> Record:
        with read.blocks(job, _choice(job)) as blocks:
            return train(job, blocks, cls.RECIPE)

    @classmethod
    def explain(cls, job: Job) -> str:
        return read.explain(job, _choice(job))

    @property
    def importances(self) -> dict[str, float]:
        """Each feature's share of the gain of all splits, the largest first."""
        return {row.feature: row.weight for row in self.record.weights}

    @property
    def loss_curve(self) -> dict[str, Any]:
        """The name of the loss, and its mean after each round, on training and held-out rows."""
        arrays = self.record.arrays
        curves = {"training": "loss_curve", "held_out": "held_out_loss_curve"}
        found = {rows: arrays[name][:, 1] for rows, name in curves.items() if name in arrays}
        return {"loss": self.record.parameters["loss"], **found}


class DecisionTree(TreeModel):
    OPTIONS = _options(max_depth=8, min_leaf_rows=5)
    RECIPE = Recipe(methods.MeanOfNumbers, methods.MeanOfShares, methods.MeanOfShares)


class RandomForest(TreeModel):
    # A bag has as many different rows as a bootstrap sample has.
    OPTIONS = _options(*_ensemble(100, 0.632, None), max_depth=10, min_leaf_rows=5)
    RECIPE = DecisionTree.RECIPE._replace(
        refits_leaves=True,
        tried_features=lambda count, classes: sqrt(count) if classes else count / 3,
    )


class BoostedTrees(TreeModel):
    OPTIONS = _options(
        *_ensemble(100, 1, 1),
        _fraction("learning_rate", 0.1),
        max_depth=6,
        min_leaf_rows=20,
    )
    RECIPE = Recipe(
        methods.SquaredBoost,
        methods.LogisticBoost,
        methods.SoftmaxBoost,
        refits_leaves=True,
        newton=True,
    )


class AdaBoost(TreeModel):
    OPTIONS = _options(
        *_ensemble(50, 1, 1), _fraction("learning_rate", 1), max_depth=3, min_leaf_rows=1
    )
    RECIPE = Recipe(methods.DruckerBoost, methods.Samme, methods.Samme, unused=("l2_reg",))
