"""The `linear_reg` model type."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.evaluator import sums
from joinfit.engine.evaluator.blocks import Floats
from joinfit.engine.evaluator.moments import Moments
from joinfit.engine.evaluator.scoring import Batch, scores
from joinfit.engine.job import Job
from joinfit.engine.models import table
from joinfit.engine.models.base import Model
from joinfit.engine.models.linear.design import Design, Formula
from joinfit.engine.models.linear.diagnostics import notices
from joinfit.engine.models.linear.penalty import choose_penalty
from joinfit.engine.models.linear.solvers import Ridge
from joinfit.engine.record import Record, Weight
from joinfit.engine.statements import one_select
from joinfit.errors import DataError
from joinfit.planner.features import Features
from joinfit.planner.split import Split
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column

INTERCEPT = "(intercept)"


class LinearRegression(Model):
    """Ridge regression.

    Its record's weights are the intercept, the numbers in order, then each category's levels.
    """

    OPTIONS = table.TABLE_OPTIONS

    @classmethod
    def train(cls, job: Job) -> Record:
        moments, plan = sums.sums(job, partial(table.choose, job))
        options, pulse = job.options, partial(job.advance, 0)
        with job.stage("solve"), one_blas_thread(moments.offsets[-1] > 100):
            training, held_out = table.training_parts(job, moments)
            design_of = partial(
                Design,
                moments,
                standardize=options["standardize"],
                intercept=options["fit_intercept"],
            )
            penalty = options["l2_reg"]
            if penalty is None:
                ordered = options["split_column"] is not None
                penalty = choose_penalty(moments, training, design_of, ordered, pulse)

            design = design_of(training)
            solution = Ridge(design.system, pulse).solve(penalty)
            on = "held-out rows" if held_out else "training rows"
            metrics = _metrics(design.formula(solution.weights), moments, held_out or training, on)
            if held_out and options["refit"]:
                design = design_of(training + held_out)
                solution = Ridge(design.system, pulse).solve(penalty)
            formula = design.formula(solution.weights)

        if moments.unlabelled:
            job.notice(f"{moments.unlabelled:,.0f} rows have a NULL label, and are left out")
        for notice in notices(design, solution.collinear):
            job.notice(notice)
        return Record(
            parameters={
                "l2_reg": penalty,
                "features": moments.features.stored(),
                "means": formula.means[1:].tolist(),
            },
            weights=list(_weights(formula, design)),
            metrics=metrics,
            counts={
                "rows": round(moments.rows(moments.parts)),
                "training_rows": round(design.rows),
                "held_out_rows": round(moments.rows(held_out)),
                "null_label_rows": round(moments.unlabelled),
            },
            plan=plan,
        )

    @classmethod
    def explain(cls, job: Job) -> str:
        return sums.explain(job, partial(table.choose, job))

    @property
    def l2_reg(self) -> float:
        """The penalty that was given, or chosen."""
        return float(self.record.parameters["l2_reg"])

    def weights(self) -> list[Weight]:
        """Rows of (feature, category, weight), in the columns' own units."""
        return list(self.record.weights)

    def predict(self, query: str) -> Floats:
        """A prediction for each row of `query`, in its order. Columns bind by name."""
        intercept, weights, means = self._numbers

        def score(batch: Batch) -> Floats:
            numbers = np.where(np.isnan(batch.numbers), means[1:], batch.numbers)
            total = intercept + numbers @ weights[1:]
            for known, (levels, codes) in zip(self._levels, batch.categories, strict=True):
                total += np.array([known.get(level, 0.0) for level in levels]).take(codes)
            return total

        features = self._features
        return scores(
            self._job(one_select(query)), features.numbers[1:], features.categories, score
        )

    def evaluate(self, query: str) -> dict[str, Any]:
        """The metrics on the labelled rows of `query`, whose join is factorised as in training."""

        def choose(columns: Sequence[Column], _: Catalog) -> tuple[Features, Split]:
            self._features.check(columns)
            return self._features, Split()

        moments, _ = sums.sums(self._job(one_select(query)), choose)
        if not moments.parts:
            raise DataError("there is nothing to evaluate on: the query returns no labelled rows")
        pairs = zip(self._levels, moments.levels, strict=True)
        level_weights = [known.get(level, 0.0) for known, levels in pairs for level in levels]
        formula = Formula(*self._numbers, np.array(level_weights))
        return _metrics(formula, moments, list(moments.parts), "the query's rows")

    @cached_property
    def _features(self) -> Features:
        return Features.of(self.record.parameters["features"])

    @cached_property
    def _numbers(self) -> tuple[float, Floats, Floats]:
        intercept, *weights = (
            row.weight for row in self.record.weights[: len(self._features.numbers)]
        )
        return intercept, np.array([0, *weights]), np.array([0, *self.record.parameters["means"]])

    @cached_property
    def _levels(self) -> list[dict[str | None, float]]:
        known: dict[str, dict[str | None, float]] = {
            f.column: {} for f in self._features.categories
        }
        for feature, category, weight in self.record.weights[len(self._features.numbers) :]:
            known[feature][category] = weight
        return list(known.values())

    def _job(self, query: str) -> Job:
        options = self.record.options | {"timeout": None}
        return Job(self._session, query, options, load_record=lambda _: self.record)


def _weights(formula: Formula, design: Design) -> Iterator[Weight]:
    moments = design.moments
    yield Weight(INTERCEPT, None, formula.intercept)
    for feature, weight in zip(
        moments.features.numbers[1:], formula.weights[1:].tolist(), strict=True
    ):
        yield Weight(feature.name, None, weight)
    pairs = zip(moments.features.categories, moments.levels, strict=True)
    every = [(feature.column, level) for feature, levels in pairs for level in levels]
    trained = np.flatnonzero(design.system.level_counts)
    for i, weight in zip(trained.tolist(), formula.level_weights[trained].tolist(), strict=True):
        yield Weight(*every[i], weight)


def _metrics(formula: Formula, moments: Moments, parts: list[int], on: str) -> dict[str, Any]:
    rows = Design(moments, parts, standardize=False, intercept=True)
    error = formula.squared_error(moments, parts) / rows.rows
    return {
        "on": on,
        "rows": round(rows.rows),
        "r2": None if rows.constant[0] else float(1 - error / rows.variances[0]),
        "rmse": float(np.sqrt(error)),
    }
