"""Fill the report's templates from a model's record.

Users' text reaches the page only through Jinja, which escapes it.
"""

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

_ABBREVIATIONS = {
    "r2": "R²",
    "f1": "F1",
    "rmse": "RMSE",
    "mae": "MAE",
    "auc": "AUC",
    "roc": "ROC",
    "pr": "PR",
}
_MAX_CLASSES = 16  # a larger confusion matrix is not shown


def render(
    template: str, record: Record, classes: Sequence[str], measured: Measured | None = None
) -> str:
    """Return the HTML of "page.html", a whole page, or of "report.html", a notebook's fragment.

    If `measured` is given, its metrics and curves take the place of the record's.
    """
    metrics, curves = record.metrics, record.arrays
    if measured is not None:
        metrics, curves = measured.metrics, curves | measured.curves
    confusion = metrics.get("confusion", [])
    # A model that was fitted to aggregates has no curves, but can be given rows to draw them from.
    suggest_query = (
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
            confusion=confusion if len(confusion) <= _MAX_CLASSES else [],
            classes=classes,
            charts=charts(curves, record.parameters),
            suggest_query=suggest_query,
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
    environment.filters |= {
        "figure": _format_figure,
        "option": _format_option,
        "words": _key_as_words,
        "stacked": _stack_join_keys,
    }
    return environment


def _format_figure(value: Any) -> str:
    """Write a count in full, a float to about four digits, and a missing value as a dash."""
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return "—"
    text = f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return text.replace("-", "−", 1)


def _format_option(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return str(value)


def _stack_join_keys(equal_keys: str) -> str:
    """Put each key of `a.k = b.k` on its own line, without quotes that it does not need."""
    return re.sub(r'"([a-z_][a-z0-9_]*)"', r"\1", equal_keys).replace(" = ", "\n")


def _key_as_words(key: str) -> str:
    """Turn the key of a metric or a count into a label: "roc_auc" becomes "ROC AUC"."""
    text = " ".join(_ABBREVIATIONS.get(word, word) for word in key.split("_"))
    return text.replace("held out", "held-out").replace("null", "NULL")
