"""The `logistic_reg`, `svm` and `poisson_reg` model types."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.blas import one_blas_thread
from joinfit.engine.design.columns import DesignColumns
from joinfit.engine.design.matrix import DesignMatrix
from joinfit.engine.fitted.table_model import PenalisedModel
from joinfit.engine.job import Job
from joinfit.engine.join.rows import read
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.glm import diagnostics
from joinfit.engine.models.glm.objectives import LabelCoding
from joinfit.engine.models.glm.solver import is_factorised, solve
from joinfit.engine.optim import losses
from joinfit.engine.optim.custom_loss import CustomLoss
from joinfit.engine.optim.lbfgs import Minimum
from joinfit.engine.optim.losses import Loss, hinge
from joinfit.engine.options import Option
from joinfit.engine.record import Record
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.scoring.forms.polynomial.form import linear
from joinfit.engine.scoring.metrics.measuring import measure
from joinfit.engine.scoring.predictor import LinkName, Predictor
from joinfit.engine.training import table
from joinfit.engine.training.classes import (
    CLASS_OPTIONS,
    choose_classes,
    class_totals,
    class_weights,
)
from joinfit.engine.training.counting import rows_behind
from joinfit.engine.training.verdicts import report_giveaways
from joinfit.errors import DataError, OptionError
from joinfit.planner.features.roles import LabelKind

SOLVER_OPTIONS = (
    *table.TABLE_OPTIONS,
    *table.ITERATIVE_OPTIONS,
    Option("max_iterations", "int", 1000, at_least=1),
)
_SEPARATED = 1e-7  # a mean loss


@dataclass(frozen=True)
class Task:
    """What a model type asks of the solver."""

    loss: Loss
    link: LinkName
    targets: Sequence[LabelCoding]  # each is fitted by itself
    classes: Classes | None = None
    intercept: float = 0  # to start from
    gain: float = 1  # from a score to what the link takes
    loss_unit: float = 1  # the size of the loss, if it grows with the label's units

    @property
    def width(self) -> int:
        return self.targets[0].width


class Solved(PenalisedModel):
    """A model whose weights the solver found."""

    @property
    def converged(self) -> bool:
        return bool(self.record.parameters["converged"])

    @property
    def objective(self) -> float:
        """The mean loss plus the penalty, on the rows that the weights were fitted to."""
        return float(self.record.parameters["objective"])


class LinearByLoss(Solved):
    LABEL: ClassVar[LabelKind] = "class"

    @classmethod
    @abstractmethod
    def task(cls, job: Job, blocks: JoinRows, folds: list[int]) -> Task: ...

    @classmethod
    def explain(cls, job: Job) -> str:
        return read.explain(job, table.choice(job, cls.LABEL))

    @classmethod
    def train(cls, job: Job) -> Record:
        with read.blocks(job, table.choice(job, cls.LABEL)) as blocks:
            training, held_out = table.training_folds(job, blocks)
            columns = len(blocks.features.numbers) + sum(map(len, blocks.levels))
            with one_blas_thread(blocks.rows(training) * max(columns, 10) > 50_000):
                return cls._train(job, blocks, training, held_out)

    @classmethod
    def _train(cls, job: Job, blocks: JoinRows, training: list[int], held_out: list[int]) -> Record:
        with job.stage("solve"):
            task = cls.task(job, blocks, training)
            design = DesignMatrix(
                blocks,
                training,
                width=task.width,
                fit_intercept=job.options["fit_intercept"],
                standardize=job.options["standardize"],
                check_cancelled=lambda: job.advance(0),
            )
            penalty = _penalty(job, design, task)
            fits = first = _fit(job, design, task, penalty, [None] * len(task.targets))
        with job.stage("evaluate"):
            on = table.measured_on(held_out)
            fitted = _predictor(blocks, design.columns, task, fits, task.gain)
            measured = measure(fitted, blocks, held_out or training, on)
        if held_out and job.options["refit"]:
            with job.stage("refit"):
                task, before = cls.task(job, blocks, training + held_out), design.columns
                design = design.standardised_on(training + held_out)
                penalty = _penalty(job, design, task)
                warm = [
                    replace(f, weights=design.columns.restandardise(f.weights, before))
                    for f in fits
                ]
                fits = _fit(job, design, task, penalty, warm)

        counts = table.counted(job, blocks, design.folds, held_out)
        if not is_factorised(design, task.loss):
            counts |= table.sampled(job, blocks)
        prints = diagnostics.fingerprints(design)
        for notice in diagnostics.column_notices(
            blocks.features, design.columns, prints, design.n_rows
        ):
            job.notice(notice)
        if task.classes and not penalty and any(0 <= fit.value < _SEPARATED for fit in fits):
            job.notice(
                "the classes are separable, so with l2_reg = 0 the size of the weights is arbitrary"
            )
        report_giveaways(job, blocks, measured.metrics)
        parameters, curve = diagnostics.convergence(job, first, fits)
        weights = _predictor(blocks, design.columns, task, fits, 1).linear_weights()
        if task.classes and len(task.classes) > 2:
            run = len(weights) // len(task.classes)
            parameters["weight_runs"] = [[name, run] for name in task.classes.names]
        names = (feature.name for feature in blocks.features.numbers[1:])
        scales = dict(zip(names, np.sqrt(design.columns.variances[1:]).tolist(), strict=True))
        return _predictor(blocks, design.columns, task, fits, task.gain).record(
            parameters=parameters | {"l2_reg": penalty, "scales": scales},
            weights=weights,
            metrics=measured.metrics,
            arrays=measured.curves | curve,
            counts=counts,
            plan=blocks.plan,
        )


class LogisticRegression(LinearByLoss):
    """Binary or multinomial, by the logistic or the exponential loss."""

    OPTIONS = (
        *SOLVER_OPTIONS,
        *CLASS_OPTIONS,
        Option("loss", "python", "logistic", choices=("logistic", "exponential")),
    )

    @classmethod
    def task(cls, job: Job, blocks: JoinRows, folds: list[int]) -> Task:
        task, loss = _one_against_the_rest(job, blocks, folds), job.options["loss"]
        if (count := len(task.targets)) == 1:
            if loss == "exponential":  # whose minimum is at half the log-odds
                return replace(task, loss=losses.exponential, link="logistic", gain=2)
            return replace(
                task, loss=task.loss if callable(loss) else losses.logistic, link="logistic"
            )
        if callable(loss):
            return task
        together = [LabelCoding(count, None, task.targets[0].class_weights)]
        joint = losses.multinomial if loss == "logistic" else losses.multiclass_exponential
        return Task(joint, "softmax", together, task.classes)


class SupportVectorMachine(LinearByLoss):
    """By the hinge loss. Of more than two classes, each is fitted against the rest."""

    OPTIONS = (
        *SOLVER_OPTIONS,
        *CLASS_OPTIONS,
        Option("loss", "python", "hinge", choices=("hinge",)),
    )

    @classmethod
    def task(cls, job: Job, blocks: JoinRows, folds: list[int]) -> Task:
        table.ignore(job, "threshold")  # which is of a probability
        return _one_against_the_rest(job, blocks, folds)


class PoissonRegression(LinearByLoss):
    """For counts and other amounts: the score is the logarithm of the mean."""

    LABEL = "number"
    OPTIONS = (
        *SOLVER_OPTIONS,
        Option("loss", "python", "poisson", choices=("poisson",)),
        Option("link", "text", "log", choices=("log", "identity")),
    )

    @classmethod
    def task(cls, job: Job, blocks: JoinRows, folds: list[int]) -> Task:
        own, logarithmic = _own_loss(job, blocks.of(folds)[0].label), job.options["link"] == "log"
        if not (own or logarithmic):
            raise OptionError("option link = 'identity' is for a loss of your own, from Python")
        factors = (factor for root in blocks.factorised for factor in root.walk())
        labels = [factor.label for factor in factors if factor.label is not None]
        lows = blocks.map(lambda chunk: chunk.label.min(initial=0), blocks.chunks)
        if not own and (least := min(*lows, *(each.min(initial=0) for each in labels), 0)) < 0:
            raise DataError(
                f'the label "{blocks.features.numbers[0].column}" is {least:g} in some row, and'
                " poisson_reg needs labels of 0 or more"
            )

        def sums(chunk: Chunk) -> Floats:
            weights = chunk.weights_or_ones()
            return np.array([weights.sum(), weights @ (chunk.label > 0), weights @ chunk.label])

        weight, weight_above_0, total = np.sum(blocks.map(sums, blocks.of(folds)), axis=0).tolist()
        mean = total / weight
        if not logarithmic:
            return Task(own or losses.poisson, "identity", [LabelCoding()], intercept=mean)
        start = float(np.log(mean)) if mean > 0 else 0
        # The unit is about 1 for counts of rare events, and the mean for amounts.
        unit = 1 if own or not total else total / weight_above_0
        return Task(own or losses.poisson, "exp", [LabelCoding()], intercept=start, loss_unit=unit)


def _penalty(job: Job, design: DesignMatrix, task: Task) -> float:
    """Return `l2_reg`, or else a penalty that weighs like one row of the whole query.

    Rows outside the design have no say, so they are taken to weigh what its own do on average.
    """
    if (given := job.options["l2_reg"]) is not None:
        return float(given)
    blocks = design.join_rows
    count = rows_behind(blocks, design.folds)
    return task.loss_unit / (count.rows / count.listed * blocks.rows(blocks.counts))


def _one_against_the_rest(job: Job, blocks: JoinRows, folds: list[int]) -> Task:
    label = blocks.features.numbers[0]
    classes = choose_classes(job, label, blocks.classes)
    by_class = class_weights(job, label, classes, class_totals(blocks, folds))
    weights = by_class if job.options["class_weight"] else None
    positives = range(len(classes)) if len(classes) > 2 else [classes.positive]
    loss = _own_loss(job, np.tile([-1.0, 1.0], 100)) or hinge
    return Task(loss, "margin", [LabelCoding(1, each, weights) for each in positives], classes)


def _own_loss(job: Job, labels: Floats) -> CustomLoss | None:
    if not callable(job.options["loss"]):
        return None
    loss = CustomLoss(job.options["loss"])
    loss.check_derivative(labels)
    return loss


def _fit(
    job: Job, design: DesignMatrix, task: Task, penalty: float, warm: Sequence[Minimum | None]
) -> list[Minimum]:
    cold = np.zeros((design.columns.size, task.width))
    cold[0] = task.intercept * design.columns.fit_intercept
    pairs = zip(task.targets, warm, strict=True)
    return [
        solve(
            design,
            task.loss,
            target,
            penalty,
            cold_start=cold,
            warm_start=fit,
            max_iterations=job.options["max_iterations"],
            on_step=job.advance,
        )
        for target, fit in pairs
    ]


def _predictor(
    blocks: JoinRows, columns: DesignColumns, task: Task, fits: Sequence[Minimum], gain: float
) -> Predictor:
    weights = columns.unscale(gain * np.hstack([fit.weights for fit in fits]))
    form = linear(columns.means, columns.centres, *weights)
    return Predictor(blocks.features, blocks.levels, form, task.link, task.classes)
