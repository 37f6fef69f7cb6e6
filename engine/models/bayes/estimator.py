"""The `naive_bayes` estimator.

By default it reads the rows, as one read then serves both the fit and the metrics. With
execution = 'database' it takes sums by class from PostgreSQL, which also computes the metrics.
"""

from dataclasses import dataclass, replace

from joinfit.engine.join.monomials.sums import MonomialSums
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.bayes.distributions import ClassDistributions, Multinomial
from joinfit.engine.models.bayes.tallies import Tallies
from joinfit.engine.record import Weights
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training.classes import Classifier
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.counting import rows_behind
from joinfit.engine.training.estimator import DataRequest, Description, Fits, option
from joinfit.engine.training.folds import Folds
from joinfit.engine.training.notices import ColumnSummary
from joinfit.errors import Error, TrainingError

BayesData = JoinRows | MonomialSums

# A variance that is this share of its mean's squared distance from the shift has five digits left.
_LEAST_RESOLVED_VARIANCE = 1e-10


class _VarianceCancelled(TrainingError):
    """Rounding has left a class's variance too few digits.

    PostgreSQL sums every class's values less one typical value, the *shift*. Digits cancel if a
    class is narrow and far from that shift.
    """


@dataclass(frozen=True)
class BayesFit:
    """A fitted naive Bayes model, with the tallies that it was estimated from."""

    tallies: Tallies
    distributions: ClassDistributions
    predictor: Predictor
    refitted: "BayesFit | None" = None  # the final model, if it was estimated ahead of time


@dataclass(frozen=True, kw_only=True)
class NaiveBayes(Classifier[BayesData, BayesFit]):
    """Within a class, each number is Gaussian, each category multinomial, and all independent."""

    READS_ROWS = True
    UNUSED_OPTIONS = ("l2_reg", "fit_intercept")

    alpha: float = option("float", 1.0, above=0)
    var_smoothing: float = option("float", 1e-9, at_least=1e-14)

    def data_request(self, execution: str) -> DataRequest:
        if execution == "database":
            return DataRequest("monomials", label="class", interactions=False)
        return DataRequest("rows", label="class")

    def fallback_request(self, error: Error, execution: str) -> DataRequest | None:
        if isinstance(error, _VarianceCancelled):
            return DataRequest("rows", label="class", ignore_execution=True)
        return None

    def fit(self, data: BayesData, folds: Folds, context: FitContext) -> BayesFit:
        if isinstance(data, JoinRows):
            tallies = Tallies.empty(len(data.classes), len(data.features.numbers), data.levels)
            tallies.add_rows(data, folds.training, context.check_cancelled)
            return self._estimate(tallies, data, folds.training, context)
        first = self._fit_sums(data, folds.training, context)
        if not folds.refits:
            return first
        # If the sums fail the final model, that should be known before the metrics are computed.
        return replace(first, refitted=self._fit_sums(data, folds.final, context))

    def refit(
        self, first: BayesFit, data: BayesData, folds: Folds, context: FitContext
    ) -> BayesFit:
        if first.refitted is not None:
            return first.refitted
        assert isinstance(data, JoinRows)
        first.tallies.add_rows(data, folds.held_out, context.check_cancelled)
        return self._estimate(first.tallies, data, folds.final, context)

    def describe(
        self, fits: Fits[BayesFit], data: BayesData, folds: Folds, context: FitContext
    ) -> Description:
        distributions, predictor = fits.final.distributions, fits.final.predictor
        assert predictor.classes is not None
        names = predictor.classes.names
        by_class = [
            distributions.weights(label, data.features, predictor.levels)
            for label in range(len(names))
        ]
        columns = None
        if not isinstance(data, JoinRows):
            columns = ColumnSummary(
                data.features,
                distributions.overall.constant,
                distributions.overall.all_null,
                level_counts=[len(levels) for levels in predictor.levels],
                rows=sum(data.counts.values()),
                duplicates={},  # finding those takes products of different features
            )
        return Description(
            Weights.of(*by_class),
            parameters={"weight_runs": [[name, len(by_class[0])] for name in names]},
            columns=columns,
            ignores_sample=True,
        )

    def _fit_sums(self, sums: MonomialSums, folds: list[int], context: FitContext) -> BayesFit:
        fit = self._estimate(Tallies.from_sums(sums, folds), sums, folds, context)
        estimated = fit.distributions
        distances = (estimated.means - fit.tallies.shifts) ** 2
        cancelled = estimated.variances < _LEAST_RESOLVED_VARIANCE * distances
        if cancelled[fit.tallies.weights > 0][:, estimated.varying].any():
            reason = "PostgreSQL's sums left a class's variance too few digits"
            context.notice(f"the rows were read, as {reason}")
            raise _VarianceCancelled(reason)
        return fit

    def _estimate(
        self, tallies: Tallies, data: BayesData, folds: list[int], context: FitContext
    ) -> BayesFit:
        features, classes = data.features, self.choose_classes(data)
        overall, means, variances = tallies.moments(features)
        overall.check(features)
        class_weights = self.class_weights(features.numbers[0], classes, tallies.weights, context)
        priors = tallies.weights * class_weights

        # As in scikit-learn, each variance gains a share of the largest one. Standardising the
        # numbers makes that a share of its own.
        largest = overall.variances if self.standardize else overall.variances[1:].max(initial=0)
        variances = variances + self.var_smoothing * largest
        # The option is a number of rows, and the tallies are in units of sample weight.
        alpha = self.alpha * tallies.weights.sum() / rows_behind(data, folds).rows
        multinomials = [Multinomial.smoothed(counts, alpha) for counts in tallies.levels]

        estimated = ClassDistributions(
            priors / priors.sum(), means, variances, multinomials, overall
        )
        levels = data.levels[: len(features.categories)]  # sums list the label's after those
        predictor = Predictor(features, levels, estimated.log_likelihoods(), "softmax", classes)
        return BayesFit(tallies, estimated, predictor)
