"""What a model on a design says about its rows and columns."""

from collections.abc import Iterator, Sequence

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.columns import DesignColumns
from joinfit.engine.design.matrix import DesignMatrix
from joinfit.engine.job import Job
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.optim.lbfgs import Minimum
from joinfit.engine.training import duplicates
from joinfit.engine.training.notices import constant, duplicate, of_level_count
from joinfit.planner.features.roles import Features

_CURVE_POINTS = 1000


def column_notices(
    features: Features, columns: DesignColumns, fingerprints: Floats, rows: float
) -> Iterator[str]:
    """Of the columns that can add nothing to a model."""
    prints, *of_levels = np.split(fingerprints, columns.offsets[:-1])
    found = duplicates.Fingerprints(prints * (columns.variances > 0), of_levels)
    copies = duplicates.find(features, found, rows)
    for slot, feature in enumerate(features.numbers[1:], 1):
        if columns.variances[slot] == 0:
            yield constant(feature, columns.stats.all_null[slot])
        elif feature in copies:
            yield duplicate(feature, copies[feature])
    for feature, own in zip(features.categories, of_levels, strict=True):
        if notice := of_level_count(feature, int(np.count_nonzero(own)), rows):
            yield notice
        elif feature in copies:
            yield duplicate(feature, copies[feature])


def fingerprints(design: DesignMatrix) -> Floats:
    """Each column times one random vector, so that equal columns come out equal."""
    longest = max(tile.rows.size for tile in design.tiles)
    noise = np.random.default_rng(0).normal(size=(longest + len(design.tiles), 1))
    starts = {tile: start for start, tile in enumerate(design.tiles)}

    def work(tile: Chunk) -> tuple[float, Floats]:
        return 0, noise[starts[tile] :][: tile.rows.size]

    return design.transposed_product(work, 1)[1].values[:, 0]


def convergence(
    job: Job, first: Sequence[Minimum], final: Sequence[Minimum]
) -> tuple[dict[str, object], dict[str, Floats]]:
    """The parameters and arrays that tell how the solver did. The fits' objectives add up.

    The curve is of the `first` fits, as a refit starts almost at its end.
    """
    if stopped := [fit for fit in (*first, *final) if not fit.converged]:
        job.notice(
            f"the solver did not converge in max_iterations = {job.options['max_iterations']}:"
            " raise that, or l2_reg"
            if stopped[0].iterations >= job.options["max_iterations"]
            else "the solver did not converge, as no step lowers the loss any further: raise"
            " l2_reg, and see that the loss is smooth"
        )
    iterations = max(fit.iterations for fit in first)
    steps = np.unique(np.linspace(0, iterations, _CURVE_POINTS).round().astype(int))
    values = sum(np.take(fit.curve, steps, mode="clip") for fit in first)
    parameters: dict[str, object] = {
        "converged": not stopped,
        "iterations": iterations,
        "objective": sum(fit.value for fit in final),
        "loss_step": "iteration",
    }
    return parameters, {"loss_curve": np.column_stack([steps, values])}
