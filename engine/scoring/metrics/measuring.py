"""Measure a predictor on the rows of a join, in one pass of scoring."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.scoring.metrics.classification import measure_classification
from joinfit.engine.scoring.metrics.factorised import exact_error_metrics
from joinfit.engine.scoring.metrics.regression import measure_regression, squared_error_metrics
from joinfit.engine.scoring.predictor import Predictor

Metrics = dict[str, Any]

_SCORES_PER_PIECE = 1 << 18
_BYTES_PER_CACHED_VALUE = 16  # the value, and a copy while it is summed


class Measured(NamedTuple):
    """A predictor's metrics, and the curves that a report draws."""

    metrics: Metrics
    curves: dict[str, Floats]  # small enough to be stored among a record's arrays


def measure(
    predictor: Predictor,
    rows: JoinRows,
    folds: Collection[int],
    on: str,
    scores: Callable[[Chunk], Floats] | None = None,
) -> Measured:
    """Return the metrics and curves on these folds, which `on` describes to the user.

    A caller that has each chunk's scores already, of shape (rows, outputs), passes `scores`.
    If the join was sampled, the metric `sampled` names those that are estimates.
    """
    chunks = [chunk for chunk in rows.chunks_in(folds) if chunk.rows.size]
    if scores is None:
        scores = _chunk_scorer(predictor, rows)
        chunks = [piece for chunk in chunks for piece in _pieces(chunk, predictor.form.width)]

    measure_task = measure_regression if predictor.classes is None else measure_classification
    metrics, curves = measure_task(predictor, rows, chunks, scores)
    if rows.sampled:
        exact = exact_error_metrics(predictor, rows, folds)
        baseline = metrics.pop("baseline") | exact.pop("baseline", {})
        sampled = {
            "rows": sum(chunk.rows.size for chunk in chunks),
            "metrics": [name for name in metrics if name not in exact],
        }
        metrics |= exact | {"baseline": baseline, "sampled": sampled}
    return Measured({"on": on, "rows": round(rows.rows(folds))} | metrics, curves)


def regression_metrics(on: str, rows: float, error: float, variance: float) -> Metrics:
    """Return the metrics that follow from the mean squared error and the label's variance."""
    return {"on": on, "rows": round(rows)} | squared_error_metrics(error, variance)


def _chunk_scorer(predictor: Predictor, rows: JoinRows) -> Callable[[Chunk], Floats]:
    """Return a function that scores a chunk, after checking that what it caches fits in memory."""
    if cached_values := predictor.form.cached_values_per_row:
        row_count = sum(table.size for table in rows.dimensions)
        rows.memory.require(
            _BYTES_PER_CACHED_VALUE * row_count * cached_values,
            f"scoring {row_count:,} rows of dimensions",
            "select fewer rows",
        )
    score = predictor.scorer(rows.levels)
    return lambda chunk: score(chunk.rows)


def _pieces(chunk: Chunk, width: int) -> list[Chunk]:
    """Cut a chunk so that its scores, `width` for each row, take little memory."""
    size = _SCORES_PER_PIECE // max(width, 4)
    return [chunk.take(slice(start, start + size)) for start in range(0, chunk.rows.size, size)]
