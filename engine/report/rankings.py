"""The largest of a record's weights or importances."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from typing import NamedTuple

from joinfit.engine.record import Record, Weight
from joinfit.engine.scoring.predictor import INTERCEPT

_BARS, _BARS_OF_A_RUN, _RUNS = 15, 8, 4


class Bar(NamedTuple):
    weight: Weight
    is_level: bool
    size: float


class Ranking(NamedTuple):
    title: str
    note: str
    bars: list[Bar]
    total: int  # of which the bars are the largest


def rankings(record: Record) -> list[Ranking]:
    parameters = record.parameters
    if importances := parameters.get("importances"):
        bars = [Bar(Weight(name, None, share), False, share) for name, share in importances.items()]
        return [_largest("Importances", "Each feature's share of the gain.", bars, _BARS)]
    if effects := parameters.get("effects"):
        bars = [Bar(Weight(*row), row[1] is not None, row[2]) for row in effects[:_BARS]]
        note = "The root mean square that each standardised term adds to a prediction."
        return [_largest("Largest effects", note, bars, _BARS)]
    if not record.weights or record.model_type == "naive_bayes":  # its rows are not effects
        return []
    categories = {feature["column"] for feature in parameters["features"]["categories"]}
    scales = parameters.get("scales", {})
    scaled = "Bars show the effect of one standard deviation." if scales else ""
    runs = parameters.get("weight_runs")
    if not runs:
        bars = list(_bars(record.weights, categories, scales))
        kinds = (("Weights of numbers", scaled, False), ("Weights of levels", "", True))
        found = [
            _largest(title, note, [bar for bar in bars if bar.is_level == is_level], _BARS)
            for title, note, is_level in kinds
        ]
    else:
        found, start = [], 0
        for name, count in runs[:_RUNS]:
            bars = list(_bars(record.weights[start : start + count], categories, scales))
            found.append(_largest(f"Weights: {name}", scaled, bars, _BARS_OF_A_RUN))
            start += count
    return [ranking for ranking in found if ranking.bars]


def _bars(
    rows: Sequence[Weight], categories: set[str], scales: Mapping[str, float]
) -> Iterator[Bar]:
    for row in rows:
        if row.feature != INTERCEPT:
            is_level = row.category is not None or row.feature in categories
            yield Bar(row, is_level, row.weight * scales.get(row.feature, 1))


def _largest(title: str, note: str, bars: list[Bar], count: int) -> Ranking:
    largest = nlargest(count, (bar for bar in bars if bar.size), key=lambda bar: abs(bar.size))
    return Ranking(title, note, largest, len(bars))
