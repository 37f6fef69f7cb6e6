"""A predictor's metrics on labelled rows, each beside that of the mean or the majority."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from joinfit.engine.arrays import Floats
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.scoring.forms.polynomial.form import Polynomial
from joinfit.engine.scoring.metrics.class_metrics import measure_classes
from joinfit.engine.scoring.metrics.number_metrics import (
    exact_errors,
    measure_numbers,
    of_squared_error,
)
from joinfit.engine.scoring.predictor import Predictor

_PIECE_SCORES = 1 << 18


class Measured(NamedTuple):
    metrics: dict[str, Any]
    curves: dict[str, Floats]  # small enough for a record's arrays


def measure(
    predictor: Predictor,
    blocks: JoinRows,
    folds: Collection[int],
    on: str,
    scores: Callable[[Chunk], Floats] | None = None,
) -> Measured:
    """In one pass of scoring, or from `scores` that the caller already holds.

    Where rows are sampled, `sampled` names the metrics that rest on the sample.
    """
    chunks = [chunk for chunk in blocks.of(folds) if chunk.rows.size]
    if scores is None:
        if isinstance(predictor.form, Polynomial):  # which keeps each dimension row's share
            rows = sum(relation.size for relation in blocks.dimensions)
            what = f"scoring {rows:,} rows of dimensions"
            blocks.memory.require(16 * rows * predictor.form.outputs, what, "select fewer rows")
        score = predictor.scorer(blocks.levels)
        chunks = [piece for chunk in chunks for piece in _pieces(chunk, predictor.form.width)]

        def scores(chunk: Chunk) -> Floats:
            return score(chunk.rows)

    of_task = measure_numbers if predictor.classes is None else measure_classes
    metrics, curves = of_task(predictor, blocks, chunks, scores)
    if blocks.sampled:
        exact = exact_errors(predictor, blocks, folds)
        baseline = metrics.pop("baseline") | exact.pop("baseline", {})
        sampled = {
            "rows": sum(chunk.rows.size for chunk in chunks),
            "metrics": [name for name in metrics if name not in exact],
        }
        metrics |= exact | {"baseline": baseline, "sampled": sampled}
    return Measured({"on": on, "rows": round(blocks.rows(folds))} | metrics, curves)


def _pieces(chunk: Chunk, width: int) -> list[Chunk]:
    """Cut a chunk so that its scores, `width` for each row, take little memory."""
    size = _PIECE_SCORES // max(width, 4)
    return [chunk.take(slice(start, start + size)) for start in range(0, chunk.rows.size, size)]


def regression_metrics(on: str, rows: float, error: float, variance: float) -> dict[str, Any]:
    """Those that moments give: from the mean squared error, and the label's variance or 0."""
    return {"on": on, "rows": round(rows)} | of_squared_error(error, variance)
