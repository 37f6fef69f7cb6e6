"""What a model on a design says about its rows and columns."""

from collections.abc import Iterator, Sequence

import numpy as np

from joinfit.engine.evaluator.blocks import Floats
from joinfit.engine.job import Job
from joinfit.engine.models.glm.design import Design
from joinfit.engine.models.glm.lbfgs import Fit
from joinfit.engine.models.table import Parted
from joinfit.engine.normalised.relation import Chunk

_CURVE_POINTS = 1000


def counts(
    job: Job, rows: Parted, fitted: Sequence[int], held_out: Sequence[int]
) -> dict[str, int]:
    if rows.unlabelled:
        job.notice(f"{rows.unlabelled:,.0f} rows have a NULL label, and are left out")
    return {
        "rows": round(sum(rows.counts.values())),
        "training_rows": round(sum(rows.counts[part] for part in fitted)),
        "held_out_rows": round(sum(rows.counts[part] for part in held_out)),
        "null_label_rows": round(rows.unlabelled),
    }


def sampled(design: Design) -> dict[str, int]:
    design.job.notice(
        f"the join has {design.blocks.rows(design.parts):,.0f} rows, which is over max_listed_rows,"
        f" so the model is fitted to a uniform sample of {design.rows:,}"
    )
    return {"sampled_rows": design.rows}


def column_notices(design: Design) -> Iterator[str]:
    """Of the columns that can add nothing to a model."""
    features, columns = design.blocks.features, design.columns
    prints, *of_levels = np.split(_fingerprints(design), columns.offsets[:-1])
    varying = np.flatnonzero(columns.variances > 0)
    for slot, feature in enumerate(features.numbers[1:], 1):
        twins = varying[np.isclose(abs(prints[varying]), abs(prints[slot]), 1e-11, 0)]
        if columns.variances[slot] == 0:
            what = "is NULL in every row" if columns.all_null[slot] else "is constant"
            yield f'column "{feature.name}" {what}'
        elif twins[0] < slot and columns.total > 2:
            yield f'column "{feature.name}" duplicates "{features.numbers[twins[0]].name}"'

    seen: list[tuple[str, Floats]] = []
    for feature, own in zip(features.categories, of_levels, strict=True):
        own = np.sort(own[own != 0])
        alike = (name for name, other in seen if len(other) == len(own) and np.allclose(own, other))
        if len(own) == 1:
            yield f'column "{feature.name}" has only one level'
        elif len(own) == design.rows > 10:
            yield f'column "{feature.name}" is different in every row: should it be in id_columns?'
        elif twin := next(alike, None):
            yield f'column "{feature.name}" duplicates "{twin}"'
        seen.append((feature.name, own))


def _fingerprints(design: Design) -> Floats:
    """Each column times one random vector, so that equal columns come out equal."""
    longest = max(tile.rows.size for tile in design.tiles)
    noise = np.random.default_rng(0).normal(size=(longest + len(design.tiles), 1))
    starts = {tile: start for start, tile in enumerate(design.tiles)}

    def work(tile: Chunk) -> tuple[float, Floats]:
        return 0, noise[starts[tile] :][: tile.rows.size]

    return design.sweep(work, 1)[1].rows[:, 0]


def convergence(job: Job, fits: Sequence[Fit]) -> tuple[dict[str, object], dict[str, Floats]]:
    """The parameters and arrays that tell how the solver did. Its fits' objectives add up."""
    if stopped := [fit for fit in fits if not fit.converged]:
        job.notice(
            f"the solver did not converge in max_iterations = {job.options['max_iterations']}:"
            " raise that, or l2_reg"
            if stopped[0].iterations >= job.options["max_iterations"]
            else "the solver did not converge, as no step lowers the loss any further: raise"
            " l2_reg, and see that the loss is smooth"
        )
    iterations = max(fit.iterations for fit in fits)
    steps = np.unique(np.linspace(0, iterations, _CURVE_POINTS).round().astype(int))
    values = sum(np.take(fit.curve, steps, mode="clip") for fit in fits)
    parameters = {
        "converged": not stopped,
        "iterations": iterations,
        "objective": sum(fit.value for fit in fits),
        "loss_step": "iteration",
    }
    return parameters, {"loss_curve": np.column_stack([steps, values])}
