"""The `naive_bayes` model type."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.fitted.table_model import TableModel
from joinfit.engine.job import Job
from joinfit.engine.join.monomials import sums as monomial_sums
from joinfit.engine.join.monomials.centring import rows_of
from joinfit.engine.join.reading import ScanContext
from joinfit.engine.join.rows import read
from joinfit.engine.models.bayes import tallies
from joinfit.engine.models.bayes.tallies import Tallies
from joinfit.engine.options import Option
from joinfit.engine.record import Record, Weight, Weights
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.scoring.forms.polynomial.form import EVERY_ROW, Polynomial, Terms
from joinfit.engine.scoring.metrics.in_database import of_scores
from joinfit.engine.scoring.metrics.measuring import measure
from joinfit.engine.scoring.predictor import Level, Predictor
from joinfit.engine.texts import Texts
from joinfit.engine.training import table
from joinfit.engine.training.classes import CLASS_OPTIONS, choose_classes, class_weights
from joinfit.engine.training.counting import rows_behind
from joinfit.engine.training.notices import of_constants, of_duplicates, of_levels
from joinfit.engine.training.verdicts import report_giveaways
from joinfit.planner.features.roles import Features
from joinfit.planner.plan import held_out_rows
from joinfit.planner.tree.factorise import JoinTree
from joinfit.sql.describe import describe

_REQUEST = monomial_sums.MonomialRequest(1, interactions=False)
_NEVER = -1e100  # the log of the prior of a class that only held-out rows have
_RESOLVED = 1e-10  # of the square of its distance from the shift: a variance has five digits left
_NO_METRICS = (
    "there are no metrics, as PostgreSQL would have to list over max_listed_rows rows of the join:"
    " raise that, or train with execution 'auto', which samples them"
)


class NaiveBayes(TableModel):
    """Within a class, each number is Gaussian, each category multinomial, and all independent."""

    OPTIONS = (
        *table.TABLE_OPTIONS,
        *table.ITERATIVE_OPTIONS,
        *CLASS_OPTIONS,
        Option("alpha", "float", 1.0, above=0),
        Option("var_smoothing", "float", 1e-9, at_least=1e-14),
    )

    @classmethod
    def train(cls, job: Job) -> Record:
        table.ignore(job, "l2_reg", "fit_intercept")
        return (_from_sums if job.options["execution"] == "database" else _from_rows)(job)

    @classmethod
    def explain(cls, job: Job) -> str:
        if job.options["execution"] == "database":
            return monomial_sums.estimate(job, table.choice(job, "class"), _REQUEST).plan
        return read.explain(job, table.choice(job, "class"))


def _from_sums(job: Job) -> Record:
    trees: list[JoinTree] = []

    def note(_: monomial_sums.Size, planned: list[JoinTree], __: ScanContext) -> None:
        trees[:] = planned

    sums, plan = monomial_sums.sums_unless(job, table.choice(job, "class"), _REQUEST, note)
    with job.stage("solve"):
        training, held_out = table.training_folds(job, sums)
        *levels, names = sums.levels
        classes = choose_classes(job, sums.features.numbers[0], list(map(str, names)))
        final = training + held_out * job.options["refit"]

        def fitted(own: list[int]) -> _Fit:
            counted = tallies.of_sums(sums, own)
            return _Fit(job, sums.features, levels, classes, counted, rows_behind(sums, own).rows)

        tested = fitted(training)
        fit = tested if final == training else fitted(final)
    if tested.blurred or fit.blurred:  # these sums have one shift for all the classes
        job.notice(
            "the rows were read, as PostgreSQL's sums left a class's variance too few digits"
        )
        return _from_rows(job)
    record = replace(fit.record(job, sums, final, held_out), plan=plan)
    if sums.count(sums.counts) > job.options["max_listed_rows"]:
        job.notice(_NO_METRICS)
        return record
    with job.stage("measure"):
        query = job.query
        if held_out:
            query = held_out_rows(trees, job.read(lambda snapshot: describe(snapshot, job.query)))
        on = table.measured_on(held_out)
        metrics = of_scores(
            replace(job, query=query), tested.predictor, lambda _: sums.features, on
        )
    report_giveaways(job, sums, metrics or {})
    return replace(record, metrics=metrics or {})


def _from_rows(job: Job) -> Record:
    """One read serves the sums and the metrics."""
    with rows_of(job, table.choice(job, "class")) as blocks, job.stage("solve"):
        training, held_out = table.training_folds(job, blocks)
        classes = choose_classes(job, blocks.features.numbers[0], blocks.classes)
        fit_of = partial(_Fit, job, blocks.features, blocks.levels, classes)
        check_cancelled = partial(job.advance, 0)
        counted = tallies.of_blocks(blocks, training, check_cancelled)
        fit = fit_of(counted, rows_behind(blocks, training).rows)
        on = table.measured_on(held_out)
        measured = measure(fit.predictor, blocks, held_out or training, on)
        if held_out and job.options["refit"]:
            training = training + held_out
            counted = tallies.of_blocks(blocks, held_out, check_cancelled, counted)
            fit = fit_of(counted, rows_behind(blocks, training).rows)
        record = fit.record(job, blocks, training, held_out)
        for notice in of_duplicates(blocks):
            job.notice(notice)
        report_giveaways(job, blocks, measured.metrics)
        arrays = record.arrays | measured.curves
        return replace(record, metrics=measured.metrics, arrays=arrays, plan=blocks.plan)


class _Fit:
    """The estimates, with a row for each class."""

    def __init__(
        self,
        job: Job,
        features: Features,
        levels: Sequence[Sequence[Level]],
        classes: Classes,
        counted: Tallies,
        rows: float,
    ) -> None:
        options = job.options
        spread, self._means, variances = counted.estimates(features)
        self._spread = spread
        spread.check(features)
        priors = counted.weights * class_weights(job, features.numbers[0], classes, counted.weights)
        self._priors = priors / priors.sum()

        self._slots = (np.flatnonzero(~spread.constant[1:]) + 1).tolist()
        floors = spread.variances if options["standardize"] else spread.variances[1:].max(initial=0)
        self._variances = variances + options["var_smoothing"] * floors
        distances = (self._means - counted.shifts) ** 2 * (counted.weights > 0)[:, None]
        self.blurred = bool((self._variances < _RESOLVED * distances)[:, self._slots].any())

        alpha = options["alpha"] * counted.weights.sum() / rows  # `rows` are those stood for
        self._seen = [np.flatnonzero(own.any(axis=0)) for own in counted.levels]
        smoothed = [
            own[:, seen] + alpha for own, seen in zip(counted.levels, self._seen, strict=True)
        ]
        self._shares = [own / own.sum(axis=1, keepdims=True) for own in smoothed]
        self.predictor = Predictor(features, levels, self._log_likelihoods(), "softmax", classes)

    def record(
        self, job: Job, rows: table.Parted, training: list[int], held_out: list[int]
    ) -> Record:
        assert self.predictor.classes is not None
        of_categories = of_levels(rows.features, self.predictor.levels, sum(rows.counts.values()))
        constants = of_constants(rows.features, self._spread.constant, self._spread.all_null)
        for notice in (*constants, *of_categories):
            job.notice(notice)
        runs = [Weights.of(*self._estimates(label)) for label in range(len(self._priors))]
        names = self.predictor.classes.names
        return self.predictor.record(
            parameters={"weight_runs": [[name, len(runs[0])] for name in names]},
            weights=Weights.of(*runs),
            counts=table.counted(job, rows, training, held_out),
        )

    def _log_likelihoods(self) -> Polynomial:
        monomials = ((), *((slot, slot) for slot in self._slots))
        terms = []
        for label, prior in enumerate(self._priors.tolist()):
            variances = self._variances[label, self._slots]
            constant = np.log(prior) - np.log(2 * np.pi * variances).sum() / 2 if prior else _NEVER
            weights: Floats = np.append(constant, -0.5 / variances * bool(prior))[None, :, None]
            terms.append(Terms((), EVERY_ROW, monomials, weights, self._means[label], label))
        for category, (seen, shares) in enumerate(zip(self._seen, self._shares, strict=True)):
            cells, logs = seen.astype(np.int32)[:, None], np.log(shares).T[:, None, :]
            terms.append(Terms((category,), cells, ((),), logs.copy(), self._spread.means))
        return Polynomial(self._spread.means, tuple(terms), len(self._priors))

    def _estimates(self, label: int) -> Iterator[Sequence[Weight]]:
        features = self.predictor.features
        yield [Weight("(prior)", None, float(self._priors[label]))]
        for slot in self._slots:
            name = features.numbers[slot].name
            yield [Weight(name, "mean", float(self._means[label, slot]))]
            yield [Weight(name, "variance", float(self._variances[label, slot]))]
        for c, feature in enumerate(features.categories):
            levels = Texts.of(self.predictor.levels[c]).take(self._seen[c])
            yield Weights.of_feature(feature.column, levels, self._shares[c][label])
