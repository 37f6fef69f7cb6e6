"""The `linear_reg` model type."""

from dataclasses import replace
from typing import Any, Self

from joinfit.engine.fitted.table_model import PenalisedModel
from joinfit.engine.frames import Rows
from joinfit.engine.job import Job
from joinfit.engine.join.covariance import sums
from joinfit.engine.join.planning import FeatureChooser
from joinfit.engine.models.linear import aggregates as stored
from joinfit.engine.models.linear import inference
from joinfit.engine.models.linear.aggregates import Aggregates
from joinfit.engine.models.linear.fitting import searches
from joinfit.engine.models.linear.recording import fitted_record
from joinfit.engine.options import COMMON_OPTIONS, Option, check_options, lowered
from joinfit.engine.record import Record
from joinfit.engine.training import table
from joinfit.engine.training.verdicts import baseline_notice
from joinfit.errors import DataError, LimitError, OptionError
from joinfit.planner.holdout.split import Dependence

_RETUNED = ("l1_reg", "l2_reg", "features", "standardize", "fit_intercept", "refit")


class LinearRegression(PenalisedModel):
    """Ridge, the lasso and the elastic net.

    Its record's weights are the intercept, the numbers in order, then each category's levels.
    """

    OPTIONS = (
        *table.TABLE_OPTIONS,
        Option("l1_reg", "float", 0.0, at_least=0),
        Option("group_by", "names", ()),
        Option("features", "names"),
        Option("keep_aggregates", "bool"),
    )

    @classmethod
    def train(cls, job: Job) -> Record:
        found: Any
        if job.options["group_by"]:
            from joinfit.engine.join.monomials.grouped import grouped_sums

            found, plan = grouped_sums(job, _choice(job))
        else:
            found, plan = sums.sums(job, _choice(job))
        training, held_out = table.training_folds(job, found)
        return fitted_record(job, Aggregates(found, training, held_out, list(job.notices)), plan)

    @classmethod
    def explain(cls, job: Job) -> str:
        if job.options["group_by"]:
            from joinfit.engine.join.monomials.grouped import explain

            return explain(job, _choice(job))
        return sums.explain(job, _choice(job))

    def summary(self) -> Rows[Any]:
        """The rows of `weights()`, each with its standard error, t statistic and p-value."""
        if self.l2_reg or self.record.options.get("l1_reg"):
            raise OptionError(
                "standard errors hold only for a fit with no penalty: train or retune with"
                " l2_reg = 0 and no l1_reg"
            )
        weights = self.weights()
        if (errors := self.record.arrays.get("standard_errors")) is not None:
            return inference.tested(weights, *errors.T)
        if cause := self.record.parameters.get("no_errors_because"):
            raise LimitError(
                "the model has no standard errors, because its rows are not independent and could"
                f" not be clustered: {cause}"
            )
        if (levels := sum(map(len, self.predictor.levels))) > inference.MAX_LEVELS:
            raise LimitError(
                f"standard errors need at most {inference.MAX_LEVELS:,} levels, and the model has"
                f" {levels:,}: leave out large categories"
            )
        raise DataError("the model has no standard errors, because its label is constant")

    def retune(self, **changes: Any) -> Self:
        """The model that training with these options changed would have given, reading no table.

        It is not stored, and this one is left as it is. The one exception is a fit with no penalty
        on a query that repeats the label's row, whose standard errors need the rows.
        """
        record = self.record
        if fixed := [name for name in lowered(changes) if name not in _RETUNED]:
            raise OptionError(f"retune cannot change {fixed[0]}, only {', '.join(_RETUNED)}")
        aggregates: Aggregates | None = record.in_hand or stored.decode(record.arrays)
        if aggregates is None:
            raise OptionError(
                f"model {self.name!r} came without its aggregates: retune the model that training"
                " returns, or train with keep_aggregates = true, and share or export it whole"
            )
        options = check_options(record.options | lowered(changes), COMMON_OPTIONS + self.OPTIONS)
        if searches(options) and len(aggregates.training) < 2 and not searches(record.options):
            raise OptionError(
                "give l2_reg: the rows were not cut into folds in training, so it cannot be chosen"
            )
        job = Job(self._session, record.query, options, lambda _: record)
        job.notices += aggregates.notices
        by_column = options["split_column"] is not None
        job.facts["ordered_split"] = record.parameters.get("ordered_split", by_column)
        job.facts["dependence"] = record.parameters.get("dependence", Dependence.NONE)
        new = fitted_record(job, aggregates, record.plan)
        if notice := baseline_notice(new.metrics):
            job.notice(notice)
        retuned = replace(
            record,
            parameters=record.parameters | new.parameters,
            weights=new.weights,
            arrays=new.arrays,
            metrics=new.metrics,
            counts=new.counts,
            in_hand=aggregates,
            options=options,
            notices=job.notices,
            timings=job.timings,
            name=None,
            version=None,
        )
        return type(self)(retuned, self._session)

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn pipeline that predicts the same from a data frame."""
        if self.record.options.get("group_by"):
            raise OptionError("a model with group_by is many models, and has no one estimator")
        from joinfit.engine.models.linear.conversion import regression_pipeline

        return regression_pipeline(self.predictor)


def _choice(job: Job) -> FeatureChooser:
    if job.options["group_by"] and job.options["keep_aggregates"]:
        raise OptionError("the aggregates of groups cannot be stored: leave out keep_aggregates")
    return table.choice(job, "number", folds=searches(job.options), clusters=True)
