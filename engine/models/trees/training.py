"""Fitting an ensemble of trees to some folds: binning the rows, and then growing the trees."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from math import ceil

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.trees.binning import choose_bins
from joinfit.engine.models.trees.design_effects import design_effects
from joinfit.engine.models.trees.ensemble import Ensemble, FittedTrees, grow_ensemble
from joinfit.engine.models.trees.grower import Grower, GrowthSettings
from joinfit.engine.models.trees.methods.base import EnsembleMethod, MethodInputs
from joinfit.engine.models.trees.methods.gradient_boosting import GradientBoosting
from joinfit.engine.models.trees.passes import Passes
from joinfit.engine.models.trees.preparation import count_rows
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training.classes import class_totals
from joinfit.engine.training.context import FitContext

# The default penalty of a Newton step and the least Hessian of a leaf, both in units of one row's
# weight. The second is also LightGBM's.
_L2_REG, _MIN_HESSIAN = 1, 1e-3
# A category of up to this many levels is split on its best subset, without shrinkage. In one tree,
# that subset gains about as much by chance as a number's best threshold. Gradient boosting adds up
# such chance gains over all its rounds, so it allows fewer levels.
_FEW_LEVELS, _FEW_LEVELS_IN_BOOSTING = 12, 4


@dataclass(frozen=True)
class TreeSettings:
    """An estimator's options, once the label has decided those that depend on it."""

    method: type[EnsembleMethod]
    classes: Classes | None
    class_weights: Floats | None  # by class; None if all count alike
    rounds: int
    bins: int
    max_depth: int
    min_leaf_rows: int
    row_fraction: float
    tried_features: float  # at each split, before it is rounded up
    learning_rate: float
    l2_reg: float | None


@dataclass
class TreeFit:
    """A fitted ensemble, with what the training loop asks of it afterwards."""

    predictor: Predictor
    trees: FittedTrees
    loss_curves: dict[str, Floats] = field(default_factory=dict)
    with_refitted_leaves: "TreeFit | None" = None  # the same splits, fitted to all the rows
    scores: Callable[[Chunk], Floats] | None = None  # of every row, as growing left them

    def take_scores(self) -> Callable[[Chunk], Floats] | None:
        """Hand over the rows' scores, so that their memory is freed before any refit."""
        scores, self.scores = self.scores, None
        return scores


class TreeTrainer:
    """Chooses the bins and the scale of the penalties from the training rows, and grows trees."""

    def __init__(
        self, data: JoinRows, training: list[int], settings: TreeSettings, context: FitContext
    ) -> None:
        self._data, self._training = data, training
        self._settings, self._context = settings, context
        self._passes = passes = Passes(data, context.check_cancelled, context.memory)
        weights = passes.map(self._row_weights, data.chunks)
        self._weights = dict(zip(data.chunks, weights, strict=True))
        self._chunk_weights = np.array(passes.map(self._total_weight, data.chunks))
        self._counts = count_rows(data, training)
        self._bins = choose_bins(
            passes, data.chunks_in(training), self._counts.by_chunk, settings.bins
        )

        # Only Newton steps are penalised by default, and only their penalty shapes the splits.
        takes_newton_steps = issubclass(settings.method, GradientBoosting)
        row_weight = 0.0
        if takes_newton_steps:
            rows = self._counts.mean * sum(chunk.rows.size for chunk in data.chunks_in(training))
            row_weight = self._chunk_weights[self._in_folds(training)].sum() / rows
        self._l2_reg = _L2_REG * row_weight if settings.l2_reg is None else settings.l2_reg
        few_levels = _FEW_LEVELS_IN_BOOSTING if takes_newton_steps else _FEW_LEVELS
        effects = design_effects(passes, data.chunks_in(training), self._bins, few_levels)
        self._growth = GrowthSettings(
            max_depth=settings.max_depth,
            min_leaf_rows=settings.min_leaf_rows,
            row_fraction=settings.row_fraction,
            tried_features=max(ceil(round(settings.tried_features, 6)), 1),
            l2_reg=self._l2_reg if takes_newton_steps else 0,
            min_hessian=_MIN_HESSIAN * row_weight,
            few_levels=few_levels,
            step_size=settings.learning_rate * settings.row_fraction,
            # If a tree's bag of rows has one copy of a label, it has each other copy with the
            # chance `row_fraction`.
            design_effects=1 + (effects - 1) * settings.row_fraction,
        )

    def fit(self, held_out: list[int], refit_leaves: bool) -> TreeFit:
        """Grow the trees on the training rows, and follow the loss on the `held_out` ones.

        With `refit_leaves`, the same passes also fit a second set of leaves to all of those rows.
        """
        ensemble = self._empty_ensemble(self._training)
        refitted = self._empty_ensemble(self._training + held_out) if refit_leaves else None
        method = ensemble.method
        unit_hessians = method.UNIT_HESSIANS and not method.has_weights
        grower = Grower(
            self._passes,
            self._bins,
            self._counts.by_chunk,
            self._growth,
            method.outputs_per_tree,
            unit_hessians,
        )
        losses = grow_ensemble(grower, self._settings.rounds, ensemble, refitted, self._context)

        scores: Callable[[Chunk], Floats] | None = ensemble.scores
        if method.KEEPS_BEST_ROUND:
            best_round = int(losses[:, self._in_folds(self._training)].sum(axis=1).argmin()) + 1
            if best_round < len(losses):
                ensemble.truncate(best_round)
                losses, scores = losses[:best_round], None

        fit = self._finished(ensemble)
        fit.scores = scores
        fit.loss_curves["loss_curve"] = self._loss_curve(losses, self._training)
        if held_out:
            fit.loss_curves["held_out_loss_curve"] = self._loss_curve(losses, held_out)
        if refitted is not None:
            fit.with_refitted_leaves = self._finished(refitted)
        return fit

    def _empty_ensemble(self, folds: Collection[int]) -> Ensemble:
        settings, classes = self._settings, self._settings.classes
        inputs = MethodInputs(
            passes=self._passes,
            training_chunks=self._data.chunks_in(folds),
            weights=self._weights,
            prior=self._mean_label(folds) if classes is None else self._class_shares(folds),
            positive_class=0 if classes is None else classes.positive,
            learning_rate=settings.learning_rate,
            l2_reg=self._l2_reg,
            min_hessian=self._growth.min_hessian,
        )
        return Ensemble(settings.method(inputs))

    def _finished(self, ensemble: Ensemble) -> TreeFit:
        data, settings, forest = self._data, self._settings, ensemble.to_forest(self._bins)
        link = settings.method.LINK
        predictor = Predictor(data.features, data.levels, forest, link, settings.classes)
        return TreeFit(predictor, ensemble.summary(self._bins))

    def _loss_curve(self, losses: Floats, folds: Collection[int]) -> Floats:
        """Turn losses of shape (rounds, chunks) into rows of (round, mean loss in the folds)."""
        chosen = self._in_folds(folds)
        means = losses[:, chosen].sum(axis=1) / self._chunk_weights[chosen].sum()
        return np.column_stack([np.arange(1, len(means) + 1), means])

    def _in_folds(self, folds: Collection[int]) -> list[bool]:
        return [chunk.fold in folds for chunk in self._data.chunks]

    def _row_weights(self, chunk: Chunk) -> Floats | None:
        """Return the sample weights times the class weights, or None if all are 1."""
        if self._settings.class_weights is None:
            return chunk.weights
        weights = self._settings.class_weights.take(chunk.label.astype(np.intp))
        if chunk.weights is not None:
            weights *= chunk.weights
        return self._data.store.keep(weights)

    def _total_weight(self, chunk: Chunk) -> float:
        weights = self._weights[chunk]
        return chunk.rows.size if weights is None else float(weights.sum())

    def _class_shares(self, folds: Collection[int]) -> Floats:
        totals = class_totals(self._data, folds)
        if self._settings.class_weights is not None:
            totals = totals * self._settings.class_weights
        return np.asarray(totals / totals.sum())

    def _mean_label(self, folds: Collection[int]) -> Floats:
        chunks = self._data.chunks_in(folds)
        shift = chunks[0].label[0]  # A constant label's mean is exact about one of its values.
        means = self._passes.map(lambda c: np.average(c.label - shift, weights=c.weights), chunks)
        weights = self._chunk_weights[self._in_folds(folds)]
        return np.array([shift + np.average(means, weights=weights)])
