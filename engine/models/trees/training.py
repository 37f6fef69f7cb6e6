"""From a join's blocks to the record of a tree model: fit, measure, and refit."""

from collections.abc import Callable, Collection
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.job import Job
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.trees.binning import choose_bins
from joinfit.engine.models.trees.ensemble import Ensemble, fit
from joinfit.engine.models.trees.grower import Grower, Shape
from joinfit.engine.models.trees.methods import Method, Setting
from joinfit.engine.models.trees.notices import of_columns, of_ensemble
from joinfit.engine.models.trees.passes import Passes
from joinfit.engine.models.trees.preparation import (
    count_rows,
    with_binary_classes,
    with_short_chunks,
)
from joinfit.engine.record import Record, Weight
from joinfit.engine.scoring.metrics.measuring import measure
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training import table
from joinfit.engine.training.classes import choose_classes, class_totals, class_weights
from joinfit.engine.training.notices import of_duplicates
from joinfit.engine.training.verdicts import report_giveaways
from joinfit.errors import OptionError

# With this many rows, a random tenth more hardly moves a split, so `refit` fits only the leaves.
ROWS_TO_KEEP_SPLITS = 100_000
# Of Newton steps, in rows of mean weight. The second is also LightGBM's.
_L2_REG, _MIN_HESSIAN = 1, 1e-3


class Recipe(NamedTuple):
    """What sets a model type apart."""

    regression: type[Method]
    binary: type[Method]
    multiclass: type[Method]
    refits_leaves: bool = False
    newton: bool = False
    unused: tuple[str, ...] = ()  # options
    tried_features: Callable[[int, bool], float] = lambda count, classes: count


def train(job: Job, blocks: JoinRows, recipe: Recipe) -> Record:
    options = job.options
    table.ignore(job, "standardize", "fit_intercept", *recipe.unused)
    if options["task"] is None:
        blocks = with_binary_classes(blocks)
    blocks = with_short_chunks(blocks)
    training, held_out = table.training_folds(job, blocks)
    with job.stage("bin"):
        run = _Run(job, blocks, recipe, training)
    refit = bool(held_out and options["refit"])
    keep_splits = (
        refit
        and recipe.refits_leaves
        and table.is_random(job)
        and sum(chunk.rows.size for chunk in blocks.chunks) >= ROWS_TO_KEEP_SPLITS
    )

    own = run.ensemble(training)
    stored = run.ensemble(training + held_out) if keep_splits else own
    losses = run.fit("grow", own, stored if keep_splits else None)
    with job.stage("measure"):
        on = table.measured_on(held_out)
        predictor = run.predictor(own)
        measured = measure(predictor, blocks, held_out or training, on, own.scores)
    arrays = measured.curves | {"loss_curve": run.curve(losses, training)}
    if held_out:
        arrays["held_out_loss_curve"] = run.curve(losses, held_out)
    if refit and not keep_splits:
        del own, stored, run  # with their bins and scores of each row
        with job.stage("bin"):
            run = _Run(job, blocks, recipe, training + held_out)
        own = stored = run.ensemble(training + held_out)
        run.fit("refit", stored, None)

    names = [
        feature.name for feature in (*blocks.features.numbers[1:], *blocks.features.categories)
    ]
    shares = zip(names, stored.importances(len(names)).tolist(), strict=True)
    importances = dict(sorted(shares, key=lambda pair: -pair[1]))
    counts = table.counted(job, blocks, training + held_out * refit, held_out)
    counts |= table.sampled(job, blocks) | {"trees": len(stored.trees), "leaves": stored.leaves}
    for notice in (
        *of_columns(blocks, run.bins),
        *of_duplicates(blocks),
        *of_ensemble(stored, options),
    ):
        job.notice(notice)
    report_giveaways(job, blocks, measured.metrics)
    return (run.predictor(stored) if refit else predictor).record(
        parameters={
            "importances": importances,
            "loss": own.method.LOSS,
            "loss_step": "round",
            "refitted": "leaves" if keep_splits else "trees" if refit else None,
        },
        weights=[Weight(name, None, share) for name, share in importances.items()],
        metrics=measured.metrics,
        arrays=arrays,
        counts=counts,
        plan=blocks.plan,
    )


class _Run:
    """What is settled by the training rows before any tree is grown."""

    def __init__(self, job: Job, blocks: JoinRows, recipe: Recipe, training: list[int]) -> None:
        self._job, self._blocks, options = job, blocks, job.options
        self._passes = Passes(blocks, partial(job.advance, 0), job.memory)
        self._weights = {chunk: chunk.weights for chunk in blocks.chunks}
        self._method, self._classes = recipe.regression, None
        label = blocks.features.numbers[0]
        if blocks.features.target == "class":
            self._classes = choose_classes(job, label, blocks.classes)
            self._method = recipe.binary if len(self._classes) == 2 else recipe.multiclass
            self._by_class = class_weights(
                job, label, self._classes, class_totals(blocks, training)
            )
            if options["class_weight"]:
                weighted = self._passes.map(self._with_class_weights, blocks.chunks)
                self._weights = dict(zip(blocks.chunks, weighted, strict=True))
        elif given := [n for n in ("class_weight", "positive_class", "threshold") if options[n]]:
            raise OptionError(
                f'option {given[0]} is for classes, and "{label.column}" is read as a number:'
                " set task = 'classification'"
            )
        self._totals = np.array(self._passes.map(self._total, blocks.chunks))
        self._counts = count_rows(blocks, training)
        self.bins = choose_bins(
            self._passes, blocks.of(training), self._counts.by_chunk, options["bins"]
        )

        features, fraction = len(self.bins.categorical), options.get("feature_fraction")
        tried = (
            features * fraction
            if fraction
            else recipe.tried_features(features, bool(self._classes))
        )
        rows = self._counts.mean * sum(chunk.rows.size for chunk in blocks.of(training))
        row = recipe.newton * self._totals[self._within(training)].sum() / rows
        self._l2_reg = _L2_REG * row if options["l2_reg"] is None else options["l2_reg"]
        self._shape = Shape(
            options["max_depth"],
            options["min_leaf_rows"],
            options.get("row_fraction", 1),
            ceil(round(tried, 6)) or 1,
            self._l2_reg * recipe.newton,
            _MIN_HESSIAN * row,
            options.get("learning_rate", 1) * options.get("row_fraction", 1),
        )
        self._grower: Grower | None = None

    def ensemble(self, folds: Collection[int]) -> Ensemble:
        """One with no trees yet."""
        chunks, shape = self._blocks.of(folds), self._shape
        setting = Setting(
            self._passes,
            chunks,
            self._weights,
            self._class_shares(folds) if self._classes else self._mean(folds),
            self._classes.positive if self._classes else 0,
            self._job.options.get("learning_rate", 1),
            self._l2_reg,
            shape.min_hessian,
        )
        return Ensemble(self._method(setting))

    def fit(self, stage: str, own: Ensemble, wider: Ensemble | None) -> Floats:
        rounds, method = self._job.options.get("trees", 1), own.method
        unit = method.UNIT_HESSIANS and not method.weighted
        with self._job.stage(stage, rounds):
            self._grower = self._grower or Grower(
                self._passes, self.bins, self._counts.by_chunk, self._shape, method.outputs, unit
            )
            return fit(self._job, self._grower, rounds, own, wider)

    def predictor(self, ensemble: Ensemble) -> Predictor:
        blocks, forest = self._blocks, ensemble.forest(self.bins)
        return Predictor(blocks.features, blocks.levels, forest, self._method.LINK, self._classes)

    def curve(self, losses: Floats, folds: Collection[int]) -> Floats:
        within = self._within(folds)
        means = losses[:, within].sum(axis=1) / self._totals[within].sum()
        return np.column_stack([np.arange(1, len(means) + 1), means])

    def _within(self, folds: Collection[int]) -> list[bool]:
        return [chunk.fold in folds for chunk in self._blocks.chunks]

    def _with_class_weights(self, chunk: Chunk) -> Floats:
        weights = self._by_class.take(chunk.label.astype(np.intp))
        return self._blocks.store.keep(
            weights if chunk.weights is None else weights * chunk.weights
        )

    def _total(self, chunk: Chunk) -> float:
        weights = self._weights[chunk]
        return chunk.rows.size if weights is None else float(weights.sum())

    def _class_shares(self, folds: Collection[int]) -> Floats:
        totals = class_totals(self._blocks, folds) * self._by_class
        return totals / totals.sum()  # type: ignore[no-any-return]

    def _mean(self, folds: Collection[int]) -> Floats:
        chunks = self._blocks.of(folds)
        some = chunks[0].label[0]  # about which a constant label's mean is exact
        means = self._passes.map(lambda c: np.average(c.label - some, weights=c.weights), chunks)
        return np.array([some + np.average(means, weights=self._totals[self._within(folds)])])
