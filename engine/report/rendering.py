"""Filling the templates. Users' text reaches the page through Jinja alone, which escapes it."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from joinfit.engine.record import Record
from joinfit.engine.report.charts import charts
from joinfit.engine.report.rankings import rankings
from joinfit.engine.report.vertex_map import vertex_map
from joinfit.engine.scoring.metrics.measuring import Measured

_NAMES = {
    "r2": "R²",
    "f1": "F1",
    "rmse": "RMSE",
    "mae": "MAE",
    "auc": "AUC",
    "roc": "ROC",
    "pr": "PR",
}
_MOST_CLASSES = 16  # in a confusion matrix


def render(
    template: str, record: Record, classes: Sequence[str], measured: Measured | None = None
) -> str:
    """Any `measured` metrics and curves take the place of the record's."""
    metrics, curves = record.metrics, record.arrays
    if measured is not None:
        metrics, curves = measured.metrics, curves | measured.curves
    confusion = metrics.get("confusion", [])
    could_measure = (
        "label" in record.options
        and measured is None
        and not {"residual_curve", "roc_curve"} & curves.keys()
        and len(classes) <= 2
    )
    return (
        _environment()
        .get_template(template)
        .render(
            record=record,
            metrics=metrics,
            confusion=confusion if len(confusion) <= _MOST_CLASSES else [],
            classes=classes,
            charts=charts(curves, record.parameters),
            could_measure=could_measure,
            rankings=rankings(record),
            map=vertex_map(record) if record.vertices else None,
        )
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": _figure, "words": _words, "stacked": _stacked}
    return environment


def _figure(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return "—"
    return (f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}").replace("-", "−", 1)


def _stacked(equal_keys: str) -> str:
    """One key on a line, without the quotes that a plain name does not need."""
    return re.sub(r'"([a-z_][a-z0-9_]*)"', r"\1", equal_keys).replace(" = ", "\n")


def _words(key: str) -> str:
    text = " ".join(_NAMES.get(word, word) for word in key.split("_"))
    return text.replace("held out", "held-out").replace("null", "NULL")
