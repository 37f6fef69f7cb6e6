"""A trained `linear_reg` model, with its standard errors, retuning and conversion."""

from collections import namedtuple
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy  # which loads `special` when it is first used

from joinfit.engine.arrays import Floats
from joinfit.engine.fitted.table_model import PenalisedModel
from joinfit.engine.frames import Rows
from joinfit.engine.job import Job
from joinfit.engine.models.linear import LinearRegression, standard_errors
from joinfit.engine.options import COMMON_OPTIONS, check_options, lowered
from joinfit.engine.training import loop, stored_covariance
from joinfit.errors import DataError, LimitError, OptionError

_RETUNED = ("l1_reg", "l2_reg", "features", "standardize", "fit_intercept", "refit")


class LinearModel(PenalisedModel):
    """Ridge regression, the lasso or the elastic net.

    Its weights are the intercept, the numbers in order, and then each category's levels.
    """

    def summary(self) -> Rows[Any]:
        """Return the rows of `weights()`, each with its standard error, t statistic and p-value."""
        if self.l2_reg or self.record.options.get("l1_reg"):
            raise OptionError(
                "standard errors hold only for a fit with no penalty: train or retune with"
                " l2_reg = 0 and no l1_reg"
            )
        if (errors := self.record.arrays.get("standard_errors")) is not None:
            return _with_t_tests(self.weights(), *errors.T)
        if cause := self.record.parameters.get("no_errors_because"):
            raise LimitError(
                "the model has no standard errors, because its rows are not independent and could"
                f" not be clustered: {cause}"
            )
        levels = sum(map(len, self.predictor.levels))
        if levels > standard_errors.MAX_LEVELS:
            raise LimitError(
                f"standard errors need at most {standard_errors.MAX_LEVELS:,} levels, and the model"
                f" has {levels:,}: leave out large categories"
            )
        raise DataError("the model has no standard errors, because its label is constant")

    def retune(self, **changes: Any) -> Self:
        """Return the model that training with these options would have given, reading no table.

        The new model is not stored, and this one is left as it is. The rows are read only for the
        standard errors of a fit with no penalty, on a query that repeats the label's row.
        """
        record = self.record
        if fixed := [name for name in lowered(changes) if name not in _RETUNED]:
            raise OptionError(f"retune cannot change {fixed[0]}, only {', '.join(_RETUNED)}")
        loaded = record.in_hand or stored_covariance.decode(record)
        if loaded is None:
            raise OptionError(
                f"model {self.name!r} came without its aggregates: retune the model that training"
                " returns, or train with keep_aggregates = true, and share or export it whole"
            )
        declared = COMMON_OPTIONS + loop.options_of(LinearRegression)
        options = check_options(record.options | lowered(changes), declared)
        estimator = LinearRegression.from_options(options)
        original = LinearRegression.from_options(check_options(record.options, declared))
        if estimator.searches and not original.searches and len(loaded.folds.training) < 2:
            raise OptionError(
                "give l2_reg: the rows were not cut into folds in training, so it cannot be chosen"
            )
        job = Job(self._session, record.query, options, load_record=lambda _: record)
        fitted = loop.fit(job, estimator, loaded)
        retuned = replace(
            fitted,
            parameters=record.parameters | fitted.parameters,
            model_type=record.model_type,
            query=record.query,
            options=options,
            notices=job.notices,
            timings=job.timings,
            search_path=record.search_path,
            time_zone=record.time_zone,
        )
        return type(self)(retuned, self._session)

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn pipeline that predicts the same from a data frame."""
        if self.record.options.get("group_by"):
            raise OptionError("a model with group_by is many models, and has no one estimator")
        from joinfit.engine.fitted.sklearn_pipeline import regression_pipeline

        return regression_pipeline(self.predictor)


def _with_t_tests(weights: Rows[Any], errors: Floats, degrees_of_freedom: Floats) -> Rows[Any]:
    """Add to each weight the two-sided test of its being 0, or None where it has no error."""
    columns = [*weights.columns, "std_error", "t", "p_value"]
    estimate: Any = namedtuple("Estimate", columns)  # type: ignore[misc]
    t = np.array([row.weight for row in weights]) / np.where(errors > 0, errors, np.nan)
    p_values = 2 * scipy.special.stdtr(degrees_of_freedom, -abs(t))
    tests = np.column_stack([errors, t, p_values]).tolist()
    rows = (
        estimate(*row, *(test if test[0] else [None] * 3))
        for row, test in zip(weights, tests, strict=True)
    )
    return Rows(rows, columns)
