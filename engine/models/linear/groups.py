"""`linear_reg` with `group_by`: a linear model for each group of rows, all in one predictor.

There is also a pooled model, of the numbers over all the rows. It scores the groups that training
never saw.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from joinfit.engine.design.covariance import LinearFormula
from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.monomials.grouped import GroupedMoments
from joinfit.engine.models.linear.base import LeastSquares
from joinfit.engine.models.linear.fitting import LinearFit, Regression
from joinfit.engine.models.linear.stacked import LEAST_PENALTY, fit_stacked
from joinfit.engine.scoring.forms.polynomial.form import Terms
from joinfit.engine.scoring.metrics.measuring import Measured
from joinfit.engine.scoring.predictor import Level, Predictor
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.estimator import DataRequest, SearchResult
from joinfit.engine.training.evaluation import metrics_from_squared_error
from joinfit.engine.training.folds import Folds
from joinfit.errors import OptionError, TrainingError

_SEARCHED_GROUPS = 24  # the penalty is chosen on this many groups, drawn at random
_GROUPS_THAT_WAKE_BLAS = 100


@dataclass(frozen=True, kw_only=True)
class GroupedFit(LinearFit):
    """The pooled model, which is `solved`, and a model for each group that has rows to fit."""

    moments: GroupedMoments
    regression_by_group: dict[int, Regression]  # in the order of the groups
    squared_error: float  # of the fits to the training rows, on the evaluated rows

    @property
    def regressions(self) -> list[Regression]:
        return [self.solved.regression, *self.regression_by_group.values()]

    @property
    def group_names(self) -> Sequence[Level]:
        return [group_name(self.moments.names(group)) for group in self.regression_by_group]

    @property
    def predictor(self) -> Predictor:
        """The pooled model, plus terms that hold the difference of each group's own from it."""
        pooled, *regressions = self.regressions
        group_codes = self.moments.group_codes[list(self.regression_by_group)].astype(np.int32)
        features, base, form = regressions[0].features, pooled.formula, pooled.form()
        centres, categories = base.means, len(features.categories)
        group_columns = tuple(range(categories, categories + group_codes.shape[1]))

        # The monomials are 1, each number, and each number's being NULL, which is written ~column.
        # A NULL is filled with the pooled mean, so the last of these move it to the group's mean.
        numbers = range(1, len(centres))
        monomials = ((), *((column,) for column in numbers), *((~column,) for column in numbers))
        differences = [
            [
                formula.at(centres) - base.at(centres),
                *(formula.slopes - base.slopes)[1:],
                *(formula.slopes * (formula.means - centres))[1:],
            ]
            for formula in (regression.formula for regression in regressions)
        ]
        weights = np.array(differences)[..., None]
        terms = [Terms(group_columns, group_codes, monomials, weights, centres)]

        # Each category has a weight for every pair of one of its levels and a group.
        code_by_level: list[dict[Level, int]] = [{} for _ in range(categories)]
        for category, known in enumerate(code_by_level):
            levels = [regression.levels[category] for regression in regressions]
            codes = [known.setdefault(name, len(known)) for names in levels for name in names]
            pairs = np.column_stack([codes, group_codes.repeat(list(map(len, levels)), axis=0)])
            weights = np.concatenate(
                [regression.level_weights[category] for regression in regressions]
            )
            columns, cells = (category, *group_columns), pairs.astype(np.int32)
            terms.append(Terms(columns, cells, ((),), weights[:, None, None], centres))
        return Predictor(
            replace(features, categories=features.categories + self.moments.features.groups),
            [*map(list, code_by_level), *self.moments.group_levels],
            replace(form, terms=(*form.terms, *terms)),
        )


@dataclass(frozen=True, kw_only=True)
class GroupedRegression(LeastSquares[GroupedMoments, GroupedFit]):
    """A linear model for each group, all with the same penalties.

    A group's moments are costly to assemble, so `fit` also evaluates and refits it while it has
    them. The later steps only hand over those results.
    """

    def data_request(self, execution: str) -> DataRequest:
        if self.keep_aggregates:
            raise OptionError(
                "the aggregates of groups cannot be stored: leave out keep_aggregates"
            )
        return DataRequest("covariance by group", label="number", clusters=True)

    def wakes_blas(self, data: GroupedMoments, folds: Folds) -> bool:
        return len(data) > _GROUPS_THAT_WAKE_BLAS

    def search(
        self, data: GroupedMoments, folds: Folds, context: FitContext
    ) -> SearchResult[GroupedFit]:
        drawn = np.random.default_rng(context.seed).permutation(len(data))[:_SEARCHED_GROUPS]
        samples = (self.selected(data[group][1], data.features) for group in drawn.tolist())
        return self.search_among(samples, folds, context)

    def fit(self, data: GroupedMoments, folds: Folds, context: FitContext) -> GroupedFit:
        pooled_moments = self.selected(data.pooled, data.features)
        pooled = self.solve(pooled_moments, folds.training, context)
        for_unseen = pooled.formula
        if folds.refits:
            pooled = self.solve(pooled_moments, folds.final, context, pooled)

        context.begin_stage("fitting each group", len(data))
        results: dict[int, tuple[Regression | None, float]] = {}
        l2_reg = self.l2_reg or 0.0
        is_plain_ridge = self.standardize and self.fit_intercept and not self.l1_reg
        if is_plain_ridge and self.features is None and l2_reg >= LEAST_PENALTY:
            stacked = fit_stacked(data, l2_reg, folds, context.check_cancelled)
            for group, regression, error in stacked:
                results[group] = regression, error
                context.advance(1)
        for group in sorted(set(range(len(data))) - results.keys()):
            moments = self.selected(data[group][1], data.features)
            try:
                results[group] = self.fit_group(moments, folds, for_unseen, context)
            except TrainingError as cause:
                name = group_name(data.names(group))
                raise TrainingError(f"in group {name!r}, {cause}") from None
            context.advance(1)

        regressions = {
            group: regression
            for group, (regression, _) in sorted(results.items())
            if regression is not None
        }
        total_error = sum(error for _, error in results.values())
        return GroupedFit(
            pooled, moments=data, regression_by_group=regressions, squared_error=total_error
        )

    def evaluate(self, fit: GroupedFit, data: GroupedMoments, folds: Folds) -> Measured:
        return metrics_from_squared_error(fit.squared_error, data.pooled, folds)

    def refit(
        self, first: GroupedFit, data: GroupedMoments, folds: Folds, context: FitContext
    ) -> GroupedFit:
        return first

    def fit_group(
        self, moments: Moments, folds: Folds, for_unseen: LinearFormula, context: FitContext
    ) -> tuple[Regression | None, float]:
        """Return a group's final model, if it has rows for one, and its evaluated squared error.

        A group with no training rows is evaluated by the formula `for_unseen` groups.
        """
        training, final, evaluated = (
            [fold for fold in listed if fold in moments.folds]
            for listed in (folds.training, folds.final, folds.evaluated)
        )
        solved = None
        if training:
            solved = self.solve(moments, training, context)
            formula = solved.formula
        else:
            formula = replace(for_unseen, level_weights=np.zeros(moments.offsets[-1]))
        error = formula.squared_error(moments, evaluated)
        if final != training:
            solved = self.solve(moments, final, context, solved)
        return (None if solved is None else solved.regression), error


def group_name(levels: Sequence[Level]) -> Level:
    """Name a group by its level, or by a JSON array of its levels in several columns."""
    return levels[0] if len(levels) == 1 else json.dumps(levels, ensure_ascii=False)
