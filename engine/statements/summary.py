"""Sum up a trained model in a few lines, for the terminal and for a job's output.

    CREATE MODEL delay: linear_reg, version 1
      rows: 1,000 = 900 for training + 100 held out
      rows in the final fit: 1,000
      on held-out rows: r2 0.75 (baseline 0), rmse 2 (baseline 4)
      baseline: always predicting the mean

Listings show the metrics of models that other roles stored, so any value may be of any JSON type.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from joinfit.engine.record import Record

# The counts that add up to "rows", in a table model and in a graph model.
_PARTS_OF_ROWS = {
    "training_rows": "for training",
    "held_out_rows": "held out",
    "edges": "distinct edges",
    "repeated_rows": "repeats",
    "null_end_rows": "with a NULL end",
    "self_loop_rows": "self-loops",
    "zero_weight_rows": "of weight 0",
    "other_component_rows": "outside the largest component",
}
_COUNT_NAMES = {
    "null_label_rows": "further rows left out for a NULL label",
    "refitted_rows": "rows in the final fit",
    "sampled_rows": "rows sampled for fitting",
}
# The metric that stands for a model in a listing is the first of these that it has.
_HEADLINE_METRICS = ("r2", "roc_auc", "auc", "accuracy", "micro_f1")
_BY_DEGREE = "popular_"  # the prefix of a link metric's value for a ranking by degree
# What the baseline is, by a metric that only its kind of model has.
_BASELINE_NAMES = {
    "rmse": "always predicting the mean",
    "f1": "always predicting the commonest class",
    "macro_f1": "giving every vertex the commonest labels",
    "inertia": "putting every row in one cluster",
    "auc": "ranking vertices by their number of edges",
}
_FIGURES_PER_LINE = 3


def record_text(record: Record) -> str:
    """Return what `CREATE MODEL` prints: the rows that were used, and the metrics."""
    lines = [f"CREATE MODEL {record.name}: {record.model_type}, version {record.version}"]
    lines += _count_lines(record.counts)
    baselines = _baselines(record.metrics)
    figures = [
        _figure(name, value, baselines.get(name)) for name, value in _scores(record.metrics).items()
    ]
    if figures:
        wrapped = ",\n    ".join(
            ", ".join(figures[start : start + _FIGURES_PER_LINE])
            for start in range(0, len(figures), _FIGURES_PER_LINE)
        )
        lines.append(f"on {record.metrics.get('on', 'its rows')}: {wrapped}")
    lines += [f"baseline: {words}" for name, words in _BASELINE_NAMES.items() if name in baselines]
    return "\n  ".join(lines)


def headline_text(metrics: Mapping[str, Any]) -> str:
    """Return a model's main metric beside its baseline, for one cell of a listing."""
    scores = _scores(metrics)
    for name in (*_HEADLINE_METRICS, *scores):
        if name in scores:
            figure = _figure(name, scores[name], _baselines(metrics).get(name))
            return f"{figure} on {metrics['on']}" if "on" in metrics else figure
    return ""


def _count_lines(counts: Mapping[str, int]) -> Iterator[str]:
    """Yield the rows as a sum of their parts, and then each other count that is not 0."""
    others = {name: count for name, count in counts.items() if count}
    parts = {name: others[name] for name in _PARTS_OF_ROWS if name in others}
    if parts and sum(parts.values()) == others.get("rows"):
        terms = [f"{others.pop(name):,} {_PARTS_OF_ROWS[name]}" for name in parts]
        total = others.pop("rows")
        yield f"rows: {total:,} = {' + '.join(terms)}" if len(terms) > 1 else f"rows: {terms[0]}"
    for name, count in others.items():
        words = name.replace("held_out", "held-out").replace("_", " ")
        yield f"{_COUNT_NAMES.get(name, words)}: {count:,}"


def _scores(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return the metrics that are single numbers, less the row count and the baselines."""
    return {
        name: value
        for name, value in _numbers(metrics).items()
        if name != "rows" and not name.startswith(_BY_DEGREE)
    }


def _baselines(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return the metrics of the trivial model that this one is compared with, if there is one."""
    if isinstance(metrics.get("baseline"), dict):
        return _numbers(metrics["baseline"])
    return {
        name.removeprefix(_BY_DEGREE): value
        for name, value in _numbers(metrics).items()
        if name.startswith(_BY_DEGREE)
    }


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def _figure(name: str, value: float, baseline: float | None) -> str:
    text = f"{name} {value:,}" if isinstance(value, int) else f"{name} {value:.4g}"
    return text if baseline is None else f"{text} (baseline {baseline:.4g})"
