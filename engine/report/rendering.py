"""Filling the templates. Users' text reaches the page through Jinja alone, which escapes it."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from joinfit.engine.models.base import Model
from joinfit.engine.models.predictor import TableModel
from joinfit.engine.report.charts import charts
from joinfit.engine.report.rankings import rankings
from joinfit.engine.report.vertex_map import vertex_map
from joinfit.errors import OptionError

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


def render(template: str, model: Model, query: str | None) -> str:
    record = model.record
    metrics, curves = record.metrics, record.arrays
    labelled = isinstance(model, TableModel) and "label" in record.options
    if query is not None:
        if not isinstance(model, TableModel) or not labelled:
            raise OptionError(f"a {record.model_type} model is not measured on a query: omit it")
        measured = model.measure(query)
        metrics, curves = measured.metrics, curves | measured.curves
    confusion = metrics.get("confusion", [])
    classes = model.predictor.classes if isinstance(model, TableModel) else None
    return (
        _environment()
        .get_template(template)
        .render(
            record=record,
            metrics=metrics,
            confusion=confusion if len(confusion) <= _MOST_CLASSES else [],
            classes=classes.names if classes else (),
            charts=charts(curves, record.parameters),
            could_measure=labelled
            and query is None
            and not {"residual_curve", "roc_curve"} & curves.keys()
            and not (classes and len(classes) > 2),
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
